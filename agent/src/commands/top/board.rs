//! What `top` shows, and what the user has chosen. Nothing here draws.

use std::cmp::Ordering;
use std::collections::{HashMap, VecDeque};

use crate::model::{
    AllocationState, DeviceId, GpuEngine, Label, ListedDevice, ListedLine, ListedOwner, Listing,
    Presence, Text,
};
use crate::text::owner_name_in;

/// Pictures kept for the graphs: more than half of a very wide terminal.
const HISTORY: usize = 300;
/// The video columns stay for so many pictures after such work, so that a pause doesn't flicker.
const VIDEO_STAYS: usize = 5;

/// Utilization at each picture, the newest first.
pub type History = VecDeque<Option<f64>>;

type Key = (Option<DeviceId>, Vec<Label>);

/// One owner on one device.
#[derive(Debug)]
pub struct Entry {
    pub owner: ListedOwner,
    pub name: String,
    /// Tells its part of the device's bars from the others. It keeps it for as long as it is shown.
    pub mark: usize,
    /// How many pictures ago it last worked on a video engine.
    since_video: Option<usize>,
    pub history: History,
    pub opened: bool,
}

/// What an owner does with its device, the most noteworthy first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Highlight {
    Unrequested,
    Idle,
    OnlyOpen,
    Plain(Option<AllocationState>),
}

impl Entry {
    fn new(owner: ListedOwner) -> Entry {
        let has_video = (GpuEngine::VIDEO.iter()).any(|it| owner.utilization[*it] > Some(0.0));
        Entry {
            name: owner_name_in(&owner.labels),
            owner,
            mark: 0,
            since_video: has_video.then_some(0),
            history: History::new(),
            opened: false,
        }
    }

    pub fn device_id(&self) -> Option<&DeviceId> {
        self.owner.device_id()
    }

    fn key(&self) -> Key {
        (self.device_id().cloned(), self.owner.labels.clone())
    }

    pub fn utilization(&self) -> Option<f64> {
        self.owner.utilization[GpuEngine::Sm]
    }

    pub fn processes(&self) -> impl Iterator<Item = &ListedLine> {
        let lines = self.owner.lines.iter();
        lines.filter(|line| line.pid.is_some() || line.presence == Presence::Context)
    }

    /// Whether it has lately worked on a video engine.
    pub fn has_video(&self) -> bool {
        self.since_video
            .is_some_and(|pictures| pictures < VIDEO_STAYS)
    }

    pub fn highlight(&self) -> Highlight {
        let only_open = self.processes().next().is_some()
            && self.processes().all(|it| it.presence == Presence::Open);
        match self.owner.state {
            Some(AllocationState::Unrequested) => Highlight::Unrequested,
            _ if self.owner.idle.is_some() => Highlight::Idle,
            Some(AllocationState::Unknown) | None if only_open => Highlight::OnlyOpen,
            state => Highlight::Plain(state),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    #[default]
    Gpu,
    Owner,
    State,
    Share,
    Util,
    Memory,
}

impl Sort {
    pub const ALL: [Sort; 6] = [
        Sort::Gpu,
        Sort::Owner,
        Sort::State,
        Sort::Share,
        Sort::Util,
        Sort::Memory,
    ];
}

#[derive(Debug, Default)]
pub struct Board {
    pub node: Text,
    pub devices: Vec<ListedDevice>,
    pub missing: Vec<String>,
    pub histories: HashMap<DeviceId, History>,
    /// In the table's order.
    pub entries: Vec<Entry>,
    /// A place in `entries`, if there are any.
    pub selected: usize,
    pub sort: Sort,
    pub reversed: bool,
    /// The table's first visible line.
    pub scroll: usize,
}

impl Board {
    pub fn update(&mut self, listing: Listing) {
        let selected = self.entries.get(self.selected).map(Entry::key);
        let mut earlier: HashMap<_, _> = self
            .entries
            .drain(..)
            .map(|entry| (entry.key(), entry))
            .collect();
        let mut marks = HashMap::<_, Vec<usize>>::new();
        let mut newcomers = Vec::new();
        for mut entry in listing.owners.into_iter().map(Entry::new) {
            let (key, utilization) = (entry.key(), entry.utilization());
            if let Some(before) = earlier.remove(&key) {
                (entry.mark, entry.history, entry.opened) =
                    (before.mark, before.history, before.opened);
                entry.since_video = entry.since_video.or(before.since_video.map(|it| it + 1));
                marks.entry(key.0).or_default().push(entry.mark);
            } else {
                newcomers.push(self.entries.len());
            }
            remember(&mut entry.history, utilization);
            self.entries.push(entry);
        }
        for place in newcomers {
            let entry = &mut self.entries[place];
            let taken = marks.entry(entry.device_id().cloned()).or_default();
            entry.mark = (0..taken.len())
                .find(|mark| !taken.contains(mark))
                .unwrap_or(taken.len());
            taken.push(entry.mark);
        }
        self.histories = (listing.devices.iter())
            .map(|row| {
                let mut history = self.histories.remove(&row.device.id).unwrap_or_default();
                remember(&mut history, row.utilization);
                (row.device.id.clone(), history)
            })
            .collect();
        (self.node, self.devices, self.missing) = (listing.node, listing.devices, listing.missing);
        self.arrange(selected);
    }

    pub fn select(&mut self, step: isize) {
        self.selected = self
            .selected
            .saturating_add_signed(step)
            .min(self.entries.len().saturating_sub(1));
    }

    pub fn toggle(&mut self) {
        if let Some(entry) = self.entries.get_mut(self.selected) {
            entry.opened = !entry.opened;
        }
    }

    /// A new order is for seeing who comes first, so the selection goes there.
    pub fn sort_by_next(&mut self, step: isize) {
        let place = (self.sort as isize + step).rem_euclid(Sort::ALL.len() as isize);
        (self.sort, self.reversed, self.selected) = (Sort::ALL[place as usize], false, 0);
        self.arrange(None);
    }

    pub fn reverse(&mut self) {
        (self.reversed, self.selected) = (!self.reversed, 0);
        self.arrange(None);
    }

    fn arrange(&mut self, selected: Option<Key>) {
        let ids = self.devices.iter().map(|listed| Some(&listed.device.id));
        let places: HashMap<_, _> = ids.zip(0..).collect();
        let place = |entry: &Entry| {
            places
                .get(&entry.device_id())
                .copied()
                .unwrap_or(usize::MAX)
        };
        let largest_first =
            |a: Option<f64>, b: Option<f64>| b.unwrap_or(-1.0).total_cmp(&a.unwrap_or(-1.0));
        self.entries.sort_by(|a, b| {
            let order = match self.sort {
                Sort::Gpu => Ordering::Equal,
                Sort::Owner => a.name.cmp(&b.name),
                Sort::State => a.highlight().cmp(&b.highlight()),
                Sort::Share => largest_first(a.owner.share, b.owner.share),
                Sort::Util => largest_first(a.utilization(), b.utilization()),
                Sort::Memory => b.owner.memory_used.cmp(&a.owner.memory_used),
            };
            let order = order.then_with(|| (place(a), a.mark).cmp(&(place(b), b.mark)));
            if self.reversed {
                order.reverse()
            } else {
                order
            }
        });
        let kept =
            selected.and_then(|key| self.entries.iter().position(|entry| entry.key() == key));
        self.selected = kept.unwrap_or(self.selected);
        self.select(0);
    }
}

fn remember(history: &mut History, utilization: Option<f64>) {
    history.push_front(utilization);
    history.truncate(HISTORY);
}
