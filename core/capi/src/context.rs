//! Contexts.

use crate::args::{create, given, release};
use crate::settings::plait_settings;
use crate::status::{guard, plait_error, plait_status};
use plait::Context;

/// The settings, regions and service thread that workers share.
pub struct plait_context(pub(crate) Context);

/// Makes a context with a copy of `settings`, or with those of the environment if that is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn plait_context_new(
    settings: Option<&plait_settings>,
    context: Option<&mut *mut plait_context>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    let make =
        || settings.map_or_else(Context::new, |it| Context::with_settings(it.values().clone()));
    guard(error, || create(context, "context", || make().map(plait_context)))
}

/// Makes a copy of the settings in force.
#[unsafe(no_mangle)]
pub extern "C" fn plait_context_settings(
    context: Option<&plait_context>,
    settings: Option<&mut *mut plait_settings>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    let copy = || Ok(plait_settings::new(given(context, "context")?.0.settings().clone()));
    guard(error, || create(settings, "settings", copy))
}

/// Frees a context. Its workers and regions live on.
#[unsafe(no_mangle)]
pub extern "C" fn plait_context_free(context: Option<Box<plait_context>>) {
    release(context);
}
