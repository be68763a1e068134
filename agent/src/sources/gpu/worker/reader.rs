//! Reads one physical GPU: what accounting needs in each sample, and the rest once for each export.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use nvml_wrapper::error::NvmlError;

use super::contexts::{self, Lists};
use super::driver::Driver;
use super::energy;
use super::limits::{Screen, is_id};
use super::line::{Fault, Line, Pending, field};
use super::mig::{self, MigParts};
use super::pace::Pace;
use super::ring::{NvmlRing, Subjects};
use super::sensors::{Equipment, Gauges, Sensor};
use super::vgpu::VgpuParts;
use super::window;
use crate::model::{
    Activity, Device, DeviceId, DeviceKind, Minor, Moment, PciAddress, ProcessSample, Sample,
    Sensors, Window,
};
use crate::sources::gpu::cursor::Cursor;
use crate::sources::gpu::nodes;
use crate::sources::gpu::nvml::{Answer, Function};
use crate::sources::gpu::wire::{Job, Layout, Reading};
use crate::system::clock;

/// On a slow GPU, the sensors that don't fit in this time wait for the next sample, as the ring won't.
const SENSOR_TIME: Duration = Duration::from_secs(1);

/// A GPU that lists no ticks gathers so many rounds in a window, up to this long.
const GATHERED_ROUNDS: u32 = 3;
const LONGEST_GATHERING: Duration = Duration::from_secs(3);

/// How the GPU is divided.
enum Parts {
    Whole(Lists),
    Mig(MigParts),
    Vgpus(VgpuParts),
}

pub struct Reader {
    job: &'static Job,
    driver: Driver,
    line: Line,
    device: Device,
    reports_xids: bool,
    has_gpm: bool,
    has_mig: bool,
    prefers_newer_averages: bool,
    parts: Parts,
    cursor: Cursor,
    gauges: Gauges,
    /// The sensors that are due, and whether the layout is.
    unread: VecDeque<Sensor>,
    is_stale: bool,
    /// How many have begun.
    readings: u64,
    /// Whether the previous sample had any figure beyond the sensors.
    was_measured: bool,
    pub pace: Pace,
    /// As the agent has it.
    layout: Option<Layout>,
}

impl Reader {
    pub fn open(
        job: &'static Job,
        driver: Driver,
        index: u32,
        pending: Pending,
    ) -> Result<Reader, Fault> {
        let line = Line::new(driver.nvml, index, pending);
        essential::<()>(line.ask(line.gpu, Function::OpenGpu, 0), driver)?;
        let uuid: String = essential(line.ask(line.gpu, Function::Uuid, 0), driver)?;
        if !is_id(&uuid) {
            return Err(Fault::Sick("has a garbled UUID".into()));
        }
        let memory = line.memory(line.gpu)?;
        let bytes = |bytes| Screen::default().bytes(bytes);
        let device = Device {
            model: line
                .field::<String>(Function::Name, 0)?
                .filter(|name| !name.is_empty())
                .map(Into::into),
            memory_total: bytes(memory.map(|it| it.total)).filter(|&total| total > 0),
            memory_reserved: bytes(memory.and_then(|it| it.reserved)),
            driver: driver.version_text.map(Into::into),
            index: Some(index),
            minor: line
                .field::<u64>(Function::Minor, 0)?
                .map(|minor| Minor(minor as u32)),
            pci: line
                .field::<String>(Function::PciAddress, 0)?
                .and_then(|text| PciAddress::parse(&text)),
            ..Device::gpu(DeviceId(uuid.into()))
        };
        Ok(Reader {
            job,
            driver,
            reports_xids: job.wants_xids && line.field::<()>(Function::WatchXids, 0)?.is_some(),
            has_gpm: line.field::<u64>(Function::HasGpm, 0)? == Some(1),
            has_mig: mig::is_possible(&line),
            prefers_newer_averages: false,
            parts: VgpuParts::open(&line)?
                .map_or_else(|| Parts::Whole(Lists::default()), Parts::Vgpus),
            cursor: job
                .cursors
                .get(&device.id)
                .cloned()
                .unwrap_or(Cursor::starting(job.since)),
            gauges: Gauges::default(),
            unread: VecDeque::new(),
            is_stale: true,
            readings: 0,
            was_measured: false,
            pace: Pace::new(job.sampling.interval),
            layout: None,
            line,
            device,
        })
    }

    pub fn id(&self) -> &DeviceId {
        &self.device.id
    }

    /// Makes the next reading include the layout and the sensors.
    pub fn refresh_soon(&mut self) {
        self.is_stale = true;
    }

    pub fn goes_by_clock(&self) -> bool {
        self.cursor.goes_by_clock()
    }

    /// The last reading leaves no work for a later window.
    pub fn read(&mut self, is_last: bool) -> Result<Reading, Fault> {
        let interval = self.job.sampling.interval;
        let gather = match is_last || self.job.sampling.interactive {
            true => Duration::ZERO,
            false => LONGEST_GATHERING.min(interval * GATHERED_ROUNDS),
        };
        let (began, screen) = (clock::now(), &mut Screen::default());
        self.do_chores(began, screen)?;
        // Energy comes before the ring. A stall between the two then lengthens the window first,
        // and the ledger lets the energy follow.
        let energy = energy::read(&mut self.cursor.energy, &self.line, screen)?;
        let mut cursor = self.cursor.clone();
        let mut activities = self.read_activities(&mut cursor, gather, screen)?;
        let tick = cursor.tick.map(Duration::from_micros);
        let rounds = self.pace.spend(self.line.take_count(), tick);

        let layout = self.layout();
        let has_unknown_parts = match &self.parts {
            Parts::Whole(_) => false,
            Parts::Mig(migs) => migs.has_unknown,
            Parts::Vgpus(_) => layout.vgpus.is_none(),
        };
        // With no word of its parts, the GPU would pass for idle.
        activities.extend(has_unknown_parts.then(|| Activity::unknown(self.device.id.clone())));
        let tells_nothing = |it: &Activity| it.window.is_none() && it.contexts.is_none();
        let is_blank = energy.is_none() && activities.iter().all(tells_nothing);
        if is_blank {
            // Only the sensors can tell whether it answers at all, so they must not be old ones.
            self.is_stale |= self.was_measured;
            if self.gauges.sensors == Sensors::default() && self.gauges.memory_used.is_none() {
                return Err(Fault::Sick("fails every call".into()));
            }
        }
        self.was_measured = !is_blank;
        self.cursor = cursor;
        let at = clock::now();
        let gathered = Some(gather)
            .filter(|_| self.goes_by_clock())
            .unwrap_or_default();
        Ok(Reading {
            sample: Sample {
                gpu: self.device.id.clone(),
                at,
                period: (interval * rounds).max(at.since(began)).max(gathered),
                energy,
                counter: self.cursor.energy.counter(),
                sensors: Sensors {
                    reports_xids: self.reports_xids,
                    ..self.gauges.sensors
                },
                activities,
            },
            cursor: self.cursor.clone(),
            layout: (self.layout.as_ref() != Some(&layout))
                .then(|| Box::new(self.layout.insert(layout).clone())),
            rejected: screen.rejected,
        })
    }

    /// Reads the layout and the sensors, as far as they are due.
    fn do_chores(&mut self, began: Moment, screen: &mut Screen) -> Result<(), Fault> {
        self.line.take_count();
        let equipment = Equipment {
            version: self.driver.version,
            has_gpm: self.has_gpm,
            wants_extras: self.job.sampling.extras,
        };
        if self.is_stale {
            self.line.forget_refusals();
            self.read_layout(screen)?;
            if self.unread.is_empty() {
                let is_whole = matches!(self.parts, Parts::Whole(_));
                self.unread.extend(Sensor::wanted(is_whole, equipment));
            }
            (self.is_stale, self.pace.chores) = (false, 0);
        }
        // GPM's figures take two readings, and the first export should have them too.
        self.readings += 1;
        if self.readings == 2 && self.unread.is_empty() {
            let wanted = Sensor::wanted(matches!(self.parts, Parts::Whole(_)), equipment);
            self.unread.extend(wanted.filter(|&it| it == Sensor::Gpm));
        }
        while let Some(sensor) = self.unread.pop_front() {
            self.gauges.read(sensor, &self.line, equipment, screen)?;
            if clock::now().since(began) > SENSOR_TIME {
                break;
            }
        }
        self.pace.chores += self.line.take_count();
        Ok(())
    }

    fn read_layout(&mut self, screen: &mut Screen) -> Result<(), Fault> {
        if let Parts::Vgpus(vgpus) = &mut self.parts {
            return vgpus.read_memory(&self.line, screen);
        }
        match (
            self.has_mig && mig::is_enabled(&self.line)?,
            &mut self.parts,
        ) {
            (true, Parts::Mig(_)) => {}
            (true, _) => {
                (self.parts, self.gauges) = (Parts::Mig(MigParts::default()), Gauges::default())
            }
            (false, Parts::Whole(lists)) => lists.doubt(),
            (false, _) => self.parts = Parts::Whole(Lists::default()),
        }
        match &mut self.parts {
            Parts::Mig(migs) => migs.refresh(&self.line, &self.device, screen),
            _ => Ok(()),
        }
    }

    fn read_activities(
        &mut self,
        cursor: &mut Cursor,
        gather: Duration,
        screen: &mut Screen,
    ) -> Result<Vec<Activity>, Fault> {
        let (line, version, video) = (&self.line, self.driver.version, self.gauges.working);
        match &mut self.parts {
            Parts::Vgpus(vgpus) => {
                vgpus.refresh(line, screen)?;
                let ring = &mut NvmlRing {
                    line,
                    subjects: Subjects::Vgpus,
                    screen,
                };
                Ok(vgpus.activities(window::cut(ring, cursor, video, gather)?.as_ref()))
            }
            Parts::Mig(migs) => {
                *cursor = Cursor {
                    energy: cursor.energy,
                    ..Cursor::starting(clock::now())
                };
                let (activities, has_changed) = migs.read(line, version, self.has_gpm, screen)?;
                self.is_stale |= has_changed;
                Ok(activities)
            }
            Parts::Whole(lists) => {
                let subjects = Subjects::Processes(&mut self.prefers_newer_averages);
                let cut = window::cut(
                    &mut NvmlRing {
                        line,
                        subjects,
                        screen,
                    },
                    cursor,
                    video,
                    gather,
                )?;
                // A GPU stops giving windows when it enters MIG mode.
                self.is_stale |=
                    cut.is_none() && cursor.lacks_averages != self.cursor.lacks_averages;
                let parts = cut.iter().flat_map(|cut| cut.parts.iter().flatten());
                let rows = lists.read(line, line.gpu, version, parts.map(|(pid, _)| *pid))?;
                let sample = |(pid, busy)| ProcessSample {
                    pid: version.pid_in_sample(pid),
                    busy,
                };
                Ok(vec![Activity {
                    device: self.device.id.clone(),
                    window: cut.map(|cut| Window {
                        end: cut.end,
                        length: cut.length,
                        busy: cut.busy,
                        processes: cut
                            .parts
                            .map(|parts| parts.into_iter().map(sample).collect()),
                        rounding: cut.rounding,
                    }),
                    memory_used: self.gauges.memory_used,
                    contexts: rows.map(|rows| contexts::merge(rows, version, screen)),
                    intensity: self.gauges.intensity,
                }])
            }
        }
    }

    fn layout(&self) -> Layout {
        let mut layout = Layout {
            gpu: Device {
                kind: DeviceKind::Divided,
                ..self.device.clone()
            },
            migs: Vec::new(),
            vgpus: None,
            vgpu_sizes: Default::default(),
        };
        match &self.parts {
            Parts::Whole(_) => layout.gpu.kind = DeviceKind::Gpu,
            Parts::Mig(migs) => layout.migs = migs.devices(),
            Parts::Vgpus(vgpus) => {
                (layout.vgpus, layout.vgpu_sizes) = (vgpus.running(), vgpus.sizes.clone())
            }
        }
        layout
    }
}

/// A value without which the GPU can't be read at all.
fn essential<T>(answer: Answer<T>, driver: Driver) -> Result<T, Fault> {
    use NvmlError::*;
    answer.map_err(|error| {
        let text = error.to_string();
        // A denial by the device cgroup shows as an unknown error, and so can a GPU that has left the bus.
        let may_be_denied = || nodes::accessible(Path::new("/dev")) < driver.gpus as usize;
        if matches!(error, NoPermission | OperatingSystem)
            || (matches!(error, Unknown) && may_be_denied())
        {
            return Fault::Denied(text);
        }
        let wider = field::<()>(Err(error)).err();
        wider.unwrap_or_else(|| Fault::Sick(format!("can't be identified ({text})")))
    })
}
