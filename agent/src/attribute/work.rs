//! Who pays for the time on a device's engines: the first rule that has evidence.

use super::{samples, sharers};
use crate::model::{Division, Evidence, Figure, GpuEngine, OwnerKey, Posting};

/// One division for busy time, and one for each video engine that worked.
pub fn divide_work(evidence: &Evidence) -> Vec<Division> {
    let engines = GpuEngine::ALL.into_iter();
    let engines = engines.filter(|&engine| engine == GpuEngine::Sm || evidence.busy[engine] > 0);
    engines.map(|engine| divide(evidence, engine)).collect()
}

fn divide(evidence: &Evidence, engine: GpuEngine) -> Division {
    let (device, figure, total) = (evidence.device, Figure::work(engine), evidence.busy[engine]);
    let mut postings = Vec::new();
    // An empty window says nothing yet of anyone.
    if !evidence.length.is_zero() {
        postings =
            samples::divide(evidence, engine).unwrap_or_else(|| sharers::divide(evidence, engine));
        let zero = |&owner: &OwnerKey| Posting::measured(device.account(owner), Figure::Busy, 0);
        postings.extend(
            evidence
                .occupants
                .iter()
                .filter(|_| figure == Figure::Busy && evidence.is_conclusive)
                .map(zero),
        );
    }
    let rest = total - postings.iter().map(|posting| posting.amount).sum::<u64>();
    postings.push(Posting::measured(
        device.account(OwnerKey::UNATTRIBUTED),
        figure,
        rest,
    ));
    Division {
        device,
        figure,
        total,
        postings,
    }
}
