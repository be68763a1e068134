//! A statement to mail or print, and the index of many. The templates escape every value.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use minijinja::Environment;
use serde_json::{Value, json};

use super::table::{counted, filters, local};
use super::{Sheet, charts};
use crate::model::{Date, HOUR_NS};
use crate::report::bill::{Bill, Row};
use crate::report::budgets::Budget;
use crate::report::charges::Charge;
use crate::report::keys::{Key, NONE};
use crate::report::money::{Cost, apportion, grouped};
use crate::report::query::Basis;
use crate::report::sums::Sums;
use crate::report::warnings::Kind;
use crate::text::columns::{bytes, percent};
use crate::text::printable;

/// How many of the largest workloads and savings a page lists.
const LARGEST: usize = 10;

pub fn write(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("statement.html", include_str!("statement.html"))?;
    templates.add_template("index.html", include_str!("index.html"))?;
    let page = Page(sheet);
    let (name, own) = match &sheet.parts {
        Some(parts) => ("index.html", page.index(parts)),
        None => ("statement.html", page.statement()),
    };
    let context = json!({"all": page.common(), "own": own});
    Ok(out.write_all(templates.get_template(name)?.render(context)?.as_bytes())?)
}

struct Page<'a>(&'a Sheet<'a>);

fn hours(nanoseconds: u128) -> String {
    let hours = nanoseconds as f64 / HOUR_NS as f64;
    grouped(&format!(
        "{hours:.0$}",
        if hours > 0.0 && hours < 0.1 { 4 } else { 1 }
    ))
}

/// Control characters and those that turn the direction of text are spelled out.
fn name(value: Option<&str>) -> String {
    printable(value.unwrap_or(NONE)).into_owned()
}

impl<'a> Page<'a> {
    fn bill(&self) -> &'a Bill {
        self.0.bill
    }

    fn money(&self, coins: u128) -> String {
        grouped(&self.bill().prices().money(coins))
    }

    fn cells(&self) -> impl Iterator<Item = u32> {
        self.0
            .rows
            .iter()
            .flat_map(|row| self.bill().cells(row))
            .copied()
    }

    fn cost(&self) -> u128 {
        self.0.rows.iter().map(|it| it.cost).sum()
    }

    fn sums(&self, cells: impl Iterator<Item = u32>) -> Sums {
        cells.map(|it| &self.bill().sales.sums[it as usize]).sum()
    }

    fn period(bill: &Bill) -> String {
        let Some((start, end)) = bill.period.start.zip(bill.period.end) else {
            return "No records".into();
        };
        match Key::Month.span(start, &bill.query().zone) == (start..end) {
            true => bill
                .query()
                .zone
                .to_datetime(start.into())
                .strftime("%B %Y")
                .to_string(),
            false => format!("{} to {}", local(bill, start), local(bill, end)),
        }
    }

    fn common(&self) -> Value {
        let (sheet, bill) = (self.0, self.bill());
        let (query, coverage, total) = (bill.query(), bill.coverage, sheet.total());
        let time = (coverage.watched + coverage.unwatched) as f64;
        let used = sheet.used_fraction(&total);
        json!({
            "issuer": name(Some(sheet.issuer)),
            "period": Page::period(bill),
            "zone": query.zone.iana_name(),
            "filters": Vec::from_iter(filters(sheet).iter().map(|it| name(Some(it)))),
            "currency": query.prices.currency.code,
            "is_priced": query.prices.exist(),
            "is_provisional": coverage.is_provisional,
            "cost": self.money(self.cost()),
            "hours": hours(total.sums.billed),
            "used": used.map(|it| (it * 100.0).round()),
            "idle_hours": hours(total.sums.idle),
            "idle_cost": self.money(sheet.rows.iter().map(|it| bill.idle_cost(it)).sum()),
            "unmeasured_hours": (total.sums.unmeasured > total.sums.held / 100).then(|| hours(total.sums.unmeasured)),
            "previous": self.previous(),
            "days": self.days(),
            "savings": self.savings(),
            // It is rounded down, so that a bill which lacks anything never says 100%.
            "watched": (time > 0.0).then(|| (coverage.watched as f64 / time * 1e4).floor() / 100.0),
            "doubts": Vec::from_iter(sheet.warning_kinds().into_iter().map(|it| json!([it.name(), doubt(it)]))),
            "notes": Vec::from_iter(bill.notes.iter().map(|it| name(Some(it)))),
            "basis": match query.basis {
                Basis::Max => "Billed time is the larger of the time for which a GPU was reserved and the time for which it, or its memory, was used. No GPU-second is billed twice.",
                Basis::Held => "Billed time is the time for which a GPU was reserved.",
                Basis::Busy => "Billed time is the time for which a GPU worked.",
            },
            "version": env!("CARGO_PKG_VERSION"),
            "digest": format!("{:016x}", bill.digest >> 64),
        })
    }

    /// The cost in the period before, if that has any record.
    fn previous(&self) -> Option<Value> {
        let previous = self
            .bill()
            .previous
            .as_deref()
            .filter(|it| it.coverage.gpus > 0 && it.prices().exist())?;
        if self.0.name.is_some() && previous.query().by[0].is_of_time() {
            return None;
        }
        let is_own = |row: &&Row| {
            self.0.name.as_ref().is_none_or(|own| {
                previous.keys(previous.cells(row)[0])[0]
                    .as_deref()
                    .unwrap_or(NONE)
                    == &**own
            })
        };
        let cost: u128 = previous.rows.iter().filter(is_own).map(|it| it.cost).sum();
        let is_comparable = cost > 0 && !self.bill().coverage.is_provisional;
        let change = is_comparable.then(|| {
            format!("{:+.0}%", (self.cost() as f64 / cost as f64 - 1.0) * 100.0).replace('-', "−")
        });
        Some(json!({"period": Page::period(previous), "cost": self.money(cost), "change": change}))
    }

    fn days(&self) -> Value {
        let (bill, mut days) = (self.bill(), BTreeMap::<Date, Vec<u32>>::new());
        for cell in self.cells() {
            days.entry(
                Key::Day
                    .span(bill.cell(cell).time, &bill.query().zone)
                    .start,
            )
            .or_default()
            .push(cell);
        }
        let amounts = days.into_iter().map(|(day, cells)| {
            let (sums, coins) = (
                self.sums(cells.iter().copied()),
                bill.coins(cells.iter().map(|it| bill.cost(*it)).sum()),
            );
            let (idle, unit) = (
                bill.coins(cells.iter().map(|it| bill.idle_cost_of(*it)).sum()),
                10f64.powi(bill.prices().decimals() as i32),
            );
            let in_hours = |time: u128| time as f64 / HOUR_NS as f64;
            match bill.prices().exist() {
                true => (
                    day,
                    (
                        coins as f64 / unit,
                        idle as f64 / unit,
                        format!("{} {}", self.money(coins), bill.prices().currency.code),
                    ),
                ),
                false => (
                    day,
                    (
                        in_hours(sums.billed),
                        in_hours(sums.idle.min(sums.billed)),
                        format!("{} GPU-hours", hours(sums.billed)),
                    ),
                ),
            }
        });
        charts::by_day(bill, &amounts.collect())
    }

    /// A workload's name, and its namespace, account or user.
    fn workload(&self, cell: u32) -> [String; 2] {
        let value = |key| {
            self.bill()
                .places
                .value(&self.bill().cell(cell).values, &key)
        };
        [
            name(value(Key::Workload).or(value(Key::Group))),
            name(value(Key::Group)),
        ]
    }

    fn savings(&self) -> Value {
        let (bill, mut seen) = (self.bill(), BTreeSet::new());
        let cells = self
            .cells()
            .filter(|it| seen.insert(Vec::from_iter(bill.cell(*it).values.iter())));
        let mut savings = Vec::from_iter(cells.filter_map(|cell| {
            let habit = bill.habit(cell)?;
            let advice = habit.advice(&bill.sales, bill.prices())?;
            Some((bill.coins(advice.saving), advice.text, cell, habit.peak))
        }));
        savings.retain(|it| it.0 > 0 || !bill.prices().exist());
        savings.sort_by_cached_key(|it| (Reverse(it.0), self.workload(it.2)));
        let largest = savings.iter().take(LARGEST).map(|(saving, advice, cell, peak)| {
            let peak = peak.filter(|it| it.0 > 0).map(|it| bytes(Some(it.0)));
            json!({"names": self.workload(*cell), "advice": advice, "saving": self.money(*saving), "peak": peak})
        });
        json!({"largest": Vec::from_iter(largest), "count": savings.len(), "total": self.money(savings.iter().map(|it| it.0).sum())})
    }

    fn budget(&self, budget: &Budget) -> Option<Value> {
        let limit = budget.budget?;
        let part = |coins: u128| (coins as f64 / limit.max(1) as f64 * 100.0).round();
        Some(json!({
            "limit": self.money(limit),
            "spent": part(budget.cost),
            "excess": (budget.cost > limit).then(|| self.money(budget.cost - limit)),
            "forecast": budget.forecast.map(|it| self.money(it)),
            "is_over": budget.is_over(),
        }))
    }

    /// The budget of the page's payer, if the page has all of one payer's month and nothing else.
    fn own_budget(&self) -> Option<Value> {
        let bill = self.bill();
        let budget = bill.budget(self.cells().next()?)?;
        let is_alone = self
            .cells()
            .all(|it| bill.budget(it).is_some_and(|it| std::ptr::eq(it, budget)));
        self.budget(budget)
            .filter(|_| is_alone && (self.0.name.is_none() || bill.query().by[0] == Key::Payer))
    }

    fn charge(&self, charge: &Charge) -> Value {
        let bill = self.bill();
        // A rate's other filters can name other payers.
        let filters = charge
            .rate
            .iter()
            .flat_map(|it| &it.conditions.filters)
            .filter(|it| it.key != Key::Model && (it.key.is_of_gpu() || it.key == Key::Profile));
        let mut terms =
            Vec::from_iter(
                filters.map(|it| match (&it.key, it.value.as_deref(), it.is_negated) {
                    (Key::Spot, Some("true"), false) => "spot nodes".to_owned(),
                    (Key::Profile, Some(profile), false) => format!("MIG {profile}"),
                    (key, value, is_negated) => format!(
                        "{key} {}{}",
                        if is_negated { "not " } else { "" },
                        value.unwrap_or(NONE)
                    ),
                }),
            );
        let dates = charge.rate.map(|it| it.dates.clone()).unwrap_or_default();
        terms.extend(dates.start.map(|it| format!("from {}", local(bill, it))));
        terms.extend(dates.end.map(|it| format!("before {}", local(bill, it))));
        json!({
            "what": name(Some(charge.model.unwrap_or("Energy"))),
            "terms": name(Some(&terms.join(", "))),
            "quantity": grouped(&format!("{:.4}", charge.amount())).trim_end_matches("00").trim_end_matches('.'),
            "unit": charge.unit.replace("Hours", "hours").replace("Device", "device"),
            "rate": grouped(&charge.price.to_string()),
            "cost": self.money(charge.cost),
        })
    }

    fn usage(&self, names: &[String], sums: Sums, coins: u128) -> Value {
        let used = sums.used_fraction(None).map(|it| (it * 100.0).round());
        json!({"names": names, "hours": hours(sums.billed), "used": used, "cost": self.money(coins)})
    }

    fn statement(&self) -> Value {
        let (sheet, bill) = (self.0, self.bill());
        let charges = bill.charges(sheet.rows.iter().copied());
        let mut workloads = BTreeMap::<_, Vec<u32>>::new();
        for cell in self.cells() {
            workloads.entry(self.workload(cell)).or_default().push(cell);
        }
        let costs = Vec::from_iter(
            workloads
                .values()
                .map(|cells| cells.iter().map(|it| bill.cost(*it)).sum::<Cost>()),
        );
        let coins = apportion(self.cost(), &costs, bill.prices().decimals());
        let mut workloads = Vec::from_iter(
            workloads
                .into_iter()
                .zip(coins)
                .map(|((names, cells), coins)| (names, self.sums(cells.into_iter()), coins)),
        );
        workloads.sort_by_key(|it| Reverse((it.2, it.1.billed)));
        let rest = workloads.split_off(workloads.len().min(LARGEST));
        let others = [format!("{} others", grouped(&rest.len().to_string()))];
        let others = (!rest.is_empty()).then(|| {
            self.usage(
                &others,
                rest.iter().map(|it| &it.1).sum(),
                rest.iter().map(|it| it.2).sum(),
            )
        });
        let skipped = usize::from(sheet.name.is_some());
        let keys = |row: &Row| {
            Vec::from_iter(
                bill.keys(bill.cells(row)[0])[skipped..]
                    .iter()
                    .map(|it| name(it.as_deref())),
            )
        };
        let rows = sheet
            .rows
            .iter()
            .filter(|_| sheet.rows.len() > 1)
            .map(|row| self.usage(&keys(row), bill.sums(row), row.cost));
        let only = sheet
            .rows
            .first()
            .filter(|_| sheet.rows.len() == 1)
            .map(|row| keys(row).join(" / "));
        json!({
            "name": sheet.name.as_deref().map(|it| name(Some(it))).or(only),
            "budget": self.own_budget(),
            "charges": Vec::from_iter(charges.lines.iter().map(|it| self.charge(it))),
            "shared": (charges.shared > 0).then(|| self.money(charges.shared)),
            "workloads": Vec::from_iter(workloads.iter().map(|it| self.usage(&it.0, it.1, it.2)).chain(others)),
            "by": Vec::from_iter(bill.query().by[skipped..].iter().map(ToString::to_string)).join(" and "),
            "rows": Vec::from_iter(rows),
        })
    }

    fn index(&self, parts: &[(String, Sheet)]) -> Value {
        let bill = self.bill();
        let mut parts = Vec::from_iter(parts.iter().map(|(file, sheet)| (file, Page(sheet))));
        parts.sort_by_key(|it| Reverse(it.1.cost()));
        let part = |(file, page): &(&String, Page)| {
            let usage = page.usage(
                &[name(page.0.name.as_deref())],
                page.sums(page.cells()),
                page.cost(),
            );
            json!({"file": file, "usage": usage, "budget": page.own_budget(), "previous": page.previous()})
        };
        let is_absent = |it: &&Budget| {
            bill.query().by[0] == Key::Payer
                && parts
                    .iter()
                    .all(|part| part.1.0.name.as_ref() != Some(&it.payer))
        };
        let absent = bill.budgets.iter().filter(is_absent).map(|it| json!({"usage": self.usage(&[name(Some(&it.payer))], Sums::default(), 0), "budget": self.budget(it)}));
        let capacities = bill.capacities();
        let models = capacities.iter().map(|it| {
            let counts = [it.average.present, it.average.held, it.average.busy, it.peak.held, it.peak.busy].map(|it| grouped(&format!("{it:.1}")));
            json!({"model": name(it.model), "counts": counts, "unpaid": it.unpaid_cost.map(|it| self.money(it)), "chart": charts::by_hour(bill, it)})
        });
        let (unpaid, present) = capacities.iter().fold((0, 0), |(unpaid, present), it| {
            (unpaid + it.unpaid, present + it.present)
        });
        json!({
            "key": bill.query().by[0].to_string(),
            "parts": Vec::from_iter(parts.iter().map(part).chain(absent)),
            "models": Vec::from_iter(models),
            "unpaid": bill.unallocated_cost().map(|it| self.money(it)),
            "unpaid_part": percent((present > 0).then(|| unpaid as f64 / present as f64)),
            "spreads": bill.query().spreads,
            "gpus": counted(bill.coverage.gpus, "GPU"),
            "ledgers": counted(bill.coverage.ledgers as u64, "ledger"),
            "warnings": Vec::from_iter(bill.warnings.iter().map(|it| [it.0.name(), name(Some(&it.1))])),
            "notes": Vec::from_iter(bill.rate_notes.iter().map(|it| name(Some(it)))),
        })
    }
}

/// A kind of warning, for a reader who has never run the report.
fn doubt(kind: Kind) -> &'static str {
    match kind {
        Kind::Gap | Kind::Damaged | Kind::Unreachable => "Some usage records could not be read",
        Kind::Unclosed => "A machine went silent while its GPUs may have been in use",
        Kind::Unwatched => "Some GPUs were not watched for a time",
        Kind::Overlap | Kind::Conflict => "Some usage was recorded twice",
        Kind::Straddles => "Some usage runs across the edge of the period",
        Kind::Unattributed => "Some usage has no known owner",
        Kind::Unmeasured => "Some energy was not measured",
        Kind::UnusedPrice | Kind::UnknownKey => "A price or a label matches no usage",
    }
}
