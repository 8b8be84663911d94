//! Contexts and their settings.

use crate::java;
use jni::objects::{JObjectArray, JString};
use plait::{Context, Result, Settings};
use plait_base::error;
use std::env;

/// The context that Java holds.
///
/// # Safety
/// Java must hold the context's lock, and not have closed it.
pub unsafe fn held<'a>(context: i64) -> &'a Context {
    // SAFETY: the caller vouches that it lives.
    unsafe { &*java::pointer(context) }
}

/// Taken for one of UCX's variables, such a key would be ignored, and the program left unprotected.
fn refuse_if_security(key: &str) -> Result<()> {
    let name = key.strip_prefix("UCX_").unwrap_or(key).to_ascii_lowercase();
    let protects = ["secret", "encryption", "tls_"].iter().any(|it| name.starts_with(it));
    if protects && Settings::default().get(&name).is_ok() {
        return Err(error!(InvalidInput, "UCX has no setting {key}: write {name}, in lower case"));
    }
    Ok(())
}

/// Keys in lower case are plait's settings. The others stand for UCX's variables.
fn settings(pairs: Vec<(String, String)>) -> Result<Settings> {
    let (ours, theirs): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|(key, _)| key.bytes().any(|it| it.is_ascii_lowercase()));
    theirs.iter().try_for_each(|(key, _)| refuse_if_security(key))?;
    let variables = theirs.into_iter().map(|(key, value)| {
        let is_whole = key.starts_with("UCX_") || key.starts_with("PLAIT_");
        (if is_whole { key } else { format!("UCX_{key}") }.into(), value.into())
    });
    let mut settings = Settings::from_variables(env::vars_os().chain(variables))?;
    ours.iter().try_for_each(|(name, value)| settings.set(name, value))?;
    Ok(settings)
}

natives! {
    "newContext" fn new_context(env, config: JObjectArray<'j>) -> i64 {
        let count = env.get_array_length(&config).map_err(java::failed)?;
        let mut element = |index| {
            let string = env.get_object_array_element(&config, index).map_err(java::failed)?;
            let string = JString::from(string);
            let text = java::text(env, &string)?;
            env.delete_local_ref(string).map(|()| text).map_err(java::failed)
        };
        let pairs = (0..count / 2).map(|at| Ok((element(2 * at)?, element(2 * at + 1)?)));
        Context::with_settings(settings(pairs.collect::<Result<_>>()?)?).map(java::lend)
    }

    "setting" fn setting(env, context: i64, name: JString<'j>) -> JString<'j> {
        // SAFETY: Java holds the lock of an open context.
        let value = unsafe { held(context) }.settings().get(&java::text(env, &name)?)?;
        env.new_string(value).map_err(java::failed)
    }

    /// Names and values by turns.
    "settings" fn all_settings(env, context: i64) -> JObjectArray<'j> {
        // SAFETY: as above.
        let all = unsafe { held(context) }.settings().iter();
        java::new_texts(env, &all.flat_map(|it| [it.name.into(), it.value]).collect::<Vec<_>>())
    }

    "version" fn version(env) -> JString<'j> {
        env.new_string(plait::info::VERSION).map_err(java::failed)
    }

    "spinNanos" fn spin_nanos(_, context: i64) -> i64 {
        // SAFETY: as above.
        let time = unsafe { held(context) }.settings().values().spin_time;
        Ok(time.as_nanos().try_into().unwrap_or(i64::MAX))
    }

    "maxAllocation" fn max_allocation(_, context: i64) -> i64 {
        // SAFETY: as above.
        let limit = unsafe { held(context) }.settings().values().max_allocation;
        Ok(limit.try_into().unwrap_or(i64::MAX))
    }

    "dropContext" fn drop_context(_, context: i64) -> () {
        // SAFETY: Java gives it up once.
        drop(unsafe { java::reclaim::<Context>(context) });
        Ok(())
    }
}
