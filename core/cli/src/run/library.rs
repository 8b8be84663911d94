//! Finding our `libucp`, and a path to it that can be preloaded.

use super::variable;
use crate::Result;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

const LIBRARY: &str = "libucp.so";

/// Looks near `command`, the file that holds this code: by default the executable.
pub fn find(given: Option<&Path>, command: Option<&Path>) -> Result<PathBuf> {
    let places = match given {
        Some(given) => vec![path::absolute(given)?],
        None => {
            let command = command.map_or_else(env::current_exe, path::absolute)?;
            let beside = command.with_file_name(LIBRARY);
            let installed = command.ancestors().nth(2).map(|it| it.join("lib/plait").join(LIBRARY));
            [beside].into_iter().chain(installed).collect()
        }
    };
    let Some(library) = places.iter().find(|place| place.is_file()) else {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        return Err(format!(
            "there is no file {}: build it with `cargo build --release -p plait-ucp`, then copy \
             target/release/{LIBRARY} there or name it with --library",
            places.join(" or ")
        )
        .into());
    };
    // The loader would only warn, and the program would then run on UCX.
    let mut magic = [0; 4];
    let read = fs::File::open(library).and_then(|mut it| io::Read::read(&mut it, &mut magic));
    read.map_err(|cause| format!("cannot read {}: {cause}", library.display()))?;
    if magic != *b"\x7fELF" {
        return Err(format!("{} is not a shared library", library.display()).into());
    }
    Ok(library.clone())
}

/// A path to the library that `LD_PRELOAD` can hold. It has no way to quote, so that may be a link.
pub fn preloadable(library: PathBuf) -> Result<PathBuf> {
    let is_plain = |path: &Path| !path.as_os_str().as_bytes().iter().any(|it| b" :$".contains(it));
    if is_plain(&library) {
        return Ok(library);
    }
    let refuse = |why: String| {
        format!(
            "LD_PRELOAD cannot hold the space, colon or dollar in {}, and {why}: copy the library \
             to a plainer path and name that with --library",
            library.display()
        )
    };
    let cache = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(Path::new(&variable("HOME")?).join(".cache")));
    let cache = cache.filter(|it| it.is_absolute() && is_plain(it)).map(|it| it.join("plait"));
    let cache = cache.ok_or_else(|| refuse("no cache directory can hold a link to it".into()))?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let link = cache.join(format!("libucp-{:016x}.so", hasher.finish()));
    match fs::create_dir_all(&cache).and_then(|()| symlink(&library, &link)) {
        Err(cause) if !fs::read_link(&link).is_ok_and(|target| target == library) => {
            Err(refuse(format!("the link {} cannot be made ({cause})", link.display())).into())
        }
        _ => Ok(link),
    }
}
