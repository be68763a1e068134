//! Runs look-ups in the node's folders off the runtime's thread, one at a time.

use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

/// The least time between two look-ups.
const PAUSE: Duration = Duration::from_millis(200);

pub struct Lookups<Source, Query, Answer> {
    /// `None` while a look-up has it.
    source: Option<Source>,
    look_up: fn(&mut Source, Query) -> Answer,
    running: Option<JoinHandle<(Source, Answer)>>,
    wanted: bool,
    next: Instant,
}

impl<Source: Send + 'static, Query: Send + 'static, Answer: Send + 'static>
    Lookups<Source, Query, Answer>
{
    pub fn new(source: Source, look_up: fn(&mut Source, Query) -> Answer) -> Self {
        Lookups {
            source: Some(source),
            look_up,
            running: None,
            wanted: false,
            next: Instant::now(),
        }
    }

    pub fn want(&mut self) {
        self.wanted = true;
    }

    /// When the next look-up should begin.
    pub fn due(&self) -> Option<Instant> {
        (self.wanted && self.source.is_some()).then_some(self.next)
    }

    /// A `query` of `None` says that there is nothing to ask after all.
    pub fn begin_if_due(&mut self, query: impl FnOnce() -> Option<Query>) {
        if self.due().is_none_or(|due| due > Instant::now()) {
            return;
        }
        self.wanted = false;
        if let Some(query) = query()
            && let Some(mut source) = self.source.take()
        {
            let look_up = self.look_up;
            self.next = Instant::now() + PAUSE;
            self.running = Some(spawn_blocking(move || {
                let answer = look_up(&mut source, query);
                (source, answer)
            }));
        }
    }

    /// The answers to the running look-up, and to one more at once.
    pub async fn finish(&mut self, query: Option<Query>) -> Vec<Answer> {
        let mut answers = Vec::new();
        if self.running.is_some() {
            answers.push(self.answer().await);
        }
        (self.wanted, self.next) = (true, Instant::now());
        self.begin_if_due(|| query);
        if self.running.is_some() {
            answers.push(self.answer().await);
        }
        answers
    }

    /// Waits for the running look-up, and for ever if there is none. It is safe to cancel.
    pub async fn answer(&mut self) -> Answer {
        if let Some(running) = &mut self.running {
            let result = running.await;
            self.running = None;
            match result {
                Ok((source, answer)) => {
                    self.source = Some(source);
                    return answer;
                }
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        }
        std::future::pending().await
    }
}
