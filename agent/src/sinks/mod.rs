//! Where snapshots and events go. No sink can make the agent wait.

pub mod json;
mod leading_zero;
pub mod metrics;
pub mod otlp;
pub mod scrape;
pub mod stdout;

#[cfg(test)]
pub(crate) mod examples;
