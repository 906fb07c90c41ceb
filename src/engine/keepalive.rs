//! `GGML_VK_KEEPALIVE`: touches an idle card now and then, since some drivers empty its memory when it sleeps.

use std::sync::{Arc, Once, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::executor::Executor;
use crate::error::{Error, Result};

/// Set before drivers tear themselves down. Held for reading while a thread is inside one.
static EXITING: RwLock<bool> = RwLock::new(false);

/// A thread, which has ended once this is dropped.
pub struct Keepalive(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Keepalive {
    pub fn start(executor: Arc<Mutex<Executor>>, interval: Duration) -> Result<Self> {
        stop_at_exit();
        let word = executor.lock().allocate(4)?;
        let (stop, stopped) = mpsc::channel();
        let touch = move || {
            while stopped.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Whoever holds the engine is keeping the card awake.
                let (exiting, Some(mut executor)) = (EXITING.read(), executor.try_lock()) else { continue };
                // The only failure is the loss of the device, which has been logged.
                if *exiting || executor.fill(word, 0).is_err() {
                    break;
                }
            }
        };
        let thread = thread::Builder::new().name("ggml-vk keepalive".into()).spawn(touch);
        let thread = thread.map_err(|error| Error::Invalid(format!("GGML_VK_KEEPALIVE needs a thread: {error}")))?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Keepalive {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

/// Handlers run in reverse order, so this one runs before those of a driver that is already loaded.
#[allow(unsafe_code)]
fn stop_at_exit() {
    extern "C" fn stop() {
        // The child of a fork may have inherited the lock without the thread that held it.
        if let Some(mut exiting) = EXITING.try_write_for(Duration::from_secs(1)) {
            *exiting = true;
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unloaded, so the handler stays callable.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(stop) });
}
