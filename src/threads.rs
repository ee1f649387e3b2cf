//! Starting a named thread, and taking a thread's result.

use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::model::{Error, Result};

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(work).map_err(refused)
}

pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().name(name.into()).spawn_scoped(scope, work).map_err(refused)
}

/// What a thread has returned, given the outcome of joining it. If it has panicked, the caller's thread does too.
pub fn returned<T>(joined: std::thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn refused(error: std::io::Error) -> Error {
    Error::outage(error, "Raise the limit on threads")
}
