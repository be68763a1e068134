//! The source that asks the kubelet who was given what.

mod advertised;
mod call;
mod client;
mod reply;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use crate::node::allocation::Answer;
use crate::text::printable;
use client::Client;
pub use settings::Settings;

const POLL: Duration = Duration::from_secs(5);
/// The least time between two questions. All of the kubelet's clients share one rate limit.
const PAUSE: Duration = Duration::from_secs(1);
const LATE_NEWS_WAIT: Duration = Duration::from_secs(2);

/// An answer, or `None` when the kubelet gave none.
pub type KubeletReport = Option<Answer>;

pub struct KubeletSource {
    hurry: Arc<Notify>,
    task: JoinHandle<()>,
}

impl KubeletSource {
    pub fn start(settings: &Settings, reports: mpsc::Sender<KubeletReport>) -> KubeletSource {
        let hurry = Arc::new(Notify::new());
        let task = tokio::spawn(poll(
            Client::new(settings),
            settings.is_expected(),
            hurry.clone(),
            reports,
        ));
        KubeletSource { hurry, task }
    }

    /// Asks without waiting for the next poll.
    pub fn ask_soon(&self) {
        self.hurry.notify_one();
    }
}

impl Drop for KubeletSource {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn poll(
    mut client: Client,
    mut is_expected: bool,
    hurry: Arc<Notify>,
    reports: mpsc::Sender<KubeletReport>,
) {
    let mut failures: u32 = 0;
    loop {
        let began = Instant::now();
        let result = client.ask().await;
        match &result {
            Ok(_) if failures > 0 => info!("the kubelet answers"),
            Ok(_) => {}
            Err(error) if failures == 0 && is_expected => warn!(
                "no answer from the kubelet: {}. Use is still measured, but new allocations aren't seen and no new use is \
                 called unrequested. On Kubernetes, mount the pod-resources folder or set --kubelet-socket; retrying",
                printable(&error.to_string())
            ),
            Err(_) => {}
        }
        is_expected |= result.is_ok();
        failures = if result.is_ok() {
            0
        } else {
            failures.saturating_add(1)
        };
        if reports.send(result.ok()).await.is_err() {
            return;
        }
        let wait = if failures == 0 {
            POLL
        } else {
            POLL.min(PAUSE.saturating_mul(failures))
        };
        let reason = async {
            tokio::select! {
                () = hurry.notified() => {}
                true = client.has_late_news() => {}
            }
        };
        if timeout_at(began + wait, reason).await.is_ok() {
            sleep_until(began + PAUSE).await;
        }
    }
}

/// Asks once. Returns the number of pods, and says what came back.
pub async fn check(settings: impl Into<Settings>) -> anyhow::Result<(usize, String)> {
    let mut client = Client::new(&settings.into());
    let mut answer = client.ask().await?;
    // Hundreds of thousands of tokens take longer than a listing waits for them.
    if answer.advertised.is_none()
        && timeout(LATE_NEWS_WAIT, client.has_late_news()).await == Ok(true)
    {
        answer = client.ask().await?;
    }
    let resources = answer.advertised.unwrap_or_default();
    let names: Vec<&str> = resources.keys().map(AsRef::as_ref).collect();
    let names = if names.is_empty() {
        "no devices".to_owned()
    } else {
        names.join(", ")
    };
    let pods = answer.pods.len();
    Ok((pods, format!("lists {pods} pods and advertises {names}")))
}
