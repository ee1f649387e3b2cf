//! Threads: starting one, taking its result, and blocking one on an asynchronous client.

use std::ops::Deref;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use tokio::runtime::Runtime;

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

/// Runs an asynchronous client's work on the thread that waits for it.
///
/// Tokio's own runtime panics if an asynchronous task drops it, as the HTTP server does with its connections when it stops.
/// This may be dropped anywhere.
pub struct BlockingRuntime(Option<Runtime>);

impl BlockingRuntime {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.map_err(|error| Error::outage(error, "Raise the limit on open files"))?)))
    }
}

impl Deref for BlockingRuntime {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl Drop for BlockingRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn refused(error: std::io::Error) -> Error {
    Error::outage(error, "Raise the limit on threads")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_asynchronous_task_may_drop_a_blocking_runtime() {
        let inner = BlockingRuntime::new().unwrap();
        let outer = BlockingRuntime::new().unwrap();
        assert!(outer.block_on(outer.spawn(async move { drop(inner) })).is_ok());
    }
}
