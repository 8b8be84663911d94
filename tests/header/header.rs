//! The checked-in plait.h is what cbindgen makes of the sources, with Cargo's version.

use std::path::Path;
use std::{env, fs};

/// This crate has the workspace's version, as libplait does.
const VERSION_MACROS: &str = concat!(
    "\n/* The version of this header. plait_version gives that of the library. */",
    "\n#define PLAIT_VERSION_MAJOR ",
    env!("CARGO_PKG_VERSION_MAJOR"),
    "\n#define PLAIT_VERSION_MINOR ",
    env!("CARGO_PKG_VERSION_MINOR"),
    "\n#define PLAIT_VERSION_PATCH ",
    env!("CARGO_PKG_VERSION_PATCH"),
);

#[test]
fn the_header_is_fresh() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../core/capi");
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    config.after_includes = Some(VERSION_MACROS.into());
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let mut fresh = Vec::new();
    builder.generate().unwrap().write(&mut fresh);

    let header = root.join("include/plait.h");
    if env::var_os("PLAIT_TEST_REFRESH").is_some() {
        fs::write(&header, &fresh).unwrap();
    }
    assert!(
        fs::read(&header).is_ok_and(|kept| kept == fresh),
        "plait.h is stale. Refresh it: PLAIT_TEST_REFRESH=1 cargo test -p plait-header"
    );
}
