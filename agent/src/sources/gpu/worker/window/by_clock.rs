//! Windows for a GPU that lists no ticks: the sum of its process samples, or else its present rate,
//! weighted by the agent's clock. That is right only on average.
//!
//! The driver averages over the ticks after a stamp, idle ones included, so a window must begin at
//! the right place on the GPU's clock. Only busy ticks' stamps tell that clock. A reading just
//! after a busy tick tells it well, and one long after makes it seem late, which lets earlier idle
//! ticks thin the average. A load in step with the readings would do that to every window. So such
//! a GPU is read at changing phases (see `rounds.rs`), and a window gathers several readings.

use std::time::Duration;

use super::cut::{Cut, Ring, micros};
use crate::model::{ByEngine, LONGEST_TICK, Moment};
use crate::sources::gpu::cursor::Cursor;
use crate::sources::gpu::nvml::Average;
use crate::sources::gpu::worker::line::Fault;

/// The history that the driver promises, with the time that a round may be late.
const PROMISED: Duration = Duration::from_secs(11);

/// Work is left for a later window until it covers `gather`.
pub fn cut(
    driver: &mut impl Ring,
    cursor: &mut Cursor,
    gather: Duration,
) -> Result<Option<Cut>, Fault> {
    // The rate comes first, so that process samples which work have seen the tick that it saw.
    let rate = if cursor.saw_use { None } else { driver.rate()? };
    let ring = driver.averages(0, None, true)?;
    let now = driver.now();
    let rows = ring.as_deref().unwrap_or_default();
    cursor.lacks_averages = ring.is_none();
    cursor.saw_use = rows
        .iter()
        .any(|row| [row.sm, row.encoder, row.decoder] != [0; 3]);
    if ring.is_none() && rate.is_none() {
        cursor.covered = now;
        return Ok(None);
    }
    let newest = newest_stamp(rows);
    let Some(counted) = cursor.stamp else {
        cursor.stamp = Some(newest);
        (cursor.look_back, cursor.covered) = (now.since(cursor.covered), now);
        return Ok(Some(Cut::idle(cursor, Duration::ZERO)));
    };
    // Only work that goes on tells how old the work before the first reading is.
    let start = cursor
        .covered
        .back(cursor.look_back)
        .max(now.back(PROMISED));
    if let Some(percent) =
        rate.filter(|&percent| !cursor.saw_use && (percent > 0 || ring.is_none()))
    {
        // One tick's rate may stand for an interval, but not for a pause.
        let length = now.since(cursor.covered);
        let length = if length > PROMISED {
            LONGEST_TICK
        } else {
            length
        };
        let mut cut = Cut::of_averages(now, length, ring.map(|_| &[][..]));
        cut.busy = ByEngine::sm(length * percent / 100);
        // If the GPU lists its ticks again, those of this window must not be counted a second time.
        if cursor.tick.is_some() {
            cursor.stamp = Some(counted + micros(now.since(cursor.covered)));
        }
        (cursor.covered, cursor.look_back) = (now, Duration::ZERO);
        return Ok(Some(cut));
    }
    // The last tick that was listed may have been idle, and so be later than any process sample.
    if !cursor.saw_use || newest == counted || (newest < counted && cursor.tick.is_some()) {
        // No news may only mean that no tick has ended yet, so the last second stays open.
        cursor.covered = cursor.covered.max(now.back(PROMISED));
        let idle = now.since(cursor.covered).saturating_sub(LONGEST_TICK);
        if !idle.is_zero() {
            cursor.look_back = Duration::ZERO;
        }
        return Ok(Some(Cut::idle(cursor, idle)));
    }

    let clock = read_clock(cursor.anchor, newest, start, now);
    if now.since(start) < gather && cursor.tick.is_none() {
        cursor.anchor = Some((clock, now));
        return Ok(Some(Cut::idle(cursor, Duration::ZERO)));
    }
    let began = clock.saturating_sub(micros(now.since(start)));
    // A clock that is read too high must not hide a process's latest tick.
    let later = rows
        .iter()
        .map(|row| row.stamp)
        .filter(|&stamp| stamp > began || (stamp > counted && counted > 0));
    let mut after = began.min(later.fold(newest, u64::min).saturating_sub(1));
    if counted < newest && cursor.look_back.is_zero() {
        after = after.max(counted);
    }
    let rows = driver.averages(after, None, false)?;
    let end = driver.now();
    let newest = newest.max(newest_stamp(rows.as_deref().unwrap_or_default()));
    cursor.anchor = Some((newest.max(clock + micros(end.since(now))), end));
    (cursor.stamp, cursor.covered, cursor.look_back) = (Some(newest), end, Duration::ZERO);
    Ok(Some(Cut::of_estimates(
        end,
        end.since(start),
        rows.as_deref(),
        untruncated,
    )))
}

/// The likeliest thousandths behind a truncated percentage, where no figure of the device tells what
/// was cut off. A window has few ticks, so a multiple of 5 is mostly exact. Any other has lost half
/// a point on average, which would be 5% of the bill of a process that is 10% busy.
fn untruncated(percent: u32) -> u32 {
    percent * 10 + if percent.is_multiple_of(5) { 0 } else { 5 }
}

fn newest_stamp(rows: &[Average]) -> u64 {
    rows.iter().map(|row| row.stamp).max().unwrap_or(0)
}

/// What the GPU's clock reads `now`, given that the tick `newest` has ended since `start`.
///
/// Every stamp is a lower bound, so the highest wins. The anchor runs a little slow, which lets it
/// follow a clock that drifts, and it is dropped if it would put that tick before `start`.
fn read_clock(anchor: Option<(u64, Moment)>, newest: u64, start: Moment, now: Moment) -> u64 {
    let expected = anchor.map(|(stamp, then)| stamp + micros(now.since(then)) * 999 / 1000);
    let possible = newest..=newest + micros(now.since(start));
    expected
        .filter(|expected| possible.contains(expected))
        .unwrap_or(newest)
}
