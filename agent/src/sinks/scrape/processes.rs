//! `/processes`: the listing for `ps` and `top`, which is made only when somebody asks.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::access::View;
use crate::model::Listing;

/// However many ask, the agent has this long for its own work between two listings.
const PAUSE: Duration = Duration::from_millis(100);
/// An agent that is stopping, or waiting for its ledger, makes none.
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Listings {
    askers: RefCell<Vec<(View, oneshot::Sender<Bytes>)>>,
    asked: Notify,
    answered: Cell<Option<Instant>>,
}

impl Listings {
    /// The next listing, as JSON.
    pub(super) async fn ask(&self, view: View) -> Option<Bytes> {
        let (asker, answer) = oneshot::channel();
        self.askers.borrow_mut().retain(|it| !it.1.is_closed());
        self.askers.borrow_mut().push((view, asker));
        self.asked.notify_one();
        timeout(LISTING_TIMEOUT, answer).await.ok()?.ok()
    }

    /// Waits until one is due. It is safe to cancel.
    pub async fn wanted(&self) {
        while self.askers.borrow().is_empty() {
            self.asked.notified().await;
        }
        if let Some(answered) = self.answered.get() {
            sleep_until(answered + PAUSE).await;
        }
    }

    pub fn answer(&self, listing: &Listing) {
        let mut askers = self.askers.take();
        while let Some(&(view, _)) = askers.first() {
            let json = serde_json::to_vec(&seen_by(listing, view)).map(Bytes::from);
            for (_, asker) in askers.extract_if(.., |it| it.0 == view) {
                if let Ok(json) = &json {
                    asker.send(json.clone()).ok();
                }
            }
        }
        self.answered.set(Some(Instant::now()));
    }
}

/// Owners and their figures are on `/metrics` for anyone. Which programs others run is not.
fn seen_by(listing: &Listing, view: View) -> Listing {
    let mut listing = listing.clone();
    let others = listing
        .owners
        .iter_mut()
        .filter(|it| !view.shows(&it.labels));
    for line in others.flat_map(|owner| &mut owner.lines) {
        line.pid = None;
        line.name = None;
        line.nodes.clear();
    }
    listing
}
