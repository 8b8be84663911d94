//! Memory that peers may reach: regions, their keys, and what is checked before each access.

mod atomic;
mod key;
mod region;
mod registry;
mod rights;

pub use atomic::{Action, Atomic, Operator, Word};
pub use key::RemoteKey;
pub(crate) use region::Backing;
pub use region::Region;
pub use registry::Registry;
pub(crate) use registry::Visitor;
pub(crate) use rights::Extent;
pub use rights::{Refusal, Rights};
