//! The names that batch schedulers give their jobs' cgroups.

use crate::model::Uid;

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A Slurm job's ID, and under cgroup v1 its user.
pub fn slurm(path: &str) -> Option<(&str, Option<Uid>)> {
    let mut below = path.split('/').skip_while(|group| !group.contains("slurm"));
    let mut parent = below.next()?;
    for group in below {
        if let Some(id) = group.strip_prefix("job_").filter(|id| is_number(id)) {
            let user = parent.strip_prefix("uid_").and_then(|it| it.parse().ok());
            return Some((id, user.map(Uid)));
        }
        // From Slurm 26.05 the job is `s` and 13 base-32 digits, beside the daemon's own `system`.
        let opaque = group.len() == 14
            && group.starts_with('s')
            && group.bytes().all(|b| b.is_ascii_alphanumeric());
        if opaque && parent.ends_with("slurmstepd.scope") {
            return Some((group, None));
        }
        parent = group;
    }
    None
}

/// The ID of a job of PBS, Torque or LSF. HTCondor's cgroups name only the slot that a job runs in.
pub fn batch(path: &str) -> Option<String> {
    let groups: Vec<&str> = path.split('/').collect();
    (0..groups.len()).find_map(|start| {
        let id = match groups[start..] {
            [root, "jobid", job, ..] if root.starts_with("pbs") => job,
            ["pbspro" | "pbs_jobs" | "torque", job, ..] => job,
            ["pbspro.slice", job, ..] => job.strip_prefix("pbspro-")?.strip_suffix(".slice")?,
            // `job.<ID>.<PID>.<time>`
            ["lsf", _cluster, job, ..] => job.strip_prefix("job.")?.split('.').next()?,
            [root, job, ..] if root.contains("condor") => return condor_slot(job),
            _ => return None,
        };
        // systemd escapes these signs in the name of a slice.
        let id = id.replace(r"\x2d", "-").replace(r"\x5b", "[");
        id.starts_with(|c: char| c.is_ascii_digit())
            .then(|| id.replace(r"\x5d", "]"))
    })
}

/// A Nomad task under cgroup v1, named as its scope is under v2: `<allocation>.<task>.scope`.
pub fn nomad_task(path: &str) -> Option<String> {
    let groups = path.split('/').filter(|group| !matches!(*group, "" | ".."));
    let task = match Vec::from_iter(groups)[..] {
        [
            "nomad",
            "share" | "shared" | "reserve" | "reserved",
            task,
            ..,
        ]
        | ["nomad", task, ..] => task,
        _ => return None,
    };
    let task = task.trim_end_matches(".scope");
    task.contains('.').then(|| format!("{task}.scope"))
}

/// From `condor_<the execute folder>_slot1_2@<host>`.
fn condor_slot(group: &str) -> Option<String> {
    let (_, slot) = group.strip_prefix("condor_")?.rsplit_once("_slot")?;
    let slot = slot.trim_end_matches(".slice").trim_end_matches(".scope");
    Some(format!("slot{slot}"))
}
