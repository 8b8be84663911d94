//! Runs each example and each Rust block of the manual over shared memory and over TCP, and
//! checks what it prints.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// A running example, which is killed when this is dropped.
struct Example {
    child: Child,
    lines: Receiver<String>,
}

impl Example {
    fn start(program: &str, args: &[&str], transport: &str) -> Self {
        Self::start_with(program, args, transport, &[])
    }

    fn start_with(program: &str, args: &[&str], transport: &str, vars: &[(&str, &str)]) -> Self {
        let mut command = Command::new(program);
        command.args(args).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
        command.envs((transport == "tcp").then_some(("PLAIT_TRANSPORTS", "tcp")));
        command.envs(vars.iter().copied());
        let mut child = command.spawn().unwrap();
        let (stdout, (sender, lines)) =
            (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { child, lines }
    }

    fn line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(Duration::from_secs(30));
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the example hangs");
        line.ok()
    }

    #[track_caller]
    fn ends_with(mut self, wanted: &[&str]) {
        drop(self.child.stdin.take());
        assert_eq!(std::iter::from_fn(|| self.line()).collect::<Vec<_>>(), wanted);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[track_caller]
fn prints(program: &str, wanted: &[&str]) {
    for transport in TRANSPORTS {
        Example::start(program, &[], transport).ends_with(wanted);
    }
}

/// No other process has this loopback address, and no outgoing connection takes a port of 17000 or so.
fn own_address(port: u16) -> String {
    let [_, a, b, c] = std::process::id().to_be_bytes();
    format!("127.{}.{b}.{c}:{port}", a + 64)
}

fn start_ranks(program: &str, args: &[&str], transport: &str, port: u16) -> [Example; 3] {
    let place = own_address(port);
    ["0", "1", "2"].map(|rank| {
        let vars = [
            ("PLAIT_RANK", rank),
            ("PLAIT_RANKS", "3"),
            ("PLAIT_RENDEZVOUS", &place),
            ("PLAIT_NET_DEVICES", "lo"),
        ];
        Example::start_with(program, args, transport, &vars)
    })
}

#[test]
fn echo() {
    for transport in TRANSPORTS {
        let server = Example::start(env!("CARGO_BIN_EXE_echo_server"), &["127.0.0.1:0"], transport);
        let banner = server.line().unwrap();
        let addr = banner.strip_prefix("listening on ").unwrap();
        for _ in 0..2 {
            let client = Example::start(env!("CARGO_BIN_EXE_echo_client"), &[addr], transport);
            client.ends_with(&["tag 1: one", "tag 2: two", "tag 3: three"]);
            assert_eq!(server.line().unwrap(), format!("a client came over {transport}"));
            assert_eq!(server.line().unwrap(), "a client left");
        }
    }
}

#[test]
fn active_messages() {
    let wanted = ["server: 4000000 bytes of threes", "client: the sum is 12000000"];
    prints(env!("CARGO_BIN_EXE_active_messages"), &wanted);
}

#[test]
fn stream() {
    prints(env!("CARGO_BIN_EXE_stream"), &["title: dots", "10000000 bytes, then the end"]);
}

#[test]
fn worker_addresses() {
    let wanted = [0, 1, 2, 3].map(|n| format!("rank {n} got \"hello from rank {}\"", (n + 3) % 4));
    prints(env!("CARGO_BIN_EXE_worker_addresses"), &wanted.each_ref().map(String::as_str));
}

#[test]
fn poll_loop() {
    for transport in TRANSPORTS {
        let example = Example::start(env!("CARGO_BIN_EXE_poll_loop"), &[], transport);
        let say = |text| writeln!(example.child.stdin.as_ref().unwrap(), "{text}").unwrap();
        say("hello");
        assert_eq!(example.line().unwrap(), "HELLO");
        say("good\nbye");
        example.ends_with(&["GOOD", "BYE"]);
    }
}

#[test]
fn key_value() {
    let wanted = [
        "Norway: Oslo",
        "Ghana: Accra",
        "Atlantis: not found",
        "Nepal: Kathmandu",
        "Chile: Santiago",
    ];
    prints(env!("CARGO_BIN_EXE_key_value"), &wanted);
}

#[test]
fn all_reduce() {
    for transport in TRANSPORTS {
        let ranks = start_ranks(env!("CARGO_BIN_EXE_all_reduce"), &[], transport, 17000);
        for (rank, example) in ranks.into_iter().enumerate() {
            example.ends_with(&[&format!("rank {rank} of 3: y = 3.00 x + 2.00")]);
        }
    }
}

#[test]
fn tokio() {
    for transport in TRANSPORTS {
        let server =
            Example::start(env!("CARGO_BIN_EXE_tokio_server"), &["127.0.0.1:0"], transport);
        let banner = server.line().unwrap();
        let addr = banner.strip_prefix("listening on ").unwrap();
        for _ in 0..2 {
            let client = Example::start(env!("CARGO_BIN_EXE_tokio_client"), &[addr], transport);
            client.ends_with(&["small: 5 bytes", "large: 10000000 bytes", "other: no such key"]);
            assert_eq!(server.line().unwrap(), "a client left: Closed");
        }
    }
}

const MANUAL: &str = env!("CARGO_BIN_EXE_manual");

#[test]
fn the_manual_has_no_block_that_is_left_out() {
    assert_eq!(env!("BLOCKS_LEFT_OUT"), "", "add them to examples/tests/manual/scenes.rs");
}

#[test]
fn the_readme_client_reaches_the_readme_server() {
    let addr = own_address(17001);
    for transport in TRANSPORTS {
        let [server, client] = ["readme_server", "readme_client"]
            .map(|scene| Example::start(MANUAL, &[scene, &addr], transport));
        client.ends_with(&[]);
        server.ends_with(&[&format!("{:?}", Some(b"hello"))]);
    }
}

#[test]
fn the_pages_print_what_they_should() {
    let addr = own_address(17002);
    for transport in TRANSPORTS {
        let run = |scene| Example::start(MANUAL, &[scene, &addr], transport);
        run("quick_start").ends_with(&[&format!("HELLO over {transport}")]);
        run("errors").ends_with(&["nothing yet", "5 bytes", "the peer has finished"]);
        run("memory").ends_with(&[&format!("{:?} 41", Some([9; 64]))]);
        let receive = run("receive");
        let line = receive.line().unwrap();
        assert!(line.starts_with("tag 19 from Some(") && line.ends_with("Some([1, 2])"), "{line}");
        receive.ends_with(&[]);
        run("event_loop").ends_with(&["active message 3"]);
        // These print nothing, and their scenes check what they did.
        ["counters", "settings", "threads"].into_iter().for_each(|it| run(it).ends_with(&[]));
        for rank in start_ranks(MANUAL, &["group"], transport, 17003) {
            rank.ends_with(&[]);
        }
    }
}
