//! Why the probes can't attach, and what an operator can do about it.

use std::error::Error;
use std::io;

use aya::programs::ProgramError;

use super::btf::{BTF_PATH, BtfError};

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(
        "can't read {BTF_PATH} ({0}); use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys"
    )]
    NoBtf(io::Error),
    #[error("can't use {BTF_PATH}: {0}; report this with the kernel's version")]
    Btf(#[from] BtfError),
    #[error(
        "this kernel's `struct {0}` has no member `{1}`; report this with the kernel's version"
    )]
    Member(&'static str, &'static str),
    #[error("can't tell which PID namespace --proc-root shows; grant CAP_SYS_PTRACE")]
    Namespace,
    #[error(
        "Linux {0} may crash when an fexit probe detaches; upgrade to 5.10.28 or a later 5.10, or to 5.12"
    )]
    UnsafeToDetach(String),
    #[error("no permission to use eBPF ({0}); run as root or with CAP_BPF and CAP_PERFMON")]
    Forbidden(String),
    #[error(
        "kernel lockdown is at `confidentiality`, which forbids probes to read the kernel's memory; \
         boot with lockdown=integrity, as Secure Boot does"
    )]
    Lockdown,
    #[error("this kernel has no kprobes; they take CONFIG_KPROBE_EVENTS, and a mounted /sys")]
    NoKprobes,
    #[error("can't open /dev/null ({0}), which shows where the kprobe goes")]
    NoNull(io::Error),
    #[error(
        "can't tell where chrdev_open calls the driver; set kernel.ftrace_enabled=1 and stop any \
         function graph tracer, or else report this with the kernel's version"
    )]
    NoReturn,
    #[error(
        "the kernel forbids kprobes ({0}); they take CAP_PERFMON, or CAP_SYS_ADMIN where \
         kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu"
    )]
    KprobeForbidden(String),
    /// The maps were made, so the agent has the right to use eBPF, but not this kind of probe.
    #[error(
        "the kernel forbids this probe ({0}); that takes CAP_PERFMON, and a kernel whose policy \
         allows it"
    )]
    ProbeForbidden(String),
    #[error("the kernel's verifier refused the probe ({}); report this with the kernel's version", verdict(.log))]
    Verifier { log: String },
    #[error(
        "the kernel refused ({0}); tracepoint needs Linux 5.8, and fexit also needs function tracing, \
         and on arm64 Linux 6.4"
    )]
    Unsupported(String),
}

impl ProbeError {
    /// A failure to make or use the maps.
    pub fn from_maps(error: impl Error + 'static) -> Self {
        match cause(&error) {
            (text, true) => Self::Forbidden(text),
            (text, false) => Self::Unsupported(text),
        }
    }
}

impl From<ProgramError> for ProbeError {
    fn from(error: ProgramError) -> Self {
        if let ProgramError::LoadError {
            io_error,
            verifier_log,
        } = &error
        {
            // The verifier's own refusals are these two, and come with a log.
            let log = verifier_log.to_string();
            let code = io_error.raw_os_error();
            if matches!(code, Some(libc::EACCES | libc::EINVAL)) && !verdict(&log).is_empty() {
                tracing::debug!("the verifier's log:\n{log}");
                if withholds_kernel_reads(verdict(&log)) {
                    return Self::Lockdown;
                }
                return Self::Verifier { log };
            }
        }
        let is_kprobe = matches!(&error, ProgramError::SyscallError(failed) if failed.call == "perf_event_open");
        match cause(&error) {
            (text, true) if is_kprobe => Self::KprobeForbidden(text),
            (text, true) => Self::ProbeForbidden(text),
            (text, false) => Self::Unsupported(text),
        }
    }
}

/// The innermost error's first line, and whether it is a want of permission.
fn cause(error: &(dyn Error + 'static)) -> (String, bool) {
    let innermost = std::iter::successors(Some(error), |error| (*error).source());
    let innermost = innermost.last().unwrap_or(error);
    let kind = innermost.downcast_ref::<io::Error>().map(io::Error::kind);
    let text = innermost.to_string();
    let line = text.lines().next().unwrap_or_default().to_owned();
    (line, kind == Some(io::ErrorKind::PermissionDenied))
}

/// Every kernel that can make the maps has this helper, and denies it only under lockdown. The file
/// that states the lockdown is in securityfs, which a container lacks.
/// aya then tries the helper's older name, which lacks `_kernel`.
fn withholds_kernel_reads(verdict: &str) -> bool {
    let denials = ["unknown func", "cannot use helper"];
    verdict.contains("bpf_probe_read") && denials.iter().any(|words| verdict.contains(words))
}

/// The line of a verifier's log that gives the reason. Statistics follow it.
fn verdict(log: &str) -> &str {
    let statistics = ["processed ", "verification time", "stack depth"];
    let mut lines = log.lines().rev();
    let reason = lines.find(|line| !statistics.iter().any(|start| line.starts_with(start)));
    reason.unwrap_or_default()
}
