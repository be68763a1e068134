//! The devices, and what the latest sample said of each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::sharers::Sharers;
use crate::model::{
    Activity, Coverage, Device, DeviceId, DeviceKey, DeviceKind, LONGEST_TICK, Moment, Sensors,
    Window,
};

/// Devices, present and lingering.
const MAX_DEVICES: usize = 4096;
/// The GPU source reports a failure sooner than this. After it, no sample is awaited any longer.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// One device under one set of labels.
pub struct DeviceState {
    pub device: Arc<Device>,
    /// When it left the inventory.
    pub retired: Option<Moment>,
    /// When it was last sampled. `None` once it has failed or the driver has gone.
    pub sampled: Option<Moment>,
    /// Since when the agent has been running and has waited in vain for a sample.
    pub silent_since: Moment,
    /// Whether its GPU has failed, or NVML is down.
    is_cut_off: bool,
    pub failed: bool,
    /// How far apart its samples come.
    pub period: Duration,
    pub activity: Option<Activity>,
    /// When a window that wasn't empty last came.
    pub ticked: Option<Moment>,
    /// Whether its latest window could tell whose the time was.
    pub is_conclusive: bool,
    /// For `ps` and `top`: its latest windows, and since when they have had no gap.
    pub windows: Vec<Window>,
    pub measured_since: Moment,
    pub sharers: Sharers,
    /// These two are kept on physical GPUs only.
    pub is_metered: bool,
    pub sensors: Sensors,
}

impl DeviceState {
    /// How long after an owner has gone its last ticks can still arrive.
    pub fn grace(&self) -> Duration {
        self.period * 2 + LONGEST_TICK
    }

    /// Whether something from `at` still counts as the present.
    pub fn is_recent(&self, at: Option<Moment>, now: Moment) -> bool {
        self.retired.is_none() && at.is_some_and(|at| now.since(at) <= self.grace() + LONGEST_TICK)
    }

    pub fn is_fresh(&self, now: Moment) -> bool {
        self.is_recent(self.sampled, now)
    }

    /// The latest sample, if it still counts as the present.
    pub fn fresh(&self, now: Moment) -> Option<&Activity> {
        self.activity.as_ref().filter(|_| self.is_fresh(now))
    }

    pub fn coverage(&self, now: Moment) -> Coverage {
        let can_be_read = self.device.index.is_some() && self.device.kind != DeviceKind::Divided;
        let is_awaited = now.since(self.silent_since) <= LONGEST_SILENCE.max(self.grace());
        match &self.activity {
            _ if self.retired.is_some() => Coverage::Unmeasured,
            Some(_) if !self.is_conclusive => Coverage::Unmeasured,
            _ if self.is_cut_off && self.is_conclusive => Coverage::Interrupted,
            _ if self.is_cut_off => Coverage::Unmeasured,
            Some(_) if self.is_fresh(now) => Coverage::Measured,
            _ if can_be_read && is_awaited => Coverage::Awaited,
            _ if can_be_read && self.is_conclusive => Coverage::Interrupted,
            _ => Coverage::Unmeasured,
        }
    }

    /// Keeps as few windows as cover `look_back`.
    pub fn note_window(&mut self, window: Window, look_back: Duration) {
        let start = window.end.back(window.length);
        let previous = self.windows.last().filter(|_| self.is_conclusive);
        if previous.is_none_or(|previous| start.since(previous.end) > self.grace()) {
            self.windows.clear();
            self.measured_since = start;
        }
        self.windows.push(window);
        while self.windows.len() > 1 && self.covered() - self.windows[0].length >= look_back {
            self.windows.remove(0);
        }
    }

    /// The length of the windows that are kept.
    pub fn covered(&self) -> Duration {
        self.windows.iter().map(|window| window.length).sum()
    }

    pub fn note_sample(&mut self, at: Moment, period: Duration, now: Moment) {
        self.silent_since = now;
        (self.sampled, self.is_cut_off, self.failed, self.period) =
            (Some(at), false, false, period);
    }
}

pub struct Devices {
    pub states: BTreeMap<DeviceKey, DeviceState>,
    current: HashMap<DeviceId, DeviceKey>,
    /// What the GPU source lists.
    pub inventory: Vec<Arc<Device>>,
    /// Whether NVML works. `None` until it has been tried.
    pub up: Option<bool>,
    /// Whether NVML may yet read a GPU that only the kernel has named so far.
    pub is_opening: bool,
    /// How often a device found no room.
    pub refused: u64,
    issued: u64,
    sample_interval: Duration,
}

impl Devices {
    pub fn new(sample_interval: Duration) -> Devices {
        Devices {
            states: BTreeMap::new(),
            current: HashMap::new(),
            inventory: Vec::new(),
            up: None,
            is_opening: false,
            refused: 0,
            issued: 0,
            sample_interval,
        }
    }

    pub fn key(&self, id: &DeviceId) -> Option<DeviceKey> {
        self.current.get(id).copied()
    }

    pub fn get_mut(&mut self, id: &DeviceId) -> Option<(DeviceKey, &mut DeviceState)> {
        let key = self.key(id)?;
        Some((key, self.states.get_mut(&key)?))
    }

    pub fn take_inventory(&mut self, inventory: Vec<Device>) {
        let sane = |device: Device| Device {
            share: if device.share > 0.0 {
                device.share.min(1.0)
            } else {
                0.0
            },
            ..device
        };
        self.inventory = inventory.into_iter().map(sane).map(Arc::new).collect();
    }

    /// Lists each device that is in the inventory or `held`, and retires the rest.
    pub fn sync<'a>(&mut self, held: impl Iterator<Item = &'a Arc<Device>>, now: Moment) {
        let mut wanted = self.inventory.clone();
        // A GPU that the source doesn't list is still held. A part that it doesn't list is gone.
        wanted.extend(
            held.filter(|device| device.kind == DeviceKind::Gpu && device.pci.is_none())
                .cloned(),
        );
        self.current.clear();
        for device in wanted {
            if !self.current.contains_key(&device.id)
                && let Some(key) = self.enter(&device, now)
            {
                self.current.insert(device.id.clone(), key);
            }
        }
        for (key, state) in &mut self.states {
            let is_present = self.current.get(&state.device.id) == Some(key);
            state.retired = state.retired.or(Some(now)).filter(|_| !is_present);
        }
    }

    /// The key for this device's labels. A model is fixed once known; one that arrives late makes a new key.
    fn enter(&mut self, device: &Arc<Device>, now: Moment) -> Option<DeviceKey> {
        let profile = |device: &Device| device.mig().map(|mig| mig.profile.clone());
        let same = self.states.iter_mut().rfind(|(_, state)| {
            let old = &state.device;
            (&old.id, &old.parent, profile(old)) == (&device.id, &device.parent, profile(device))
                && (old.model.is_some() || device.model.is_none())
        });
        if let Some((key, state)) = same {
            let model = state.device.model.clone();
            state.device = match model == device.model {
                true => device.clone(),
                false => Arc::new(Device {
                    model,
                    ..Device::clone(device)
                }),
            };
            return Some(*key);
        }
        if self.states.len() >= MAX_DEVICES {
            self.refused += 1;
            return None;
        }
        self.issued += 1;
        let state = DeviceState {
            device: device.clone(),
            silent_since: now,
            retired: None,
            sampled: None,
            is_cut_off: self.up == Some(false),
            failed: false,
            period: self.sample_interval,
            activity: None,
            ticked: None,
            is_conclusive: false,
            windows: Vec::new(),
            measured_since: now,
            sharers: Sharers::default(),
            is_metered: false,
            sensors: Sensors::default(),
        };
        self.states.insert(DeviceKey(self.issued), state);
        Some(DeviceKey(self.issued))
    }

    pub fn fail(&mut self, gpu: &DeviceId) {
        let states = self.states.values_mut();
        for state in
            states.filter(|it| it.device.id == *gpu || it.device.parent.as_ref() == Some(gpu))
        {
            (state.sampled, state.is_cut_off, state.failed) =
                (None, true, state.device.parent.is_none());
        }
    }

    pub fn set_up(&mut self, up: bool) {
        self.up = Some(up);
        for state in self.states.values_mut().filter(|_| !up) {
            (state.sampled, state.is_cut_off) = (None, true);
        }
    }

    /// Whether each GPU that can give a window has.
    pub fn have_been_measured(&self) -> bool {
        let is_measured = |state: &DeviceState| {
            let windowless = state
                .activity
                .as_ref()
                .is_none_or(|activity| activity.window.is_none());
            let unseen = state.device.index.is_none() || state.retired.is_some();
            unseen
                || state.failed
                || (state.sampled.is_some() && (windowless || state.ticked.is_some()))
        };
        let mut read = self
            .states
            .values()
            .filter(|it| it.device.parent.is_none() || it.sampled.is_some());
        self.up
            .is_some_and(|up| !up || (!self.is_opening && read.all(is_measured)))
    }
}
