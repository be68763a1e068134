//! The shipped queries, dashboard and rules, in a real Prometheus that scrapes the real agent.

mod dashboard;
mod dcgm;
mod jobs;
mod queries;
mod rules;
mod scene;
mod server;
mod short_job;

/// The seconds that stand for every long window.
const WINDOW: f64 = 8.0;

/// Scales a query's or a rule's times down to what a test can wait for.
fn shorten(text: &str) -> String {
    let long = ["30d", "7d", "1d", "12h", "2h", "15m", "10m", "5m", "2m"];
    let window = format!("{WINDOW}s");
    let mut text = text.replace("[7d:1m]", &format!("[{window}:2s]"));
    text = text.replace("[1m]", "[2s]").replace("[1h]", "[1m]");
    for duration in long {
        text = text.replace(&format!("[{duration}]"), &format!("[{window}]"));
        text = text.replace(&format!("offset {duration}"), &format!("offset {window}"));
        text = text.replace(&format!("for: {duration}"), "for: 1s");
    }
    text
}
