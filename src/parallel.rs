//! Brief work on several cores. No thread outlives the call.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

/// The result for each of `items`, in any order, from a thread for each item or core.
pub fn map<T: Sync, R: Send>(items: &[T], stack_bytes: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let next = AtomicUsize::new(0);
    let work = || Vec::from_iter(iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).map(&work));
    thread::scope(|scope| {
        // If no thread can be started, this one does it all.
        let start = |_| thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..items.len().min(*CORES)).filter_map(start).collect();
        let mut results = work();
        for other in others {
            results.extend(other.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    })
}
