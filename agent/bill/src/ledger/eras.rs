//! The ledgers that one file has held. An agent that finds another machine's ledger keeps its records,
//! and moves their rows' keys to 0 and below, so that its own can be numbered from 1.

use rusqlite::{Connection, Result};
use uuid::Uuid;

use super::rows::{Id, signed};
use crate::model::Number;

/// Each ledger's ID, and what is added to a record's number to make its row's key. The present ledger is first.
#[derive(Clone, Debug, Default)]
pub struct Eras(Vec<(Uuid, i64)>);

impl Eras {
    pub fn read(connection: &Connection, version: u32) -> Result<Eras> {
        let former = if version > 1 {
            " UNION ALL SELECT id, shift FROM former_ledgers ORDER BY 2 DESC"
        } else {
            ""
        };
        let Id(present) = connection.query_one("SELECT id FROM ledger", [], |row| row.get(0))?;
        let mut query = connection.prepare(&format!("SELECT id, 0 FROM ledger{former}"))?;
        let eras = query.query_map([], |row| Ok((row.get::<_, Id>(0)?.0, row.get(1)?)))?;
        let mut eras: Vec<_> = eras.collect::<Result<_>>()?;
        eras.sort_by_key(|it| it.0 != present);
        Ok(Eras(eras))
    }

    pub fn present(&self) -> Uuid {
        self.0.first().map_or(Uuid::nil(), |it| it.0)
    }

    pub fn number(&self, key: i64) -> Number {
        let era = self.0.iter().find(|it| key > it.1).or(self.0.last());
        let (ledger, shift) = era.copied().unwrap_or_default();
        Number {
            ledger,
            sequence: key.saturating_sub(shift).max(0) as u64,
        }
    }

    pub fn key(&self, number: Number) -> Option<i64> {
        let era = self.0.iter().find(|it| it.0 == number.ledger)?;
        Some(signed(number.sequence).saturating_add(era.1))
    }
}
