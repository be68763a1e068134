//! Months, times and time zones, as people type them.

use std::ops::Range;

use jiff::civil;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan, Zoned};

use crate::model::Date;

pub fn zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(&text.trim().replace(' ', "_"))
        .map_err(|_| "give a zone's name, such as Europe/Berlin or UTC".into())
}

/// In the zone of `now`.
pub fn month(text: &str, now: &Zoned) -> Result<Range<Date>, String> {
    let this = now.date().first_of_month();
    let first = match &*text.trim().to_lowercase() {
        "last" | "previous" => this.saturating_sub(1.month()),
        "this" | "current" => this,
        text => first_of(text).ok_or("write it like 2026-11, or give last or this")?,
    };
    let start = |day: civil::Date| local(day.into(), now.time_zone());
    Ok(start(first)?..start(first.saturating_add(1.month()))?)
}

/// A date, a time, or an age. Without an offset it is in the zone of `now`.
pub fn time(text: &str, now: &Zoned) -> Result<Date, String> {
    let text = text.trim().to_lowercase();
    let zone = now.time_zone();
    let (date, clock) = text.split_at(text.find(['t', ' ']).unwrap_or(text.len()));
    let standard = day(date).map_or_else(|| text.clone(), |day| format!("{day}{clock}"));
    if let Ok(time) = standard.parse::<Timestamp>() {
        return Ok(time.into());
    }
    let named = match &*text {
        "now" => return Ok(now.timestamp().into()),
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        _ => first_of(&text).or_else(|| day(&text)),
    };
    if let Some(time) = named.map(Into::into).or_else(|| standard.parse().ok()) {
        return local(time, zone);
    }
    if let Some(count) = text
        .strip_suffix('m')
        .filter(|it| it.parse::<u32>().is_ok())
    {
        return Err(format!("write {count}min or {count}months"));
    }
    if let Ok(age) = text.parse::<Span>() {
        let then = now.checked_sub(age.abs()).map_err(|it| it.to_string())?;
        // Records are cut on the hour, and an edge anywhere else would cut them.
        return Ok(Date::from(then.timestamp()).hour());
    }
    Err(match numbers(date)[..] {
        [_, _, year] if year.len() == 4 => {
            "the day or the month could be first: write it like 2026-11-01".into()
        }
        [year, _, _] if year.len() == 4 => "there is no such day or time".into(),
        _ => "write it like 2026-11-01, 2026-11-01T09:00:00Z or 7d".into(),
    })
}

fn local(time: civil::DateTime, zone: &TimeZone) -> Result<Date, String> {
    let time = zone.to_timestamp(time).map_err(|it| it.to_string())?;
    Ok(time.into())
}

fn numbers(text: &str) -> Vec<&str> {
    text.split(['-', '/', '.']).collect()
}

/// A day whose year is first, or whose month is a word.
pub fn day(text: &str) -> Option<civil::Date> {
    if let [year, month, day] = numbers(text)[..]
        && year.len() == 4
    {
        return civil::Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok();
    }
    let words = text.replace(['-', ','], " ");
    let mut formats = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"].into_iter();
    let day = formats.find_map(|format| civil::Date::strptime(format, &words).ok());
    // `nov 26` and `1 nov 26` name no century.
    day.filter(|day| day.year() > 999)
}

/// The first day of a month that is given without a day.
pub fn first_of(text: &str) -> Option<civil::Date> {
    match numbers(text)[..] {
        [year, month] | [month, year] if year.len() == 4 && month.parse::<u8>().is_ok() => {
            day(&format!("{year}-{month}-1"))
        }
        _ => day(&format!("1 {text}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::timestamp;

    fn now() -> Zoned {
        "2027-01-10T12:00:00[Europe/Berlin]".parse().unwrap()
    }

    fn shown(date: Date) -> String {
        timestamp(date.into())[..16].to_owned()
    }

    #[test]
    fn a_month_runs_from_midnight_to_midnight_in_its_zone() {
        let edges = |text| month(text, &now()).map(|it| [it.start, it.end].map(shown).join(" "));
        for text in [
            "2026-10",
            " 2026/10 ",
            "10/2026",
            "Oct 2026",
            "OCTOBER-2026",
        ] {
            assert_eq!(edges(text).unwrap(), "2026-09-30T22:00 2026-10-31T23:00");
        }
        assert_eq!(edges("Last").unwrap(), "2026-11-30T23:00 2026-12-31T23:00");
        for text in [
            "2026-13",
            "11",
            "26-11",
            "nov 26",
            "2026-11-05",
            "",
            "9999-12",
        ] {
            assert!(edges(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_read_as_people_write_it() {
        for (texts, right) in [
            (
                &[
                    "2026-11-01",
                    "2026/11/01",
                    "2026.11.1",
                    "20261101",
                    "2026-11",
                ][..],
                "2026-10-31T23:00",
            ),
            (&["1 Nov 2026", "November 1, 2026"], "2026-10-31T23:00"),
            (
                &[
                    "2026-11-01T09:00:00Z",
                    "2026/11/01 10:00",
                    "2026-11-01t04:00-05:00",
                ],
                "2026-11-01T09:00",
            ),
            (&["7d", "7D", "1 week ago", "168h"], "2027-01-03T11:00"),
            (&["yesterday"], "2027-01-08T23:00"),
        ] {
            for text in texts {
                assert_eq!(
                    time(text, &now()).map(shown).as_deref(),
                    Ok(right),
                    "{text}"
                );
            }
        }
        for (text, cause) in [
            ("01/11/2026", "the day or the month"),
            ("2026-02-30", "no such day"),
            ("3m", "3min or 3months"),
            ("soon", "write it like"),
        ] {
            assert!(time(text, &now()).unwrap_err().contains(cause), "{text}");
        }
    }
}
