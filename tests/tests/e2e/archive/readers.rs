//! No caller can starve a reader of `/records`, and a part of a reply is no bill.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use gpuledger_tests::StateFolder;

use crate::report::command::Desk;
use crate::report::same_rows::serve;
use crate::report::usage::*;

#[test]
fn idle_connections_and_paused_readers_cut_off_nobody() {
    let desk = Desk::new();
    let folder = StateFolder(desk.path("state"));
    // The reply is larger than the sockets' buffers.
    folder.create(&ledger(
        1,
        apart(vec![pod("ml", &"x".repeat(500), 60.0, 0.0); 12_000]),
    ));
    let (url, (_agent, _node, port)) = serve(&folder, &[]);
    let begin = |_| {
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream.write_all(b"GET /records HTTP/1.0\r\n\r\n").unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
        stream
    };
    let mut paused = Vec::from_iter((0..6).map(begin));
    let _idle = Vec::from_iter((0..200).map(|_| TcpStream::connect(port.address()).unwrap()));
    assert_eq!(
        std::io::read_to_string(paused.remove(0))
            .unwrap()
            .matches("gpu.record.sequence")
            .count(),
        12_000
    );
    assert_eq!(desk.bill(&url)["total"]["held_seconds"], 720_000.0);
}

#[test]
fn a_reply_that_breaks_off_exits_with_1_without_strict() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, part) = (
        format!("http://{}", server.local_addr().unwrap()),
        lines(&ledger(1, [pod("ml", "a", 60.0, 0.0)])),
    );
    std::thread::spawn(move || {
        let mut stream = server.accept().unwrap().0;
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{part}\r\n",
            part.len()
        )
        .unwrap();
    });
    let outcome = Desk::new().run(&url);
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains("stopped after 1 records"),
        "{outcome:?}"
    );
}
