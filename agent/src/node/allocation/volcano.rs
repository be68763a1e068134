//! Volcano's vGPU plugin: HAMi's slots, plus `GPU-<uuid>-memory-<n>` and `GPU-<uuid>-core-<n>`,
//! and an annotation in HAMi's format. Its older plugin has memory tokens, `<minor>-<n>`, and numbers the GPU.

use super::allocator::Allocator;
use super::node::Node;
use super::pod::Pod;
use super::reference::{Reference, Target, Unit, number};
use super::{guess, hami};
use crate::model::{Device, Minor};

const ANNOTATION: &str = "volcano.sh/vgpu-ids-new";
const OLDER_RESOURCE: &str = "volcano.sh/gpu-memory";
const OLDER_ANNOTATION: &str = "volcano.sh/gpu-index";

pub struct Volcano;

impl Allocator for Volcano {
    fn read_id(&self, id: &str) -> Option<Reference> {
        Reference::token(id, "-memory-", Unit::Memory)
            .or_else(|| Reference::token(id, "-core-", Unit::Core))
            .or_else(|| older_token(id))
    }

    fn keys(&self) -> &'static [&'static str] {
        &[ANNOTATION, OLDER_ANNOTATION]
    }

    fn settle(&self, node: &Node, pods: &mut [Pod]) {
        for pod in pods {
            hami::place(node, pod, ANNOTATION, |gpu| {
                memory_factor(node, gpu).unwrap_or(1)
            });
            guess::place_by_number(node, pod, OLDER_ANNOTATION);
        }
    }
}

fn older_token(id: &str) -> Option<Reference> {
    let (minor, ordinal) = id.split_once('-')?;
    number(ordinal).and(number(minor)).map(|minor| Reference {
        target: Target::MinorOf(OLDER_RESOURCE, Minor(minor)),
        unit: Unit::Memory,
    })
}

/// The plugin's `gpuMemoryFactor`: the MiB in one unit, of which it advertises a token each.
fn memory_factor(node: &Node, gpu: &Device) -> Option<u64> {
    let tokens = node
        .advertised
        .keys()
        .find_map(|resource| node.tokens_offered(resource, gpu, Unit::Memory))?;
    let physical = gpu.parent.as_ref().and_then(|parent| node.by_id(parent));
    let mebibytes = physical.map_or(gpu.memory_total, |physical| physical.memory_total)? >> 20;
    // The plugin rounds the count of tokens down, so large factors come out a little high: take a power of two if one fits.
    let factor = mebibytes.checked_div(u64::from(tokens))?.max(1);
    let power = 1 << factor.ilog2();
    Some(if mebibytes / power == u64::from(tokens) {
        power
    } else {
        factor
    })
}
