//! A GPU's ring of ticks as NVML shows it, with its averages by process or by vGPU.

use super::limits::{Screen, is_pid};
use super::line::{Fault, Line};
use super::window::Ring;
use crate::model::{GpuEngine, Moment};
use crate::sources::gpu::nvml::{Average, Function, SAMPLING_TYPES, Tick};
use crate::system::clock;

/// Some 140 years after 1970.
const MAX_STAMP: u64 = 1 << 52;

/// Whose use the averages tell.
pub enum Subjects<'a> {
    /// The flag says whether the newer of the two calls is the one that last worked.
    Processes(&'a mut bool),
    Vgpus,
}

pub struct NvmlRing<'a> {
    pub line: &'a Line,
    pub subjects: Subjects<'a>,
    pub screen: &'a mut Screen,
}

impl Ring for NvmlRing<'_> {
    fn now(&mut self) -> Moment {
        clock::now()
    }

    fn ticks(&mut self, engine: GpuEngine) -> Result<Vec<Tick>, Fault> {
        let (line, kind) = (self.line, SAMPLING_TYPES[engine as usize]);
        let ticks: Option<Vec<Tick>> = match engine {
            GpuEngine::Sm => line.routine(line.gpu, Function::Ticks, kind)?,
            _ => line.field(Function::Ticks, kind)?,
        };
        let mut ticks = ticks.unwrap_or_default();
        ticks.retain(|tick| {
            let is_padding = (tick.stamp, tick.percent) == (0, 0);
            !is_padding
                && self
                    .screen
                    .admits(tick.percent <= 100 && (1..MAX_STAMP).contains(&tick.stamp))
        });
        ticks.sort_unstable_by_key(|tick| tick.stamp);
        ticks.dedup_by_key(|tick| tick.stamp);
        Ok(ticks)
    }

    fn averages(
        &mut self,
        after: u64,
        latest: Option<u64>,
        may_be_busy: bool,
    ) -> Result<Option<Vec<Average>>, Fault> {
        let (line, screen, asked) = (self.line, &mut *self.screen, clock::now());
        let mut ask = |function: Function| {
            let rows: Option<Vec<Average>> = line.routine(line.gpu, function, after)?;
            let took = clock::now().since(asked).as_micros() as u64;
            let stamps = after.max(1)..=latest.map_or(MAX_STAMP, |latest| latest + took);
            let by_vgpu = function == Function::VgpuAverages;
            Ok(rows.map(|mut rows| {
                rows.retain(|row| {
                    // An idle vGPU has a row of zeros too, with or without a stamp.
                    let is_padding = *row == Average::default() || (by_vgpu && !shows_use(row));
                    let highest = row.sm.max(row.memory).max(row.encoder).max(row.decoder);
                    !is_padding
                        && screen.admits(
                            (by_vgpu || is_pid(row.id))
                                && highest <= 100
                                && stamps.contains(&row.stamp),
                        )
                });
                // Only the newest row of each stands.
                rows.sort_unstable_by_key(|row| (row.id, !row.stamp));
                rows.dedup_by_key(|row| row.id);
                rows
            }))
        };
        let Subjects::Processes(prefers_newer) = &mut self.subjects else {
            return ask(Function::VgpuAverages);
        };
        let functions = [Function::ProcessAverages, Function::NewerProcessAverages];
        let any_use = |rows: &Option<Vec<Average>>| rows.iter().flatten().any(shows_use);
        let first = ask(functions[usize::from(**prefers_newer)])?;
        if any_use(&first) || (first.is_some() && !may_be_busy) {
            return Ok(first);
        }
        // On some cards one of the calls succeeds and stays at 0 under load.
        let second = ask(functions[usize::from(!**prefers_newer)])?;
        if any_use(&second) || first.is_none() {
            **prefers_newer ^= second.is_some();
            return Ok(second);
        }
        Ok(first)
    }

    fn rate(&mut self) -> Result<Option<u32>, Fault> {
        let rates: Option<Vec<u64>> = self.line.routine(self.line.gpu, Function::Rates, 0)?;
        let percent = rates.and_then(|rates| rates.first().copied());
        Ok(self
            .screen
            .at_most(percent, 100)
            .map(|percent| percent as u32))
    }
}

fn shows_use(row: &Average) -> bool {
    [row.sm, row.encoder, row.decoder] != [0; 3]
}
