//! Reads the prolog's folder, and decides which of its jobs still run.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::warn;

use super::cgroups;
use super::gres::Table;
use super::job::JobFile;
use crate::model::{RunningJob, SlurmReport, Text};
use crate::system::clock;
use crate::text::printable;

/// A job holds its GPUs for so long before it has a cgroup, as other prologs may still be running.
const START_UP: Duration = Duration::from_secs(120);
/// The prolog has given up on finding a job's details by then.
const DETAILS: Duration = Duration::from_secs(60);
/// Files are a few hundred bytes, and the table of devices some thousands.
const MAX_BYTES: u64 = 1 << 20;
/// Files of jobs whose epilog was missed stay until a reboot. Past this many jobs, the rest are not read.
const MAX_JOBS: usize = 16_384;

#[derive(Clone, Debug)]
pub struct Settings {
    pub host_root: PathBuf,
    pub proc_root: PathBuf,
    pub sys_root: PathBuf,
}

pub struct Folder {
    pub path: PathBuf,
    settings: Settings,
    jobs: BTreeMap<Text, Job>,
    has_read: bool,
    has_warned: bool,
}

struct Job {
    /// Its file's inode and time. A job that is requeued gets a new file.
    version: (u64, i64, i64),
    file: JobFile,
    /// One that was there before the agent and has no cgroup may have ended, so only a new one counts without.
    is_new: bool,
    /// Where its cgroup was last found.
    cgroup: Option<PathBuf>,
    /// What is reported of it. Its GPUs follow the table that its prolog may still be renewing, and are fixed after [`DETAILS`].
    running: RunningJob,
    has_warned: bool,
}

impl Job {
    /// Once `is_overdue`, a file that is missing counts as empty.
    fn find_gpus(&mut self, folder: &Path, proc_root: &Path, is_overdue: bool) {
        let id = &self.running.job.id;
        let text = |name: &str| read(&folder.join(name)).or(is_overdue.then(String::new));
        let minors = || read(&proc_root.join("driver/nvidia-caps/mig-minors"));
        let table = || {
            Some(Table::parse(
                &text("devices")?,
                &minors().unwrap_or_default(),
            ))
        };
        if let Some((gpus, doubt)) = self.file.gpus(table, || text(&format!("{id}.shards"))) {
            if let Some(doubt) = doubt.filter(|_| !self.has_warned) {
                warn!("Slurm job {}: {doubt}", printable(id));
                self.has_warned = true;
            }
            self.running.gpus = Some(gpus);
        }
    }
}

impl Folder {
    pub fn new(settings: Settings) -> Folder {
        Folder {
            path: settings.host_root.join("run/gpuledger/slurm"),
            settings,
            jobs: BTreeMap::new(),
            has_read: false,
            has_warned: false,
        }
    }

    pub fn read(&mut self) -> SlurmReport {
        let is_up = match self.list() {
            Ok(()) => Some(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.jobs.clear();
                None
            }
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    warn!(
                        "can't read {}: {error}. New Slurm jobs' held time is not billed",
                        self.path.display()
                    );
                }
                Some(false)
            }
        };
        self.has_read = true;
        let now = clock::now();
        let (mut found, mut jobs) = (None, Vec::new());
        for (id, job) in &mut self.jobs {
            let mut is_there = job
                .cgroup
                .as_ref()
                .is_some_and(|it| it.try_exists().unwrap_or(true));
            // Without `PrologFlags=Contain`, it can go between two steps and come back.
            if !is_there {
                let found = found.get_or_insert_with(|| cgroups::find(&self.settings.sys_root));
                let mut names = [Some(id), job.running.sluid.as_ref()].into_iter().flatten();
                if let Some(path) = names.find_map(|name| found.get(name)) {
                    (job.cgroup, is_there) = (Some(path.clone()), true);
                }
            }
            let age = now.since(job.running.began);
            if !(is_there || job.is_new && job.cgroup.is_none() && age < START_UP) {
                continue;
            }
            if job.running.gpus.is_none() || age <= DETAILS {
                job.find_gpus(&self.path, &self.settings.proc_root, age > DETAILS);
            }
            jobs.push(job.running.clone());
        }
        SlurmReport { is_up, jobs }
    }

    fn list(&mut self) -> io::Result<()> {
        let entries: Vec<DirEntry> = fs::read_dir(&self.path)?.collect::<io::Result<_>>()?;
        let mut earlier = std::mem::take(&mut self.jobs);
        let jobs = entries.iter().filter_map(|entry| {
            let name = entry.file_name();
            let id: u32 = name.to_str()?.strip_suffix(".job")?.parse().ok()?;
            let (id, metadata) = (Text::from(id.to_string()), entry.metadata().ok()?);
            let version = (metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
            let known = earlier.remove(&id).filter(|job| job.version == version);
            let job = known.or_else(|| {
                let file = JobFile::parse(&read(&entry.path())?);
                let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
                Some(Job {
                    version,
                    is_new: self.has_read,
                    cgroup: None,
                    has_warned: false,
                    running: file.job(&id, clock::now().back(age)),
                    file,
                })
            })?;
            Some((id, job))
        });
        self.jobs = jobs.take(MAX_JOBS).collect();
        Ok(())
    }
}

fn read(path: &Path) -> Option<String> {
    let (file, mut bytes) = (File::open(path).ok()?, Vec::new());
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}
