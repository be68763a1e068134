//! The GPU source: which devices the node has, and what each of them did.
//!
//! NVML calls can hang beyond the reach of signals, and a process that has loaded NVML blocks
//! driver upgrades. So only a child process, the [`worker`], ever loads it. The [`supervisor`]
//! replaces workers, and the [`roster`] turns what they say, with the [`survey`] of what the
//! kernel knows without NVML, into reports.

mod check;
mod child;
mod cursor;
mod energy;
mod inventory;
mod nodes;
mod nvml;
mod roster;
mod search;
mod settings;
mod supervisor;
mod survey;
mod vgpu_match;
mod wire;
mod worker;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub use self::check::{Examination, Finding, Verdict, examine};
pub use self::settings::{Sampling, Settings};
use self::supervisor::{Order, Supervisor};
pub use self::worker::worker_main;
use crate::model::GpuReport;

/// How long [`GpuSource::stop`] waits, should nobody be taking the last reports.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

/// The running source. Dropping it stops it.
pub struct GpuSource {
    orders: mpsc::UnboundedSender<Order>,
    task: Option<JoinHandle<()>>,
}

impl GpuSource {
    /// Call this inside the runtime, on a thread that outlives the source: the kernel ends a
    /// worker when the thread that started it ends.
    pub fn start(settings: Settings, reports: mpsc::Sender<GpuReport>) -> GpuSource {
        let (orders, received) = mpsc::unbounded_channel();
        let task = tokio::spawn(Supervisor::new(settings, reports).run(received));
        GpuSource {
            orders,
            task: Some(task),
        }
    }

    fn order(&self, order: Order) {
        // The supervisor ends only after the order to stop.
        let _ = self.orders.send(order);
    }

    /// Reports the devices now, even if NVML is still starting.
    pub fn hurry(&self) {
        self.order(Order::Hurry);
    }

    /// Says that an export has been made, so that the sensors are read just before the next.
    pub fn note_export(&self) {
        self.order(Order::Exported);
    }

    /// Lets go of the driver, after one last round.
    pub fn release(&self) {
        self.order(Order::Release);
    }

    /// Takes the driver again.
    pub fn resume(&self) {
        self.order(Order::Resume);
    }

    /// Reports one last round and ends the worker. It returns even if the worker is stuck.
    pub async fn stop(&mut self) {
        self.order(Order::Stop);
        if let Some(mut task) = self.task.take()
            && tokio::time::timeout(STOP_DEADLINE, &mut task)
                .await
                .is_err()
        {
            task.abort();
        }
    }
}
