//! The host that we are plugged into, and structs laid out as it expects them.
//!
//! Each object that we hand over starts with the words that ggml knows and goes on with our own fields, so a callback
//! receives a reference to ours. Buffers are the exception: the host allocates those.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;

use crate::boundary::LOGGER;
use crate::error::{Error, Result};
use crate::host::{Host, Library};

static HOST: OnceCell<Host> = OnceCell::new();
static REFUSED: AtomicBool = AtomicBool::new(false);

/// Finds and measures the ggml that is calling us.
pub fn attach() -> Result<&'static Host> {
    measure_caller().inspect_err(|_| REFUSED.store(true, Ordering::Relaxed))
}

/// Whether [`attach`] has ever failed.
pub fn has_refused_a_host() -> bool {
    REFUSED.load(Ordering::Relaxed)
}

fn measure_caller() -> Result<&'static Host> {
    let library = Library::of_caller()?;
    let caller = library.identity();
    let host = HOST.get_or_try_init(|| Host::measure(library).inspect(forward_log))?;
    if host.library.identity() != caller {
        return Err(Error::Invalid("already serving another ggml in this process; give each its own copy".into()));
    }
    Ok(host)
}

/// The host, for callbacks.
pub fn host() -> &'static Host {
    HOST.get().expect("objects with callbacks are handed out only after attaching")
}

fn forward_log(host: &Host) {
    type Log = unsafe extern "C" fn(c_int, *const c_char, ...);
    // SAFETY: that is its type, the host stays loaded for good, and the format asks for the one string passed.
    unsafe {
        if let Ok(log) = host.library.function::<Log>(c"ggml_log_internal") {
            *LOGGER.ggml.write() = Some(Arc::new(move |level, line| log(level, c"%s".as_ptr(), line.as_ptr())));
        }
    }
}

/// A function or object pointer, in a struct that the host reads.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Word(pub *const c_void);

// SAFETY: we never follow a word. They point at code, and at objects that are themselves shared between threads.
unsafe impl Send for Word {}
// SAFETY: as above.
unsafe impl Sync for Word {}

impl Word {
    pub const NULL: Self = Self(ptr::null());

    pub const fn to<T>(object: &'static T) -> Self {
        Self(ptr::from_ref(object).cast())
    }
}

/// The slot of a callback.
macro_rules! slot {
    ($function:path) => {
        $crate::plugin::abi::Word($function as *const std::ffi::c_void)
    };
}
pub(super) use slot;

/// `count` empty slots, which only hosts that have them expect.
pub fn unused_slots(count: usize) -> &'static [Word] {
    static NULLS: [Word; 4] = [Word::NULL; 4];
    &NULLS[..count]
}

/// Joins the parts of a struct, and pads it to the size of its largest version.
pub fn words<const N: usize>(parts: &[&[Word]]) -> [Word; N] {
    let joined = parts.concat();
    let mut words = [Word::NULL; N];
    words[..joined.len()].copy_from_slice(&joined);
    words
}
