//! `GET /records`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use gpuledger_tests::{Agent, PATIENCE, Port, Record, skip_impossible, wait_for};
use rustix::net::{AddressFamily, SocketType, bind, connect, socket};

use super::audit::*;
use super::scene::*;
use crate::checks::*;

/// Asks the agent on loopback, from an address of this machine. Returns the status and the body.
pub fn get_from(caller: Ipv4Addr, port: &Port, path: &str) -> (u16, String) {
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &SocketAddr::from((caller, 0))).unwrap();
    connect(&socket, &port.address()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(
        stream,
        "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    match head.to_lowercase().contains("transfer-encoding: chunked") {
        true => (status, join_chunks(body)),
        false => (status, body.into()),
    }
}

/// It fails on a body that was cut off.
fn join_chunks(body: &str) -> String {
    let (mut reader, mut whole) = (BufReader::new(body.as_bytes()), Vec::new());
    loop {
        let mut size = String::new();
        reader.read_line(&mut size).unwrap();
        let size = usize::from_str_radix(size.trim(), 16).expect("the body was cut off");
        if size == 0 {
            return String::from_utf8(whole).unwrap();
        }
        let mut chunk = vec![0; size + 2];
        reader.read_exact(&mut chunk).unwrap();
        whole.extend(&chunk[..size]);
    }
}

fn get(port: &Port, path: &str) -> (u16, String) {
    get_from(Ipv4Addr::LOCALHOST, port, path)
}

#[track_caller]
fn records(port: &Port, query: &str) -> Vec<Record> {
    let (status, body) = get(port, &format!("/records{query}"));
    assert_eq!(status, 200, "{body}");
    body.lines()
        .map(|line| Record::from_line(line).expect(line))
        .collect()
}

fn listening(scene: &Scene, args: &[&str]) -> (Agent, Port) {
    let port = Port::reserve();
    let address = port.address().to_string();
    (scene.run(&[&["--listen", &address], args].concat()), port)
}

#[test]
fn it_gives_the_lines_of_stdout_for_a_period_and_across_runs() {
    let scene = Scene::new(1);
    let first = scene.run(&[]);
    wait_for_record(&first, "train");
    first.terminate();
    let (second, port) = listening(&scene, &[]);
    bill_for(&second, 3.0);

    let printed = first.stdout() + "\n" + &second.stdout();
    let (_, served) = get(&port, "/records");
    let served: Vec<_> = served.lines().collect();
    let printed: Vec<_> = printed
        .lines()
        .filter(|it| it.contains("gpu.usage.end"))
        .collect();
    assert!(printed.len() > first.records().len());
    assert_eq!(served[..printed.len()], printed);

    // A record belongs where it starts, and `to` is excluded.
    let all = records(&port, "");
    let from = (all[0].start / SECOND + 1) * SECOND;
    let to = from + 2 * SECOND;
    let [from_text, to_text] = [from, to].map(Record::rfc3339);
    let numbers = |records: &[Record], period: std::ops::Range<i64>| -> Vec<u64> {
        let inside = records.iter().filter(|it| period.contains(&it.start));
        inside.map(Record::sequence).collect()
    };
    for (query, period) in [
        (format!("?from={from_text}&to={to_text}"), from..to),
        (
            format!("?from={}&to={to_text}", from_text.replace(':', "%3A")),
            from..to,
        ),
        (format!("?to={to_text}"), 0..to),
        (format!("?from=&to={to_text}"), 0..to),
    ] {
        let wanted = numbers(&all, period);
        assert!(!wanted.is_empty());
        assert_eq!(
            numbers(&records(&port, &query), 0..i64::MAX),
            wanted,
            "{query}"
        );
    }
    let later = records(&port, &format!("?from={to_text}"));
    assert!(!later.is_empty() && later.iter().all(|it| it.start >= to));
    assert!(records(&port, "?from=2999-01-01T00:00:00Z").is_empty());
    for query in ["from=soon", "to=2026-13-01T00:00:00Z", "from=%ff"] {
        let (status, body) = get(&port, &format!("/records?{query}"));
        assert_eq!(status, 400, "{query}: {body}");
    }
}

#[test]
fn open_records_count_as_far_as_the_checkpoint() {
    let scene = Scene::new(1);
    let (agent, port) = listening(&scene, &["--record-interval", "1h"]);
    let counter = until_pod(&agent, "train", |row| row.number(HELD) > 1.0).number(HELD);
    // The full hour may come meanwhile, so closed records count too.
    let served = wait_for("the checkpoint has that time", || {
        let served = records(&port, "");
        let train = served.iter().filter(|it| it[POD] == "train");
        (train.map(|it| it.number(HELD)).sum::<f64>() >= counter).then_some(served)
    });
    let later = until_pod(&agent, "train", |_| true).number(HELD);
    assert!(sum(&select(&served, &[(POD, "train")]), HELD) <= later + 1e-6);
    assert_devices_balance(&served);
    let open: Vec<_> = served.iter().filter(|it| it.is_open()).collect();
    assert!(open.iter().any(|it| it[POD] == "train") && open.iter().any(|it| it.is_device()));
    let ledger: String = scene.folder.value("SELECT id FROM ledger");
    for record in open {
        assert!(
            record["gpu.record.sequence"].is_null() && record[UID].is_null(),
            "{record:?}"
        );
        assert_eq!(record.ledger(), ledger);
    }
    assert!(!agent.records().iter().any(Record::is_open));
}

#[test]
fn a_reader_that_stays_in_a_transaction_does_not_block_the_agent() {
    let scene = Scene::new(1);
    let (agent, port) = listening(&scene, &[]);
    wait_for_record(&agent, "train");
    let reader = scene.folder.reader();
    reader.execute_batch("BEGIN").unwrap();
    let count = reader.query_row("SELECT count(*) FROM records", [], |row| {
        row.get::<_, u32>(0)
    });
    wait_for_record(&agent, "train");
    let record = wait_for_record(&agent, "train");
    assert!(record.sequence() > count.unwrap().into());
    assert!(records(&port, "").iter().any(|it| it[UID] == record[UID]));
    until_store_is(&agent, 1);
}

/// An address of this machine that is not on loopback.
fn own_address() -> Option<Ipv4Addr> {
    let listed = Command::new("ip")
        .args(["-o", "-4", "address", "show", "up", "scope", "global"])
        .output();
    let listed = String::from_utf8(listed.ok()?.stdout).ok()?;
    listed
        .split_whitespace()
        .nth(3)?
        .split('/')
        .next()?
        .parse()
        .ok()
}

#[test]
fn only_loopback_may_read_unless_the_flag_says_otherwise() {
    let Some(outside) = own_address() else {
        return skip_impossible("needs an IPv4 address besides loopback, and `ip` to find it");
    };
    let scene = Scene::new(1);
    for (args, on_loopback, from_outside) in [
        (&[][..], 200, 403),
        (&["--records-access", "any"], 200, 200),
        (&["--records-access", "none"], 403, 403),
    ] {
        let (agent, port) = listening(&scene, args);
        agent.after(2);
        for (caller, wanted) in [(Ipv4Addr::LOCALHOST, on_loopback), (outside, from_outside)] {
            for path in ["/records", "/processes"] {
                let (status, body) = get_from(caller, &port, path);
                assert_eq!(status, wanted, "{args:?} from {caller}: {body}");
                assert_eq!(body.contains("train"), wanted == 200, "{body}");
                assert_eq!(body.contains("--records-access"), wanted == 403, "{body}");
            }
            assert_eq!(get_from(caller, &port, "/metrics").0, 200);
        }
    }
}

/// The chart listens so. Such a socket sees an IPv4 caller as an IPv6 one.
#[test]
fn loopback_may_read_where_the_agent_listens_on_every_address() {
    let (scene, port) = (Scene::new(1), Port::reserve());
    let agent = scene.run(&["--listen", &format!(":{}", port.address().port())]);
    agent.after(2);
    select(&records(&port, ""), &[(POD, "train")]);
}

#[test]
fn without_a_store_there_is_no_such_route() {
    let (scene, port) = (Scene::new(1), Port::reserve());
    let _agent = scene.node.run(&["--listen", &port.address().to_string()]);
    let (status, body) = get(&port, "/records");
    assert!(
        status == 404 && body.contains("--state-dir"),
        "{status}: {body}"
    );
}
