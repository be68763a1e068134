//! The stored ledger, tested as a database is.

mod audit;
mod clocks;
mod damage;
mod disks;
mod downtime;
mod formats;
mod kills;
mod limits;
mod records;
pub mod route;
pub mod scene;
mod setup;
