//! What is published: one table of metrics, their labels, and the fields of events.
//!
//! Every sink reads a snapshot through this table, and `docs/reference/metrics.md` is checked against it.

mod events;
mod metric;
mod row;
mod table;
mod xid;

pub use events::{EventRecord, Severity};
pub use metric::{Kind, Metric, OwnLabels, prometheus_label};
pub use row::{MAX_SERIES_PER_ROW, Point, Row, RowId};
pub use table::METRICS;
pub use xid::meaning as xid_meaning;
