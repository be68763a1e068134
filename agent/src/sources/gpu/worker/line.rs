//! The calls about one GPU: typed, counted, and visible to the thread that watches for hangs.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nvml_wrapper::error::NvmlError;

use crate::model::Moment;
use crate::sources::gpu::nvml::{Answer, Call, Function, Handle, Nvml, Reply};
use crate::system::clock;

const GPU_NOT_FOUND: u32 = 28;

/// An error that concerns more than the field that was asked for.
#[derive(Debug)]
pub enum Fault {
    /// This GPU is gone, or answers nothing.
    Sick(String),
    /// This process may not use this GPU.
    Denied(String),
    /// What became of the driver. NVML must be initialised again.
    Driver(&'static str),
}

/// The value; `None` if only this field can't be had.
pub fn field<T>(answer: Answer<T>) -> Result<Option<T>, Fault> {
    use NvmlError::*;
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(GpuLost | UnexpectedVariant(GPU_NOT_FOUND)) => Err(Fault::Sick("is lost".into())),
        Err(ResetRequired) => Err(Fault::Sick("needs a reset (RESET_REQUIRED)".into())),
        Err(Uninitialized) => Err(Fault::Driver("was reloaded")),
        Err(DriverNotLoaded) => Err(Fault::Driver("was unloaded")),
        Err(LibRmVersionMismatch) => Err(Fault::Driver("has changed its version")),
        Err(_) => Ok(None),
    }
}

/// When the call in progress began, in microseconds since boot, or 0 between calls.
#[derive(Clone, Default)]
pub struct Pending(Arc<AtomicU64>);

impl Pending {
    pub fn since(&self) -> Option<Moment> {
        let micros = self.0.load(Ordering::Relaxed);
        (micros > 0).then(|| Moment(Duration::from_micros(micros)))
    }
}

/// A device's memory in bytes, unchecked.
#[derive(Clone, Copy)]
pub struct Memory {
    pub total: u64,
    pub used: u64,
    pub reserved: Option<u64>,
}

pub struct Line {
    nvml: &'static dyn Nvml,
    pub gpu: Handle,
    pending: Pending,
    calls: Cell<u32>,
    /// The functions that aren't worth asking again until [`Line::forget_refusals`].
    refused: RefCell<Vec<(Handle, Function)>>,
}

impl Line {
    pub fn new(nvml: &'static dyn Nvml, index: u32, pending: Pending) -> Line {
        Line {
            nvml,
            gpu: Handle {
                gpu: index,
                slot: None,
            },
            pending,
            calls: Cell::new(0),
            refused: RefCell::default(),
        }
    }

    /// Asks about the GPU or one of its MIG devices.
    pub fn ask<T>(&self, device: Handle, function: Function, argument: u64) -> Answer<T>
    where
        T: TryFrom<Reply, Error = NvmlError>,
    {
        self.calls.update(|calls| calls + 1);
        let now = clock::now().0.as_micros() as u64;
        self.pending.0.store(now, Ordering::Relaxed);
        let answer = self.nvml.ask(Call {
            function,
            device: Some(device),
            argument,
        });
        self.pending.0.store(0, Ordering::Relaxed);
        answer?.try_into()
    }

    pub fn field_of<T>(
        &self,
        device: Handle,
        function: Function,
        argument: u64,
    ) -> Result<Option<T>, Fault>
    where
        T: TryFrom<Reply, Error = NvmlError>,
    {
        field(self.ask(device, function, argument))
    }

    /// A field of the GPU itself.
    pub fn field<T>(&self, function: Function, argument: u64) -> Result<Option<T>, Fault>
    where
        T: TryFrom<Reply, Error = NvmlError>,
    {
        self.field_of(self.gpu, function, argument)
    }

    /// For the calls of each round: a function that the driver refuses is not asked again.
    pub fn routine<T>(
        &self,
        device: Handle,
        function: Function,
        argument: u64,
    ) -> Result<Option<T>, Fault>
    where
        T: TryFrom<Reply, Error = NvmlError>,
    {
        if self.refused.borrow().contains(&(device, function)) {
            return Ok(None);
        }
        let answer = self.ask(device, function, argument);
        if let Err(
            NvmlError::NotSupported | NvmlError::FunctionNotFound | NvmlError::NoPermission,
        ) = answer
        {
            self.refused.borrow_mut().push((device, function));
        }
        field(answer)
    }

    pub fn forget_refusals(&self) {
        self.refused.take();
    }

    /// Drivers before R510 have only the call's first version.
    pub fn memory(&self, device: Handle) -> Result<Option<Memory>, Fault> {
        let figures: Option<Vec<u64>> = match self.field_of(device, Function::MemoryV2, 0)? {
            None => self.field_of(device, Function::MemoryV1, 0)?,
            figures => figures,
        };
        Ok(match figures.as_deref() {
            Some(&[total, used, ref rest @ ..]) => Some(Memory {
                total,
                used,
                reserved: rest.first().copied(),
            }),
            _ => None,
        })
    }

    /// How many calls have entered the driver since this was last asked.
    pub fn take_count(&self) -> u32 {
        self.calls.take()
    }
}
