//! Settings.

use crate::args::{Texts, c_text, create, given, release, text};
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use plait::{Result, Settings};
use plait_base::error;
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard};

/// The tunable values of a context.
#[derive(Default)]
pub struct plait_settings {
    values: Mutex<Settings>,
    pub(crate) texts: Texts,
}

impl plait_settings {
    pub(crate) fn new(values: Settings) -> Self {
        Self { values: Mutex::new(values), texts: Texts::default() }
    }

    pub(crate) fn values(&self) -> MutexGuard<'_, Settings> {
        plait_base::lock(&self.values)
    }
}

/// One setting as it stands.
#[repr(C)]
pub struct plait_setting_info {
    /// The sizeof this struct.
    pub size: usize,
    /// Such as "spin_time".
    pub name: *const c_char,
    /// The value, as plait_settings_set accepts it.
    pub value: *const c_char,
    /// The built-in value.
    pub default_value: *const c_char,
    /// What the setting does.
    pub help: *const c_char,
    /// "default", "code", a file's path or a variable's name.
    pub source: *const c_char,
}

// SAFETY: it has words alone.
unsafe impl Growing for plait_setting_info {}

pub(crate) fn nth<T>(items: impl IntoIterator<Item = T>, index: usize, what: &str) -> Result<T> {
    items.into_iter().nth(index).ok_or_else(|| error!(InvalidInput, "there is no {what} {index}"))
}

/// Makes the built-in settings, whatever the environment says.
#[unsafe(no_mangle)]
pub extern "C" fn plait_settings_new(
    settings: Option<&mut *mut plait_settings>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || create(settings, "settings", || Ok(plait_settings::default())))
}

/// Makes the settings of the environment: UCX_* variables, then the file that PLAIT_CONFIG names,
/// then PLAIT_* variables.
#[unsafe(no_mangle)]
pub extern "C" fn plait_settings_from_env(
    settings: Option<&mut *mut plait_settings>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || create(settings, "settings", || Settings::from_env().map(plait_settings::new)))
}

/// Applies all of a TOML file, or none of it. The path need not be UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_settings_load(
    settings: Option<&plait_settings>,
    path: *const c_char,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let path = unsafe { c_text(path, "path") }?;
        given(settings, "settings")?.values().load(OsStr::from_bytes(path.to_bytes()))
    })
}

/// Changes one setting, such as "rndv_threshold" to "8 KiB".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_settings_set(
    settings: Option<&plait_settings>,
    name: *const c_char,
    value: *const c_char,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        given(settings, "settings")?.values().set(name, value)
    })
}

/// Gives the value of one setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_settings_get(
    settings: Option<&plait_settings>,
    name: *const c_char,
    value: Option<&mut *const c_char>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (settings, name) = (given(settings, "settings")?, unsafe { text(name, "name") }?);
        *given(value, "value")? = settings.texts.keep(settings.values().get(name)?);
        Ok(())
    })
}

/// How many settings there are.
#[unsafe(no_mangle)]
pub extern "C" fn plait_setting_count() -> usize {
    Settings::default().iter().count()
}

/// Describes the setting at an index below plait_setting_count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_setting_at(
    settings: Option<&plait_settings>,
    index: usize,
    info: *mut plait_setting_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (settings, info) = (given(settings, "settings")?, unsafe { Place::of(info, "info") }?);
        let (it, texts) = (nth(settings.values().iter(), index, "setting")?, &settings.texts);
        info.write(plait_setting_info {
            size: 0,
            name: texts.keep(it.name),
            value: texts.keep(it.value),
            default_value: texts.keep(it.default),
            help: texts.keep(it.help),
            source: texts.keep(it.source),
        });
        Ok(())
    })
}

/// Frees settings.
#[unsafe(no_mangle)]
pub extern "C" fn plait_settings_free(settings: Option<Box<plait_settings>>) {
    release(settings);
}
