//! Puts the Rust blocks of README.md and docs/ into the scenes that run them.
//!
//! In `scenes.rs`, a line `block!("docs/memory.md", 2);` stands for that page's second Rust block.

use std::path::Path;
use std::{env, fs, io};

const SCENES: &str = "tests/manual/scenes.rs";
/// Tests that run side by side cannot share these, so a scene gives its own `addr`.
const FIXED_ADDRESSES: [&str; 2] = ["\"127.0.0.1:7470\"", "\"127.0.0.1:7471\""];

fn main() -> io::Result<()> {
    for source in [SCENES, "../README.md", "../docs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let mut pages = vec!["README.md".to_owned()];
    for entry in fs::read_dir("../docs")? {
        pages.push(format!("docs/{}", entry?.file_name().display()));
    }

    let (mut scenes, mut left_out) = (fs::read_to_string(SCENES)?, Vec::new());
    for page in pages.iter().filter(|page| page.ends_with(".md")) {
        let text = fs::read_to_string(Path::new("..").join(page))?;
        for (number, rest) in text.split("```rust").enumerate().skip(1) {
            let marker = format!("block!({page:?}, {number});");
            if !scenes.contains(&marker) {
                left_out.push(format!("block {number} of {page}"));
            }
            let block = rest.split_once("```").map_or(rest, |(block, _)| block).to_owned();
            let block = FIXED_ADDRESSES.iter().fold(block, |it, fixed| it.replace(fixed, "addr"));
            scenes = scenes.replace(&marker, &block);
        }
    }
    println!("cargo::rustc-env=BLOCKS_LEFT_OUT={}", left_out.join(", "));
    let out = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&out).join("scenes.rs"), scenes)
}
