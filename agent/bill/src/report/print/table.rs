//! The bill for people, in GPU-hours.

use unicode_width::UnicodeWidthStr;

use crate::model::Date;
use crate::report::bill::{Bill, Row};
use crate::report::keys::{Key, LabelOf, NONE};
use crate::report::query::Basis;
use crate::text::columns::{Column, bytes, layout, percent, shown};
use crate::text::printable;

const HOUR: f64 = 3.6e12;
const GIB_HOUR: f64 = 3600.0 * (1_u64 << 30) as f64;
const BAR: usize = 10;

pub fn table(bill: &Bill) -> String {
    let figures = Figures::for_bill(bill);
    let titles: Vec<_> = bill.query.by.iter().map(title).collect();
    let others = figures.of(bill, &bill.total);
    let columns = titles.iter().map(|it| Column::Left(it));
    let columns: Vec<_> = columns.chain(others.iter().map(|it| it.0)).collect();
    let cells = |keys: Vec<String>, row: &Row| -> Vec<String> {
        let figures = figures.of(bill, row).into_iter().map(|it| it.1);
        keys.into_iter().chain(figures).collect()
    };
    let rows = bill.rows.iter().map(|row| {
        let keys = row
            .keys
            .iter()
            .map(|it| it.as_deref().unwrap_or(NONE).to_owned());
        cells(keys.collect(), row)
    });
    let mut total = vec!["Total".to_owned()];
    total.resize(titles.len(), String::new());
    let table = layout(&columns, rows.chain([cells(total, &bill.total)]));
    let rule = "─".repeat(table.lines().map(str::width).max().unwrap_or(0));
    let (rows, total) = table.trim_end().rsplit_once('\n').unwrap_or_default();
    let notes = figures.notes(bill).join("\n");
    format!("{}\n\n{rows}\n{rule}\n{total}\n\n{notes}\n", heading(bill))
}

fn title(key: &Key) -> String {
    match key {
        Key::Label(LabelOf::Either, label) => label.to_uppercase(),
        key => key.to_string().to_uppercase(),
    }
}

fn heading(bill: &Bill) -> String {
    let zone = &bill.query.zone;
    let edge = |word: &str, date: Option<Date>| {
        let time = date.map(|date| zone.to_datetime(date.into()).strftime("%F %T").to_string());
        time.map(|time| format!(" {word} {}", time.trim_end_matches(" 00:00:00")))
    };
    let filters = bill.query.filters.iter().map(|filter| {
        let value = printable(filter.value.as_deref().unwrap_or(NONE));
        format!(", {} {value}", filter.key)
    });
    format!(
        "{}{}{} ({}){}",
        if bill.is_of_waste {
            "Idle GPU-hours"
        } else {
            "GPU-hours"
        },
        edge("from", bill.period.start).unwrap_or_default(),
        edge("to", bill.period.end).unwrap_or_default(),
        zone.iana_name().unwrap_or_default(),
        filters.collect::<String>(),
    )
}

/// How this bill shows its figures.
struct Figures {
    decimals: usize,
    cost: String,
    /// Whether the priced time of any row is in none of the other columns.
    shows_billed: bool,
}

impl Figures {
    fn for_bill(bill: &Bill) -> Figures {
        let total = &bill.total.sums;
        let is_small = (total.held.max(total.billed) as f64) < HOUR;
        let of = if bill.is_of_waste { "IDLE " } else { "" };
        let differs = |row: &Row| row.sums.billed != row.sums.held;
        Figures {
            shows_billed: bill.query.basis == Basis::Max
                && bill.prices.exist()
                && bill.rows.iter().any(differs),
            decimals: if is_small { 4 } else { 2 },
            cost: format!("{of}COST {}", bill.prices.currency.code()),
        }
    }

    fn number(&self, number: f64) -> String {
        grouped(&format!("{number:.0$}", self.decimals))
    }

    fn hours(&self, nanoseconds: u128) -> String {
        self.number(nanoseconds as f64 / HOUR)
    }

    fn kwh(&self, millijoules: u128) -> String {
        self.number(millijoules as f64 / 3.6e9)
    }

    fn of(&self, bill: &Bill, row: &Row) -> Vec<(Column<'_>, String)> {
        use Column::{Left, Right};
        let (sums, total) = (&row.sums, &bill.total.sums);
        let mut cells = vec![
            (Right("HELD"), self.hours(sums.held)),
            (Right("BUSY"), shown(sums.busy, |it| self.hours(it))),
            (Right("IDLE"), self.hours(sums.idle)),
        ];
        if total.unmeasured > 0 {
            cells.push((Right("UNMEASURED"), self.hours(sums.unmeasured)));
        }
        let used = match row.keys.is_empty() {
            true => sums.used_fraction_of_total(),
            false => sums.used_fraction(),
        };
        cells.push((Left("USED"), shown(used, bar)));
        let cost = if bill.is_of_waste {
            row.idle_cost
        } else {
            cells.push((Right("KWH"), shown(sums.energy, |it| self.kwh(it))));
            if self.shows_billed {
                cells.push((Right("BILLED"), self.hours(sums.billed)));
            }
            row.cost
        };
        cells.extend(cost.map(|it| (Right(&self.cost), grouped(&bill.money(it)))));
        if bill.is_of_waste && total.idle_memory > 0 {
            cells.push((
                Right("IDLE GIB-HOURS"),
                self.number(sums.idle_memory as f64 / GIB_HOUR),
            ));
        }
        if bill.is_of_waste {
            let memory = shown(sums.peak, |it| {
                format!("{} of {}", bytes(Some(it.used)), bytes(it.device))
            });
            let fit = shown(sums.fitting_share(), |share| match share {
                0.0 => "no GPU".into(),
                1.0 => "no smaller".into(),
                _ => format!("1/{} of it", 1.0 / share),
            });
            let unless_total = |text| {
                if row.keys.is_empty() {
                    String::new()
                } else {
                    text
                }
            };
            cells.push((Right("PEAK MEMORY"), unless_total(memory)));
            cells.push((Left("WOULD FIT"), unless_total(fit)));
        }
        cells
    }

    fn notes(&self, bill: &Bill) -> Vec<String> {
        let (capacity, code) = (&bill.capacity, bill.prices.currency.code());
        let mut notes = Vec::new();
        let mut note = |title: &str, text: String| notes.push(format!("{title:<13}{text}"));
        note(
            "Unallocated",
            match capacity.unallocated.zip(capacity.observed) {
                Some((free, all)) if all > 0 => format!(
                    "{} of {} GPU-hours ({})",
                    self.hours(free),
                    self.hours(all),
                    percent(Some(free as f64 / all as f64))
                ),
                _ => "unknown: there is no record of a GPU itself".into(),
            },
        );
        let unowned = [
            capacity
                .busy
                .map(|it| format!("{} busy GPU-hours", self.hours(it))),
            capacity.energy.map(|it| format!("{} kWh", self.kwh(it))),
        ];
        let unowned: Vec<_> = unowned.into_iter().flatten().collect();
        if !unowned.is_empty() {
            note("No owner", unowned.join(" and "));
        }
        let basis = match bill.query.basis {
            _ if bill.is_of_waste => "idle",
            Basis::Held => "held",
            Basis::Busy => "busy",
            Basis::Max => "held or used",
        };
        let hourly = bill.hourly.iter().filter_map(|(model, price)| {
            let model = printable(model.as_deref().unwrap_or("an unknown model"));
            Some(format!(
                "{} {code} a GPU-hour {basis} on {model}",
                price.as_ref()?
            ))
        });
        let energy = bill.prices.kwh.iter().filter(|_| !bill.is_of_waste);
        let prices = hourly.chain(energy.map(|price| format!("{price} {code} a kWh")));
        for (place, price) in prices.enumerate() {
            note(if place == 0 { "Price" } else { "" }, price);
        }
        // Whoever is forwarded the table doesn't see stderr.
        let mut kinds: Vec<_> = bill.warnings.iter().map(|it| it.0.name()).collect();
        kinds.dedup();
        if !kinds.is_empty() {
            note(
                "Warnings",
                format!("this may be incomplete or too high: {}", kinds.join(", ")),
            );
        }
        notes
    }
}

fn bar(used: f64) -> String {
    let full = (used * BAR as f64).round() as usize;
    let (full, empty) = ("█".repeat(full), "░".repeat(BAR.saturating_sub(full)));
    format!("{full}{empty} {:>4}", percent(Some(used)))
}

/// `1234.50` becomes `1,234.50`.
fn grouped(number: &str) -> String {
    let mut text = number.to_owned();
    let point = number.find('.').unwrap_or(number.len());
    for place in (1..=point.saturating_sub(3)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}
