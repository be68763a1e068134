//! Aliyun's gpushare: memory tokens, `GPU-<uuid>-_-<n>`, and an annotation that numbers the GPU.

use super::allocator::Allocator;
use super::guess;
use super::node::Node;
use super::pod::Pod;
use super::reference::{Reference, Unit};

const ANNOTATION: &str = "ALIYUN_COM_GPU_MEM_IDX";

pub struct Aliyun;

impl Allocator for Aliyun {
    fn read_id(&self, id: &str) -> Option<Reference> {
        Reference::token(id, "-_-", Unit::Memory)
    }

    fn keys(&self) -> &'static [&'static str] {
        &[ANNOTATION]
    }

    fn settle(&self, node: &Node, pods: &mut [Pod]) {
        for pod in pods {
            guess::place_by_number(node, pod, ANNOTATION);
        }
    }
}
