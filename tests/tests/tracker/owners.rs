//! Whose a process is.

use std::fs;
use std::path::Path;

use gpuledger::model::{Cgroup, Scope};
use gpuledger_tests::{Holder, Pod};

use crate::watch::Setting;

crate::in_modes! {
    a_job_is_named_after_it_and_its_cgroup_are_gone: fexit kprobe tracepoint;
    subgroups_neither_hide_a_pod_nor_pose_as_another: fexit kprobe tracepoint procfs;
    any_one_hierarchy_can_name_the_owner: fexit kprobe tracepoint procfs;
    an_open_after_an_exec_brings_the_new_name: fexit kprobe tracepoint;
}

/// The owner of the pod's container `main`.
fn owner(pod: &Pod) -> Cgroup {
    let owner = gpuledger::sources::cgroup::from_paths([pod.container_cgroup("main").as_str()]);
    assert!(matches!(&owner.scope, Scope::Pod { uid, container: Some(_) } if *uid.0 == *pod.uid()));
    owner
}

fn a_job_is_named_after_it_and_its_cgroup_are_gone(setting: &Setting) {
    let mut watch = setting.watch();
    let pod = setting.node.pod("ml", "brief").start();
    let pid = pod.spawn("main").open(&setting.device).pid();
    pod.delete();
    watch.drain();
    assert_eq!(watch.identity(pid), Some(("brief", &owner(&pod))));
    assert_eq!((watch.opens(pid, setting.gpu), watch.exits(pid)), (1, 1));
}

fn subgroups_neither_hide_a_pod_nor_pose_as_another(setting: &Setting) {
    let mut watch = setting.watch();
    let pod = setting.node.pod("ml", "deep").start();
    let other = format!("/kubepods/pod{}/{}", "a".repeat(32), "b".repeat(64));
    let long = format!("/{}", "n".repeat(255)).repeat(12);
    // Within the probes' depth, past it, and with more bytes than they have room for on v1.
    for below in ["/d".repeat(40), "/e".repeat(130), long] {
        let cgroup = pod.container_cgroup("main") + &below + &other;
        let process = setting.node.spawn("deep", &cgroup);
        let pid = process.open(&setting.device).pid();
        watch.until_open(pid, setting.gpu);
        assert_eq!(watch.identity(pid), Some(("deep", &owner(&pod))));
    }
}

fn any_one_hierarchy_can_name_the_owner(setting: &Setting) {
    let mut watch = setting.watch();
    let mut tried = 0;
    let hierarchies = [
        ("", ""),
        ("", "unified"),
        ("name=systemd", "systemd"),
        ("freezer", "freezer"),
    ];
    for (controllers, mount) in hierarchies {
        let mount = Path::new("/sys/fs/cgroup").join(mount);
        if !mount.join("cgroup.procs").exists() {
            continue;
        }
        let process = setting.node.spawn("job", "/plain");
        let file = fs::read_to_string(format!("/proc/{}/cgroup", process.pid())).unwrap();
        let own = file.split(&format!(":{controllers}:/")).nth(1).unwrap();
        let job = mount.join(own.lines().next().unwrap()).join("slurm/job_42");
        fs::create_dir_all(&job).unwrap();
        fs::write(job.join("cgroup.procs"), process.pid().to_string()).unwrap();
        watch.until_open(process.open(&setting.device).pid(), setting.gpu);
        let (_, owner) = watch.identity(process.pid()).unwrap();
        assert_eq!(*owner, Scope::Slurm("42".into()).into(), "{mount:?}");
        tried += 1;
    }
    assert!(tried > 0, "no hierarchy is mounted in the usual places");
}

fn an_open_after_an_exec_brings_the_new_name(setting: &Setting) {
    let mut watch = setting.watch();
    let pod = setting.node.pod("ml", "wrapper").start();
    // The shell opens the device, and then becomes the holder.
    let wrapper = format!("exec 3<'{}'", setting.device.display());
    let holder = Holder::start_under(&pod.spawn("main"), &wrapper);
    assert_eq!(watch.drain().opens(holder.pid(), setting.gpu), 1);
    assert_eq!(watch.identity(holder.pid()).unwrap().0, "wrapper");
    holder.tell("open", &setting.device);
    let identity = watch.drain().identity(holder.pid());
    assert_eq!(identity, Some(("holder", &owner(&pod))));
}
