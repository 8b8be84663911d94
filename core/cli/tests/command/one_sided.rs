//! The tests of puts, gets and atomics. A run that succeeds has verified its data.

use crate::support::{field, rows, run};
use serde_json::json;

const TRANSFERS: &str = "ucp_put_lat,ucp_put_bw,ucp_get,put_lat,put_bw,get,get_bw";
const ATOMICS: &str = "ucp_add,ucp_fadd,ucp_swap,ucp_cswap,add_lat,add_mr,fadd,swap,cswap";

#[test]
fn every_test_runs_on_every_transport_and_memory() {
    for (tests, sizes) in [(TRANSFERS, "1,9001,300k"), (ATOMICS, "4,8")] {
        for memory in ["", "--registered"] {
            let rows = rows(&format!("perf -t {tests} -s {sizes} {memory} -n 40 -w 3"));
            let each = tests.split(',').count() * sizes.split(',').count();
            assert_eq!(
                field(&rows, "transport"),
                json!([vec!["shm"; each], vec!["tcp"; each]].concat())
            );
            for (row, test) in rows.iter().zip(tests.split(',').cycle()) {
                assert_eq!((&row["test"], &row["iterations"]), (&json!(test), &json!(40)));
                assert_eq!(row["window"], if test.ends_with("_bw") { 32 } else { 1 });
                assert_eq!(row["latency_median_us"].is_number(), test.ends_with("_lat"), "{row}");
                assert!(row["messages_per_second"].as_f64().unwrap() > 0.0, "{row}");
            }
        }
    }
}

#[test]
fn options_shape_the_operations() {
    for (options, name, expected) in [
        ("-t ucp_put_bw,ucp_get -s 0", "size", json!(0)),
        ("-t ucp_put_bw,ucp_get -s 0 --registered", "size", json!(0)),
        ("-t ucp_put_lat,ucp_put_bw,get_bw -D iov -s 0,16,40k:3", "size", json!(122_896)),
        ("-t ucp_put_lat,ucp_get,ucp_add,ucp_fadd,ucp_swap,ucp_cswap -O 7", "window", json!(7)),
        ("-t ucp_put_lat,ucp_get,ucp_fadd -l", "iterations", json!(50)),
    ] {
        let rows = rows(&format!("perf -n 50 -w 0 {options}"));
        assert!(!rows.is_empty() && rows.iter().all(|row| row[name] == expected), "{options}");
    }
}

#[test]
fn a_ping_pong_outlasts_its_counting_byte_on_one_cpu() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let text = run(&format!("perf -c {cpu} -t put_lat,add_lat -n 300 -w 10")).ok();
    assert!(text.contains("The data was verified."), "{text}");
}
