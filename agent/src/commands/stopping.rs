//! The end of a run: the last records, the last snapshot, and the count of what is lost.

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, timeout_at};
use tracing::{error, info};

use super::courier::Courier;
use super::sinks::Sinks;
use crate::model::Snapshot;
use crate::outbox::{Action, Input, STOP_TIME};
use crate::sinks::otlp::{LAST_PUSH, Logs};
use crate::system::clock;

/// SQLite moves its log into the ledger as it closes. If that is cut short, the log stays valid.
const CLOSING_TIME: Duration = Duration::from_secs(3);

/// Stdout gets this long for the last snapshot, even if a collector has used up the stop.
const LEAST_PRINTING_TIME: Duration = Duration::from_millis(500);

/// The outbox must have had its [`Input::Stop`]. The status is a failure if any record is lost.
pub async fn stop(
    mut courier: Courier,
    mut sinks: Sinks,
    snapshot: Snapshot,
    began: Instant,
) -> ExitCode {
    let deadline = began + STOP_TIME;
    let snapshot = sinks.with_health(snapshot, &courier.outbox);
    let (otlp, server) = (sinks.otlp.take(), sinks.server.take());
    let scraped = OptionFuture::from(server.map(|it| it.close(snapshot.clone(), deadline)));
    let pushed = async {
        // Records that would be lost go before the metrics, which only repeat them.
        let is_safe = |it: &Courier| {
            it.outbox.lost() == 0 || it.logs.as_deref().is_some_and(Logs::lacks_pipeline)
        };
        timeout_at(
            deadline - LAST_PUSH,
            work(&mut courier, &mut sinks, deadline, is_safe),
        )
        .await
        .ok();
        let metrics = OptionFuture::from(otlp.map(|it| it.close(snapshot.clone(), deadline)));
        tokio::select! {
            _ = metrics => {}
            _ = async { (work(&mut courier, &mut sinks, deadline, |_| false).await, std::future::pending::<()>().await) } => {}
        }
        // Only the last metrics tell a collector that lacks a logs pipeline from a proxy whose collector is away.
        let is_hopeless = |it: &Courier| it.logs.as_deref().is_some_and(Logs::lacks_pipeline);
        work(&mut courier, &mut sinks, deadline, is_hopeless).await;
        courier.feed(Input::GiveUp);
        work(&mut courier, &mut sinks, deadline, |_| false).await;
    };
    tokio::join!(scraped, timeout_at(deadline, pushed)).1.ok();
    let printed_by = deadline
        .max(Instant::now() + LEAST_PRINTING_TIME)
        .into_std();
    let unprinted = sinks.stdout.map_or(0, |it| it.close(&snapshot, printed_by));
    let outbox = &courier.outbox;
    let has_only_stdout = !outbox.is_durable() && courier.logs.is_none();
    let lost = outbox
        .lost()
        .max(if has_only_stdout { unprinted as u64 } else { 0 });
    let is_behind = outbox.undelivered() > 0;
    courier
        .close(deadline.min(Instant::now() + CLOSING_TIME))
        .await;
    match lost {
        0 if is_behind => info!("stopped. The ledger keeps the records that could not be sent"),
        0 => {}
        _ => error!("stopped, and {lost} records were lost"),
    }
    u8::from(lost > 0).into()
}

/// Runs the outbox until it has finished, or until `is_enough`. It is safe to cancel.
async fn work(
    courier: &mut Courier,
    sinks: &mut Sinks,
    deadline: Instant,
    is_enough: impl Fn(&Courier) -> bool,
) {
    while !courier.outbox.is_finished(clock::now()) && !is_enough(courier) {
        if (courier.logs.as_ref()).is_some_and(|it| it.is_paused_at(deadline)) {
            courier.feed(Input::GiveUp);
        }
        let input = courier.next().await;
        for action in courier.feed(input) {
            if let Action::Print(records) = action {
                sinks.print(records);
            }
        }
    }
}
