//! How much of a GPU a workload's annotations ask for.

use super::super::pod::Pod;
use super::super::reference::number;
use crate::model::{ContainerSpec, MAX_NAME_LENGTH, Text, quantity};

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

/// Each request's container, and how much it asks of each of its GPUs. That is `None` if it can't be read.
pub fn of(pod: &mut Pod) -> Vec<(Text, Option<Amount>)> {
    let mut requests = Vec::new();
    for ContainerSpec { name, .. } in pod.view.spec.into_iter().flat_map(|spec| &spec.containers) {
        let keys =
            ["request", "limit"].map(|kind| format!("{PER_CONTAINER}{name}.gpu-memory.{kind}"));
        if keys.iter().any(|key| pod.annotation(key).is_some()) {
            requests.push((name.clone(), of_container(pod, &keys)));
        }
    }
    if pod
        .annotation(FRACTION)
        .or(pod.annotation(MEMORY))
        .is_some()
    {
        requests.extend(container(pod).map(|container| (container, of_pod(pod))));
    }
    requests
}

/// As with any Kubernetes resource, a limit alone is the request too.
fn of_container(pod: &mut Pod, keys: &[String; 2]) -> Option<Amount> {
    let [request, limit] = keys.each_ref().map(|key| read(pod, key, bytes));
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

/// The container that the annotation names, else the first.
fn container(pod: &Pod) -> Option<Text> {
    let specs = pod.view.spec.iter().flat_map(|spec| &spec.containers);
    let in_spec = specs.filter(|spec| !spec.init).map(|spec| &spec.name);
    let mut all = in_spec.chain(pod.view.listed.containers.iter().map(|listed| &listed.name));
    let named = pod
        .annotation(CONTAINER)
        .filter(|name| (1..=MAX_NAME_LENGTH).contains(&name.len()));
    named.map(Text::from).or_else(|| all.next().cloned())
}
