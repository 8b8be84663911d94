//! The small values by which a program names things that a worker owns.

use plait_base::slab::Key;
use std::fmt;

macro_rules! handle {
    ($(#[$doc:meta])+ $name:ident) => {
        $(#[$doc])+
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) Key);

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({}.{:x})", stringify!($name), self.0.index(), self.to_bits() >> 32)
            }
        }

        impl $name {
            /// The handle as one non-zero word, for foreign code.
            #[inline]
            pub fn to_bits(self) -> u64 {
                self.0.to_bits()
            }

            /// The inverse of [`to_bits`](Self::to_bits). A made-up word gives `None` or a stale
            /// handle.
            #[inline]
            pub fn from_bits(bits: u64) -> Option<Self> {
                Key::from_bits(bits).map(Self)
            }
        }
    };
}

handle! {
    /// A worker's connection to a peer. It is valid until it is closed, even after it has failed.
    Endpoint
}

handle! {
    /// A pending operation. It is valid until its completion has been taken.
    RequestId
}

handle! {
    /// A message that is set aside for this program. It is valid until it is fetched or declined.
    Message
}

/// What is known of a tagged message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's tag.
    pub tag: u64,
    /// The length in bytes.
    pub len: usize,
    /// The endpoint that it came by.
    pub sender: Endpoint,
}

/// Which tagged messages a receive or a probe takes. A bare `u64` converts to [`Filter::tag`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub(crate) tag: u64,
    pub(crate) mask: u64,
    pub(crate) sender: Option<Endpoint>,
}

impl Filter {
    /// Every message.
    pub const ANY: Self = Self::masked(0, 0);

    /// Messages with exactly this tag.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Messages whose tag equals `tag` in the bits that are set in `mask`.
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, sender: None }
    }

    /// Only those that come by `endpoint`. Such a receive fails when the endpoint ends.
    #[inline]
    #[must_use]
    pub const fn sent_by(self, endpoint: Endpoint) -> Self {
        Self { sender: Some(endpoint), ..self }
    }

    /// Its tag, mask and sender.
    #[doc(hidden)]
    #[inline]
    pub const fn parts(self) -> (u64, u64, Option<Endpoint>) {
        (self.tag, self.mask, self.sender)
    }

    #[inline]
    pub(crate) fn takes(&self, tag: u64, sender: Endpoint) -> bool {
        tag & self.mask == self.tag && self.sender.is_none_or(|wanted| wanted == sender)
    }
}

impl From<u64> for Filter {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}
