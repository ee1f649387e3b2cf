//! Checks against servers that come from conda-forge. `scripts/check-conda.sh` installs those and runs these.

mod mysql;
mod s3;
mod search;

use std::process::Command;

fn program(name: &str) -> Command {
    Command::new(format!("{}/{name}", crate::support::env("FRESHET_TEST_CONDA_BIN")))
}
