//! Tells an MPS server from the workloads. The driver doesn't, and any program can take its name.

use crate::model::{Context, DriverPid, Moment, OwnerKey};

/// The first 15 bytes of `nvidia-cuda-mps-server`, which is all that the kernel keeps of a name.
const NAME: &str = "nvidia-cuda-mps";
/// The server has 25 to 60 MiB, and a program that computes needs more than this.
const MAX_MEMORY: u64 = 256 << 20;

pub fn looks_like_server(context: &Context, name: &str) -> bool {
    let is_small = context.memory.is_none_or(|bytes| bytes <= MAX_MEMORY);
    is_small && !context.mps_client && name.starts_with(NAME)
}

/// A process that looks like a server, and whose owner has no client of its own on the GPU.
pub struct Candidate {
    pub pid: DriverPid,
    pub owner: OwnerKey,
    pub started: Moment,
    /// Whether it was taken for the server while there were clients.
    pub has_served: bool,
    /// Whether it has worked while there was no client, which a server has no cause to do.
    pub has_worked_alone: bool,
}

/// The owner of the server that other owners' clients use, if the evidence points to only one.
/// Without one, each candidate pays for its own samples, so no client pays for a stranger's work.
///
/// `first_client` is when the oldest client started, in the sample in which the clients arrive.
pub fn daemon(candidates: &[Candidate], first_client: Option<Moment>) -> Option<OwnerKey> {
    let sole = |fits: &dyn Fn(&Candidate) -> bool| {
        let mut owners = candidates.iter().filter(|it| fits(it)).map(|it| it.owner);
        owners.next().filter(|first| owners.all(|it| it == *first))
    };
    if candidates.iter().any(|it| it.has_served) {
        return sole(&|it| it.has_served && !it.has_worked_alone).or_else(|| sole(&|_| true));
    }
    sole(&|_| true)
        .or_else(|| sole(&|it| !it.has_worked_alone))
        // The control daemon starts a server when the first client asks for one.
        .or_else(|| sole(&|it| first_client.is_some_and(|client| client <= it.started)))
}
