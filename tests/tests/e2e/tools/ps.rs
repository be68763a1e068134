//! `gpuledger ps`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gpuledger_tests::{
    Change, Clock, Context, Fault, Node, Row, Terminal, binaries, code, gpus, wait_for, wait_until,
};
use serde_json::json;

use super::{Document, Scene, finish, lines_with, scene};
use crate::checks::GPU;

/// Waits for every source, however loaded the machine is.
fn ps(node: &Node, args: &[&str]) -> Command {
    node.command(&[&["ps", "--wait", "40s"], args].concat())
}

fn listing(command: Command) -> (Vec<Row>, String) {
    let listed = Document::of(command);
    assert_eq!(listed.code, 0, "{}", listed.missing);
    (listed.processes, listed.missing)
}

#[test]
fn it_lists_users_idle_allocations_and_mere_holders() {
    let Scene {
        node,
        train,
        holder,
    } = scene();
    let outcome = finish(ps(&node, &[]));
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
    let line = |text| lines_with(&outcome.stdout, text).concat().join(" ");
    assert_eq!(
        line("PID"),
        "GPU PID PROCESS OWNER MEMORY UTIL USE STATE IDLE"
    );
    assert_eq!(
        line("train"),
        format!(
            "0 {} train ml/train/main 20.0GiB 100% context allocated -",
            train.pid()
        )
    );
    let idle = "0 - - dev/notebook/main 0MiB 0% idle allocated >";
    assert!(line("notebook").starts_with(idle), "{}", outcome.stdout);
    assert!(
        line("miner").ends_with("context unrequested -"),
        "{}",
        outcome.stdout
    );
    let shown = r"\u{1b}[2J\u{7}mon systemd:mon\u{1b}[31m.service";
    assert_eq!(
        line("mon"),
        format!("1 {} {shown} - - open unknown -", holder.pid())
    );

    let wide = finish(ps(&node, &["-o", "wide"])).stdout;
    assert_eq!(
        lines_with(&wide, "train")[0][8..11],
        ["0.25", "nvidia7", &node.uuid(0)]
    );
}

#[test]
fn it_reads_a_busy_gpu_at_any_offset_of_its_clock_with_or_without_ticks() {
    let tick = std::time::Duration::from_millis(167);
    let gpus: Vec<_> = gpus(5).into_iter().map(|gpu| gpu.tick(tick)).collect();
    assert!(gpus.iter().map(|gpu| gpu.clock).eq(Clock::SEEN));
    let node = Node::new(&gpus);
    for gpu in 0..gpus.len() {
        let pod = node.pod("ml", &format!("job{gpu}")).start();
        pod.run(Context::on(gpu).duty(1.0));
    }
    // The rest of the ring is idle, so a window that reaches too far back reads low.
    wait_until("the load has a past", || {
        node.sim.truth().busy("job4") > 1.5
    });
    for lists_ticks in [true, false] {
        if !lists_ticks {
            let refusal = Fault::Code(code::NOT_SUPPORTED);
            node.sim
                .apply(Change::fail_call("nvmlDeviceGetSamples", refusal));
        }
        let (rows, _) = listing(ps(&node, &["-o", "json"]));
        let figures: Vec<_> = rows
            .iter()
            .map(|row| row.get("gpu.workload.utilization"))
            .collect();
        assert!(
            figures.len() == gpus.len() && figures.iter().all(|&it| it > Some(0.99)),
            "{figures:?}; ticks listed: {lists_ticks}"
        );
    }
}

#[test]
fn it_waits_for_a_slow_gpu_and_does_not_call_it_idle() {
    let Scene { node, .. } = scene();
    node.sim.apply(Change::fail_gpu(0, Fault::Delay(100)));
    let (rows, missing) = listing(ps(&node, &["-o", "json"]));
    let train = rows
        .iter()
        .find(|row| row["k8s.pod.name"] == "train")
        .unwrap();
    assert!(train.number("gpu.workload.utilization") > 0.99, "{train:?}");
    assert_eq!(missing, "[]");
}

#[test]
fn it_filters_by_gpu_namespace_and_state_beside_a_running_agent() {
    let Scene { node, train, .. } = scene();
    let _agent = node.run(&[]);
    let check = |filter: &[&str], expected: &[&str]| {
        let (rows, missing) = listing(ps(&node, &[&["-o", "json"], filter].concat()));
        let names: Vec<_> = rows.iter().map(|row| row.text("k8s.pod.name")).collect();
        assert_eq!(
            (&names[..], missing.as_str()),
            (expected, "[]"),
            "{filter:?}"
        );
        rows
    };
    check(&["--gpu", "0"], &["train", "notebook"]);
    check(&["--gpu", &node.uuid(1)], &["miner", ""]);
    check(&["--namespace", "dev"], &["notebook", "miner"]);
    check(&["-n", "search, Dev"], &["notebook", "miner"]);
    check(&["--state", "unrequested,idle"], &["notebook", "miner"]);
    for rule in ["namespace=dev", "Namespace = d*"] {
        check(&["--state", "exempt", "--exempt", rule], &["miner"]);
    }
    let rows = check(&["-n", "ml", "-s", "allocated"], &["train"]);
    assert_eq!(rows[0]["process.pid"], train.pid());
    assert_eq!(rows[0]["gpu.workload.memory.usage"], 20_u64 << 30);
    assert_eq!(rows[0]["gpu.open.nodes"], json!(["nvidia7"]));

    let wrong = finish(ps(&node, &["--gpu", "7"]));
    assert_eq!(wrong.code, Some(2));
    assert!(
        wrong.stderr.contains("--gpu 7") && wrong.stderr.contains("[0, 1]"),
        "{}",
        wrong.stderr
    );
}

#[test]
fn it_answers_without_a_driver_that_hangs() {
    let Scene { node, .. } = scene();
    node.sim.apply(Change::Fail {
        call: None,
        gpu: None,
        fault: Fault::Hang,
    });
    // The driver's own deadline is later than this.
    let (rows, missing) = listing(node.command(&["ps", "--wait", "3s", "-o", "json"]));
    assert!(
        missing.contains("No driver answers") && missing.contains("--wait"),
        "{missing}"
    );
    let notebook = rows
        .iter()
        .find(|row| row.text("k8s.pod.name") == "notebook");
    assert_eq!(notebook.unwrap()["gpu.workload.allocation"], 0.25);
    let is_unknown = |row: &Row| row["gpu.use"] == "unknown" && row["gpu.idle"].is_null();
    assert!(rows.iter().all(is_unknown), "{rows:?}");
}

#[test]
fn a_gpu_that_hangs_under_a_busy_pod_is_said_not_to_answer() {
    // It hangs before it tells its index, or once it has listed its contexts.
    let later = "nvmlDeviceGetProcessUtilization".to_owned();
    for (call, presence) in [(None, "unknown"), (Some(later), "context")] {
        let node = Node::new(&gpus(3));
        let pod = node.pod("ml", "train").holds(GPU, [node.uuid(1)]).start();
        let process = pod.run(Context::on(1).duty(0.9));
        let (gpu, fault) = (Some(1), Fault::Hang);
        node.sim.apply(Change::Fail { call, gpu, fault });
        let ps =
            |gpus| Document::of(node.command(&["ps", "--wait", "2s", "-o", "json", "-g", gpus]));
        // On a starved machine, the other GPUs may not have answered by then either.
        let listed = wait_for("the others answer", || {
            let is_whole = |it: &Document| it.conditions() == ["free", "silent", "free"];
            Some(ps("GPU-")).filter(is_whole)
        });
        assert_eq!(listed.code, 1);
        assert!(
            listed.missing.contains("GPU 1 doesn't answer"),
            "{}",
            listed.missing
        );
        let row = listed.pod("train");
        assert_eq!((listed.processes.len(), row.text("gpu.use")), (1, presence));
        assert_eq!(row["process.pid"], process.pid());
        assert!(row["gpu.idle"].is_null() && row["gpu.workload.utilization"].is_null());

        let outcome = finish(node.command(&["ps", "--wait", "4s", "-g", "1"]));
        assert!(
            outcome.stderr.contains("GPU 1 doesn't answer"),
            "{}",
            outcome.stderr
        );
        assert_eq!(outcome.code, Some(1));
        assert_eq!(lines_with(&outcome.stdout, "ml/train")[0][0], "1");
    }
}

#[test]
fn it_lists_as_free_only_what_nobody_holds_or_uses() {
    let node = Node::new(&gpus(4));
    node.pod("dev", "unused").holds(GPU, [node.uuid(0)]).start();
    node.pod("dev", "miner")
        .start()
        .run(Context::on(1).duty(0.5));
    let holder = node.spawn("persistenced", "/system.slice/persistenced.service");
    holder.open(&node.device_node(2).unwrap());
    let free = |args| {
        let table = finish(ps(&node, args)).stdout;
        let rows = lines_with(&table, " free ");
        let indices = rows.iter().map(|words| words[0]).collect::<Vec<_>>();
        (indices.join(","), table.lines().count() - 1)
    };
    assert_eq!(free(&[]), ("2,3".into(), 5));
    assert_eq!(free(&["--state", "free"]), ("2,3".into(), 2));
    // Without the kubelet, GPU 0 looks like GPU 3.
    node.kubelet.stop();
    let listed = Document::of(ps(&node, &["-o", "json"]));
    assert_eq!(
        listed.conditions(),
        ["unknown", "taken", "unknown", "unknown"]
    );
}

#[test]
fn it_calls_idle_whom_top_does_and_top_names_a_gpu_that_hangs() {
    let node = Node::new(&gpus(3));
    for (gpu, name, duty) in [(0, "notebook", 0.0), (1, "train", 0.9)] {
        let pod = node.pod("ml", name).holds(GPU, [node.uuid(gpu)]).start();
        pod.run(Context::on(gpu).duty(duty).memory_mib(8192));
    }
    let listed = Document::of(ps(&node, &["--state", "idle", "-o", "json"]));
    assert_eq!(listed.pods(), ["notebook"]);

    let Some(terminal) = Terminal::run(&node.command(&["top"]), 80, 24) else {
        return;
    };
    let is_only_idle = |screen: &str| matches!(&lines_with(screen, "IDLE")[..], [words] if words.contains(&"ml/notebook/main"));
    terminal.until("the notebook is idle", |screen| {
        is_only_idle(screen) && screen.contains("1 free")
    });
    node.sim.apply(Change::fail_gpu(1, Fault::Hang));
    let screen = terminal.until("the hang shows", |screen| {
        screen.contains("NO ANSWER") && screen.contains("GPU 1 doesn't answer")
    });
    assert!(
        is_only_idle(&screen) && screen.contains("ml/train"),
        "{screen}"
    );
}

#[test]
fn without_root_it_shows_what_it_can_and_says_what_is_missing() {
    let Some(node) = Node::real(&gpus(1)) else {
        return;
    };
    let pod = node
        .pod("ml", "train")
        .holds("nvidia.com/gpu", [node.uuid(0)])
        .start();
    let process = pod.run(Context::on(0).duty(0.5).memory_mib(1024));
    let holder = node.spawn("holder", "/system.slice/holder.service");
    holder.open(&node.device_node(0).unwrap());
    fs::set_permissions(node.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(node.kubelet.socket(), Permissions::from_mode(0o600)).unwrap();
    let args = ["ps", "--wait", "40s", "-o", "json"];
    let find = |rows: &[Row], pid: u32| rows.iter().find(|row| row["process.pid"] == pid).cloned();

    let (rows, _) = listing(node.command(&args));
    assert_eq!(find(&rows, process.pid()).unwrap().state(), "allocated");
    assert_eq!(find(&rows, holder.pid()).unwrap()["gpu.use"], "open");

    // The checkout may lie in a folder that others can't enter.
    let copy = node.path("gpuledger");
    fs::copy(binaries::agent(), &copy).unwrap();
    let nobody = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    let launcher = [
        &nobody[..],
        &[
            "sh",
            "-c",
            r#"shift; exec "$0" "$@""#,
            copy.to_str().unwrap(),
        ],
    ]
    .concat();
    let (rows, missing) = listing(node.command_under(&launcher, &args));
    let row = find(&rows, process.pid()).unwrap();
    assert_eq!(
        (row.text("k8s.pod.name"), row.state()),
        ("train", "unknown")
    );
    assert_eq!(row["gpu.workload.memory.usage"], 1 << 30);
    assert!(find(&rows, holder.pid()).is_none());
    assert!(
        missing.contains("Without root") && missing.contains("No kubelet answers"),
        "{missing}"
    );
}
