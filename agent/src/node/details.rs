//! What the API server has said of the objects that this node's pods lead to.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::allocation::Claims;
use crate::model::{ApiQuery, ApiReport, Controller, Text, Wanted, Workload};

/// An entry is missing while its first answer is awaited, and `None` if no answer could be had.
#[derive(Default)]
pub struct Details {
    pub workloads: HashMap<Controller, Option<Workload>>,
    pub namespaces: HashMap<Text, Option<BTreeMap<Text, Text>>>,
    pub claims: Claims,
    query: ApiQuery,
}

impl Details {
    /// Forgets the answers that are no longer wanted, as the source does. Returns the query if it is news.
    pub fn want(&mut self, query: ApiQuery) -> Option<ApiQuery> {
        if query == self.query {
            return None;
        }
        let is_wanted = |wanted: Wanted| query.contains(&wanted);
        self.workloads
            .retain(|it, _| is_wanted(Wanted::Workload(it.clone())));
        self.namespaces
            .retain(|it, _| is_wanted(Wanted::Namespace(it.clone())));
        self.claims
            .retain(|it, _| is_wanted(Wanted::Claim(it.clone())));
        self.query.clone_from(&query);
        Some(query)
    }

    pub fn observe(&mut self, report: ApiReport) {
        match report {
            ApiReport::Workload(of, top) if self.query.contains(&Wanted::Workload(of.clone())) => {
                note(&mut self.workloads, of, top)
            }
            ApiReport::Namespace(name, labels)
                if self.query.contains(&Wanted::Namespace(name.clone())) =>
            {
                note(&mut self.namespaces, name, labels)
            }
            ApiReport::Claim(name, devices)
                if self.query.contains(&Wanted::Claim(name.clone())) =>
            {
                note(&mut self.claims, name, devices)
            }
            _ => {}
        }
    }

    pub fn awaits_answers(&self) -> bool {
        self.workloads.len() + self.namespaces.len() + self.claims.len() < self.query.len()
    }
}

/// A failure leaves the last good answer, so that an outage changes no label.
fn note<Key: Hash + Eq, Value>(
    answers: &mut HashMap<Key, Option<Value>>,
    key: Key,
    answer: Option<Value>,
) {
    let known = answers.entry(key).or_insert(None);
    *known = answer.or(known.take());
}
