//! Identifiers and units, each with a type of its own.

use std::fmt;
use std::ops::Add;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A name from outside the process. It may hold any character, so sinks escape it.
pub type Text = Arc<str>;

macro_rules! identifier {
    ($(#[$attribute:meta])* $name:ident($inner:ty)) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

identifier! {
    /// `hw.id`: a GPU's or MIG device's UUID, a vGPU's UUID, or the PCI address of a GPU that
    /// NVML can't see.
    DeviceId(Text)
}
identifier! {
    /// A PCI address as sysfs spells it: `0000:5e:00.0`.
    PciAddress(Text)
}
identifier! {
    /// A pod's UID with dashes, or a static pod's 32-digit hash.
    PodUid(Text)
}
identifier! {
    /// A runtime's 64-digit container ID, or an LXC container's name.
    ContainerId(Text)
}
identifier! {
    /// The N of `/dev/nvidiaN`. It is not the NVML index.
    #[derive(Copy)]
    Minor(u32)
}
identifier! {
    /// A process ID.
    #[derive(Copy)]
    Pid(u32)
}
identifier! {
    /// A user's number on the host.
    #[derive(Copy)]
    Uid(u32)
}
identifier! {
    /// Names one account, or other row of a snapshot, for as long as its counters run. Never reused.
    #[derive(Copy)]
    Serial(u64)
}

impl PciAddress {
    /// From any spelling. NVML's has upper case and a domain of eight digits.
    pub fn parse(text: &str) -> Option<PciAddress> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (slot, function) = rest.split_once('.')?;
        let hex = |digits: &str, most: u32| {
            let plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|&value| plain && value <= most)
        };
        let (domain, bus) = (hex(domain, u32::MAX)?, hex(bus, 0xff)?);
        let (slot, function) = (hex(slot, 0x1f)?, hex(function, 7)?);
        Some(PciAddress(
            format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}").into(),
        ))
    }
}

/// Time since boot (`CLOCK_BOOTTIME`). It never steps, and the kernel dates processes by it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Moment(pub Duration);

impl Moment {
    /// The time from `earlier` to this moment, or zero if it isn't earlier.
    pub fn since(self, earlier: Moment) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The moment `span` before this one, or boot.
    pub fn back(self, span: Duration) -> Moment {
        Moment(self.0.saturating_sub(span))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(span))
    }
}

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// One instant on both clocks. The wall clock only dates the output.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub now: Moment,
    pub wall: SystemTime,
}

/// Energy in whole millijoules, as the hardware counts it, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millijoules(pub u64);

impl Millijoules {
    pub fn joules(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::PciAddress;

    #[test]
    fn addresses_take_the_spelling_of_sysfs() {
        let spelled = |text| PciAddress::parse(text).map(|address| address.to_string());
        assert_eq!(spelled("00000000:5E:00.0").unwrap(), "0000:5e:00.0");
        assert_eq!(spelled("00010000:01:1F.7").unwrap(), "10000:01:1f.7");
        for bad in ["", "5e:00.0", "0000:5e:00.8", "0000:+5:00.0", "../..:0:0.0"] {
            assert_eq!(spelled(bad), None, "{bad}");
        }
    }
}
