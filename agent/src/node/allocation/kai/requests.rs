//! How much of a GPU a workload's annotations ask for.

use std::collections::BTreeSet;

use super::super::pod::Pod;
use super::super::reference::number;
use crate::model::{MAX_NAME_LENGTH, Text, quantity};

pub const FRACTION: &str = "gpu-fraction";
pub const MEMORY: &str = "gpu-memory";
/// Goes on with `<container>.gpu-memory.request` or `.limit`.
pub const PER_CONTAINER: &str = "nvidia.com/container.";
const CONTAINER: &str = "gpu-fraction-container-name";

#[derive(Clone, Copy)]
pub enum Amount {
    Fraction(f64),
    Bytes { request: u64, limit: u64 },
}

/// Each container that asks, and how much of each of its GPUs. That is `None` if no annotation of it can be read.
pub fn of(pod: &mut Pod) -> Vec<(Text, Option<Amount>)> {
    let keys = pod
        .view
        .spec
        .into_iter()
        .flat_map(|spec| spec.annotations.keys());
    let named: BTreeSet<&str> = keys
        .filter_map(|key| {
            let (container, kind) = key
                .strip_prefix(PER_CONTAINER)?
                .rsplit_once(".gpu-memory.")?;
            (["request", "limit"].contains(&kind) && is_name(container)).then_some(container)
        })
        .collect();
    let each: Vec<_> = named
        .into_iter()
        .map(|it| (Text::from(it), of_container(pod, it)))
        .collect();
    let has_older = pod
        .annotation(FRACTION)
        .or(pod.annotation(MEMORY))
        .is_some();
    match container(pod) {
        Some(container) if has_older && each.iter().all(|it| it.1.is_none()) => {
            vec![(container, of_pod(pod))]
        }
        _ => each,
    }
}

/// As with any Kubernetes resource, a limit alone is the request too.
fn of_container(pod: &mut Pod, container: &str) -> Option<Amount> {
    let [request, limit] = ["request", "limit"].map(|kind| {
        read(
            pod,
            &format!("{PER_CONTAINER}{container}.gpu-memory.{kind}"),
            bytes,
        )
    });
    Some(Amount::Bytes {
        request: request.or(limit)?,
        limit: limit.max(request)?,
    })
}

fn of_pod(pod: &mut Pod) -> Option<Amount> {
    let fraction = read(pod, FRACTION, |text| {
        text.parse().ok().filter(|it| *it > 0.0 && *it <= 1.0)
    });
    fraction.map(Amount::Fraction).or_else(|| {
        // Here a bare number is in MiB.
        let request = read(pod, MEMORY, |text| {
            match text.ends_with(|c: char| c.is_ascii_alphabetic()) {
                true => bytes(text),
                false => number(text)
                    .filter(|it| *it > 0)
                    .map(|it| u64::from(it) << 20),
            }
        })?;
        Some(Amount::Bytes {
            request,
            limit: request,
        })
    })
}

fn bytes(text: &str) -> Option<u64> {
    quantity::parse(text)
        .map(|it| it as u64)
        .filter(|it| *it > 0)
}

/// An annotation that can't be read counts as missing.
fn read<T>(pod: &mut Pod, key: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
    let text = pod.annotation(key)?;
    let value = parse(text.trim());
    if value.is_none() {
        pod.malformed(format!("annotation {key}"), text);
    }
    value
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
}

/// The container that the annotation names, else the first.
fn container(pod: &Pod) -> Option<Text> {
    let specs = pod.view.spec.iter().flat_map(|spec| &spec.containers);
    let in_spec = specs.filter(|spec| !spec.init).map(|spec| &spec.name);
    let mut all = in_spec.chain(pod.view.listed.containers.iter().map(|listed| &listed.name));
    let named = pod.annotation(CONTAINER).filter(|name| is_name(name));
    named.map(Text::from).or_else(|| all.next().cloned())
}
