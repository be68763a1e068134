//! The source that follows Slurm's jobs, through the files that `deploy/slurm/prolog.sh` writes.

mod cgroups;
mod folder;
mod gres;
mod job;

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::mpsc::Sender;
use tracing::warn;

use self::folder::Folder;
pub use self::folder::Settings;
use crate::model::SlurmReport;

/// How often to look for the folder, and once it is there, at the jobs' cgroups. A change in it is seen at once.
const SEARCH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(500);

/// Sends a first report, and one at each change. It stops once no one listens.
pub fn start(settings: Settings, reports: Sender<SlurmReport>) {
    let thread = std::thread::Builder::new().name("slurm".into());
    if let Err(error) = thread.spawn(move || follow(settings, &reports)) {
        warn!("can't follow Slurm's jobs, so their held time is not billed: {error}");
    }
}

fn follow(settings: Settings, reports: &Sender<SlurmReport>) {
    let mut folder = Folder::new(settings);
    let (mut sent, mut changes) = (None, None);
    while !reports.is_closed() {
        if folder.path.exists() {
            changes = changes.or_else(|| inotify::init(CreateFlags::CLOEXEC).ok());
        }
        let flags = WatchFlags::MOVED_TO | WatchFlags::DELETE;
        let watched = changes
            .as_ref()
            .filter(|it| inotify::add_watch(it, &folder.path, flags).is_ok());
        let report = folder.read();
        if sent.as_ref() != Some(&report) {
            sent = Some(report.clone());
            reports.blocking_send(report).ok();
        }
        let Some(changes) = watched else {
            std::thread::sleep(SEARCH);
            continue;
        };
        let patience = Timespec::try_from(POLL).ok();
        if poll(
            &mut [PollFd::new(changes, PollFlags::IN)],
            patience.as_ref(),
        ) == Ok(1)
        {
            // What has changed doesn't matter, as the whole folder is read.
            rustix::io::read(changes, &mut [0; 4096]).ok();
        }
    }
}
