//! What the core gives back for each thing that it is told.

use super::{AccountKey, ApiQuery, Event, GpuEngine, Moment, Record};

#[derive(Debug, Default)]
#[must_use = "a record that is dropped here is never billed"]
pub struct Effects {
    /// The records that have been closed. They have no numbers yet.
    pub records: Vec<Record>,
    pub events: Vec<Event>,
    /// Whether an owner holds a device of which the last checkpoint knows nothing.
    pub has_new_holder: bool,
    pub requests: Requests,
    pub warnings: Vec<String>,
    /// These two are only for `ps` and `top`. The renamings came after the work.
    pub work: Vec<Worked>,
    pub renamed: Vec<(AccountKey, AccountKey)>,
}

/// What the node would like its sources to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requests {
    pub ask_kubelet: bool,
    pub look_up_names: bool,
    pub ask_api: Option<ApiQuery>,
}

impl Requests {
    pub fn absorb(&mut self, later: Requests) {
        self.ask_kubelet |= later.ask_kubelet;
        self.look_up_names |= later.look_up_names;
        self.ask_api = later.ask_api.or(self.ask_api.take());
    }
}

/// The nanoseconds that an account was charged for a window which ended at `end`.
#[derive(Debug)]
pub struct Worked {
    pub account: AccountKey,
    pub engine: GpuEngine,
    pub amount: u64,
    pub end: Moment,
}
