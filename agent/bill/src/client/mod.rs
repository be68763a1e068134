//! Asks agents and ClickHouse over HTTP, and a cluster's agents through port-forwards.

pub mod cluster;
pub mod http;
