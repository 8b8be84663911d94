//! The tests, under ucx_perftest's names.

use super::rounds::{self, Runner};
use super::traffic::{Active, Stream, SyncTag, Tag};

/// The order of a test's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rhythm {
    /// Each side answers the other's message.
    PingPong,
    /// The client sends as fast as the window allows.
    OneWay,
}

/// The kind of message, which decides the options that apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Tag,
    Stream,
    Active,
}

pub struct Test {
    pub name: &'static str,
    pub family: Family,
    pub rhythm: Rhythm,
    pub run: Runner,
}

const fn test(name: &'static str, family: Family, rhythm: Rhythm, run: Runner) -> Test {
    Test { name, family, rhythm, run }
}

static TESTS: &[Test] = &[
    test("tag_lat", Family::Tag, Rhythm::PingPong, rounds::run::<Tag>),
    test("tag_bw", Family::Tag, Rhythm::OneWay, rounds::run::<Tag>),
    test("tag_sync_lat", Family::Tag, Rhythm::PingPong, rounds::run::<SyncTag>),
    test("tag_sync_bw", Family::Tag, Rhythm::OneWay, rounds::run::<SyncTag>),
    test("stream_lat", Family::Stream, Rhythm::PingPong, rounds::run::<Stream>),
    test("stream_bw", Family::Stream, Rhythm::OneWay, rounds::run::<Stream>),
    test("ucp_am_lat", Family::Active, Rhythm::PingPong, rounds::run::<Active>),
    test("ucp_am_bw", Family::Active, Rhythm::OneWay, rounds::run::<Active>),
    test("am_lat", Family::Active, Rhythm::PingPong, rounds::run::<Active>),
    test("am_bw", Family::Active, Rhythm::OneWay, rounds::run::<Active>),
];

/// ucx_perftest's tests of remote memory access and atomics.
const UNSUPPORTED: &str = "ucp_put_lat ucp_put_bw ucp_get ucp_add ucp_fadd ucp_swap ucp_cswap \
                           put_lat put_bw get get_bw add_lat add_mr fadd swap cswap";

pub fn find(name: &str) -> Result<&'static Test, String> {
    TESTS.iter().find(|test| test.name == name).ok_or_else(|| {
        let problem = match UNSUPPORTED.split(' ').any(|known| known == name) {
            true => "is not supported: plait has no remote memory access or atomics",
            false => "is unknown",
        };
        format!("the test {name:?} {problem}; choose from {}", names())
    })
}

pub fn names() -> String {
    Vec::from_iter(TESTS.iter().map(|test| test.name)).join(", ")
}
