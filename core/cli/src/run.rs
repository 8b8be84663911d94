//! `plait run`: becomes a program that was built for UCX, with our `libucp` in place of UCX's.

use crate::Result;
use plait_base::log::tracing::Level;
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, fs};

const LIBRARY: &str = "libucp.so";

/// What is set unless the user has set it.
const DEFAULTS: [(&str, &str); 10] = [
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_spml", "ucx"),
    // Open MPI 4 needs `sm` for shared windows. The priority keeps it from taking others.
    ("OMPI_MCA_osc", "ucx,sm"),
    ("OMPI_MCA_osc_ucx_priority", "101"),
    // These would go unused, but open devices first, and `uct` does so through UCX's libuct.
    ("OMPI_MCA_btl", "^uct,openib,ofi"),
    // Open MPI otherwise takes UCP only where it finds an RDMA device or a GPU.
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
    ("MPIR_CVAR_CH4_NETMOD", "ucx"),
    // MPICH otherwise keeps the traffic within a host to itself.
    ("MPIR_CVAR_NOLOCAL", "1"),
    // A status cannot name its cause. This is the source of the level that every other overrides.
    ("UCX_LOG_LEVEL", "warn"),
];

/// The variables that ranks need: ours, UCX's, and those of libibverbs such as `RDMAV_FORK_SAFE`.
const FORWARDED: [&str; 3] = ["PLAIT_", "UCX_", "RDMAV_"];

/// Open MPI's other way to name the variables that ranks get. It cannot be mixed with `-x`.
const LIST: &str = "mca_base_env_list";

#[derive(clap::Args)]
pub struct Args {
    /// Have each process say on stderr that plait serves it, and at its end what plait carried
    #[arg(long)]
    report: bool,
    /// plait's libucp.so [default: beside this command, or in ../lib/plait]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments. It may be mpirun, mpiexec or oshrun
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

/// Returns only if it fails, so the program's exit status and signals are this command's.
pub fn run(args: &Args) -> Result<()> {
    let settings = plait::Settings::from_env()?;
    let mut preload = preloadable(find(args.library.as_deref())?)?.into_os_string();
    if let Some(others) = variable("LD_PRELOAD") {
        preload.extend([OsStr::new(":"), &others]);
    }
    let (program, words) = args.words.split_first().ok_or("name a program to run")?;
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", preload);
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| variable(name).is_none()));
    if args.report && settings.values().log_level < Some(Level::INFO) {
        command.env("PLAIT_LOG_LEVEL", "info");
    }
    if is_open_mpi_launcher(program) {
        forward(&mut command, words);
    } else {
        command.args(words);
    }
    let cause = command.exec();
    _ = writeln!(io::stderr(), "plait: cannot run {}: {cause}", program.display());
    // As a shell does.
    process::exit(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn find(given: Option<&Path>) -> Result<PathBuf> {
    let places = match given {
        Some(given) => vec![path::absolute(given)?],
        None => {
            let command = env::current_exe()?;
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
fn preloadable(library: PathBuf) -> Result<PathBuf> {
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

/// MPICH's launcher has the same names, and passes on every variable by itself.
fn is_open_mpi_launcher(program: &OsStr) -> bool {
    let name = Path::new(program).file_stem().unwrap_or_default();
    let version = || Command::new(program).arg("--version").stdin(Stdio::null()).output();
    ["mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"].iter().any(|known| name == *known)
        && version().is_ok_and(|output| {
            let text = String::from_utf8_lossy(&output.stdout);
            ["Open MPI", "OpenRTE"].iter().any(|mark| text.contains(mark))
        })
}

/// Gives Open MPI's launcher its words, and has it pass our variables to ranks on other hosts.
fn forward(command: &mut Command, words: &[OsString]) {
    let ours = command.get_envs().map(|(name, _)| name.to_owned());
    let names = ours.chain(env::vars_os().map(|(name, _)| name));
    let mut names: Vec<_> = names.filter_map(|name| name.into_string().ok()).collect();
    names.retain(|it| it == "LD_PRELOAD" || FORWARDED.iter().any(|start| it.starts_with(start)));
    names.sort();
    names.dedup();

    let delimiter = variable(&format!("OMPI_MCA_{LIST}_delimiter")).unwrap_or_else(|| ";".into());
    let extended = |mut list: OsString| {
        names.iter().for_each(|name| list.extend([&*delimiter, name.as_ref()]));
        list
    };
    if let Some(at) = words.windows(2).position(|pair| pair[0] == LIST) {
        command.args(&words[..=at]).arg(extended(words[at + 1].clone())).args(&words[at + 2..]);
    } else if let Some(list) = variable(&format!("OMPI_MCA_{LIST}")) {
        command.env(format!("OMPI_MCA_{LIST}"), extended(list)).args(words);
    } else {
        // A colon begins another program, which has options of its own.
        for part in words.split_inclusive(|word| word == ":") {
            command.args(names.iter().flat_map(|name| ["-x", name])).args(part);
        }
    }
}
