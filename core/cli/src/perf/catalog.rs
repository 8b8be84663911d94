//! The tests, under ucx_perftest's names.

use super::bench::Begin;
use super::one_sided::{self, Add, CompareSwap, FetchAdd, Get, Put, Swap, begin_atomic};
use super::rounds;
use super::team::{Blocking, Enlist, Tokio, enlist};
use super::traffic::{Active, Stream, SyncTag, Tag};

/// The order of a test's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rhythm {
    /// Each side answers the other's message.
    PingPong,
    /// The client sends as fast as the window allows.
    OneWay,
}

/// The kind of operation, which decides the options that apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Tag,
    SyncTag,
    Stream,
    Active,
    /// Puts and gets.
    Transfer,
    Atomic,
}

pub struct Test {
    pub name: &'static str,
    pub family: Family,
    pub rhythm: Rhythm,
    /// The window, unless one is asked for.
    pub window: usize,
    /// How it runs on a plain worker, and on a shared one.
    pub begin: Option<Begin>,
    pub enlist: Option<Enlist>,
}

/// ucx_perftest's default for the tests of bandwidth.
const WIDE_WINDOW: usize = 32;

const fn ping_pong(name: &'static str, family: Family, begin: Begin) -> Test {
    let enlist: Option<Enlist> = match family {
        Family::Tag | Family::SyncTag | Family::Stream => Some(enlist::<Blocking>),
        Family::Active | Family::Transfer | Family::Atomic => None,
    };
    Test { name, family, rhythm: Rhythm::PingPong, window: 1, begin: Some(begin), enlist }
}

const fn one_by_one(name: &'static str, family: Family, begin: Begin) -> Test {
    Test { rhythm: Rhythm::OneWay, ..ping_pong(name, family, begin) }
}

const fn flood(name: &'static str, family: Family, begin: Begin) -> Test {
    Test { window: WIDE_WINDOW, ..one_by_one(name, family, begin) }
}

const fn awaited(name: &'static str, family: Family, rhythm: Rhythm, window: usize) -> Test {
    Test { name, family, rhythm, window, begin: None, enlist: Some(enlist::<Tokio>) }
}

const ADD: Begin = begin_atomic::<Add<u32>, Add<u64>>;
const FETCH_ADD: Begin = begin_atomic::<FetchAdd<u32>, FetchAdd<u64>>;
const SWAP: Begin = begin_atomic::<Swap<u32>, Swap<u64>>;
const COMPARE_SWAP: Begin = begin_atomic::<CompareSwap<u32>, CompareSwap<u64>>;

static TESTS: &[Test] = &[
    ping_pong("tag_lat", Family::Tag, rounds::begin::<Tag>),
    flood("tag_bw", Family::Tag, rounds::begin::<Tag>),
    ping_pong("tag_sync_lat", Family::SyncTag, rounds::begin::<SyncTag>),
    flood("tag_sync_bw", Family::SyncTag, rounds::begin::<SyncTag>),
    ping_pong("stream_lat", Family::Stream, rounds::begin::<Stream>),
    flood("stream_bw", Family::Stream, rounds::begin::<Stream>),
    ping_pong("ucp_am_lat", Family::Active, rounds::begin::<Active>),
    flood("ucp_am_bw", Family::Active, rounds::begin::<Active>),
    ping_pong("ucp_put_lat", Family::Transfer, one_sided::begin::<Put>),
    flood("ucp_put_bw", Family::Transfer, one_sided::begin::<Put>),
    one_by_one("ucp_get", Family::Transfer, one_sided::begin::<Get>),
    one_by_one("ucp_add", Family::Atomic, ADD),
    one_by_one("ucp_fadd", Family::Atomic, FETCH_ADD),
    one_by_one("ucp_swap", Family::Atomic, SWAP),
    one_by_one("ucp_cswap", Family::Atomic, COMPARE_SWAP),
    awaited("async_lat", Family::Tag, Rhythm::PingPong, 1),
    awaited("async_bw", Family::Tag, Rhythm::OneWay, WIDE_WINDOW),
    awaited("async_stream", Family::Stream, Rhythm::OneWay, WIDE_WINDOW),
    // The names of UCX's transport layer, which in plait has no API of its own.
    ping_pong("am_lat", Family::Active, rounds::begin::<Active>),
    flood("am_bw", Family::Active, rounds::begin::<Active>),
    ping_pong("put_lat", Family::Transfer, one_sided::begin::<Put>),
    flood("put_bw", Family::Transfer, one_sided::begin::<Put>),
    one_by_one("get", Family::Transfer, one_sided::begin::<Get>),
    flood("get_bw", Family::Transfer, one_sided::begin::<Get>),
    ping_pong("add_lat", Family::Atomic, ADD),
    one_by_one("add_mr", Family::Atomic, ADD),
    one_by_one("fadd", Family::Atomic, FETCH_ADD),
    one_by_one("swap", Family::Atomic, SWAP),
    one_by_one("cswap", Family::Atomic, COMPARE_SWAP),
];

pub fn find(name: &str) -> Result<&'static Test, String> {
    let test = TESTS.iter().find(|test| test.name == name);
    test.ok_or_else(|| format!("the test {name:?} is unknown; choose from {}", names()))
}

pub fn names() -> String {
    Vec::from_iter(TESTS.iter().map(|test| test.name)).join(", ")
}
