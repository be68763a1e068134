//! Initialises NVML, and knows how driver versions differ.

use std::error::Error;
use std::path::Path;

use nvml_wrapper::error::NvmlError;

use crate::model::{DriverPid, Pid};
use crate::sources::gpu::nvml::{Answer, Call, Exchange, Function, Library, Nvml, Recorder, Reply};
use crate::sources::gpu::settings::MAX_GPUS;
use crate::sources::gpu::wire::Job;

pub const ACCESS_ADVICE: &str = "Give the agent the /dev/nvidia* nodes and leave to open them: run \
                                 it privileged, or through the NVIDIA runtime";

#[derive(Clone, Copy)]
pub struct Driver {
    pub nvml: &'static dyn Nvml,
    recorder: Option<&'static Recorder<Library>>,
    pub gpus: u32,
    pub version: Version,
    /// The version as the driver spells it.
    pub version_text: Option<&'static str>,
}

impl Driver {
    /// The driver, or what is wrong and what to do.
    pub fn open(job: &Job) -> Result<Driver, String> {
        let explain = |error: NvmlError| explain(&error, Path::new(&job.library));
        let library = Library::load(&job.library).map_err(explain)?;
        let (nvml, recorder): (&'static dyn Nvml, _) = if job.records {
            let recorder = &*Box::leak(Box::new(Recorder::new(library)));
            (recorder, Some(recorder))
        } else {
            (Box::leak(Box::new(library)), None)
        };
        let mut driver = Driver {
            nvml,
            recorder,
            gpus: 0,
            version: Version::default(),
            version_text: None,
        };
        driver.gpus = driver
            .ask::<u64>(Function::Count)
            .map_err(explain)?
            .min(MAX_GPUS.into()) as u32;
        if driver.gpus == 0 {
            return Err(format!("NVML sees no GPU. {ACCESS_ADVICE}"));
        }
        let text: Option<String> = driver.ask(Function::DriverVersion).ok();
        driver.version = text.as_deref().map(Version::parse).unwrap_or_default();
        driver.version_text = text.map(|text| &*text.leak());
        Ok(driver)
    }

    /// Makes a call that is about no single GPU.
    pub fn ask<T: TryFrom<Reply, Error = NvmlError>>(self, function: Function) -> Answer<T> {
        self.nvml
            .ask(Call {
                function,
                device: None,
                argument: 0,
            })?
            .try_into()
    }

    /// The calls since the last time, if the job records them.
    pub fn take_exchanges(self) -> Vec<Exchange> {
        self.recorder.map(Recorder::take).unwrap_or_default()
    }
}

fn explain(error: &NvmlError, library: &Path) -> String {
    let library = library.display();
    match error {
        NvmlError::LibloadingError(cause) => {
            let detail = cause
                .source()
                .map_or_else(|| cause.to_string(), ToString::to_string);
            format!(
                "cannot load {library} ({detail}). Name the driver's own library with --nvml-lib"
            )
        }
        NvmlError::FailedToLoadSymbol(cause) => {
            format!(
                "{library} is not a usable NVML ({cause}). Name the driver's own library with --nvml-lib"
            )
        }
        NvmlError::DriverNotLoaded => {
            format!(
                "{library} finds no NVIDIA driver. Load the kernel module, and give the agent /dev/nvidiactl"
            )
        }
        NvmlError::LibRmVersionMismatch => {
            format!(
                "{library} and the loaded kernel module differ in version. Finish the driver's upgrade, or reboot"
            )
        }
        // A denial by the device cgroup shows as an unknown error.
        NvmlError::NoPermission | NvmlError::OperatingSystem | NvmlError::Unknown => {
            format!("{library} cannot reach the driver ({error}). {ACCESS_ADVICE}")
        }
        _ => format!("{library} does not start ({error}). Check the driver with nvidia-smi"),
    }
}

/// The first two numbers of a version such as `535.113.01`. An unknown one counts as old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

impl Version {
    fn parse(text: &str) -> Version {
        let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
        Version(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    pub fn pid_in_list(self, pid: u32) -> DriverPid {
        self.pid(pid, Version(535, 113))
    }

    pub fn pid_in_sample(self, pid: u32) -> DriverPid {
        self.pid(pid, Version(570, 0))
    }

    fn pid(self, pid: u32, local_from: Version) -> DriverPid {
        if self >= local_from {
            DriverPid::Local(Pid(pid))
        } else {
            DriverPid::Host(Pid(pid))
        }
    }

    /// Whether it counts thermal slowdowns and the power brake, under the numbers that those
    /// fields have had since.
    pub fn counts_slowdowns(self) -> bool {
        self >= Version(580, 82)
    }

    /// The size of a row in the `_v3` process lists. The header says 24.
    pub fn v3_row_bytes(self) -> u64 {
        if (Version(535, 43)..=Version(535, 86)).contains(&self) {
            32
        } else {
            24
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_and_row_sizes_follow_the_version() {
        for (text, list_local, sample_local, wide) in [
            ("470.256.02", false, false, false),
            ("535.54.03", false, false, true),
            ("535.86.10", false, false, true),
            ("535.104.05", false, false, false),
            ("535.113.01", true, false, false),
            ("565.77", true, false, false),
            ("570.86.15", true, true, false),
            ("unknown", false, false, false),
        ] {
            let version = Version::parse(text);
            let local = |pid| matches!(pid, DriverPid::Local(_));
            let found = (
                local(version.pid_in_list(1)),
                local(version.pid_in_sample(1)),
                version.v3_row_bytes() == 32,
            );
            assert_eq!(found, (list_local, sample_local, wide), "{text}");
        }
    }
}
