//! The checks of the tracker's modes.

use anyhow::{Result, anyhow};

use super::verdicts::{Check, Report, line};
use crate::commands::cli::SourceArgs;
use crate::model::TrackerMode::{self, Fexit, Kprobe, Procfs, Tracepoint};
use crate::sources::tracker;

/// In the order in which `auto` tries them, each with what it needs.
const PROBES: [(TrackerMode, &str, &str); 3] = [
    (
        Fexit,
        "tracker fexit",
        "run as root, on Linux 5.12 or later with BTF, under a policy that allows fexit programs.",
    ),
    (
        Kprobe,
        "tracker kprobe",
        "run as root, on a kernel with BTF and kprobes that is not locked down.",
    ),
    (
        Tracepoint,
        "tracker tracepoint",
        "run as root, on a kernel with BTF.",
    ),
];

/// Attaches only the probes that the agent might, and says which mode it would use.
pub fn check_tracker(report: &mut Report, sources: &SourceArgs) -> Result<()> {
    let named = tracker::Settings::from(sources).mode;
    let mut chosen = named.filter(|mode| *mode == Procfs);
    for (mode, name, mend) in PROBES {
        if let Some(other) = named.filter(|named| *named != mode) {
            line("off", name, &format!("--tracker is {}", other.name()))?;
            continue;
        }
        let outcome = tracker::check(sources, mode);
        chosen = chosen.or(outcome.is_ok().then_some(mode));
        match (outcome, named) {
            // What counts is the mode that `auto` ends with.
            (Err(error), None) => line("skip", name, &format!("{error:#}"))?,
            (outcome, _) => {
                let check = Check {
                    name,
                    vital: true,
                    lost: "everything, as the agent ends when a named mode can't attach.",
                    mend,
                };
                report.add(check, outcome)?;
            }
        }
    }
    let procfs = Check {
        name: "tracker procfs",
        vital: true,
        lost: "the owners of processes that started before the agent, and of all where eBPF doesn't work.",
        mend: "point --proc-root at the host's procfs.",
    };
    report.add(procfs, tracker::check(sources, Procfs))?;
    match (chosen, named) {
        (Some(Tracepoint), _) => warn_of_tracepoint(report, "tracker", "the mode is tracepoint"),
        (Some(mode), _) => line("ok", "tracker", &format!("the mode is {}", mode.name())),
        (None, Some(_)) => Ok(()),
        (None, None) => {
            let check = Check {
                name: "tracker",
                vital: false,
                lost: "the owners of jobs that end between two samples.",
                mend: "run as root, on a kernel with BTF.",
            };
            report.add(
                check,
                Err(anyhow!("the mode is procfs, as no probe attaches")),
            )
        }
    }
}

pub fn warn_of_tracepoint(report: &mut Report, name: &'static str, fact: &str) -> Result<()> {
    let check = Check {
        name,
        vital: false,
        lost: "a little time in every system call of every program on this node, and opens through io_uring.",
        mend: "with --tracker auto, let fexit or kprobe attach. Or use --tracker procfs, which misses jobs shorter than a sample.",
    };
    report.add(check, Err(anyhow!("{fact}, which slows every system call")))
}
