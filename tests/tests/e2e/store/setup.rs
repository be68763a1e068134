//! The store's flags, its folder, and `doctor`'s view of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpuledger_tests::{Agent, Disk, wait_until, write};

use super::audit::*;
use super::scene::*;

#[test]
fn a_bad_value_is_refused_with_the_name_of_its_flag() {
    let scene = Scene::new(1);
    for (flag, values) in [
        (
            "--record-interval",
            &["7m", "2h", "500ms", "0s", "hourly"][..],
        ),
        ("--retention", &["0s", "-1d", "for ever"]),
        (
            "--state-limit",
            &["0", "1023KiB", "1000000", "-1", "1 lot", "GiB"],
        ),
        ("--records-access", &["all"]),
    ] {
        for value in values {
            let agent = Agent::spawn(scene.command(&[&format!("{flag}={value}")]));
            wait_until(&format!("{flag}={value} is refused"), || {
                agent.exit_status().is_some()
            });
            assert_eq!(agent.wait().code(), Some(2), "{flag}={value}");
            assert!(agent.stderr().contains(flag), "{}", agent.stderr());
        }
    }
    assert!(!scene.folder.path().exists());
}

#[test]
fn sizes_are_read_in_each_of_their_forms() {
    let scene = Scene::new(1);
    for limit in ["512MiB", "500MB", "1048576"] {
        let agent = Agent::spawn(scene.command(&["--state-limit", limit]));
        until_store_is(&agent, 1);
    }
}

/// The kubelet makes a hostPath with mode 0755, before the agent starts.
#[test]
fn the_folder_is_private_whoever_made_it() {
    for is_there in [false, true] {
        let scene = Scene::new(1);
        if is_there {
            fs::create_dir_all(scene.folder.path()).unwrap();
            fs::set_permissions(scene.folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let agent = Agent::spawn(scene.command(&[]));
        until_store_is(&agent, 1);
        let mode = fs::metadata(scene.folder.path())
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o7777, 0o700, "{mode:o}");
    }
}

/// `doctor`'s line about the store must have this verdict and this text.
#[track_caller]
fn check_doctor(scene: &Scene, verdict: &str, text: &str) {
    let doctor = Agent::spawn(
        scene
            .node
            .command(&["doctor", "--state-dir", scene.folder.flag()]),
    );
    let (code, report) = (doctor.wait().code(), doctor.stdout());
    let mut lines = report
        .lines()
        .skip_while(|line| line.split_whitespace().nth(1) != Some("store"));
    let line = lines
        .next()
        .unwrap_or_else(|| panic!("no line for the store:\n{report}"));
    assert!(line.starts_with(verdict) && line.contains(text), "{report}");
    if verdict != "ok" {
        assert!(
            lines.next().unwrap().contains("Lost: ") && lines.next().unwrap().contains("Mend: ")
        );
    }
    assert_eq!(code, Some((verdict == "FAIL").into()), "{report}");
}

#[test]
fn doctor_checks_the_store_and_changes_nothing() {
    let scene = Scene::new(1);
    check_doctor(&scene, "ok", scene.folder.flag());
    assert!(!scene.folder.file().exists());
    let agent = scene.run(&[]);
    wait_for_record(&agent, "train");
    check_doctor(&scene, "ok", "records");
    agent.terminate();
    audit(&scene.folder, SECOND);
}

#[test]
fn doctor_names_a_file_that_the_agent_could_not_use() {
    let scene = Scene::new(1);
    scene.run_once();
    scene.folder.change("PRAGMA user_version = 99");
    check_doctor(&scene, "FAIL", "newer version");
    let garbage = "no database ".repeat(1000);
    write(&scene.folder.file(), &garbage);
    check_doctor(&scene, "FAIL", "damaged");
    assert_eq!(fs::read_to_string(scene.folder.file()).unwrap(), garbage);
}

#[test]
fn doctor_fails_on_a_disk_that_can_not_be_written() {
    let Some(disk) = Disk::in_memory() else {
        return;
    };
    let scene = Scene::on(&disk.root());
    disk.set_read_only(true);
    check_doctor(&scene, "FAIL", "Read-only");
}
