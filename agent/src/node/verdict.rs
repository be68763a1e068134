//! Decides whether an owner asked for a device. `unrequested` takes positive evidence.

use super::facts::Node;
use super::occupancy::Occupancy;
use crate::model::{
    AccountKey, AllocationState, Conduct, Exemption, Moment, Owner, ProcessId, Standing,
};

impl Node {
    pub(super) fn judge_owners(&mut self, now: Moment) {
        for (key, conduct) in conduct(self, now) {
            let (state, Some(occupancy)) = (judge(&conduct), self.occupancies.all.get_mut(&key))
            else {
                continue;
            };
            occupancy.state = state;
            if state == AllocationState::Allocated || !conduct.is_using {
                occupancy
                    .processes
                    .values_mut()
                    .for_each(|is_marked| *is_marked = false);
            }
            if state == AllocationState::Unrequested && conduct.state != state {
                self.news
                    .accused
                    .extend(conduct.witness.map(|process| (key, process)));
            }
        }
    }
}

/// For each account whose allocation state may have changed.
fn conduct(node: &Node, now: Moment) -> Vec<(AccountKey, Conduct)> {
    let is_open = |(key, it): &(&AccountKey, &Occupancy)| {
        key.owner.is_real() && !(it.allocation.is_some() && it.state == AllocationState::Allocated)
    };
    let conduct = |(key, occupancy): (&AccountKey, &Occupancy)| {
        let (owner, state) = (
            occupancy.owner.as_ref()?,
            node.devices.states.get(&key.device)?,
        );
        let marked = occupancy
            .processes
            .iter()
            .filter(|(_, is_marked)| **is_marked)
            .map(|(id, _)| *id);
        // A job's GPUs are fixed before it starts, so any of its processes can testify.
        let is_known_job = matches!(&**owner, Owner::Slurm(job) if node.answers.resolution.jobs.contains_key(&job.id));
        let lived_through = |id: &ProcessId| {
            let exchange = node.answers.exchange;
            is_known_job
                || exchange
                    .is_some_and(|it| node.processes.lived_through(*id, it.asked, it.arrived))
        };
        let conduct = Conduct {
            state: occupancy.state,
            standing: match occupancy.allocation {
                Some(_) => Standing::Holds,
                None => node.answers.standing(owner, &state.device, &node.directory),
            },
            has_left: !occupancy
                .processes
                .keys()
                .any(|id| node.processes.is_alive(*id)),
            is_using: occupancy
                .used
                .is_some_and(|used| now.since(used) <= state.grace()),
            witness: marked.into_iter().find(lived_through),
            is_exempt: node
                .settings
                .exemptions
                .iter()
                .any(|exemption| covers(exemption, owner)),
        };
        Some((*key, conduct))
    };
    node.occupancies
        .all
        .iter()
        .filter(is_open)
        .filter_map(conduct)
        .collect()
}

fn covers(exemption: &Exemption, owner: &Owner) -> bool {
    match (exemption, owner) {
        (Exemption::Namespace(glob), Owner::Pod { pod, .. }) => pod
            .name
            .as_ref()
            .is_some_and(|name| glob.matches(&name.namespace)),
        (Exemption::Unit(glob), Owner::Unit(unit, _)) => glob.matches(unit),
        _ => false,
    }
}

fn judge(conduct: &Conduct) -> AllocationState {
    use AllocationState::{Allocated, Exempt, Unknown, Unrequested};
    match (conduct.standing, conduct.state) {
        (Standing::Holds, _) => Allocated,
        // An account that only waits for its last ticks keeps its state.
        (_, state) if state != Unknown && conduct.has_left => state,
        (Standing::Uncertain, _) => Unknown,
        // The evidence stands while the use goes on, through any outage.
        (_, state @ (Unrequested | Exempt)) if conduct.is_using => state,
        (Standing::DoesNotHold, _) if conduct.is_using && conduct.witness.is_some() => {
            if conduct.is_exempt {
                Exempt
            } else {
                Unrequested
            }
        }
        _ => Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::*;

    #[test]
    #[rustfmt::skip]
    fn only_positive_evidence_accuses() {
        use AllocationState::*;
        use Standing::*;
        let caught = Conduct { state: Unknown, standing: DoesNotHold, has_left: false, is_using: true, witness: Some(ProcessId { pid: Pid(7), started: Moment::default() }), is_exempt: false };
        for (conduct, expected) in [
            (caught, Unrequested),
            (Conduct { is_exempt: true, ..caught }, Exempt),
            (Conduct { witness: None, ..caught }, Unknown),
            (Conduct { is_using: false, ..caught }, Unknown),
            (Conduct { standing: Unlisted, ..caught }, Unknown),
            (Conduct { standing: Holds, state: Unrequested, has_left: true, ..caught }, Allocated),
            (Conduct { standing: Uncertain, state: Unrequested, ..caught }, Unknown),
            (Conduct { standing: Unlisted, state: Unrequested, witness: None, ..caught }, Unrequested),
            (Conduct { standing: Unlisted, state: Unrequested, is_using: false, ..caught }, Unknown),
            (Conduct { standing: Unlisted, state: Allocated, has_left: true, ..caught }, Allocated),
            (Conduct { has_left: true, ..caught }, Unrequested),
        ] {
            assert_eq!(judge(&conduct), expected, "{conduct:?}");
        }
    }
}
