//! A snapshot as two tables: the devices, then their accounts.

use crate::model::owner_name;
use crate::model::{AccountRow, DeviceRow, Event, Millijoules, Owner, Snapshot, Status, Text};
use crate::sinks::metrics::EventRecord;
use crate::text::columns::Column::{Left, Right};
use crate::text::columns::{
    bytes, device_model, device_name, layout, percent, seconds, share, shown,
};
use crate::text::{printable, timestamp};

pub fn snapshot(snapshot: &Snapshot) -> String {
    let mut text = heading(snapshot);
    if snapshot.devices.is_empty() {
        text += "No GPU found.\n";
    } else {
        let columns = [
            Left("GPU"),
            Left("MODEL"),
            Right("SHARE"),
            Right("UTIL"),
            Right("MEMORY"),
            Right("BUSY"),
            Right("POWER"),
            Right("ENERGY"),
            Left("STATUS"),
        ];
        text += &layout(&columns, snapshot.devices.iter().map(device));
    }
    if !snapshot.accounts.is_empty() {
        let columns = [
            Left("GPU"),
            Left("OWNER"),
            Left("STATE"),
            Right("SHARE"),
            Right("UTIL"),
            Right("MEMORY"),
            Right("HELD"),
            Right("BUSY"),
            Right("ENERGY"),
        ];
        let place = snapshot.device_order();
        let mut accounts: Vec<_> = snapshot.accounts.iter().collect();
        accounts.sort_by_key(|&row| (place(Some(&row.device.id)), &row.owner));
        text += "\n";
        text += &layout(&columns, accounts.into_iter().map(account));
    }
    for row in snapshot.unresolved.iter().filter(|row| row.count > 0) {
        let line = format!(
            "{} holds {} of {} that name no known GPU",
            owner_name(&row.owner),
            row.count,
            row.resource
        );
        text += &printable(&line);
        text += "\n";
    }
    text + "\n"
}

pub fn event_line(event: &Event, node: &Text) -> String {
    let record = EventRecord::new(event, node);
    format!(
        "{} {}: {}\n",
        timestamp(event.time),
        record.name,
        printable(&record.summary)
    )
}

fn heading(snapshot: &Snapshot) -> String {
    let mut parts = vec![
        timestamp(snapshot.time),
        printable(&snapshot.node).into_owned(),
    ];
    parts.extend(
        snapshot
            .agent
            .tracker
            .map(|mode| format!("tracker: {}", mode.name())),
    );
    let down = snapshot.agent.sources.iter().filter(|(_, up)| !up);
    parts.extend(down.map(|(source, _)| format!("{}: down", source.name())));
    parts.join("  ") + "\n"
}

fn device(row: &DeviceRow) -> Vec<String> {
    vec![
        device_name(&row.device),
        device_model(&row.device),
        share(row.allocation),
        percent(row.utilization),
        shown(row.memory_limit, |limit| {
            format!("{}/{}", bytes(row.memory_used), bytes(Some(limit)))
        }),
        seconds(row.busy),
        shown(row.sensors.power_watts, |watts| format!("{watts:.0}W")),
        energy(row.energy),
        shown(row.status, |status| match status {
            Status::Ok => "ok".to_owned(),
            Status::Failed => "FAILED".to_owned(),
        }),
    ]
}

fn account(row: &AccountRow) -> Vec<String> {
    let owner = match *row.owner {
        Owner::Idle | Owner::Unattributed => format!("({})", row.owner.kind()),
        _ => owner_name(&row.owner),
    };
    let state = row
        .ended
        .map(|_| "ended")
        .or(row.info.as_ref().map(|info| info.state.name()));
    vec![
        device_name(&row.device),
        owner,
        shown(state, str::to_owned),
        share(row.allocation),
        percent(row.utilization),
        bytes(row.memory_used),
        seconds(row.allocated),
        seconds(row.busy),
        energy(row.energy),
    ]
}

fn energy(energy: Option<Millijoules>) -> String {
    shown(energy, |energy| match energy.joules() {
        joules if joules < 1e4 => format!("{joules:.0}J"),
        joules if joules < 1e7 => format!("{:.1}kJ", joules / 1e3),
        joules => format!("{:.1}MJ", joules / 1e6),
    })
}

#[cfg(test)]
mod tests {
    use crate::sinks::examples;

    #[test]
    fn a_snapshot_reads_as_devices_then_owners() {
        let expected = "\
1970-01-02T00:00:00.000Z  node-1  tracker: fexit  kubelet: down
GPU  MODEL     SHARE  UTIL          MEMORY  BUSY  POWER  ENERGY  STATUS
0    Tesla T4   0.50   88%  5.0GiB/16.0GiB  9.0s   250W   2500J  ok

GPU  OWNER          STATE      SHARE  UTIL  MEMORY  HELD  BUSY  ENERGY
0    ml/serve/main  allocated   0.25   25%  2.0GiB  2.5s  2.5s       -
0    ml/train/main  allocated   0.25   50%  2.0GiB  2.5s  5.0s       -

";
        assert_eq!(super::snapshot(&examples::snapshot()), expected);
    }
}
