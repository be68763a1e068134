//! Names a GPU that has no driver, from the PCI ID database.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::model::Text;
use crate::sources::links::resolve;

const PLACES: [&str; 3] = [
    "usr/share/misc/pci.ids",
    "usr/share/hwdata/pci.ids",
    "usr/share/pci.ids",
];
/// The database has about 1.5 MB.
const MAX_BYTES: u64 = 8 << 20;
const MAX_NAME: usize = 128;

/// The host's name for NVIDIA's product `device`, or else its IDs.
pub(super) fn model(host_root: &Path, device: u16) -> Text {
    let look_up = |place: &&str| {
        let path = resolve(host_root, Path::new(place)).filter(|path| path.is_file())?;
        find(
            BufReader::new(File::open(path).ok()?.take(MAX_BYTES)),
            device,
        )
    };
    let name = PLACES.iter().find_map(look_up);
    name.unwrap_or_else(|| format!("NVIDIA 10de:{device:04x}").into())
}

/// A vendor's line has no indent, its devices' lines one tab, and their subsystems' two.
pub fn find(database: impl BufRead, device: u16) -> Option<Text> {
    let prefix = format!("\t{device:04x} ");
    let line = database
        .split(b'\n')
        .map_while(Result::ok)
        .skip_while(|line| !line.starts_with(b"10de "))
        .skip(1)
        .take_while(|line| matches!(line.first(), None | Some(b'\t' | b'#')))
        .find(|line| line.starts_with(prefix.as_bytes()))?;
    let name = String::from_utf8_lossy(&line[prefix.len()..]);
    let name = name.trim();
    (1..=MAX_NAME).contains(&name.len()).then(|| name.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_nvidias_own_device_lines_count() {
        let database = "1002  AMD\n\t1bb3  Other\n10de  NVIDIA Corporation\n# note\n\t1bb0  Quadro\n\
                        \t\t1bb3 0001  Subsystem\n\t1bb3  GP104GL [Tesla P4]\n10df  Emulex\n\t2330  Adapter\n";
        let find = |device| super::find(database.as_bytes(), device);
        assert_eq!(find(0x1bb3).as_deref(), Some("GP104GL [Tesla P4]"));
        assert_eq!(find(0x2330), None);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn a_name_is_found_after_any_bytes(noise: Vec<u8>, device: u16) {
            let entry = format!("\n10de  NVIDIA\n\t{device:04x}  Tesla\n");
            let database = [&noise, entry.as_bytes()].concat();
            assert_eq!(super::find(&database[..], device).as_deref(), Some("Tesla"));
        }
    }
}
