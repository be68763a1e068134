//! Decodes the ring buffer's records.

use gpuledger_common::{Description, Event, MINOR_BITS};

use crate::model::{Cgroup, DeviceNumber, Moment, Pid, ProcessId, Scope, Text, Uid};
use crate::sources::cgroup;
use crate::sources::tracker::process;

#[derive(Debug, PartialEq)]
pub enum ProbeEvent {
    Open {
        process: ProcessId,
        host_pid: Pid,
        thread: Pid,
        device: DeviceNumber,
        /// Only with the first open, and the first after an `exec` or a move to other cgroups.
        identity: Option<Identity>,
    },
    Exit {
        process: ProcessId,
        host_pid: Pid,
        at: Moment,
    },
}

#[derive(Debug, PartialEq)]
pub struct Identity {
    pub name: Text,
    /// `None` if the path that names the owner may be one that the probe had to leave out.
    pub cgroup: Option<Cgroup>,
}

pub fn decode(record: &[u8]) -> Option<ProbeEvent> {
    let (event, rest) = record.split_at_checked(size_of::<Event>())?;
    let event: Event = bytemuck::pod_read_unaligned(event);
    let process = ProcessId {
        pid: Pid(event.pid),
        started: process::started_at(event.started),
    };
    let host_pid = Pid(event.host_pid);
    let identity = match event.kind {
        Event::FIRST_OPEN => Some(identity(rest, Uid(event.user))?),
        Event::OPEN => None,
        Event::EXIT => {
            let at = Moment(std::time::Duration::from_nanos(event.at));
            return Some(ProbeEvent::Exit {
                process,
                host_pid,
                at,
            });
        }
        _ => return None,
    };
    let device = DeviceNumber {
        major: event.device >> MINOR_BITS,
        minor: event.device & ((1 << MINOR_BITS) - 1),
    };
    Some(ProbeEvent::Open {
        process,
        host_pid,
        thread: Pid(event.thread),
        device,
        identity,
    })
}

fn identity(bytes: &[u8], user: Uid) -> Option<Identity> {
    let (description, paths) = bytes.split_at_checked(size_of::<Description>())?;
    let description: Description = bytemuck::pod_read_unaligned(description);
    let name = description.name.split(|byte| *byte == 0).next()?;
    let cgroup = cgroup::from_paths(whole_paths(paths).iter().map(String::as_str));
    let cgroup = cgroup::run_as(cgroup, user);
    let is_exact = matches!(
        cgroup.scope,
        Scope::Pod {
            container: Some(_),
            ..
        }
    );
    Some(Identity {
        name: String::from_utf8_lossy(name).into(),
        cgroup: (description.partial == 0 || is_exact).then_some(cgroup),
    })
}

/// The distinct paths, outermost name first. One that was cut lacks its outer names, and what is
/// left could be made to look like any pod, so it is dropped.
fn whole_paths(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let whole = text.split_inclusive("\0\0");
    let mut paths: Vec<String> = whole
        .filter_map(|path| path.strip_suffix("\0\0"))
        .map(|path| path.rsplit('\0').flat_map(|name| ["/", name]).collect())
        .collect();
    paths.dedup();
    paths
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn first_open(paths: &[u8], partial: bool) -> Vec<u8> {
        let event = Event {
            at: 0,
            started: 1_239_999_999,
            kind: Event::FIRST_OPEN,
            pid: 7,
            host_pid: 70,
            thread: 8,
            user: 0,
            device: 195 << MINOR_BITS | 300,
        };
        let description = Description {
            name: *b"train\0old name\0\0",
            paths_len: paths.len() as u32,
            partial: partial.into(),
        };
        let head = [bytemuck::bytes_of(&event), bytemuck::bytes_of(&description)];
        [&head.concat(), paths].concat()
    }

    fn owner(paths: &str, partial: bool) -> Option<Cgroup> {
        let record = first_open(paths.as_bytes(), partial);
        identity(&record[size_of::<Event>()..], Uid(0))
            .unwrap()
            .cgroup
    }

    #[test]
    fn a_first_open_names_the_process_its_device_and_its_owner() {
        let expected = ProbeEvent::Open {
            process: ProcessId {
                pid: Pid(7),
                started: Moment(std::time::Duration::from_millis(1230)),
            },
            host_pid: Pid(70),
            thread: Pid(8),
            device: DeviceNumber {
                major: 195,
                minor: 300,
            },
            identity: Some(Identity {
                name: "train".into(),
                cgroup: Some(Cgroup {
                    user: Some(Uid(0)),
                    ..Scope::Slurm("9".into()).into()
                }),
            }),
        };
        let record = first_open(b"a.service\0\0job_9\0uid_0\0slurm\0\0", false);
        assert_eq!(decode(&record), Some(expected));
    }

    #[test]
    fn a_cut_path_names_nobody() {
        let cut = format!("{}\0pod{}\0", "c".repeat(64), "a".repeat(32));
        assert_eq!(owner(&cut, true), None);
        assert_eq!(owner(&format!("a.service\0\0{cut}"), true), None);
        assert!(owner(&format!("{cut}\0{cut}"), true).is_some());
        assert_eq!(owner("", false), Some(Scope::Host.into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_decode_or_are_refused(bytes: Vec<u8>, cut in 0..size_of::<Event>() + size_of::<Description>()) {
            decode(&bytes);
            let record = first_open(&bytes, false);
            prop_assert!(decode(&record).is_some());
            prop_assert_eq!(decode(&record[..cut]), None);
        }
    }
}
