//! An open device. Buffers and back ends share it, and it closes with the last of them.

use parking_lot::Mutex;

use crate::boundary::guard;
use crate::engine::Engine;
use crate::error::{Error, Result};

pub struct Session {
    pub engine: Engine,
    failure: Mutex<Option<Failure>>,
}

/// What went wrong in a callback that could not tell the host.
struct Failure {
    error: Error,
    is_lasting: bool,
}

impl Session {
    pub fn new(engine: Engine) -> Self {
        Self { engine, failure: Mutex::new(None) }
    }

    /// Runs a callback that returns no status. If it fails, so does the next compute.
    pub fn attempt(&self, name: &str, body: impl FnOnce(&Engine) -> Result<()>) -> bool {
        self.attempt_write(name, false, body)
    }

    /// Inputs are written again for each compute, but weights are not: after one of those is lost, no compute succeeds.
    pub fn attempt_write(&self, name: &str, to_weights: bool, body: impl FnOnce(&Engine) -> Result<()>) -> bool {
        let Err(error) = guard(name, || body(&self.engine)) else { return true };
        self.failure.lock().get_or_insert(Failure { error, is_lasting: false }).is_lasting |= to_weights;
        false
    }

    pub fn report_failure(&self) -> Result<()> {
        let mut failure = self.failure.lock();
        let error = failure.as_ref().map(|failure| failure.error.clone());
        failure.take_if(|failure| !failure.is_lasting);
        error.map_or(Ok(()), Err)
    }
}
