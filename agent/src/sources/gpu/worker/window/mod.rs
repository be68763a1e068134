//! Cuts a GPU's ring into windows, so that each tick is counted once at most.
//!
//! Time that can't be vouched for is in no window: it is skipped, and not estimated.

mod by_clock;
mod by_ticks;
mod cut;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::cut::{Cut, Ring};
use super::line::Fault;
use crate::model::{ByEngine, GpuEngine};
use crate::sources::gpu::cursor::Cursor;

/// How long a GPU that has listed ticks may list none before the clock stands in. Its ring keeps them for longer.
const TICK_TIMEOUT: Duration = Duration::from_secs(8);

/// The window after `cursor`, which moves to its end. `None` where busy time can't be measured.
/// `video` says which video engines were lately seen at work. A GPU that lists no ticks gets no
/// window of work that is shorter than `gather`.
pub fn cut(
    ring: &mut impl Ring,
    cursor: &mut Cursor,
    video: ByEngine<bool>,
    gather: Duration,
) -> Result<Option<Cut>, Fault> {
    let asked = ring.now();
    let ticks = ring.ticks(GpuEngine::Sm)?;
    if ticks.is_empty() && cursor.tick.is_some() && asked.since(cursor.covered) < TICK_TIMEOUT {
        return Ok(Some(Cut::idle(cursor, Duration::ZERO)));
    }
    // A call that fails half-way leaves the cursor where it was.
    let mut moved = cursor.clone();
    let cut = if ticks.is_empty() {
        by_clock::cut(ring, &mut moved, gather)?
    } else {
        Some(by_ticks::cut(ring, &mut moved, ticks, asked, video)?)
    };
    *cursor = moved;
    Ok(cut)
}

/// The part of an interval by which the next round is put off, while a GPU that lists no ticks is at
/// work. Steps of the golden ratio cover all phases evenly, and repeat with no period that a load could have.
pub fn next_phase(phase: f64) -> f64 {
    (phase + std::f64::consts::GOLDEN_RATIO).fract()
}
