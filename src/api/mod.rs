//! The `ggml_vk_*` C functions. Their doc comments become those of `include/ggml_vk.h`.

#![allow(unsafe_code)]
// The header's comments state what callers must ensure, in C's terms.
#![allow(clippy::missing_safety_doc)]

mod catalogue;
mod context;
mod device;
mod interop;
mod kernel;
mod memory;
mod range;
mod sequence;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::boundary::{self, LOGGER, LogSink, c_string, guard};
use crate::error::{Error, Result};
use crate::vulkan::Program;

/// All that the interface forces us to keep globally.
struct State {
    device: Option<device::Open>,
    memories: BTreeMap<usize, memory::Allocated>,
    contexts: BTreeMap<usize, context::Context>,
    kernels: BTreeMap<usize, Arc<Program>>,
    /// `None` once memory that it uses has been freed.
    sequences: BTreeMap<usize, Option<sequence::Recorded>>,
    last_handle: usize,
}

static STATE: Mutex<State> = Mutex::new(State {
    device: None,
    memories: BTreeMap::new(),
    contexts: BTreeMap::new(),
    kernels: BTreeMap::new(),
    sequences: BTreeMap::new(),
    last_handle: 0,
});

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

impl State {
    /// Handles are never reused, so a stale one is always noticed.
    fn new_handle(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }

    fn device(&self) -> Result<&device::Open> {
        self.device.as_ref().ok_or_else(|| invalid("no device is open; call ggml_vk_init_device first"))
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::Invalid(message.into())
}

fn not_null<T>(name: &str, argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("`{name}` is null")))
}

unsafe fn text<'a>(name: &str, string: *const c_char) -> Result<Cow<'a, str>> {
    not_null(name, NonNull::new(string.cast_mut()))?;
    // SAFETY: the caller passes null or a string.
    Ok(unsafe { CStr::from_ptr(string) }.to_string_lossy())
}

/// A C array, which may be null if it is empty.
unsafe fn array<'a, T>(name: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    not_null(name, NonNull::new(first.cast_mut()))?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have {count} elements")));
    }
    // SAFETY: the caller passes that many.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// Runs the body of the exported function `name`. `None` means that it failed, and that the error is on record.
fn call<T>(name: &str, body: impl FnOnce(&mut State) -> Result<T>) -> Option<T> {
    // Hosts free things from destructors, which can run after the thread's own variables are gone.
    let record = |error| _ = LAST_ERROR.try_with(|last| last.replace(c_string(&format!("{name}: {error}"))));
    guard(name, || body(&mut STATE.lock())).map_err(record).ok()
}

/// The library's version, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_version() -> *const c_char {
    boundary::VERSION.as_ptr()
}

/// Why the last call that failed on this thread did so, or "" if none has. Calls that succeed leave it alone.
///
/// The library owns the string, which is valid until the next failure on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Receives one line of the log, with its newline. Levels: 1 debug, 2 information, 3 warning, 4 error.
pub type LogCallback = Option<unsafe extern "C" fn(level: c_int, text: *const c_char, user_data: *mut c_void)>;

/// Sends the log to `callback`. With null, as at the start, warnings and errors go to standard error.
///
/// The callback may run on any thread that uses the library, and must not call it. `text` is only lent. `user_data`
/// stays the caller's, and must be valid until the callback is replaced and the calls then under way have returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_set_log_callback(callback: LogCallback, user_data: *mut c_void) {
    let user_data = user_data.expose_provenance();
    *LOGGER.callback.write() = callback.map(|callback| -> LogSink {
        // SAFETY: the caller keeps both valid, for any thread.
        Arc::new(move |level, line| unsafe { callback(level, line.as_ptr(), user_data as *mut c_void) })
    });
}
