//! A link on loopback that can be slowed, stalled or cut, and can lose the reply to a commit.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Clear,
    Slow(Duration),
    /// Nothing passes and nothing is refused. What was sent arrives once it clears.
    Stalled,
    /// Connections are closed as soon as they are used.
    Cut,
}

/// A proxy between one controller and one service.
#[derive(Default)]
pub struct Link {
    condition: Mutex<Condition>,
    changed: Condvar,
    /// While set, each write transaction that commits has its connection closed before the reply.
    pub loses_commits: AtomicBool,
    pub lost_commits: AtomicU64,
}

impl Link {
    pub fn set(&self, condition: Condition) {
        *self.condition.lock() = condition;
        self.changed.notify_all();
    }

    pub fn set_for(&self, condition: Condition, duration: Duration) {
        self.set(condition);
        std::thread::sleep(duration);
        self.set(Condition::Clear);
    }

    /// Listens on a new port, which it returns, for connections to `target`.
    pub fn serve(self: &Arc<Self>, target: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = self.clone();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let ends = Arc::new([client, server]);
                let is_doomed = Arc::new(AtomicBool::new(false));
                for from in 0..2 {
                    let link = link.clone();
                    let ends = ends.clone();
                    let is_doomed = is_doomed.clone();
                    std::thread::spawn(move || {
                        link.pump(&ends[from], &ends[1 - from], from == 0, &is_doomed);
                        for end in ends.iter() {
                            drop(end.shutdown(Shutdown::Both));
                        }
                    });
                }
            }
        });
        port
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, is_request: bool, is_doomed: &AtomicBool) {
        let mut buffer = vec![0; 64 << 10];
        let mut is_writing = false;
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            if is_request && bytes[0] == b'Q' {
                is_doomed.store(
                    is_writing && bytes.ends_with(b"COMMIT\0") && self.loses_commits.load(Relaxed),
                    Relaxed,
                );
                is_writing =
                    bytes.ends_with(b"READ COMMITTED\0") || (is_writing && !bytes.ends_with(b"READ ONLY\0"));
            } else if !is_request && is_doomed.load(Relaxed) {
                self.lost_commits.fetch_add(1, Relaxed);
                return;
            }
            if !self.admits() || to.write_all(bytes).is_err() {
                return;
            }
        }
        // The other end must not hear of the close any sooner than it would of data.
        self.admits();
    }

    /// Waits for as long as the link is stalled or slow. Returns false if it is cut.
    fn admits(&self) -> bool {
        let mut guard = self.condition.lock();
        self.changed.wait_while(&mut guard, |condition| *condition == Condition::Stalled);
        let condition = *guard;
        drop(guard);
        if let Condition::Slow(delay) = condition {
            std::thread::sleep(delay);
        }
        condition != Condition::Cut
    }
}
