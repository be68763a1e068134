//! Slurm's own words for GPUs and shards.

use crate::model::{GpuName, Minor};

/// No node has this many GPUs and MIG devices, nor this many files for them.
pub const MAX_GPUS: usize = 1024;

/// The node's GPUs and MIG devices in the order of Slurm's numbers, each with how many shards it has.
#[derive(Debug, Default, PartialEq)]
pub struct Table(pub Vec<(GpuName, u32)>);

impl Table {
    /// From the lines of `slurmd -G`. `minors` is the driver's list of the files that open MIG devices.
    pub fn parse(lines: &str, minors: &str) -> Table {
        let shards = devices(lines, "shard", minors);
        let with_shards = |(name, _): (GpuName, u32)| {
            let count = shards.iter().find(|it| it.0 == name).map_or(0, |it| it.1);
            (name, count)
        };
        Table(
            devices(lines, "gpu", minors)
                .into_iter()
                .map(with_shards)
                .collect(),
        )
    }
}

/// A MIG device has three files, on one line or on three: its GPU's, and one for each of its instances.
fn devices(lines: &str, resource: &str, minors: &str) -> Vec<(GpuName, u32)> {
    let mut devices: Vec<(GpuName, u32)> = Vec::new();
    for line in lines.lines() {
        let field = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        let Some(files) = field("File=").filter(|_| field("Name=") == Some(resource)) else {
            continue;
        };
        let files: Vec<String> = expand(files).take(MAX_GPUS).collect();
        // A line's count is divided evenly among its GPUs.
        let gpus = files.iter().filter(|it| !it.contains("nvidia-cap")).count();
        let count: u32 = field("Count=").and_then(|it| it.parse().ok()).unwrap_or(0);
        let count = count / gpus.max(1) as u32;
        for file in files {
            let name = file.rsplit('/').next().unwrap_or_default();
            match (name.strip_prefix("nvidia-cap"), devices.last_mut()) {
                (Some(minor), Some((last, _))) => {
                    *last = instance(minors, minor).unwrap_or(GpuName::Unknown)
                }
                _ => {
                    let minor = name.strip_prefix("nvidia").and_then(|it| it.parse().ok());
                    devices.push((
                        minor.map(Minor).map_or(GpuName::Unknown, GpuName::Minor),
                        count,
                    ));
                }
            }
        }
        devices.truncate(MAX_GPUS);
    }
    devices
}

/// The files of a list such as `/dev/nvidia[0,2-3],/dev/nvidia7`, which Slurm prints as `gres.conf` has it.
fn expand(list: &str) -> impl Iterator<Item = String> {
    let mut is_in_brackets = false;
    let items = list.split(move |sign| {
        is_in_brackets = sign == '[' || is_in_brackets && sign != ']';
        sign == ',' && !is_in_brackets
    });
    items.flat_map(|item| expand_ranges(item).unwrap_or_else(|| vec![item.to_owned()]))
}

fn expand_ranges(item: &str) -> Option<Vec<String>> {
    let (stem, ranges) = item.strip_suffix(']')?.split_once('[')?;
    let ranges = ranges.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    });
    let numbers = ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten();
    let files = numbers.map(|number| format!("{stem}{number}"));
    Some(files.take(MAX_GPUS).collect())
}

/// From a line such as `gpu0/gi1/ci0/access 13`.
fn instance(minors: &str, minor: &str) -> Option<GpuName> {
    let (path, _) = minors
        .lines()
        .filter_map(|line| line.split_once(' '))
        .find(|line| line.1 == minor)?;
    let mut steps = path.split('/');
    let mut number = |prefix: &str| steps.next()?.strip_prefix(prefix)?.parse().ok();
    Some(GpuName::Instance {
        gpu: Minor(number("gpu")?),
        gpu_instance: number("gi")?,
        compute_instance: number("ci")?,
    })
}

#[derive(Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Amount {
    Shards(u32),
    WholeGpus,
}

/// From lines such as `shard:a100:3(IDX:1)` and `gpu:2(IDX:0-1)`. There is one, unless a user has
/// forged more through a job's name or comment. So the largest counts.
pub fn amount(lines: &str) -> Option<Amount> {
    let amounts = lines.split([',', '\n']).filter_map(|item| {
        let mut fields = item.trim().split('(').next()?.split(':');
        match fields.next()? {
            "gpu" => Some(Amount::WholeGpus),
            "shard" => fields.next_back()?.parse().ok().map(Amount::Shards),
            _ => None,
        }
    });
    amounts.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mig_device_is_one_entry_on_one_line_or_on_three() {
        let minors = "config 1\ngpu2/gi1/access 21\ngpu2/gi1/ci0/access 22\n";
        let whole = "slurmd: Gres Name=shard Type=a Count=4 Index=3 ID=1 File=/dev/nvidia3 (null)\n\
                     slurmd: Gres Name=gpu Type=a Count=1 Index=3 ID=7 File=/dev/nvidia3 Links=-1,0\n";
        let files = [
            "/dev/nvidia2",
            "/dev/nvidia-caps/nvidia-cap21",
            "/dev/nvidia-caps/nvidia-cap22",
        ];
        let line = |files: &str| {
            format!("Gres Name=gpu Type=1g.10gb Count=1 ID=7 File={files} Flags=HAS_FILE\n")
        };
        let mig = GpuName::Instance {
            gpu: Minor(2),
            gpu_instance: 1,
            compute_instance: 0,
        };
        let range = line("/dev/nvidia2,/dev/nvidia-caps/nvidia-cap[21-22]");
        for lines in [line(&files.join(",")), files.map(line).concat(), range] {
            let table = Table::parse(&format!("{whole}{lines}"), minors);
            assert_eq!(table.0, [(GpuName::Minor(Minor(3)), 4), (mig.clone(), 0)]);
        }
    }

    #[test]
    fn each_file_of_a_range_is_a_gpu() {
        let table = |files: &str| {
            let line = format!("Gres Name=gpu Type=a100 Count=4 Index=0 ID=7 File={files} (null)");
            let shards = "Gres Name=shard Type=a100 Count=8 ID=1 File=/dev/nvidia[2-3] (null)";
            Table::parse(&format!("{line}\n{shards}"), "").0
        };
        for (files, minors) in [
            ("/dev/nvidia[0-3]", &[0, 1, 2, 3][..]),
            ("/dev/nvidia[0,2-3]", &[0, 2, 3]),
            ("/dev/nvidia[4]", &[4]),
            ("/dev/nvidia1[0-1]", &[10, 11]),
            (
                "/dev/nvidia[8-10],/dev/nvidia0,/dev/nvidia[2,5]",
                &[8, 9, 10, 0, 2, 5],
            ),
        ] {
            let shards = |minor| if minor == 2 || minor == 3 { 4 } else { 0 };
            let gpus = minors
                .iter()
                .map(|&it| (GpuName::Minor(Minor(it)), shards(it)));
            assert_eq!(table(files), gpus.collect::<Vec<_>>(), "{files}");
        }
        assert_eq!(table("/dev/nvidia[0-x]"), [(GpuName::Unknown, 0)]);
        assert_eq!(table("/dev/nvidia[0-4000000000]").len(), MAX_GPUS);
    }

    #[test]
    fn a_forged_line_never_lowers_a_jobs_amount() {
        for (lines, expected) in [
            ("shard:3(IDX:1)\n", Some(Amount::Shards(3))),
            (
                "nic:1(IDX:0),shard:a100:5(0/8,5/8)\n",
                Some(Amount::Shards(5)),
            ),
            ("shard:1(IDX:1)\nshard:3(IDX:1)\n", Some(Amount::Shards(3))),
            (
                "shard:1(IDX:1)\ngpu:a100:2(IDX:0,2)\n",
                Some(Amount::WholeGpus),
            ),
            ("\n", None),
        ] {
            assert_eq!(amount(lines), expected, "{lines}");
        }
    }
}
