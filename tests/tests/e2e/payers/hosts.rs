//! Machines without Kubernetes: login users, units, and Docker's and Podman's containers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpuledger_tests::{Context, Node, Row, gpus, write};
use serde_json::{Value, json};

use super::bill;
use crate::checks::*;
use crate::report::command::column;

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\r\nada:x:1001:1001::/home/ada:/bin/sh\nbo:x:1002:1002::/srv/bo:/bin/sh\n";
const PROJECT: &str = "container.label.com.docker.compose.project";

fn plain_host() -> Node {
    let node = Node::new(&gpus(1));
    node.remove_kubernetes();
    write(&node.path("etc/passwd"), PASSWD);
    node
}

fn login(user: u32) -> String {
    format!("/user.slice/user-{user}.slice/session-4.scope")
}

/// Starts a process in each cgroup, and returns the labels of each one's account.
fn accounts_of(node: &Node, cgroups: &[String]) -> Vec<Row> {
    let agent = node.run(&[]);
    for (n, cgroup) in cgroups.iter().enumerate() {
        node.spawn("job", cgroup).compute(Context {
            memory: Some(1 << n),
            ..Context::on(0)
        });
    }
    let all = f64::from((1 << cgroups.len()) - 1);
    let books = agent.until("all are shown", |books| books.sum(MEMORY, &[]) == all);
    assert!(!agent.stdout().contains("PASSWORD"));
    let own = |n: usize| {
        books
            .accounts
            .iter()
            .find(|row| row.get(MEMORY) == Some(f64::from(1 << n)))
    };
    let rows = cgroups.iter().enumerate().map(|(n, cgroup)| {
        own(n)
            .unwrap_or_else(|| panic!("{cgroup} shares an account"))
            .clone()
    });
    let rows: Vec<_> = rows.collect();
    let owners = books.accounts.iter().filter(|row| row.get(INFO).is_some());
    assert_eq!(
        owners.count(),
        rows.len(),
        "an account came before its names"
    );
    rows
}

#[test]
fn every_recorded_cgroup_has_its_labels() {
    let cases = include_str!("../../../fixtures/owners.jsonl").lines();
    let cases: Vec<Value> = cases
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let node = plain_host();
    let (uid, id) = ("a".repeat(32), "c".repeat(64));
    write(
        &node.path(&format!("var/log/pods/hpc_slurmd_{uid}/main/0.log")),
        "",
    );
    write(
        &node.path(&format!("var/log/containers/slurmd_hpc_main-{id}.log")),
        "",
    );
    let cgroup = |case: &Value| {
        case["cgroup"]
            .as_str()
            .unwrap()
            .replace("<uid>", &uid)
            .replace("<id>", &id)
    };
    let rows = accounts_of(&node, &cases.iter().map(cgroup).collect::<Vec<_>>());
    assert!(rows.len() >= 5);
    for (case, row) in cases.iter().zip(&rows) {
        for (label, value) in case["expect"].as_object().unwrap() {
            // That one is described in words.
            let value = if label == "user.name" {
                &json!("ada")
            } else {
                value
            };
            assert_eq!(&row[label], value, "{label} of {case}");
        }
    }
}

#[test]
fn users_are_told_apart_and_named_by_the_host() {
    let node = plain_host();
    write(
        &node.path("run/systemd/users/70001"),
        "# This is private data.\nNAME=from.ldap\nSTATE=active\n",
    );
    let jupyter = |user| {
        format!("/user.slice/user-{user}.slice/user@{user}.service/app.slice/jupyter.service")
    };
    // This machine's own files name user 1, and the host's don't.
    let rows = accounts_of(
        &node,
        &[
            login(1001),
            login(1002),
            login(70001),
            login(1),
            jupyter(1001),
            jupyter(1002),
        ],
    );
    let users: Vec<_> = rows
        .iter()
        .map(|row| [row.text("user.id"), row.text("user.name")])
        .collect();
    assert_eq!(
        users,
        [
            ["1001", "ada"],
            ["1002", "bo"],
            ["70001", "from.ldap"],
            ["1", ""],
            ["1001", "ada"],
            ["1002", "bo"]
        ]
    );
}

#[test]
fn a_login_users_process_is_theirs_in_any_unit_or_session() {
    let hub = "/system.slice/jupyter-ada-singleuser.service".to_owned();
    let cases = [
        (hub, 1001, "1001"),
        (login(2003), 2004, "2004"),
        (login(2005), 0, "2005"),
        (login(2006), 100_000, "2006"),
        ("/system.slice/ollama.service".to_owned(), 999, ""),
    ];
    for node in [Some(Node::new(&gpus(1))), Node::real(&gpus(1))]
        .into_iter()
        .flatten()
    {
        node.remove_kubernetes();
        // Another user must be able to reach the device node.
        fs::set_permissions(node.path(""), PermissionsExt::from_mode(0o755)).unwrap();
        let agent = node.run(&[]);
        for (n, (cgroup, user, payer)) in cases.iter().enumerate() {
            let load = Context::on(0).memory_mib(1 << n);
            node.spawn("python", cgroup).run_as(*user).compute(load);
            let is_it = |row: &&Row| row.get(MEMORY) == Some(mebibytes(1 << n));
            let books = agent.until("it is shown", |books| {
                books.accounts.iter().any(|it| is_it(&it))
            });
            assert_eq!(
                books.accounts.iter().find(is_it).unwrap().text("user.id"),
                *payer,
                "{cgroup}"
            );
        }
    }
}

#[test]
fn containers_are_named_from_their_runtimes_files() {
    let node = plain_host();
    let [docker, rootless, podman] = ["d", "e", "f"].map(|digit| digit.repeat(64));
    let config = |name: &str, labels: Value| {
        json!({"Name": name, "Config": {"Image": "vllm/vllm-openai:v0.9", "Env": ["PASSWORD=1"], "Labels": labels}}).to_string()
    };
    let compose = json!({"com.docker.compose.project": "chat"});
    write(
        &node.path("etc/docker/daemon.json"),
        r#"{"data-root": "/data/docker"}"#,
    );
    write(
        &node.path(&format!("data/docker/containers/{docker}/config.v2.json")),
        config("/chat-llm-1", compose.clone()),
    );
    write(
        &node.path(&format!(
            "srv/bo/.local/share/docker/containers/{rootless}/config.v2.json"
        )),
        config("/mine", Value::Null),
    );
    let storage = node.path("var/lib/containers/storage");
    let metadata =
        json!({"image-name": "docker.io/ollama/ollama:latest", "name": "ollama"}).to_string();
    write(
        &storage.join("overlay-containers/containers.json"),
        json!([{"id": podman, "names": ["ollama"], "metadata": metadata}]).to_string(),
    );
    let database = rusqlite::Connection::open(storage.join("db.sql")).unwrap();
    database
        .execute_batch("CREATE TABLE ContainerConfig (ID TEXT, JSON TEXT)")
        .unwrap();
    let settings = format!(
        r#"{{"spec":{{"env":["PASSWORD=1"]}},"id":"{podman}","name":"ollama","labels":{compose}}}"#
    );
    database
        .execute(
            "INSERT INTO ContainerConfig VALUES (?, ?)",
            [&podman, &settings],
        )
        .unwrap();

    let own = node.path("home/ada/.local/share/containers/storage");
    write(
        &own.join("vfs-containers/containers.json"),
        json!([{"id": docker, "names": ["forged"]}]).to_string(),
    );
    // A computed column could take any amount of memory, so it is not read.
    let settings = settings.replace(&podman, &docker);
    let table = format!(
        "CREATE TABLE ContainerConfig (ID TEXT, JSON AS ('{settings}')); INSERT INTO ContainerConfig VALUES ('{docker}')"
    );
    rusqlite::Connection::open(own.join("db.sql"))
        .unwrap()
        .execute_batch(&table)
        .unwrap();

    let rows = accounts_of(
        &node,
        &[
            format!("/system.slice/docker-{docker}.scope"),
            format!(
                "/user.slice/user-1002.slice/user@1002.service/user.slice/docker-{rootless}.scope"
            ),
            format!("/machine.slice/libpod-{podman}.scope/container"),
            // A user can name a cgroup after one of the system's containers, and writes her own files.
            format!("/user.slice/user-1001.slice/user@1001.service/docker-{docker}.scope"),
        ],
    );
    let names = rows.iter().map(|row| {
        [
            "container.name",
            "container.image.name",
            PROJECT,
            "user.name",
        ]
        .map(|it| row.text(it))
    });
    assert_eq!(
        names.collect::<Vec<_>>(),
        [
            ["chat-llm-1", "vllm/vllm-openai:v0.9", "chat", ""],
            ["mine", "vllm/vllm-openai:v0.9", "", "bo"],
            ["ollama", "docker.io/ollama/ollama:latest", "chat", ""],
            ["forged", "", "", "ada"],
        ]
    );
}

#[test]
fn owner_holds_nothing_pays_for_its_use_and_wastes_the_memory_that_it_only_occupies() {
    let node = plain_host();
    let agent = node.run(&[]);
    let began = std::time::Instant::now();
    let with_memory = |duty| Context {
        memory: Some(8 << 30),
        ..Context::on(0).duty(duty)
    };
    node.spawn("parked", &login(1001)).compute(with_memory(0.0));
    let training = node.spawn("train", &login(1002));
    training.compute(with_memory(1.0));
    agent.until("bo has worked", |books| {
        books.sum(BUSY, &[("user.name", "bo")]) > 3.0
    });
    training.exit();
    let books = settle(&agent);
    agent.terminate();
    let seconds = began.elapsed().as_secs_f64();

    assert_eq!(agent.logged("WARN"), [""; 0]);
    assert!(
        books.agent["gpuledger.source.up"]
            .as_object()
            .unwrap()
            .values()
            .all(|it| it == 1),
        "{:?}",
        books.agent
    );
    assert_never_accused(&agent, &[]);
    let priced = bill(&agent, "--by user --price 3600 --bill busy");
    assert_eq!(
        column(&priced, "user", "held_seconds"),
        json!([["bo", 0.0], ["ada", 0.0]])
    );
    let cost: f64 = priced["rows"][0]["cost"].as_str().unwrap().parse().unwrap();
    assert_near(
        cost,
        node.sim.truth().busy("train"),
        0.15,
        "bo's bill, at 1 a second",
    );
    let waste = column(
        &bill(&agent, "--waste --by user"),
        "user",
        "idle_memory_byte_seconds",
    );
    let [ada, bo] = [0, 1].map(|row| waste[row][1].as_f64().unwrap() / f64::from(1 << 30) / 8.0);
    assert_eq!(waste[0][0], "ada");
    assert_near(
        ada,
        seconds,
        0.6,
        "the time for which ada's memory sat idle",
    );
    assert!(bo < 0.6, "{waste}");
}
