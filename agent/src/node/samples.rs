//! Takes a GPU's sample: who is on each of its devices, and the evidence for the rules.

use super::evidence::evidence;
use super::facts::Node;
use super::occupancy::Change;
use super::sharers::Sharers;
use crate::model::{Activity, DeviceKey, DeviceKind, Evidence, Moment, OwnerKey, Sample};

pub struct Sampled {
    pub gpu: DeviceKey,
    pub devices: Vec<SampledDevice>,
    /// The accounts that must be open before anything is posted for this sample.
    pub changes: Vec<Change>,
}

pub struct SampledDevice {
    pub key: DeviceKey,
    /// The device's window with its end, if it has one.
    pub evidence: Option<(Evidence, Moment)>,
    /// Whether the sample says how much memory each owner has.
    pub has_memory: bool,
}

impl Node {
    /// It takes the activities out of `sample`. `None` for a GPU that is not in the inventory.
    pub fn observe_sample(&mut self, sample: &mut Sample, now: Moment) -> Option<Sampled> {
        let (gpu, mut devices) = (self.observe_gpu(sample, now)?, Vec::new());
        for activity in std::mem::take(&mut sample.activities) {
            let (has_lists, end) = (
                activity.contexts.is_some(),
                activity.window.as_ref().map(|it| it.end),
            );
            let Some((key, sharers)) = self.observe_activity(activity, sample, now) else {
                continue;
            };
            let evidence = evidence(self, key, &sharers);
            evidence.iter().for_each(|it| self.note_workers(it, now));
            devices.push(SampledDevice {
                key,
                evidence: evidence.zip(end),
                has_memory: has_lists
                    || self
                        .device(key)
                        .is_some_and(|it| it.kind == DeviceKind::Vgpu),
            });
        }
        Some(Sampled {
            gpu,
            devices,
            changes: std::mem::take(&mut self.occupancies.changes),
        })
    }

    /// Everyone whom a busy window points to has been on the device, also without a context in its lists.
    fn note_workers(&mut self, evidence: &Evidence, now: Moment) {
        if evidence.busy.is_zero() || evidence.length.is_zero() {
            return;
        }
        for sample in &evidence.samples {
            // Under MPS a tick names any client, so it shows nothing of the one that it names.
            let is_proof =
                !sample.busy.is_zero() && (!sample.is_mps || evidence.mps_clients.is_empty());
            for process in &sample.processes {
                let occupancy = self.enter(evidence.device.account(process.owner), now);
                occupancy.active = now;
                if let Some(witness) = process.witness.filter(|_| is_proof) {
                    occupancy.add_process(witness, true);
                    occupancy.is_using = true;
                    occupancy.used = Some(now);
                }
            }
        }
        let has_sole_opener = evidence.with_context.is_empty() && evidence.openers.len() == 1;
        let openers = if has_sole_opener {
            &evidence.openers
        } else {
            &evidence.visitors
        };
        for owner in evidence.with_context.iter().chain(openers) {
            self.enter(evidence.device.account(*owner), now).active = now;
        }
    }

    /// Takes what a sample says of the physical GPU.
    fn observe_gpu(&mut self, sample: &Sample, now: Moment) -> Option<DeviceKey> {
        let (gpu, state) = self.devices.get_mut(&sample.gpu)?;
        state.note_sample(sample.at, sample.period, now);
        (state.is_metered, state.sensors, state.activity) =
            (sample.energy.is_some(), sample.sensors, None);
        for owner in [OwnerKey::IDLE, OwnerKey::UNATTRIBUTED]
            .into_iter()
            .filter(|_| sample.energy.is_some())
        {
            self.enter(gpu.account(owner), now);
        }
        Some(gpu)
    }

    /// Takes a device's contexts. Returns its key, and who shared it at any time in the window.
    fn observe_activity(
        &mut self,
        activity: Activity,
        sample: &Sample,
        now: Moment,
    ) -> Option<(DeviceKey, Sharers)> {
        let device = self.devices.key(&activity.device)?;
        let state = self.devices.states.get(&device)?;
        // A divided GPU's own activity only says that its parts are unknown.
        if state.device.kind == DeviceKind::Divided {
            return None;
        }
        let is_vgpu = state.device.kind == DeviceKind::Vgpu;
        let has_ticked = activity
            .window
            .as_ref()
            .is_none_or(|window| !window.length.is_zero());
        let mut sharers = Sharers::find(
            &state.sharers,
            &activity,
            sample.at,
            &self.processes,
            &self.owners,
            self.holders.on(device),
        );
        for (_, occupancy) in self.occupancies.all.range_mut(device.accounts()) {
            let was_using = occupancy.is_using;
            occupancy.clear_sample();
            occupancy.is_using = was_using && !has_ticked;
        }
        self.enter(device.account(OwnerKey::UNATTRIBUTED), now);
        for (context, (_, origin)) in activity.contexts.iter().flatten().zip(&sharers.contexts) {
            let process = self.processes.at(context.pid, sample.at).map(|(id, _)| id);
            let is_using = context.memory > Some(0) && !sharers.mps_servers.contains(&context.pid);
            let occupancy = self.enter(device.account(self.owners.key(*origin)), now);
            occupancy.contexts += 1;
            occupancy.memory = occupancy
                .memory
                .zip(context.memory)
                .map(|(sum, bytes)| sum.saturating_add(bytes));
            occupancy.is_using |= is_using;
            (occupancy.used, occupancy.active) =
                (Some(now).filter(|_| is_using).or(occupancy.used), now);
            process
                .into_iter()
                .for_each(|process| occupancy.add_process(process, is_using));
        }
        if is_vgpu {
            self.enter(device.account(self.vm_on(device)), now).memory = activity.memory_used;
        }

        let has_holder = self.holders.sole(device).is_some();
        let state = self.devices.states.get_mut(&device)?;
        state.note_sample(sample.at, sample.period, now);
        let has_evidence = is_vgpu || has_holder || activity.contexts.is_some();
        state.is_conclusive = activity
            .window
            .as_ref()
            .is_some_and(|it| has_evidence || it.processes.is_some());
        if let Some(window) = activity.window.as_ref().filter(|_| has_ticked) {
            state.ticked = Some(sample.at);
            state.note_window(window.clone(), self.settings.look_back);
        }
        // Whoever left during the window had a part in it too.
        let present = sharers.clone();
        sharers.join(&state.sharers);
        (state.sharers, state.activity) = (
            if has_ticked { present } else { sharers.clone() },
            Some(activity),
        );
        Some((device, sharers))
    }
}
