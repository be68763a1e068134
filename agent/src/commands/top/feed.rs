//! A listing for each picture.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::Sender;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::commands::cli::TopArgs;
use crate::commands::glance::{self, Found};
use crate::engine::Engine;
use crate::model::Listing;
use crate::sinks::scrape::Listen;

/// How long an agent may take, before the picture says that it is silent.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Feed {
    Agent(Listen),
    /// With a sentence on why no agent is asked.
    Own(Box<Engine>, Option<String>),
}

impl Feed {
    pub async fn open(args: &mut TopArgs) -> Result<Feed> {
        Ok(
            match glance::find_agent(&args.agent, REFRESH_TIMEOUT).await {
                Found::Agent(address, _) => Feed::Agent(address),
                Found::Nobody(sentence) => {
                    // Each picture needs a sample of its own.
                    args.sources.sample_interval =
                        args.sources.sample_interval.min(args.refresh / 2);
                    Feed::Own(glance::start(&args.sources, args.refresh)?.into(), sentence)
                }
            },
        )
    }

    /// Ends when nobody takes the listings.
    pub async fn run(mut self, refresh: Duration, listings: Sender<Listing>) {
        let mut pictures = interval(refresh);
        pictures.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut was_warm = false;
        loop {
            let listing = match &mut self {
                Feed::Agent(address) => {
                    pictures.tick().await;
                    // The last figures would pass for present ones.
                    let asked = glance::ask(*address, REFRESH_TIMEOUT).await;
                    asked.unwrap_or_else(|error| Listing {
                        missing: vec![format!("The agent at {address} gives no list: {error:#}")],
                        ..Listing::default()
                    })
                }
                Feed::Own(engine, sentence) => {
                    let mut listing = next(engine, &mut pictures, was_warm).await;
                    listing.missing.extend(sentence.clone());
                    listing
                }
            };
            was_warm |= listing.is_warm;
            if listings.send(listing).await.is_err() {
                return;
            }
        }
    }
}

/// The first whole picture comes as soon as it can.
async fn next(engine: &mut Engine, pictures: &mut Interval, was_warm: bool) -> Listing {
    loop {
        tokio::select! {
            _ = pictures.tick() => break,
            () = engine.step() => if !was_warm && engine.is_warm() {
                break pictures.reset();
            }
        }
    }
    // Nobody reads these, and the books forget what has ended only at a snapshot.
    engine.snapshot(&[]);
    drop(engine.take_effects());
    engine.listing()
}
