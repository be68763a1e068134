//! The shapes of a statement's charts. Each is 100 high, and the page stretches it.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use crate::model::{Date, HOUR_MS};
use crate::report::bill::Bill;
use crate::report::capacity::{Capacity, Gpus};
use crate::report::keys::Key;
use crate::report::money::grouped;

/// A longer period is drawn from its end.
const MAX_DAYS: usize = 400;

/// The top of an axis: a round number that is at least `most`.
fn ceiling(most: f64) -> f64 {
    let unit = 10f64.powf(most.max(1e-4).log10().floor());
    let steps = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0];
    unit * steps
        .into_iter()
        .find(|it| unit * it >= most)
        .unwrap_or(10.0)
}

fn axis(top: f64) -> Value {
    let label = |value: f64| {
        grouped(
            format!("{value:.5}")
                .trim_end_matches('0')
                .trim_end_matches('.'),
        )
    };
    json!([label(top), label(top / 2.0), "0"])
}

/// The start of each day of the period, up to `end`.
fn days(bill: &Bill, end: Date) -> Vec<Date> {
    let day_before = |date: &Date| {
        (*date > bill.elapsed().start)
            .then(|| Key::Day.span(Date(date.0 - 1), &bill.query().zone).start)
    };
    let mut days =
        Vec::from_iter(std::iter::successors(day_before(&end), day_before).take(MAX_DAYS));
    days.reverse();
    days
}

fn labels(bill: &Bill, days: &[Date]) -> Vec<String> {
    let ends = [
        days.first(),
        days.get(days.len() / 2).filter(|_| days.len() > 6),
        days.last().filter(|_| days.len() > 1),
    ];
    ends.into_iter()
        .flatten()
        .map(|it| day_name(bill, *it))
        .collect()
}

fn day_name(bill: &Bill, date: Date) -> String {
    bill.query()
        .zone
        .to_datetime(date.into())
        .strftime("%-d %b")
        .to_string()
}

/// A bar for each day. `amounts` has each day's whole, the idle part of that, and its words.
pub fn by_day(bill: &Bill, amounts: &BTreeMap<Date, (f64, f64, String)>) -> Value {
    let days = days(bill, bill.period.end.unwrap_or_default());
    let top = ceiling(amounts.values().map(|it| it.0).fold(0.0, f64::max));
    let bars = days.iter().enumerate().filter_map(|(place, day)| {
        let (whole, idle, words) = amounts.get(day)?;
        let [height, idle] = [whole, idle].map(|it| (it / top * 1e4).round() / 100.0);
        Some(json!({"x": place as f64 + 0.14, "height": height, "idle": idle, "title": format!("{}: {words}", day_name(bill, *day))}))
    });
    json!({"width": days.len().max(7), "bars": Vec::from_iter(bars), "axis": axis(top), "labels": labels(bill, &days), "is_short": days.len() < 7})
}

/// The outlines of the GPUs that there were, that were held and that were busy, hour by hour.
pub fn by_hour(bill: &Bill, capacity: &Capacity) -> Value {
    let (elapsed, top) = (
        bill.elapsed(),
        ceiling(capacity.peak.present.max(capacity.peak.held)),
    );
    let days = days(bill, elapsed.end);
    let first = days
        .first()
        .map_or(elapsed.start, |it| elapsed.start.max(*it))
        .hour();
    let outline = |count: fn(&Gpus) -> f64| {
        let (mut path, mut next) = (String::from("M0 100"), 0);
        for (hour, gpus) in capacity.hours.iter().filter(|it| it.0 >= first) {
            let place = (hour.0 - first.0) / HOUR_MS;
            if place > next {
                write!(path, "V100H{place}").ok();
            }
            next = place + 1;
            write!(path, "V{:.1}H{next}", 100.0 - count(gpus) / top * 100.0).ok();
        }
        path + "V100"
    };
    json!({
        "width": elapsed.end.0.saturating_sub(first.0).div_ceil(HOUR_MS).max(1),
        "present": outline(|it| it.present),
        "held": outline(|it| it.held),
        "busy": outline(|it| it.busy),
        "axis": axis(top),
        "labels": labels(bill, &days),
    })
}
