//! Makes an entry of a record's named fields, whichever format they came in.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use uuid::Uuid;

use crate::model::name::MAX_TEXT_BYTES;
use crate::model::{
    ACCOUNT_EVENT, DEVICE_SHARE, Date, END, Figure, GPU_EVENT, LEDGER_ID, OWNER_KIND, SEQUENCE,
    START, Totals,
};
use crate::report::entry::{Entry, Id, Subject};
use crate::report::places::Places;

pub const EVENTS: [&str; 2] = [ACCOUNT_EVENT, GPU_EVENT];
/// Past this the cache of subjects starts again, so that a year of short pods doesn't fill the memory.
const MAX_SUBJECTS: usize = 32_768;

/// The fields that are neither figures nor labels. They have the first slots, in the order of [`NAMES`].
#[derive(Clone, Copy)]
pub enum Field {
    Event,
    Uid,
    Sequence,
    Open,
    Start,
    End,
}

const NAMES: [&str; 6] = [
    "event.name",
    "log.record.uid",
    SEQUENCE,
    "gpu.record.open",
    START,
    END,
];
/// The figures have the next slots, and the labels those from this one on.
const FIRST_LABEL: usize = NAMES.len() + Figure::ALL.len();

#[derive(Clone, Debug)]
pub enum Scalar<'a> {
    Text(Cow<'a, str>),
    Number(f64),
    Flag(bool),
}

/// A record's value for each slot.
pub type Values<'a> = Vec<Option<Scalar<'a>>>;

/// One for each thread.
pub struct Fields<'q> {
    places: &'q Places,
    /// The place in [`Values`] of each field and label that is needed.
    pub slots: HashMap<String, usize>,
    /// By a hash of the values of their labels.
    subjects: HashMap<u128, Arc<Subject>>,
    key: Vec<u8>,
}

impl<'q> Fields<'q> {
    pub fn new(places: &'q Places) -> Fields<'q> {
        let mut slots = HashMap::default();
        let figures = Figure::ALL.iter().map(|it| it.billed_attribute());
        let fields = NAMES.into_iter().chain(figures).map(str::to_owned);
        for name in fields.chain(Subject::labels(places)) {
            let next = slots.len();
            slots.entry(name).or_insert(next);
        }
        Fields {
            places,
            slots,
            subjects: HashMap::default(),
            key: Vec::new(),
        }
    }

    /// `None` for an event of another kind. The error says what is wrong with a record.
    pub fn entry(&mut self, values: &Values) -> Result<Option<Entry>, String> {
        let get = |field: Field| values[field as usize].as_ref();
        let wrong = |field: Field| match get(field) {
            Some(_) => format!("{} has a wrong value", NAMES[field as usize]),
            None => format!("{} is missing", NAMES[field as usize]),
        };
        let Some(event) = text(get(Field::Event)).filter(|it| EVENTS.contains(it)) else {
            return get(Field::Start).map_or(Ok(None), |_| Err(wrong(Field::Event)));
        };
        let date = |field: Field| {
            let time = text(get(field)).and_then(|it| it.parse::<Timestamp>().ok());
            time.map(Date::from).ok_or_else(|| wrong(field))
        };
        let sequence =
            get(Field::Sequence).map(|it| amount(it, 1).ok_or_else(|| wrong(Field::Sequence)));
        let mut figures = Totals::default();
        for (&figure, value) in Figure::ALL.iter().zip(&values[NAMES.len()..]) {
            if let Some(value) = value {
                let wrong = || format!("{} has a wrong value", figure.billed_attribute());
                figures.add(
                    figure,
                    amount(value, figure.description().scale).ok_or_else(wrong)?,
                );
            }
        }
        let subject = self.subject(values);
        if (event == EVENTS[0]) != subject.is_of_account {
            return Err(format!(
                "{OWNER_KIND} belongs in an account's record, and only there"
            ));
        }
        let id = match (sequence.transpose()?, &subject.ledger) {
            (Some(0), _) => return Err(wrong(Field::Sequence)),
            (Some(sequence), Some(_)) => Id::Sequence(sequence),
            (Some(_), None) => return Err(format!("{LEDGER_ID} is missing")),
            _ if matches!(get(Field::Open), Some(Scalar::Flag(true))) => Id::Open,
            _ => uid(text(get(Field::Uid)).ok_or_else(|| wrong(Field::Uid))?),
        };
        Ok(Some(Entry {
            id,
            subject,
            start: date(Field::Start)?,
            end: date(Field::End)?,
            figures,
        }))
    }

    fn subject(&mut self, values: &Values) -> Arc<Subject> {
        self.key.clear();
        for value in &values[FIRST_LABEL..] {
            match value {
                Some(Scalar::Number(number)) => self.key.extend(number.to_le_bytes()),
                _ => (self.key).extend(text(value.as_ref()).unwrap_or_default().as_bytes()),
            }
            // No UTF-8 has this byte.
            self.key.push(0xff);
        }
        let key = xxhash_rust::xxh3::xxh3_128(&self.key);
        if let Some(subject) = self.subjects.get(&key) {
            return subject.clone();
        }
        if self.subjects.len() >= MAX_SUBJECTS {
            self.subjects.clear();
        }
        let value = |name: &str| values[*self.slots.get(name)?].as_ref();
        // The share is a label in the ledger, and a number in JSON.
        let share = match value(DEVICE_SHARE) {
            Some(Scalar::Number(share)) => Some(share.to_string()),
            _ => None,
        };
        let label = |name: &str| match (name, &share) {
            (DEVICE_SHARE, Some(share)) => Some(&**share),
            _ => text(value(name)),
        };
        let subject = Arc::new(Subject::new(self.places, &label));
        self.subjects.insert(key, subject.clone());
        subject
    }
}

pub fn uid(text: &str) -> Id {
    let hashed = |_| Uuid::new_v5(&Uuid::nil(), text.as_bytes());
    Id::Uid(Uuid::try_parse(text).unwrap_or_else(hashed).as_u128())
}

/// Cut as the agent cuts names. An empty text counts as absent, as it must in ClickHouse's maps.
fn text<'a>(value: Option<&'a Scalar>) -> Option<&'a str> {
    match value {
        Some(Scalar::Text(text)) if !text.is_empty() => {
            Some(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
        }
        _ => None,
    }
}

/// OTLP's JSON has its integers as text, and ClickHouse all its numbers.
fn amount(value: &Scalar, scale: u64) -> Option<u64> {
    let number = match value {
        Scalar::Number(number) => *number,
        Scalar::Text(text) => text.parse().ok()?,
        Scalar::Flag(_) => return None,
    };
    let scaled = number * scale as f64;
    (0.0..9e18).contains(&scaled).then(|| scaled.round() as u64)
}
