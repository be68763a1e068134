//! Carries out the outbox's actions on the disk and on the network, and brings back their results.

use std::io;
use std::rc::Rc;
use std::sync::mpsc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{error, info, warn};

use crate::outbox::{Action, Input, Level, Outbox, Reply, Request, Settings};
use crate::sinks::otlp::Logs;
use crate::store::{self, Writer};
use crate::system::clock;

pub struct Courier {
    pub outbox: Outbox,
    pub logs: Option<Rc<Logs>>,
    /// The way to the only thread that writes. It ends when `requests` is dropped.
    requests: mpsc::Sender<Request>,
    replies: UnboundedReceiver<Reply>,
    answers: JoinSet<Input>,
}

impl Courier {
    pub fn start(store: store::Settings, logs: Option<Rc<Logs>>) -> io::Result<Courier> {
        let file = store
            .folder
            .as_ref()
            .map(|it| it.join(gpuledger_bill::ledger::FILE_NAME));
        let outbox = Outbox::new(Settings {
            file: file.map(|it| it.display().to_string()),
            delivers: store.delivers,
        });
        let ((requests, asked), (answered, replies)) = (mpsc::channel(), unbounded_channel());
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || {
                let mut writer = Writer::new(store, fastrand::Rng::new(), clock::time());
                for request in asked {
                    answered.send(writer.answer(request, clock::time())).ok();
                }
            })?;
        Ok(Courier {
            outbox,
            logs,
            requests,
            replies,
            answers: JoinSet::new(),
        })
    }

    /// Waits for the outbox's next input from the disk, the collector or the clock. It is safe to cancel.
    pub async fn next(&mut self) -> Input {
        let wake = self.outbox.wake();
        tokio::select! {
            Some(reply) = self.replies.recv() => Input::Disk(reply),
            Some(Ok(answer)) = self.answers.join_next() => answer,
            () = sleep(wake.unwrap_or_default().since(clock::now())), if wake.is_some() => Input::Time,
            else => std::future::pending().await,
        }
    }

    /// Gives the outbox an input. Returns the actions that are for the engine and for stdout.
    pub fn feed(&mut self, input: Input) -> Vec<Action> {
        let mut others = Vec::new();
        for action in self.outbox.step(clock::now(), input) {
            match (action, self.logs.clone()) {
                (Action::Disk(request), _) => drop(self.requests.send(request)),
                (Action::Send(batch), Some(logs)) => {
                    self.answers.spawn_local(async move {
                        Input::Answer(batch.id, logs.send(batch).await)
                    });
                }
                (Action::Log(Level::Info, line), _) => info!("{line}"),
                (Action::Log(Level::Warn, line), _) => warn!("{line}"),
                (Action::Log(Level::Error, line), _) => error!("{line}"),
                (other, _) => others.push(other),
            }
        }
        others
    }

    /// Waits until the writer has closed the ledger's file.
    pub async fn close(mut self, deadline: Instant) {
        drop(self.requests);
        let ended = async { while self.replies.recv().await.is_some() {} };
        timeout_at(deadline, ended).await.ok();
    }
}
