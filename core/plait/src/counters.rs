//! What a worker has done and holds, in numbers. They are always kept.
//!
//! ```
//! use plait::counters::{Counter, Scope};
//!
//! # fn main() -> plait::Result<()> {
//! let mut worker = plait::Context::new()?.worker()?;
//! let address = worker.address()?;
//! let endpoint = worker.connect_worker(&address)?;
//! let send = worker.tag_send(endpoint, 7, "hello");
//! worker.wait(send).ok()?;
//!
//! let bytes = Counter::named("payload_bytes_sent")?;
//! assert_eq!(worker.counter(bytes, Scope::Endpoint(endpoint))?, 5);
//! assert_eq!(worker.counter(bytes, Scope::Transport("tcp"))?, 0);
//! for counter in Counter::all() {
//!     println!("{} {} {}", counter.name(), worker.counter(counter, Scope::Worker)?, counter.unit());
//! }
//! # Ok(())
//! # }
//! ```

use crate::{Endpoint, Result, Worker};
use plait_base::counters::{COUNTERS, Definition, Source};
use plait_base::error;
use plait_transport::transports;
use std::fmt;

pub use plait_base::counters::Kind;

/// One of the things that are counted.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Counter(usize);

/// Whose share of a counter is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// The whole worker's, with the endpoints that are gone.
    Worker,
    /// That of the worker's endpoints, past and present, on `"self"`, `"shm"`, `"rc"`, `"ud"` or
    /// `"tcp"`.
    Transport(&'a str),
    /// That of one endpoint, until it is closed.
    Endpoint(Endpoint),
}

impl Counter {
    /// Every counter, in the order of their indexes.
    pub fn all() -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..COUNTERS.len()).map(Self)
    }

    /// The counter with this name.
    pub fn named(name: &str) -> Result<Self> {
        Self::all().find(|it| it.name() == name).ok_or_else(|| {
            error!(InvalidInput, "there is no counter {name:?}; `plait info --counters` lists them")
        })
    }

    /// The counter with this [index](Self::index).
    pub fn at(index: usize) -> Result<Self> {
        let count = COUNTERS.len();
        (index < count)
            .then_some(Self(index))
            .ok_or_else(|| error!(InvalidInput, "there is no counter {index}, only {count} from 0"))
    }

    pub(crate) fn definition(self) -> &'static Definition {
        &COUNTERS[self.0]
    }

    /// Its number, from 0. Later releases keep it.
    pub fn index(self) -> usize {
        self.0
    }

    /// Its name, such as `"tags_sent"`.
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// What it counts in, such as `"bytes"` or `"messages"`.
    pub fn unit(self) -> &'static str {
        self.definition().unit
    }

    /// What it counts, in a sentence.
    pub fn help(self) -> &'static str {
        self.definition().help
    }

    /// How it moves.
    pub fn kind(self) -> Kind {
        self.definition().kind
    }

    /// Whether endpoints and transports have it. Every counter can be read for a worker.
    pub fn is_per_endpoint(self) -> bool {
        !matches!(self.definition().source, Source::Worker(_) | Source::Process(_))
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Counter({})", self.name())
    }
}

/// # Counters
impl Worker {
    /// Reads a counter. It takes the same time however many counters and idle endpoints there are.
    pub fn counter(&mut self, counter: Counter, scope: Scope<'_>) -> Result<u64> {
        self.lineage.check()?;
        let (engine, source) = (&mut self.driver.engine, counter.definition().source);
        let share = match scope {
            Scope::Worker => return Ok(engine.count(source)),
            Scope::Endpoint(endpoint) => engine.count_of_endpoint(source, endpoint)?,
            Scope::Transport(name) => {
                let at = transports().iter().position(|it| it.name == name).ok_or_else(|| {
                    let names = transports().map(|it| it.name).join(", ");
                    error!(InvalidInput, "there is no transport {name:?}, only {names}")
                })?;
                engine.count_of_transport(source, at)
            }
        };
        share.ok_or_else(|| {
            error!(InvalidInput, "{} is counted only for a whole worker", counter.name())
        })
    }

    /// Zeroes every total of this worker, its transports and its endpoints, and lowers each peak to
    /// its level.
    pub fn reset_counters(&mut self) -> Result<()> {
        self.lineage.check().map(|()| self.driver.engine.reset_counts())
    }
}
