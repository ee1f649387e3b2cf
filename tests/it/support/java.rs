//! Runs the programs in `tests/java` against the shared Kafka.

use std::process::Command;

use super::env;
use super::process::Process;

pub fn java(program: &str, args: &[&str]) {
    let mut command = Command::new("java");
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-cp", &format!("{}/*", env("FRESHET_TEST_JARS"))]);
    command.arg(format!("tests/java/{program}.java")).arg(env("FRESHET_TEST_BROKERS")).args(args);
    let output = Process::spawn(command).finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
}
