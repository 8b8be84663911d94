//! Several threads, the shared worker, and tokio. A run that succeeds has verified its data.

use crate::support::{Running, field, plait, rows, run};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use std::os::unix::process::CommandExt;

const SHARING: &str = "tag_lat,tag_bw,tag_sync_lat,tag_sync_bw,stream_lat,stream_bw";
const ASYNC: &str = "async_lat,async_bw,async_stream";
const PLAIN: &str = "tag_lat,tag_bw,stream_bw,am_lat,am_bw,ucp_put_lat,ucp_put_bw,ucp_get,ucp_fadd";

#[test]
fn every_arrangement_runs_on_every_transport_and_the_rates_add_up() {
    for (tests, sizes, threads, mode) in [
        (PLAIN, "8", 3, "single"),
        (SHARING, "8,200k", 1, "multi"),
        (SHARING, "8,200k", 3, "multi"),
        (ASYNC, "8,200k", 1, "single"),
        (ASYNC, "8", 2, "serialized"),
        (ASYNC, "8,200k", 3, "multi"),
    ] {
        let rows = rows(&format!("perf -t {tests} -s {sizes} -T {threads} -M {mode} -n 40 -w 3"));
        let each = tests.split(',').count() * sizes.split(',').count();
        assert_eq!(
            field(&rows, "transport"),
            json!([vec!["shm"; each], vec!["tcp"; each]].concat())
        );
        for (row, test) in rows.iter().zip(tests.split(',').cycle()) {
            assert_eq!((&row["test"], &row["iterations"]), (&json!(test), &json!(40)));
            assert_eq!(
                (&row["threads"], &row["shared"]),
                (&json!(threads), &json!(mode == "multi"))
            );
            assert_eq!(row["latency_median_us"].is_number(), test.ends_with("_lat"), "{row}");
            let number = |name: &str| row[name].as_f64().unwrap();
            let at_once = number("latency_mean_us") * number("messages_per_second") / 1e6;
            assert!((at_once - f64::from(threads)).abs() < 0.05, "{row}");
        }
    }
}

#[test]
fn options_reach_the_shared_worker() {
    for (options, name, expected) in [
        ("-t tag_lat,tag_bw,async_lat,async_bw -s 0", "size", json!(0)),
        ("-t tag_lat,tag_sync_bw,async_lat,async_bw -C -U -s 8,40k", "iterations", json!(50)),
        ("-t tag_bw,stream_lat,async_stream -D iov -s 0,16,1k:3", "size", json!(3088)),
        ("-t tag_lat,async_bw -O 3 -l", "window", json!(3)),
    ] {
        let rows = rows(&format!("perf -T 2 -M multi -n 50 -w 0 {options}"));
        assert!(!rows.is_empty() && rows.iter().all(|row| row[name] == expected), "{options}");
    }
}

#[test]
fn threads_come_to_the_servers_one_port() {
    let (server, addr) = Running::server("perf --server --bind 127.0.0.1:0");
    let table =
        run(&format!("perf {addr} -x shm,tcp -t tag_bw,async_lat -T 2 --time 20ms -f")).ok();
    assert!(table.contains(" threads ") && table.lines().count() == 5, "{table}");
    server.finish().ok();
}

#[test]
fn both_sides_name_the_cause_when_one_runs_short() {
    // The address space holds a few such stacks, but not one for each thread.
    const STACK_BYTES: u64 = 1 << 30;
    let shortages = [
        (Resource::Nofile, 40, "ulimit -n"),
        (Resource::As, 8 * STACK_BYTES, "cannot start a thread"),
    ];
    for (resource, limit, cause) in shortages {
        let start = |words: &str, is_short: bool| {
            let mut command = plait(words);
            let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
            let confine = move || Ok(prlimit(None::<Pid>, resource, limit).map(drop)?);
            if is_short {
                // SAFETY: the closure makes one system call, and neither allocates nor locks.
                unsafe { command.env("RUST_MIN_STACK", STACK_BYTES.to_string()).pre_exec(confine) };
            }
            Running::start(&mut command)
        };
        for test in ["tag_lat", "async_lat", "async_lat -M multi"] {
            for server_is_short in [true, false] {
                let mut server = start("perf --server --bind 127.0.0.1:0", server_is_short);
                let addr = server.line().replace("listening on ", "");
                let words = format!("perf {addr} -x tcp -T 48 -n 20 -t {test}");
                for outcome in [start(&words, !server_is_short).finish(), server.finish()] {
                    outcome.fails_with(cause);
                    assert!(outcome.stderr.matches("gave up").count() <= 1, "{outcome:#?}");
                }
            }
        }
    }
}
