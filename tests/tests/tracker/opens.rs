//! What counts as an open, and as an exit.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use gpuledger::model::{DeviceNode, DeviceNumber, Minor, ProcessReport};
use gpuledger_tests::{Holder, skip_impossible, wait_until};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::watch::Setting;

crate::in_modes! {
    holders_old_and_new_are_followed_to_their_exits: fexit kprobe tracepoint procfs;
    only_an_open_that_gives_access_counts: fexit kprobe tracepoint procfs;
    a_crowd_asleep_in_the_driver_is_told_apart: fexit kprobe tracepoint;
    a_process_ends_with_its_last_thread: fexit kprobe tracepoint procfs;
    a_tight_loop_is_one_open: fexit kprobe tracepoint;
    a_rescan_repairs_what_an_overflow_lost: fexit kprobe tracepoint;
    a_vfio_node_is_followed_from_hand_to_hand: fexit kprobe tracepoint procfs;
}

fn holder(setting: &Setting) -> Holder {
    Holder::start(&setting.node.spawn("parent", "/system.slice/test.service"))
}

fn holders_old_and_new_are_followed_to_their_exits(setting: &Setting) {
    let (old, new) = (holder(setting), holder(setting));
    old.tell("open", &setting.device);
    let mut watch = setting.watch();
    assert_eq!(watch.opens(old.pid(), setting.gpu), 1);
    new.tell("openat2", &setting.device);
    watch.until_open(new.pid(), setting.gpu);

    assert_eq!(new.ask("close"), "ok");
    let holds_gpu = |report: Option<&_>| match report {
        Some(ProcessReport::Holds { nodes, .. }) => nodes.contains(&setting.gpu),
        other => panic!("the last report is {other:?}"),
    };
    watch.recheck_holders();
    assert!(holds_gpu(watch.about(old.pid()).last()));
    assert!(!holds_gpu(watch.about(new.pid()).last()));

    for holder in [old, new] {
        let pid = holder.pid();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let ticks: u64 = stat.split(' ').nth(21).unwrap().parse().unwrap();
        let started = watch.id(pid).unwrap().started.0;
        assert_eq!(started, Duration::from_millis(ticks * 10));
        assert_eq!(watch.drain().exits(pid), 0);
        holder.exit();
        assert_eq!(watch.drain().exits(pid), 1);
    }
}

fn only_an_open_that_gives_access_counts(setting: &Setting) {
    let mut watch = setting.watch();
    let (bystander, witness) = (holder(setting), holder(setting));
    bystander.tell("open-path", &setting.device);

    let number = fs::metadata(&setting.device).unwrap().rdev();
    let make = |name, kind, number| {
        let path = setting.node.path(name);
        mknodat(CWD, &path, kind, Mode::RWXU, number).unwrap();
        path
    };
    // No disk need be behind it: `O_PATH` puts it among the descriptors all the same.
    let block = make("block", FileType::BlockDevice, number);
    bystander.tell("open-path", &block);
    bystander.ask(&format!("open {}", block.display()));
    let absent = makedev(rustix::fs::major(number), 200);
    let absent = make("absent", FileType::CharacterDevice, absent);
    assert_ne!(bystander.ask(&format!("open {}", absent.display())), "ok");
    // The success of its next open, of another driver's node, must not be taken for that one's.
    bystander.tell("open", Path::new("/dev/ptmx"));

    witness.tell("open", &setting.device);
    watch.until_open(witness.pid(), setting.gpu);
    let absent = DeviceNode::Gpu(Minor(200));
    for node in [setting.gpu, absent] {
        assert_eq!(watch.opens(bystander.pid(), node), 0, "{node:?}");
    }
}

/// More tasks than a kretprobe has room for on the guest's two processors.
fn a_crowd_asleep_in_the_driver_is_told_apart(setting: &Setting) {
    // The guest's node wakes its openers once there are this many, and refuses half.
    let (crowd, gpu) = (24, DeviceNode::Gpu(Minor(100)));
    if !Path::new("/dev/crowded").exists() {
        return skip_impossible("needs a driver whose open sleeps, as `cargo xtask vm` has");
    }
    let mut watch = setting.watch();
    let parent = setting.node.spawn("parent", "/system.slice/test.service");
    let holders: Vec<_> = (0..crowd).map(|_| Holder::start(&parent)).collect();
    let got_in: Vec<_> = thread::scope(|scope| {
        let open = |holder: &Holder| holder.ask("open /dev/crowded") == "ok";
        let openers = holders.iter().map(|it| scope.spawn(move || open(it)));
        let openers: Vec<_> = openers.collect();
        openers.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(got_in.contains(&true) && got_in.contains(&false));
    // Once they have gone, no scan can make up for an open that the probes missed.
    let pids: Vec<_> = holders.iter().map(Holder::pid).collect();
    holders.into_iter().for_each(Holder::exit);
    watch.drain();
    let reported: Vec<_> = pids.iter().map(|pid| watch.opens(*pid, gpu) > 0).collect();
    assert_eq!(reported, got_in);
    assert_eq!(watch.tracker.events_lost(), 0);
}

fn a_process_ends_with_its_last_thread(setting: &Setting) {
    let mut watch = setting.watch();
    let holder = holder(setting);
    let pid = holder.pid();
    holder.tell("open-in-thread", &setting.device);
    watch.until_open(pid, setting.gpu);
    assert_eq!(holder.ask("leader-exit"), "ok");
    wait_until("the leader is a zombie", || {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.contains("State:\tZ")
    });
    assert_eq!(watch.drain().exits(pid), 0);

    let mut late = setting.watch();
    assert_eq!(late.identity(pid), watch.identity(pid));
    assert_eq!(late.opens(pid, setting.gpu), 1);
    holder.exit();
    assert_eq!(watch.drain().exits(pid), 1);
    assert_eq!(late.drain().exits(pid), 1);
}

fn a_tight_loop_is_one_open(setting: &Setting) {
    let mut watch = setting.watch();
    let holder = holder(setting);
    // Undrained, this many events would not fit in the ring.
    // `/dev/full` is 1:7, and quicker to open than a guest's devices.
    let nanoseconds = holder.ask("reopen 14000 /dev/full");
    assert!(nanoseconds.parse::<f64>().is_ok(), "{nanoseconds}");
    assert_eq!(
        watch.drain().opens(holder.pid(), DeviceNode::Gpu(Minor(7))),
        1
    );
    assert_eq!(watch.tracker.events_lost(), 0);
}

fn a_rescan_repairs_what_an_overflow_lost(setting: &Setting) {
    // The flood is of terminals, whose major the trackers of other tests don't watch.
    setting.load_module("5 nvidia-uvm");
    let (leaver, joiner) = (holder(setting), holder(setting));
    let leaver_pid = leaver.tell("open", &setting.device).pid();
    let mut watch = setting.watch();
    let long_path = format!("/{}", "n".repeat(255)).repeat(12);
    let flood = setting.node.spawn("flood", &long_path);
    // Long records fill the ring, and the short ones of the last exits fill what they leave.
    flood.shell("for n in $(seq 300); do (: </dev/ptmx); done");
    leaver.exit();
    joiner.tell("open", &setting.device);

    assert_eq!(watch.drain().exits(leaver_pid), 1);
    assert!(watch.tracker.events_lost() > 0);
    assert_eq!(watch.opens(joiner.pid(), setting.gpu), 0, "it was lost");
    watch.until_open(joiner.pid(), setting.gpu);
}

fn a_vfio_node_is_followed_from_hand_to_hand(setting: &Setting) {
    // `/dev/fuse` stands for a vfio group, as anyone may open it and few do.
    let (major, minor) = (10, 229);
    let group = setting.node.path("group");
    let kind = FileType::CharacterDevice;
    mknodat(CWD, &group, kind, Mode::RWXU, makedev(major, minor)).unwrap();
    let Ok(file) = fs::File::open(&group) else {
        return skip_impossible("needs a kernel with FUSE");
    };
    let vfio = DeviceNode::Vfio(DeviceNumber { major, minor });
    let mut watch = setting.watch();
    let (libvirt, qemu) = (holder(setting), holder(setting));
    libvirt.tell("open", &group);
    setting.load_module("10 vfio");
    watch.until_open(libvirt.pid(), vfio);

    qemu.pass(file);
    assert_eq!(libvirt.ask("close"), "ok");
    watch.until("the close is noticed", |watch| {
        let last = watch.about(libvirt.pid()).last();
        matches!(last, Some(ProcessReport::Holds { nodes, .. }) if !nodes.contains(&vfio))
    });
    watch.until_open(qemu.pid(), vfio);
}
