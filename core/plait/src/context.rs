//! What the workers of a process share.

use crate::{Result, Settings, Worker};
use plait_transport::Service;
use std::fmt;
use std::sync::Arc;

/// The settings and the service thread that workers share. Clones refer to the same context, and
/// it lives as long as any of them or of its workers.
///
/// The service thread makes connections, and tends TCP sockets while the program is busy. It sleeps
/// otherwise, and runs no code of the program but its `tracing` subscriber.
/// A forked child makes a context of its own: inherited ones, and their workers, give
/// [`Forked`](crate::ErrorKind::Forked) errors there.
#[derive(Clone)]
pub struct Context {
    pub(crate) service: Arc<Service>,
    settings: Arc<Settings>,
}

impl Context {
    /// Makes a context with the settings of the [environment](Settings::from_env).
    pub fn new() -> Result<Self> {
        Self::with_settings(Settings::from_env()?)
    }

    /// Makes a context with exactly these settings.
    pub fn with_settings(settings: Settings) -> Result<Self> {
        plait_base::log::init(settings.values().log_level);
        Ok(Self { service: Service::start(settings.values())?, settings: Arc::new(settings) })
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Makes a worker.
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(self)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
