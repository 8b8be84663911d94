//! `plait info`.

use crate::support::{Running, field, plait, run};
use serde_json::json;

#[test]
fn the_text_has_every_section() {
    let text = Running::start(plait("info").env("PLAIT_TRANSPORTS", "tcp")).finish().ok();
    for expected in [
        concat!("plait ", env!("CARGO_PKG_VERSION"), ", wire version "),
        "127.0.0.1",
        "RDMA port",
        "Transport shm (disabled by the settings)",
        "Transport tcp (enabled)",
        "cost estimates",
        "memory domain",
        "from 0 B",
        "allocated regions",
        "transports = tcp (PLAIT_TRANSPORTS)\n      The transports that may be used.",
    ] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
}

#[test]
fn the_json_follows_the_settings() {
    let settings = [("PLAIT_RNDV_THRESHOLD", "4k"), ("UCX_TLS", "tcp")];
    let info = Running::start(plait("info --json").envs(settings)).finish().json();
    assert_eq!(info["version"], plait::info::VERSION);
    assert_eq!(info["wire_version"], plait::info::WIRE_VERSION);
    assert!(info["devices"].as_array().unwrap().iter().any(|device| device["loopback"] == true));
    let rdma = &info["rdma"];
    assert_eq!(rdma["ports"].as_array().unwrap().is_empty(), rdma["unavailable"].is_string());

    let named = |list: &str, name: &str| {
        info[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    let tcp = named("transports", "tcp");
    assert_eq!(named("transports", "shm")["enabled"], false);
    assert_eq!(tcp["enabled"], true);
    assert_eq!(tcp["capabilities"]["crosses_hosts"], true);
    assert_eq!(tcp["domain"]["memory_types"], json!(["host"]));
    assert!(tcp["limits"]["max_frame"].is_u64() && tcp["costs"]["latency_ns"].is_u64());
    let way = |transport, memory| named("transports", transport)["one_sided"][memory].to_string();
    assert!(
        way("shm", "allocated").contains("mapped") && way("shm", "registered").contains("served")
    );
    assert!(way("tcp", "allocated").contains("served"));
    let protocols = tcp["protocols"].as_array().unwrap();
    assert_eq!(field(protocols, "from"), json!([0, 4096]));
    assert_eq!(field(protocols, "below"), json!([4096, null]));

    let threshold = named("settings", "rndv_threshold");
    assert_eq!(threshold["value"], "4 KiB");
    assert_eq!(threshold["source"], "PLAIT_RNDV_THRESHOLD");
    assert_eq!(named("settings", "spin_time")["source"], "default");
}

#[test]
fn rdma_with_no_port_is_enabled_but_not_usable() {
    assert!(run("info").ok().contains("Transport rc (enabled, but not usable here)\n  ports "));
    let info =
        Running::start(plait("info --json").env("PLAIT_RDMA_ATOMICS", "off")).finish().json();
    let all = info["transports"].as_array().unwrap();
    assert_eq!(field(all, "name"), json!(["self", "shm", "rc", "ud", "tcp"]));
    assert_eq!(field(all, "usable"), json!([true, true, false, false, true]));
    assert_eq!(field(all, "ports"), json!([null, null, [], [], null]));
    assert!(all[2]["unavailable"].is_string() && all[4]["unavailable"].is_null());
    let way = |index: usize| all[index]["one_sided"]["registered"].to_string();
    assert!(way(2).contains("devices do puts and gets, but no atomics"));
    assert!(way(3).contains("served"));
}

#[test]
fn a_bad_setting_gives_one_line() {
    for words in ["info", "info --json", "perf"] {
        let outcome = Running::start(plait(words).env("PLAIT_SPIN_TIME", "soon")).finish();
        outcome.fails_with("spin_time");
        assert_eq!((outcome.stderr.lines().count(), &*outcome.stdout), (1, ""));
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for words in ["info", "info --json", "perf", "perf -t tag_lat -n 9 -v", "perf -n 1 --json"] {
        let (_, writer) = std::io::pipe().unwrap();
        Running::start(plait(words).stdout(writer)).finish().ok();
    }
}

#[test]
fn the_version_is_the_librarys() {
    assert_eq!(run("--version").ok(), format!("plait {}\n", plait::info::VERSION));
}
