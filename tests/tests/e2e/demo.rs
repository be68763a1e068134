//! The demo, which fails by itself if its bill is not the truth.

use std::process::Command;

use gpuledger_tests::{Agent, binaries};

#[test]
fn tour_shows_each_case_and_says_that_it_is_simulated() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    demo.env("GPULEDGER_TEST_AGENT", binaries::agent());
    demo.env("GPULEDGER_TEST_NVML", binaries::library());
    let statements = tempfile::tempdir().unwrap();
    demo.arg("--statements").arg(statements.path());
    let demo = Agent::spawn(demo);
    assert!(demo.wait().success());

    let shown = demo.stdout();
    assert!(shown.lines().next().unwrap().contains("SIMULATED"));
    for words in [
        ["research/notebook", "allocated"],
        ["web/miner", "unrequested"],
        ["vision/short-job", "ended"],
        ["NAMESPACE", "COST USD"],
        ["research", "░░░░░░░░░░   0%"],
        ["MIG 3g.40gb", "70%"],
        ["virt-launcher-cad", "allocated"],
    ] {
        let has_them = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(shown.lines().any(has_them), "no {words:?} in:\n{shown}");
    }
    for (file, mark) in [
        ("node/vision.html", "simulated node"),
        ("month/Vision.html", "made-up fleet"),
    ] {
        assert!(
            std::fs::read_to_string(statements.path().join(file))
                .unwrap()
                .contains(mark)
        );
    }
    assert!(!shown.contains("ops/monitor"), "{shown}");
    assert_eq!(demo.logged("no answer from the kubelet").len(), 1);
}
