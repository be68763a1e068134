//! `gpuledger report`: makes the query, has the sources read, and prints the bill.

use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::bill::Bill;
use super::filters::Conditions;
use super::flags::{Flags, Format, Unallocated};
use super::keys::Key;
use super::prices::Prices;
use super::print::Sheet;
use super::query::{Query, View};
use super::rates::RatesFile;
use super::read::Intake;
use super::{dates, sources, split};
use crate::cli::{WrongUsage, print_with, say};
use crate::model::{DAY_MS, Date};

/// How many rows a table of waste shows, unless it is told otherwise.
const TOP_WASTE: usize = 20;

pub async fn report(flags: Flags) -> Result<ExitCode> {
    let (query, issuer) = query(&flags).map_err(WrongUsage)?;
    let sources = sources::find(&flags).map_err(WrongUsage)?;
    let previous = previous_period(&query).filter(|_| flags.output == Format::Html);
    let has_forecast =
        query.cell_keys().any(|it| *it == Key::Payer) && query.period().contains(&query.now);
    let last_week = has_forecast.then(|| Date(query.now.0.saturating_sub(7 * DAY_MS))..query.now);
    let intake = Arc::new(Intake::with(query, previous, last_week));
    let names = sources::read(&sources, &intake).await;
    let names = names.inspect_err(|_| warn(&intake.warnings()))?;
    let mut bill = intake.bill()?;
    bill.sources = names;
    let is_long = flags.waste && flags.output == Format::Table;
    let sheet = Sheet {
        top: flags.top.or(is_long.then_some(TOP_WASTE)),
        ..Sheet::of(&bill, &issuer)
    };
    match &flags.split {
        Some(folder) => split::write(&sheet, flags.output, folder)?,
        None => print_with(|out| sheet.print(flags.output, out))?,
    }
    if bill.rows.is_empty() && !flags.capacity {
        let filters = if flags.filters.is_empty() {
            ""
        } else {
            " and passes --where"
        };
        say(&format!(
            "note: no owner has a record that starts in this period{filters}"
        ));
    }
    bill.notes
        .iter()
        .chain(&bill.rate_notes)
        .for_each(|note| say(&format!("note: {note}")));
    warn(&bill.warnings);
    let is_over = flags.check_budgets && say_budgets(&bill);
    let is_refused = flags.strict && bill.warnings.iter().any(|it| !flags.accept.contains(&it.0));
    Ok(match (is_refused || intake.is_cut_short(), is_over) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => 3.into(),
        (false, false) => ExitCode::SUCCESS,
    })
}

fn warn(warnings: &[(super::warnings::Kind, String)]) {
    for (kind, message) in warnings {
        say(&format!("warning: {}: {message}", kind.name()));
    }
}

/// Names the payers who are over their budgets, and says whether there are any.
fn say_budgets(bill: &Bill) -> bool {
    let (prices, over) = (
        bill.prices(),
        Vec::from_iter(bill.budgets.iter().filter(|it| it.is_over())),
    );
    for it in &over {
        let forecast = it
            .forecast
            .map(|it| format!(", and a forecast of {}", prices.money(it)));
        say(&format!(
            "over budget: {} has a cost of {} {}{} in {}, for a budget of {}",
            it.payer,
            prices.money(it.cost),
            prices.currency.code,
            forecast.unwrap_or_default(),
            Key::Month.at(it.month.start, &bill.query().zone),
            prices.money(it.budget.unwrap_or(0))
        ));
    }
    !over.is_empty()
}

/// The month before a month, or else as long a time before the period.
fn previous_period(query: &Query) -> Option<Range<Date>> {
    let (from, to) = query.from.zip(query.to)?;
    if Key::Month.span(from, &query.zone) != (from..to) {
        return Some(Date(from.0.saturating_sub(to.0 - from.0))..from);
    }
    let start = Timestamp::from(from)
        .to_zoned(query.zone.clone())
        .checked_sub(1.month());
    Some(start.ok()?.timestamp().into()..from)
}

/// The query, and who issues the bill.
fn query(flags: &Flags) -> Result<(Query, String)> {
    let read = |path| RatesFile::read(path, flags.timezone.clone(), flags.currency.clone());
    let file = flags
        .rates
        .as_deref()
        .map(read)
        .transpose()?
        .unwrap_or_else(|| RatesFile {
            currency: flags.currency.clone().unwrap_or_default(),
            zone: flags.timezone.clone().unwrap_or(TimeZone::UTC),
            issuer: None,
            rates: Vec::new(),
            payers: Vec::new(),
        });
    let prices = Prices::new(flags.price.clone(), flags.price_kwh.clone(), file.currency)?;
    let Range {
        start: from,
        end: to,
    } = period(flags, &file.zone)?;
    let mut query = Query {
        from,
        to,
        zone: file.zone,
        conditions: Conditions::new(flags.filters.clone()),
        basis: flags.bill,
        prices: Prices {
            rates: file.rates,
            payers: file.payers,
            ..prices
        },
        view: match (flags.waste, flags.capacity) {
            (true, _) => View::Waste,
            (_, true) => View::Capacity,
            _ => View::Cost,
        },
        spreads: flags.unallocated == Unallocated::Spread,
        advises: flags.waste || flags.output == Format::Html,
        ..Query::all(Vec::new())
    };
    for key in match &flags.by[..] {
        // A workload's name is unique only in its namespace.
        [] if flags.waste => &[Key::Namespace, Key::Workload],
        [] => &[Key::Group][..],
        keys => keys,
    } {
        if !query.by.contains(key) {
            query.by.push(key.clone());
        }
    }
    let is_of_payer =
        query.conditions.keys().any(|it| *it == Key::Payer) && flags.output == Format::Html;
    if query.view == View::Cost
        && (flags.check_budgets || is_of_payer || query.by.contains(&Key::Payer))
    {
        query.detail.extend([Key::Payer, Key::Month]);
    }
    query.detail.extend(query.spreads.then_some(Key::Month));
    if flags.output == Format::Html {
        query.detail.extend([Key::Group, Key::Workload, Key::Day]);
    }
    check(flags, &query)?;
    Ok((
        query,
        flags
            .issuer
            .clone()
            .or(file.issuer)
            .unwrap_or("gpuledger".into()),
    ))
}

fn period(flags: &Flags, zone: &TimeZone) -> Result<Range<Option<Date>>> {
    let now = Timestamp::now().to_zoned(zone.clone());
    let time = |flag: &str, text: &Option<String>| {
        let time = |text: &String| {
            dates::time(text, &now).map_err(|why| anyhow!("{flag} is {text:?}: {why}"))
        };
        text.as_ref().map(time).transpose()
    };
    let (from, to) = (time("--from", &flags.from)?, time("--to", &flags.to)?);
    if let Some(text) = &flags.month {
        ensure!(
            from.or(to).is_none(),
            "--month cannot be used with --from or --to"
        );
        let month =
            dates::month(text, &now).map_err(|why| anyhow!("--month is {text:?}: {why}"))?;
        return Ok(Some(month.start)..Some(month.end));
    }
    if let Some((from, to)) = from.zip(to) {
        ensure!(
            from < to,
            "the period from {from} to {to} is empty: --to is excluded"
        );
    }
    Ok(from..to)
}

/// Refuses the flags that can't go together.
fn check(flags: &Flags, query: &Query) -> Result<()> {
    let prices = &query.prices;
    let is_bill = query.view == View::Cost;
    let mut keys = query.by.iter().chain(query.conditions.keys());
    ensure!(
        prices.hourly.is_empty() || prices.rates.is_empty(),
        "give the prices by --price or in the rates file, and not both"
    );
    ensure!(
        !prices.payers.is_empty() || keys.all(|it| *it != Key::Payer),
        "the key payer needs --rates, with a file that has payers"
    );
    ensure!(
        !(flags.waste && flags.capacity),
        "--waste cannot be used with --capacity"
    );
    ensure!(
        !query.spreads || prices.is_time_priced(),
        "--unallocated spread needs --rates or --price"
    );
    ensure!(
        !query.spreads || is_bill,
        "--unallocated spread is for a bill, and not for --waste or --capacity"
    );
    if flags.check_budgets {
        ensure!(
            prices.payers.iter().any(|it| it.budget.is_some()),
            "--check-budgets needs --rates, with a payer that has a budget"
        );
        ensure!(
            is_bill && prices.exist(),
            "--check-budgets is for a bill with prices, and not for --waste or --capacity"
        );
    }
    if flags.capacity {
        ensure!(
            flags.split.is_none() && flags.by.iter().all(|it| *it == Key::Model),
            "--capacity has a row for each model, and takes no --by or --split"
        );
        ensure!(
            query.conditions.keys().all(Key::is_of_gpu),
            "capacity has no owner: filter it by cluster, node, node-label, spot, gpu, model or time"
        );
    }
    match flags.output {
        Format::Focus => {
            ensure!(
                prices.exist(),
                "-o focus needs --price or --rates: FOCUS has no charge without a cost"
            );
            ensure!(
                prices.currency.is_money(),
                "FOCUS needs a currency, and {} is none",
                prices.currency.code
            );
            ensure!(
                is_bill,
                "FOCUS has no columns for --waste or --capacity: use -o csv"
            );
        }
        Format::Html => ensure!(
            is_bill,
            "a statement has the savings already, and the index of --split has the capacity: leave out --waste and --capacity"
        ),
        _ => {}
    }
    let is_whole = matches!(flags.output, Format::Focus | Format::Html) || flags.split.is_some();
    ensure!(
        flags.top.is_none() || !is_whole,
        "--top would leave charges out of a statement, a FOCUS file or the files of --split"
    );
    Ok(())
}
