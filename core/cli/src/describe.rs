//! `plait completions` and `plait manual`, which describe the command to shells and to `man`.

use crate::Result;
use clap_complete::Shell;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(&self, mut command: clap::Command) -> Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "plait", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

#[derive(clap::Args)]
pub struct Manual {
    /// Where the pages go, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Manual {
    pub fn run(&self, command: clap::Command) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
            .map_err(|cause| format!("cannot write into {}: {cause}", self.folder.display()).into())
    }
}
