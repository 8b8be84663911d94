//! `plait completions` and `plait manual`.

use crate::support::{Running, plait, run};
use std::fs;
use std::path::Path;

#[test]
fn each_shell_gets_a_script_with_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&format!("completions {shell}")).ok();
        assert!(script.contains("inspect") && script.contains("sizes"), "{script}");
    }
    run("completions csh").fails_with("bash");
}

#[test]
fn each_subcommand_gets_a_manual_page() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual/man1");
    _ = fs::remove_dir_all(&folder);
    Running::start(plait("manual").arg(&folder)).finish().ok();
    let page = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    assert!(page("plait.1").contains(r"plait\-doctor(1)"));
    assert!(page("plait-perf.1").contains(r"\-\-sizes"));
    run("manual Cargo.toml/man1").fails_with("cannot write into Cargo.toml/man1");
}
