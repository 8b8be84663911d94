//! Has the C compiler check every constant, size and offset against UCX's own headers.

use std::io::Write;
use std::process::{Command, Stdio};

fn compiles(facts: &[(&str, i128)]) -> Result<(), String> {
    let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/tools/ucx-env");
    let prefix = Command::new(tool).stderr(Stdio::inherit()).output().unwrap();
    assert!(prefix.status.success(), "cannot install UCX's headers");
    let include = format!("-I{}/include", String::from_utf8(prefix.stdout).unwrap().trim());
    let mut source = String::from("#include <ucp/api/ucp.h>\n");
    for (what, value) in facts {
        source += &format!("_Static_assert(({what}) == {value}, \"{what} is not {value}\");\n");
    }
    let mut compiler = Command::new("cc");
    compiler.args([&include, "-fsyntax-only", "-xc", "-"]);
    let mut compiler = compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn every_constant_size_and_offset_is_that_of_the_header() {
    let status = [("sizeof(ucs_status_t)", size_of::<super::Status>() as i128)];
    let facts = [super::constants::FACTS, super::structs::FACTS, &status].concat();
    compiles(&facts).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(compiles(&[("UCS_OK", 1)]).unwrap_err().contains("UCS_OK is not 1"));
}
