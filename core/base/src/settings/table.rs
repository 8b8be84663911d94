//! The one table of settings. A new setting needs a row here and one in `docs/settings.md`.

use std::time::Duration;

use tracing::Level;

use super::Parsed;
use super::kinds::{Count, DirectCopy, Kind, LogLevel, Size, SizeOrAuto, Switch, Time, TimeOrInf};
use super::sets::{DeviceSet, Devices, TransportSet, Transports};

/// The highest `max_rails`: exposed memory has room for this many keys.
pub const MAX_RAILS: usize = 4;

/// A row of the table, with its type erased.
pub(super) struct Entry {
    pub name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub accepted: fn() -> String,
    pub set: fn(&mut Values, &str) -> Parsed<()>,
    pub get: fn(&Values) -> String,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal, $kind:expr;)+) => {
        /// The settings as the engine reads them.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Values {
            $($(#[doc = $help])+ pub $name: $type,)+
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($name: $kind.parse($default).expect("a default is valid"),)+ }
            }
        }

        pub(super) const TABLE: &[Entry] = &[$(Entry {
            name: stringify!($name),
            default: $default,
            help: concat!($($help),+).trim_ascii(),
            accepted: || $kind.accepted(),
            set: |values, text| $kind.parse(text).map(|value| values.$name = value),
            get: |values| $kind.format(&values.$name),
        },)+];
    };
}

settings! {
    /// The transports that may be used.
    transports: TransportSet = "all", Transports;

    /// The network interfaces that a worker address offers and dials from.
    net_devices: DeviceSet = "all", Devices;

    /// The most network interfaces or RDMA ports over which one large message is striped.
    max_rails: usize = "2", Count { min: 1, max: MAX_RAILS };

    /// Messages of at least this size are announced, and moved once matched.
    rndv_threshold: Option<u64> = "auto", SizeOrAuto;

    /// Memory that a worker grants its peers for messages that arrive before their receive.
    /// Each peer may always use 64 KiB per kind of message beyond it.
    eager_budget: u64 = "128 MiB", Size;

    /// The most that a shared worker allocates for one message whose size the peer chose.
    max_allocation: u64 = "8 GiB", Size;

    /// A TCP peer whose host stops answering is reported within this time.
    keepalive_timeout: Option<Duration> = "30s", TimeOrInf { min: Duration::from_secs(2) };

    /// The time allowed for making a connection.
    handshake_timeout: Duration = "10s", Time { min: Duration::from_millis(10) };

    /// The most unfinished handshakes that a listener holds.
    max_handshakes: usize = "1024", Count { min: 1, max: usize::MAX };

    /// How long cancelling a started send waits for the peer's answer before withdrawing the
    /// message without it.
    cancel_grace: Duration = "100ms", Time { min: Duration::ZERO };

    /// Whether the kernel copies large messages between local processes straight from buffer to
    /// buffer. `auto` measures both ways and takes the faster.
    direct_copy: DirectCopy = "auto", Switch;

    /// The longest that a wait polls before it sleeps.
    spin_time: Duration = "50us", Time { min: Duration::ZERO };

    /// How much is logged to stderr.
    log_level: Option<Level> = "off", LogLevel;
}
