//! A child process that ends with the test, and whose log is shown if the test fails.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::db::Db;
use super::wait_for;

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// One reading of `/metrics`.
pub struct Metrics(pub String);

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program())),
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// With SIGKILL, and waits until it has ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        let code = wait_for("the process to exit", || self.child.try_wait().unwrap()).code();
        Output { code, stdout: std::fs::read_to_string(self.stdout.path()).unwrap(), stderr: self.log() }
    }

    /// SIGTERM must end it with status 0. Returns its log.
    #[track_caller]
    pub fn terminate(self) -> String {
        self.signal("TERM");
        let output = self.finish();
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        output.stderr
    }

    /// Freezes a controller while it holds locks and PostgreSQL waits for it, in or after a statement
    /// that matches the pattern `sql`. `feed` is called every few seconds to give it more to write.
    pub fn freeze_in(&self, db: &Db, sql: &str, mut feed: impl FnMut()) {
        let session = format!(
            "SELECT 1 FROM pg_stat_activity a JOIN pg_locks l USING (pid) WHERE l.locktype = 'advisory' AND l.granted
             AND application_name LIKE 'freshet:%-{}-____' AND query LIKE '{sql}'",
            self.id()
        );
        for _ in 0..40 {
            let until = Instant::now() + Duration::from_secs(3);
            while Instant::now() < until {
                if db.has(&session) {
                    self.signal("STOP");
                    // The server first works through what it has been sent.
                    let mut is_caught = false;
                    super::wait_until("the session to wait or to move on", || {
                        is_caught = db.has(&format!("{session} AND wait_event = 'ClientRead'"));
                        is_caught || !db.has(&session)
                    });
                    if is_caught {
                        return;
                    }
                    self.signal("CONT");
                }
            }
            feed();
        }
        panic!("never caught it in {sql}");
    }

    pub fn address(&self) -> String {
        wait_for("the HTTP server", || {
            Some(self.log().split_once("is at http://")?.1.split_once('/')?.0.to_owned())
        })
    }

    /// The status code and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics").1)
    }

    /// Waits for the sum of some series to pass a test.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], holds: impl Fn(f64) -> bool) -> f64 {
        wait_for(&format!("{name} {labels:?}"), || {
            self.metrics().sum(name, labels).filter(|value| holds(*value))
        })
    }
}

pub fn signal(pid: u32, name: &str) {
    assert!(Command::new("kill").args(["-s", name, &pid.to_string()]).status().unwrap().success());
}

/// Dropping a process kills it with SIGKILL, which tests use as a crash.
impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(5000))..];
            eprintln!("--- the log of process {}\n{tail}", self.id());
        }
    }
}

impl Metrics {
    /// Sums the series of that name whose labels contain every one of `labels`. `None` if there are none.
    pub fn sum(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let chosen = series.filter(|(found, _)| {
            (found.is_empty() || found.starts_with('{')) && labels.iter().all(|label| found.contains(label))
        });
        chosen.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }
}
