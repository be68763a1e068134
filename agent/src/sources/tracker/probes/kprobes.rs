//! Attaches the probes of kprobe mode. `agent-ebpf/src/kprobes.rs` says how they work.

use std::fs::File;
use std::path::Path;

use aya::maps::{Array, MapData};
use aya::programs::KProbe;

use super::{ProbeError, Probes, take_map};

/// There only if the kernel has kprobes.
const EVENT_SOURCE: &str = "/sys/bus/event_source/devices/kprobe";
/// `chrdev_open` is a few hundred bytes long. A return address beyond this is some tracer's.
const MAX_OFFSET: u64 = 2048;

impl Probes {
    pub(super) fn attach_kprobes(&mut self) -> Result<(), ProbeError> {
        if !Path::new(EVENT_SOURCE).exists() {
            return Err(ProbeError::NoKprobes);
        }
        let offset = self.find_return_offset()?;
        let returned = self.load_kprobe("open_returned")?;
        let link = returned.attach("chrdev_open", offset)?;
        // While the link is held here, a failure below detaches it.
        let link = returned.take_link(link)?;
        self.load_kprobe("open_called")?.attach("chrdev_open", 0)?;
        self.return_link = Some(link);
        Ok(())
    }

    /// Opens `/dev/null` with a probe on its driver, which sees where in `chrdev_open` it returns to.
    fn find_return_offset(&mut self) -> Result<u64, ProbeError> {
        let found: Array<MapData, u64> = take_map(&mut self.programs, "RETURN_OFFSET")?;
        let probe = self.load_kprobe("find_return")?;
        probe.attach("memory_open", 0)?;
        let opened = File::open("/dev/null");
        probe.unload()?;
        opened.map_err(ProbeError::NoNull)?;
        match found.get(&0, 0).map_err(ProbeError::from_maps)? {
            offset @ 1..MAX_OFFSET => Ok(offset),
            _ => Err(ProbeError::NoReturn),
        }
    }

    fn load_kprobe(&mut self, name: &str) -> Result<&mut KProbe, ProbeError> {
        let probe: &mut KProbe = self.program(name)?.try_into()?;
        probe.load()?;
        Ok(probe)
    }
}
