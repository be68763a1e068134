//! What a local user learns from the agent about other users.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuledger_tests::{Context, Node, Port, Terminal, binaries, gpus, skip};
use serde_json::json;

use super::Document;
use crate::checks::*;
use crate::report::command::{Desk, Outcome, column};

#[test]
fn a_user_gets_their_own_records_and_programs_and_root_gets_all() {
    if !rustix::process::geteuid().is_root() {
        return skip("needs root");
    }
    let (node, port, desk) = (Node::new(&gpus(1)), Port::reserve(), Desk::new());
    let (address, state) = (port.address().to_string(), node.path("state"));
    let agent = node.run(&["--listen", &address, "--state-dir", state.to_str().unwrap()]);
    for (user, name, duty) in [(2001, "own-job", 0.6), (2002, "secret", 0.2)] {
        let session = format!("/user.slice/user-{user}.slice/session-1.scope");
        node.spawn(name, &session)
            .compute(Context::on(0).duty(duty));
    }
    agent.until("both have worked", |books| {
        books.sum(BUSY, &[("user.id", "2002")]) > 0.3
    });

    fs::set_permissions(desk.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let copied = Command::new("cp")
        .arg(binaries::agent())
        .arg(desk.path("gpuledger"))
        .status();
    assert!(copied.unwrap().success());
    let command = |user: u32, args: &[&str]| {
        let mut command = Command::new(desk.path("gpuledger"));
        command.args(args).env_clear().uid(user);
        command
    };
    let url = format!("http://{address}");
    for (user, payers, names) in [
        (0, &["2001", "2002"][..], ["own-job", "secret"]),
        (2001, &["2001"], ["own-job", ""]),
    ] {
        let bill = Outcome::of(command(user, &["report", &url, "--by=user", "-o=json"])).json();
        let rows = Vec::from_iter(payers.iter().map(|it| json!([it, 0.0])));
        assert_eq!(column(&bill, "user", "held_seconds"), json!(rows));
        assert_eq!(
            bill["warnings"].to_string().contains("only your own"),
            user != 0
        );

        let listed = Document::of(command(user, &["ps", "--listen", &address, "-o=json"]));
        let mut rows = Vec::from_iter(
            listed
                .processes
                .iter()
                .map(|it| (it.text("user.id"), it.text("process.executable.name"))),
        );
        rows.sort();
        assert_eq!(
            (listed.code, rows),
            (0, vec![("2001", names[0]), ("2002", names[1])])
        );
    }

    let mut top = Command::new("setpriv");
    top.arg("--reuid=2001")
        .arg(desk.path("gpuledger"))
        .args(["top", "--listen", &address]);
    if let Some(terminal) = Terminal::run(&top, 120, 20) {
        let screen = terminal.until("it shows both users", |screen| {
            screen.contains("2001") && screen.contains("2002")
        });
        assert!(!screen.contains("secret"), "{screen}");
    }
}
