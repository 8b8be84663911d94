//! `plait run`. The library here is only a file that is named; `tests/ucp` runs the real one.

use crate::support::{Outcome, Running, plait, run};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A new folder, with a library in it that any program can load.
fn folder(name: &str) -> (PathBuf, PathBuf) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("run").join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.lines().find(|line| line.contains("/libc.so")).unwrap();
    let library = folder.join("libucp.so");
    symlink(&libc[libc.find('/').unwrap()..], &library).unwrap();
    (folder, library)
}

fn launch(library: &Path, words: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let mut command = plait("run --library");
    command.env_clear().env("PATH", "/usr/bin:/bin").envs(variables.iter().copied());
    Running::start(command.arg(library).args(words)).finish()
}

#[test]
fn it_sets_only_what_the_user_has_not() {
    let (_, library) = folder("variables");
    let theirs = [("OMPI_MCA_osc", "rdma"), ("LD_PRELOAD", "libm.so.6")];
    let set = launch(&library, &["env"], &theirs).ok();
    let preload = format!("LD_PRELOAD={}:libm.so.6", library.display());
    for line in [&preload, "OMPI_MCA_osc=rdma", "OMPI_MCA_pml=ucx", "UCX_LOG_LEVEL=warn"] {
        assert!(set.lines().any(|it| it == line), "no {line} in {set}");
    }
}

#[test]
fn a_report_raises_the_log_level_and_never_lowers_it() {
    let (_, library) = folder("report");
    for (given, level) in [("off", "info\n"), ("debug", "debug\n")] {
        let words = ["--report", "printenv", "PLAIT_LOG_LEVEL"];
        assert_eq!(launch(&library, &words, &[("PLAIT_LOG_LEVEL", given)]).ok(), level);
    }
}

#[test]
fn the_ending_is_the_programs() {
    let (folder, library) = folder("endings");
    let end = |words: &[&str]| launch(&library, words, &[]).status;
    assert_eq!(end(&["sh", "-c", "exit 7"]).code(), Some(7));
    assert_eq!(end(&["--", "sh", "-c", "kill -PIPE $$"]).signal(), Some(13));
    assert_eq!(end(&["no-such-program"]).code(), Some(127));
    assert_eq!(end(&[folder.to_str().unwrap()]).code(), Some(126));
}

#[test]
fn a_path_that_the_loader_would_split_is_linked() {
    let (cache, _) = folder("cache");
    let (_, library) = folder("a space: a colon");
    let words = ["printenv", "LD_PRELOAD"];
    for _ in 0..2 {
        let link = launch(&library, &words, &[("XDG_CACHE_HOME", cache.to_str().unwrap())]).ok();
        assert_eq!(fs::read_link(link.trim()).unwrap(), library);
    }
    launch(&library, &words, &[]).fails_with("copy the library to a plainer path");
}

#[test]
fn the_library_is_found_near_the_command_or_the_error_says_how_to_build_it() {
    let (folder, library) = folder("installed");
    let (command, installed) = (folder.join("bin/plait"), folder.join("lib/plait/libucp.so"));
    for file in [&command, &installed] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
    }
    fs::hard_link(env!("CARGO_BIN_EXE_plait"), &command).unwrap();
    let preload = || {
        let mut command = Command::new(&command);
        command.args(["run", "printenv", "LD_PRELOAD"]).env_remove("LD_PRELOAD");
        Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped())).finish()
    };
    preload().fails_with("cargo build --release -p plait-ucp");
    fs::rename(&library, &installed).unwrap();
    assert!(preload().ok().ends_with("lib/plait/libucp.so\n"));
    fs::rename(&installed, folder.join("bin/libucp.so")).unwrap();
    assert!(preload().ok().ends_with("bin/libucp.so\n"));
    run("run --library Cargo.toml true").fails_with("is not a shared library");
    run("run --library src true").fails_with("there is no file /");
    run("run").fails_with("PROGRAM");
}

#[test]
fn only_open_mpis_launcher_is_told_to_forward_variables() {
    let (folder, library) = folder("launchers");
    let mpirun = folder.join("mpirun");
    // It is written by another process, since a test that forks meanwhile would keep it busy.
    let script =
        "#!/bin/sh\n[ $1 = --version ] && echo $KIND || echo $* $OMPI_MCA_mca_base_env_list";
    let mut write = Command::new("sh");
    assert!(
        write.args(["-c", "echo \"$0\" >\"$1\"", script]).arg(&mpirun).status().unwrap().success()
    );
    fs::set_permissions(&mpirun, fs::Permissions::from_mode(0o755)).unwrap();
    let given = |words: &str, variables: &[(&str, &str)]| {
        let words: Vec<_> =
            [mpirun.to_str().unwrap()].into_iter().chain(words.split(' ')).collect();
        launch(&library, &words, variables).ok().trim().to_owned()
    };
    let (open_mpi, x) = (("KIND", "Open MPI"), "-x LD_PRELOAD -x UCX_LOG_LEVEL");
    assert_eq!(given("a : b", &[("KIND", "HYDRA")]), "a : b");
    assert_eq!(given("a : b", &[open_mpi]), format!("{x} a : {x} b"));
    let list = "A;LD_PRELOAD;UCX_LOG_LEVEL";
    assert_eq!(given("a", &[open_mpi, ("OMPI_MCA_mca_base_env_list", "A")]), format!("a {list}"));
    let words = given("--mca mca_base_env_list A a", &[open_mpi]);
    assert_eq!(words, format!("--mca mca_base_env_list {list} a"));
}
