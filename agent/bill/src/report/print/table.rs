//! The bill for a terminal, in GPU-hours.

use std::io::Write;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::{Line, Sheet};
use crate::model::{Date, HOUR_NS};
use crate::report::bill::Bill;
use crate::report::charges::Charge;
use crate::report::keys::{Key, LabelOf, NONE};
use crate::report::money::grouped;
use crate::report::query::{Basis, View};
use crate::text::columns::Column::{self, Left, Right};
use crate::text::columns::{UNKNOWN, bytes, layout, lines, percent, shown};
use crate::text::printable;

const GIB_HOUR: f64 = 3600.0 * (1_u64 << 30) as f64;
const BAR: usize = 10;

pub fn write(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let table = Table::of(sheet);
    writeln!(out, "{}\n", printable(&heading(sheet)))?;
    match sheet.bill.query().view {
        View::Capacity => write!(out, "{}", table.capacity())?,
        _ => table.write_rows(out)?,
    }
    writeln!(out)?;
    for (title, text) in table.notes() {
        writeln!(out, "{title:<13}{}", printable(&text))?;
    }
    Ok(())
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn title(key: &Key) -> String {
    match key {
        Key::Label(LabelOf::Either, label) => label.to_uppercase(),
        key => key.to_string().to_uppercase(),
    }
}

pub fn local(bill: &Bill, date: Date) -> String {
    let time = bill
        .query()
        .zone
        .to_datetime(date.into())
        .strftime("%F %T")
        .to_string();
    time.trim_end_matches(" 00:00:00").into()
}

/// The filters in force. A part leaves out those that may name other payers.
pub fn filters(sheet: &Sheet) -> Vec<String> {
    let query = sheet.bill.query();
    let filters = query
        .conditions
        .filters
        .iter()
        .filter(|it| sheet.name.is_none() || (it.key != query.by[0] && it.key != Key::Payer));
    let words = filters.map(|it| {
        format!(
            "{} {}{}",
            it.key,
            if it.is_negated { "not " } else { "" },
            it.value.as_deref().unwrap_or(NONE)
        )
    });
    words.collect()
}

fn heading(sheet: &Sheet) -> String {
    let bill = sheet.bill;
    let edge = |word: &str, date: Option<Date>| {
        date.map(|it| format!(" {word} {}", local(bill, it)))
            .unwrap_or_default()
    };
    format!(
        "{}{}{} ({}){}",
        match bill.query().view {
            View::Cost => "GPU-hours",
            View::Waste => "Idle GPU-hours",
            View::Capacity => "GPUs",
        },
        edge("from", bill.period.start),
        edge("to", bill.period.end),
        bill.query().zone.iana_name().unwrap_or_default(),
        filters(sheet)
            .iter()
            .map(|it| format!(", {it}"))
            .collect::<String>(),
    )
}

struct Table<'a> {
    sheet: &'a Sheet<'a>,
    total: Line<'a>,
    decimals: usize,
    cost: String,
    /// Whether the priced time of any row is in none of the other columns.
    shows_billed: bool,
}

impl<'a> Table<'a> {
    fn of(sheet: &'a Sheet) -> Table<'a> {
        let (bill, total) = (sheet.bill, sheet.total());
        let is_small = total.sums.held.max(total.sums.billed) < u128::from(HOUR_NS);
        let of = if bill.query().view == View::Waste {
            "IDLE "
        } else {
            ""
        };
        let mut sums = sheet.rows.iter().map(|row| bill.sums(row));
        Table {
            shows_billed: bill.query().basis == Basis::Max
                && bill.prices().exist()
                && sums.any(|it| it.billed != it.held),
            decimals: if is_small { 4 } else { 2 },
            cost: format!("{of}COST {}", bill.prices().currency.code),
            sheet,
            total,
        }
    }

    fn number(&self, number: f64) -> String {
        grouped(&format!("{number:.0$}", self.decimals))
    }

    fn hours(&self, nanoseconds: u128) -> String {
        self.number(nanoseconds as f64 / HOUR_NS as f64)
    }

    fn kwh(&self, millijoules: u128) -> String {
        self.number(millijoules as f64 / 3.6e9)
    }

    fn money(&self, coins: Option<u128>) -> String {
        shown(coins, |it| grouped(&self.sheet.bill.prices().money(it)))
    }

    fn write_rows(&self, out: &mut dyn Write) -> Result<()> {
        let sheet = self.sheet;
        let titles = Vec::from_iter(sheet.bill.query().by.iter().map(title));
        let figures = self.cells(&self.total).into_iter().map(|it| it.0);
        let columns = Vec::from_iter(titles.iter().map(|it| Left(it)).chain(figures));
        let cells = |line: &Line| {
            let mut keys = Vec::from_iter(
                line.keys
                    .iter()
                    .map(|it| it.as_deref().unwrap_or(NONE).to_owned()),
            );
            keys.extend(keys.is_empty().then(|| "Total".into()));
            keys.resize(titles.len(), String::new());
            Vec::from_iter(
                keys.into_iter()
                    .chain(self.cells(line).into_iter().map(|it| it.1)),
            )
        };
        let rows = sheet.shown().iter().map(|row| cells(&sheet.line(row)));
        let mut width = 0;
        for (place, line) in lines(&columns, rows.chain([cells(&self.total)])).enumerate() {
            width = line.width().max(width);
            if place > sheet.shown().len() {
                if let more @ 1.. = sheet.rows.len() - sheet.shown().len() {
                    writeln!(
                        out,
                        "and {} more, which --top would show",
                        grouped(&more.to_string())
                    )?;
                }
                writeln!(out, "{}", "─".repeat(width))?;
            }
            writeln!(out, "{line}")?;
        }
        Ok(())
    }

    fn cells(&self, line: &Line) -> Vec<(Column<'_>, String)> {
        let (sheet, sums, total) = (self.sheet, &line.sums, &self.total.sums);
        let (query, is_priced) = (sheet.bill.query(), line.cost.is_some());
        let (is_waste, has_budgets) = (query.view == View::Waste, sheet.has_budgets());
        let has_forecast = has_budgets && sheet.bill.budgets.iter().any(|it| it.forecast.is_some());
        let of_row = |text: String| {
            if line.keys.is_empty() {
                String::new()
            } else {
                text
            }
        };
        let mut cells = Vec::new();
        let mut add = |is_shown: bool, column, text: &dyn Fn() -> String| {
            cells.extend(is_shown.then(|| (column, text())))
        };
        add(true, Right("HELD"), &|| self.hours(sums.held));
        add(true, Right("BUSY"), &|| {
            shown(sums.busy.get(), |it| self.hours(it))
        });
        add(true, Right("IDLE"), &|| self.hours(sums.idle));
        add(total.unmeasured > 0, Right("UNMEASURED"), &|| {
            self.hours(sums.unmeasured)
        });
        add(true, Left("USED"), &|| {
            shown(sheet.used_fraction(line), bar)
        });
        add(!is_waste, Right("KWH"), &|| {
            shown(sums.energy.get(), |it| self.kwh(it))
        });
        add(!is_waste && self.shows_billed, Right("BILLED"), &|| {
            self.hours(sums.billed)
        });
        add(query.spreads, Right("OF WHICH SHARED"), &|| {
            self.money(Some(line.shared_cost))
        });
        add(is_priced, Right(&self.cost), &|| {
            self.money(if is_waste { line.idle_cost } else { line.cost })
        });
        add(has_forecast, Right("FORECAST"), &|| {
            of_row(self.money(line.budget.and_then(|it| it.forecast)))
        });
        add(has_budgets, Right("BUDGET"), &|| {
            of_row(self.money(line.budget.and_then(|it| it.budget)))
        });
        add(has_budgets, Left(""), &|| {
            if line.budget.is_some_and(|it| it.is_over()) {
                "over"
            } else {
                ""
            }
            .into()
        });
        add(
            is_waste && total.idle_memory > 0,
            Right("IDLE GIB-HOURS"),
            &|| self.number(sums.idle_memory as f64 / GIB_HOUR),
        );
        add(is_waste, Right("PEAK MEMORY"), &|| {
            of_row(shown(line.peak, |it| {
                format!("{} of {}", bytes(Some(it.0)), bytes(it.1))
            }))
        });
        add(is_waste && is_priced, Right("SAVING"), &|| {
            self.money(line.saving)
        });
        add(is_waste, Left("ADVICE"), &|| match Vec::from_iter(
            line.worked_by.iter().take(3).map(|it| &**it),
        )
        .join(", ")
        {
            others if others.is_empty() => of_row(line.advice.clone().unwrap_or(UNKNOWN.into())),
            others => format!("None: {others} worked on its GPU"),
        });
        cells
    }

    fn capacity(&self) -> String {
        let cost = format!("UNALLOCATED {}", self.cost);
        let titles = [
            "GPUS",
            "HELD",
            "BUSY",
            "PEAK GPUS",
            "PEAK HELD",
            "PEAK BUSY",
            &cost,
        ];
        let count = titles.len() - usize::from(!self.sheet.bill.prices().is_time_priced());
        let columns = Vec::from_iter(
            [Left("MODEL")]
                .into_iter()
                .chain(titles.map(Right))
                .take(1 + count),
        );
        let rows = self.sheet.bill.capacities().into_iter().map(|it| {
            let counts = [it.average, it.peak]
                .into_iter()
                .flat_map(|it| [it.present, it.held, it.busy]);
            let counts = counts.map(|it| grouped(&format!("{it:.2}")));
            [it.model.unwrap_or(NONE).to_owned()]
                .into_iter()
                .chain(counts)
                .chain([self.money(it.unpaid_cost)])
                .collect()
        });
        layout(&columns, rows)
    }

    fn notes(&self) -> Vec<(&'static str, String)> {
        let (sheet, bill) = (self.sheet, self.sheet.bill);
        let (sales, coverage, code) = (&bill.sales, bill.coverage, &bill.prices().currency.code);
        let mut notes = Vec::new();
        if sheet.name.is_none() {
            let cost = bill.unallocated_cost().map(|it| {
                format!(
                    "; what nobody paid for would cost {} {code}",
                    self.money(Some(it))
                )
            });
            let text = match sales.unallocated.get().zip(sales.observed.get()) {
                Some((free, all)) if all > 0 => {
                    let part = percent(Some(free as f64 / all as f64));
                    format!(
                        "{} of {} GPU-hours ({part}){}",
                        self.hours(free),
                        self.hours(all),
                        cost.filter(|_| !bill.query().spreads).unwrap_or_default()
                    )
                }
                _ => "unknown: there is no record of a GPU itself".into(),
            };
            notes.push(("Unallocated", text));
            let busy = sales
                .unowned_busy
                .get()
                .map(|it| format!("{} busy GPU-hours", self.hours(it)));
            let unowned = Vec::from_iter(
                busy.into_iter().chain(
                    sales
                        .unowned_energy
                        .get()
                        .map(|it| format!("{} kWh", self.kwh(it))),
                ),
            );
            notes.extend((!unowned.is_empty()).then(|| ("No owner", unowned.join(" and "))));
        }
        let basis = match bill.query().basis {
            _ if bill.query().view == View::Waste => "idle",
            Basis::Held => "held",
            Basis::Busy => "busy",
            Basis::Max => "held or used",
        };
        let charges = bill.charges(sheet.rows.iter().copied()).lines;
        let price = |it: &Charge| match (it.model, it.rate) {
            (Some(model), Some(rate)) if rate.is_per_device() => format!(
                "{} {code} a MIG device's hour {basis} on {model}, by line {}",
                it.price, rate.line
            ),
            (Some(model), Some(rate)) => format!(
                "{} {code} a GPU-hour {basis} on {model}, by line {}",
                it.price, rate.line
            ),
            (Some(model), None) => format!("{} {code} a GPU-hour {basis} on {model}", it.price),
            (None, _) => format!("{} {code} a kWh", it.price),
        };
        let prices = charges
            .iter()
            .filter(|it| it.model.is_some() || bill.query().view == View::Cost);
        notes.extend(
            prices
                .enumerate()
                .map(|(place, it)| (if place == 0 { "Price" } else { "" }, price(it))),
        );
        let fleet = format!(
            "{} in {}: {} GPU-hours watched, and {} not",
            counted(coverage.gpus, "GPU"),
            counted(coverage.ledgers as u64, "ledger"),
            self.hours(coverage.watched),
            self.hours(coverage.unwatched)
        );
        let provisional = coverage
            .is_provisional
            .then(|| "provisional, as the period has not ended".to_owned());
        let parts = Vec::from_iter(
            sheet
                .name
                .is_none()
                .then_some(fleet)
                .into_iter()
                .chain(provisional),
        );
        notes.extend((!parts.is_empty()).then(|| ("Coverage", parts.join("; "))));
        notes.extend(bill.notes.iter().map(|it| ("Note", it.clone())));
        let kinds = Vec::from_iter(sheet.warning_kinds().into_iter().map(|it| it.name()));
        notes.extend((!kinds.is_empty()).then(|| {
            (
                "Warnings",
                format!("this may be incomplete or too high: {}", kinds.join(", ")),
            )
        }));
        notes
    }
}

fn bar(used: f64) -> String {
    let full = (used * BAR as f64).round() as usize;
    let (full, empty) = ("█".repeat(full), "░".repeat(BAR.saturating_sub(full)));
    format!("{full}{empty} {:>4}", percent(Some(used)))
}
