//! What every call from C shares: no panic gets out, and every failure is logged where the host wants it.

use std::ffi::{CStr, CString, c_int};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::RwLock;

use crate::error::{Error, Result};
use crate::host::{HostError, Unreadable};

pub const VERSION: &CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
    Ok(version) => version,
    Err(_) => unreachable!(),
};

/// Fills a result that could not be made. It gives NaN in every float type, so an old result cannot pass for it.
pub const NAN_BYTE: u8 = 0xFF;

/// Runs the body of the C function or callback `name`. A panic becomes an error, and errors are logged.
pub fn guard<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(|| {
        // A Rust program that links us may have a logger already, and then keeps it.
        if log::set_logger(&LOGGER).is_ok() {
            log::set_max_level(LevelFilter::Debug);
        }
    });
    let result = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Invalid(format!("internal error, please report it: {}", message.unwrap_or("a panic"))))
    });
    // The engine logs the loss of a device once, rather than at each of the calls that follow.
    result.inspect_err(|error| {
        if !matches!(error, Error::Lost { .. }) {
            log::error!("{name}: {error}");
        }
    })
}

/// Drops what the host is done with.
pub fn free<T>(name: &str, object: T) {
    _ = guard(name, || {
        drop(object);
        Ok(())
    });
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Unreadable> for Error {
    fn from(error: Unreadable) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// `text` up to any NUL.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

/// Takes a `ggml_log_level` and one line, with its newline.
pub type LogSink = Arc<dyn Fn(c_int, &CStr) + Send + Sync>;

/// Messages go to the first of these that is set, and otherwise warnings and errors go to standard error.
pub struct Logger {
    pub callback: RwLock<Option<LogSink>>,
    pub ggml: RwLock<Option<LogSink>>,
}

pub static LOGGER: Logger = Logger { callback: RwLock::new(None), ggml: RwLock::new(None) };

impl log::Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let line = format!("ggml-vk: {}\n", record.args());
        let level = match record.level() {
            Level::Trace | Level::Debug => 1,
            Level::Info => 2,
            Level::Warn => 3,
            Level::Error => 4,
        };
        // No lock is held during the call, so a sink may replace itself.
        let sink = [&self.callback, &self.ggml].into_iter().find_map(|sink| sink.read().clone());
        match sink {
            Some(sink) => sink(level, &c_string(&line)),
            None if record.level() <= Level::Warn => _ = std::io::stderr().write_all(line.as_bytes()),
            None => {}
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let error = guard::<()>("test", || panic!("index {} is too high", 7)).unwrap_err();
        assert!(error.to_string().contains("index 7 is too high"), "{error}");
    }
}
