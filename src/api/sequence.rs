//! Sequences: steps that are recorded once and run many times.

use std::collections::BTreeSet;
use std::ptr::{self, NonNull};
use std::slice;
use std::time::Duration;

use parking_lot::RwLock;

use super::context::{ContextHandle, GgmlGraph};
use super::kernel::DispatchInfo;
use super::range::RangeInfo;
use super::{State, call, invalid, not_null};
use crate::engine::{Operand, Sequence, Step};
use crate::error::Result;
use crate::vulkan::Buffer;

/// A thread that waits gives up the lock on the state and shares this one, so that the device is not closed under it.
pub static WAITERS: RwLock<()> = RwLock::new(());

/// What a sequence's handle seems to point at.
pub enum SequenceHandle {}

pub struct Recorded {
    sequence: Sequence,
    /// For each step, the handles of the memory that it uses. Freeing any drops the whole.
    memories: Vec<Vec<usize>>,
    uploads: Vec<Staged>,
    downloads: Vec<Staged>,
}

/// Bytes of a CPU copy, and their place in the staging buffer.
struct Staged {
    data: *mut u8,
    bytes: usize,
    offset: u64,
}

// SAFETY: the CPU copy belongs to no thread.
unsafe impl Send for Staged {}

impl Recorded {
    pub fn uses(&self, memory: usize) -> bool {
        self.memories.iter().any(|used| used.contains(&memory))
    }

    fn push(&mut self, step: Step, memories: Vec<usize>) {
        self.sequence.put(self.memories.len(), step);
        self.memories.push(memories);
    }

    /// Whether the run is over, in which case the downloads have arrived.
    fn finish(&mut self) -> Result<bool> {
        self.sequence.finish(|staging| {
            for &Staged { data, bytes, offset } in &self.downloads {
                // SAFETY: the memory is alive, and the caller leaves it alone during the call.
                staging.read(offset, unsafe { slice::from_raw_parts_mut(data, bytes) });
            }
        })
    }
}

impl State {
    fn sequence_slot(&mut self, handle: *mut SequenceHandle) -> Result<&mut Option<Recorded>> {
        not_null("sequence", NonNull::new(handle))?;
        let unknown =
            || invalid("the sequence or its device is already freed, or it did not come from ggml_vk_sequence_new");
        self.sequences.get_mut(&handle.addr()).ok_or_else(unknown)
    }

    fn sequence(&mut self, handle: *mut SequenceHandle) -> Result<&mut Recorded> {
        self.sequence_slot(handle)?.as_mut().ok_or_else(|| invalid("memory that the sequence uses has been freed"))
    }

    fn idle_sequence(&mut self, handle: *mut SequenceHandle) -> Result<&mut Recorded> {
        let idle = Some(self.sequence(handle)?).filter(|recorded| recorded.sequence.run().is_none());
        idle.ok_or_else(|| invalid("the sequence has been started; call ggml_vk_sequence_wait until it has finished"))
    }

    /// Adds the step that `make` gives for an operand and its staged bytes.
    fn transfer(
        &mut self,
        handle: *mut SequenceHandle,
        range: RangeInfo,
        make: fn(&mut Recorded, Operand, Staged) -> Step,
    ) -> Result<()> {
        self.idle_sequence(handle)?;
        let (operand, memory) = (self.operand(range)?, self.memory_on_device(range.handle)?);
        let data = NonNull::new(memory.data()).ok_or_else(|| invalid("scratch memory has no copy on the CPU"))?;
        let (data, is_shared) = (data.as_ptr().wrapping_add(range.offset), memory.is_shared());
        let recorded = self.sequence(handle)?;
        let step = if is_shared {
            Step::Nothing
        } else {
            let offset = recorded.sequence.stage(&operand);
            make(recorded, operand, Staged { data, bytes: range.size, offset })
        };
        recorded.push(step, vec![range.handle]);
        Ok(())
    }

    fn start(&mut self, handle: *mut SequenceHandle) -> Result<()> {
        self.idle_sequence(handle)?;
        let (Some(open), Some(Some(recorded))) = (&self.device, self.sequences.get_mut(&handle.addr())) else {
            unreachable!("the sequence was just found, and none outlives its device")
        };
        let fill = |staging: &Buffer| {
            for &Staged { data, bytes, offset } in &recorded.uploads {
                // SAFETY: the memory is alive, and nobody writes it during the call.
                staging.write(offset, unsafe { slice::from_raw_parts(data, bytes) });
            }
        };
        recorded.sequence.start(&open.engine, fill)
    }
}

/// The body of the function `name`, which runs `first` and then waits. Gives whether the run ended in time.
fn wait(
    name: &str,
    handle: *mut SequenceHandle,
    timeout: Duration,
    first: impl FnOnce(&mut State) -> Result<()>,
) -> Option<bool> {
    let (run, share) = call(name, |state| {
        first(state)?;
        Ok((state.sequence(handle)?.sequence.run().cloned(), WAITERS.read()))
    })?;
    // A failure loses the device, so `finish` meets it again.
    _ = run.map(|run| run.wait_for(timeout));
    drop(share);
    call(name, |state| state.sequence(handle)?.finish())
}

/// Makes an empty sequence on the open device. The caller passes it to `ggml_vk_sequence_free`.
///
/// Each of the `ggml_vk_record` functions adds one step, or nothing if it fails. Steps are numbered from 0, and take
/// effect in that order. If `is_timed`, no two overlap, and `ggml_vk_sequence_times` says how long each took.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_sequence_new(is_timed: bool) -> *mut SequenceHandle {
    let make = |state: &mut State| {
        let (sequence, handle) = (Sequence::new(&state.device()?.engine, is_timed), state.new_handle());
        let recorded = Recorded { sequence, memories: Vec::new(), uploads: Vec::new(), downloads: Vec::new() };
        state.sequences.insert(handle, Some(recorded));
        Ok(handle)
    };
    ptr::without_provenance_mut(call("ggml_vk_sequence_new", make).unwrap_or(0))
}

/// Frees a sequence. If it is running, waits for it and drops its downloads. Null is ignored, and freeing one again
/// fails harmlessly.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_sequence_free(sequence: *mut SequenceHandle) -> bool {
    let free = |state: &mut State| {
        state.sequence_slot(sequence)?;
        state.sequences.remove(&sequence.addr());
        Ok(())
    };
    sequence.is_null() || call("ggml_vk_sequence_free", free).is_some()
}

/// Records a copy to the device, of what the CPU's copy holds when a run starts.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_record_upload(sequence: *mut SequenceHandle, range: RangeInfo) -> bool {
    let upload = |recorded: &mut Recorded, to, staged: Staged| {
        let step = Step::Upload { to, staged: staged.offset };
        recorded.uploads.push(staged);
        step
    };
    call("ggml_vk_record_upload", |state| state.transfer(sequence, range, upload)).is_some()
}

/// Records a copy from the device. The CPU's copy has it once a run is known to have finished.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_record_download(sequence: *mut SequenceHandle, range: RangeInfo) -> bool {
    let download = |recorded: &mut Recorded, from, staged: Staged| {
        let step = Step::Download { from, staged: staged.offset };
        recorded.downloads.push(staged);
        step
    };
    call("ggml_vk_record_download", |state| state.transfer(sequence, range, download)).is_some()
}

/// Records a copy on the device, between ranges of one size that do not overlap. Two images must have the same sides.
/// Between an image and a buffer, the buffer's offset must be a whole number of pixels.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_record_copy(sequence: *mut SequenceHandle, from: RangeInfo, to: RangeInfo) -> bool {
    let record = |state: &mut State| {
        state.idle_sequence(sequence)?;
        let step = Step::copy(state.operand(from)?, state.operand(to)?)?;
        state.sequence(sequence).map(|recorded| recorded.push(step, vec![from.handle, to.handle]))
    };
    call("ggml_vk_record_copy", record).is_some()
}

/// Records a launch of a kernel. The first with each set of specialisation constants compiles it for the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_record_dispatch(sequence: *mut SequenceHandle, dispatch: *const DispatchInfo) -> bool {
    let record = |state: &mut State| {
        state.idle_sequence(sequence)?;
        // SAFETY: the caller passes null or a dispatch.
        let (step, memories) = unsafe { state.dispatch(dispatch, None) }?;
        state.sequence(sequence).map(|recorded| recorded.push(step, memories))
    };
    call("ggml_vk_record_dispatch", record).is_some()
}

/// Records a graph, which runs as in `ggml_vk_graph_compute`. It is read now: the sequence keeps the shapes, places and
/// parameters that its tensors have at this call, and needs neither `graph` nor `ctx` afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_record_graph(
    sequence: *mut SequenceHandle,
    ctx: *mut ContextHandle,
    graph: *const GgmlGraph,
) -> bool {
    let record = |state: &mut State| {
        state.idle_sequence(sequence)?;
        let (id, bound) = (state.new_handle() as u64, state.bind(ctx)?);
        // SAFETY: the caller passes null or a graph.
        let graph = unsafe { bound.graph(graph) }?.read(&bound)?;
        let tensors = graph.nodes.iter().flat_map(|node| node.sources.iter().flatten().chain([&node.dst]));
        let memories: BTreeSet<usize> = tensors.filter_map(|tensor| Some(state.memory_at(tensor.address)?.0)).collect();
        let step = Step::graph(&state.device()?.engine, id, graph)?;
        state.sequence(sequence).map(|recorded| recorded.push(step, Vec::from_iter(memories)))
    };
    call("ggml_vk_record_graph", record).is_some()
}

/// Replaces the dispatch that is step number `step`, between runs. On failure the old one stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_sequence_set_dispatch(
    sequence: *mut SequenceHandle,
    step: usize,
    dispatch: *const DispatchInfo,
) -> bool {
    let replace = |state: &mut State| {
        state.idle_sequence(sequence)?;
        let old = state.sequences[&sequence.addr()].as_ref().and_then(|recorded| recorded.sequence.steps().get(step));
        let old = old.filter(|old| matches!(old, Step::Dispatch(_)));
        let old = old.ok_or_else(|| invalid(format!("step {step} of the sequence is not a dispatch")))?;
        // SAFETY: the caller passes null or a dispatch.
        let (new, memories) = unsafe { state.dispatch(dispatch, Some(old)) }?;
        let recorded = state.sequence(sequence)?;
        recorded.sequence.put(step, new);
        recorded.memories[step] = memories;
        Ok(())
    };
    call("ggml_vk_sequence_set_dispatch", replace).is_some()
}

/// Runs a sequence and waits for it: `ggml_vk_sequence_start`, and `ggml_vk_sequence_wait` with no time limit.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_sequence_run(sequence: *mut SequenceHandle) -> bool {
    wait("ggml_vk_sequence_run", sequence, Duration::MAX, |state| state.start(sequence)).is_some()
}

/// Starts a sequence, behind all earlier work on the device. Until `ggml_vk_sequence_wait` says that it has finished,
/// it cannot be changed or started again, and the CPU must leave the ranges that it uses alone.
///
/// After a failure some steps may have run, and no download has arrived.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_sequence_start(sequence: *mut SequenceHandle) -> bool {
    call("ggml_vk_sequence_start", |state| state.start(sequence)).is_some()
}

/// Waits up to `nanoseconds` for a started sequence, and sets `*has_finished`. Running out of time is no failure: the
/// sequence goes on, and can be waited for again. One that is not running has finished. Other threads' calls do not
/// wait for this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_sequence_wait(
    sequence: *mut SequenceHandle,
    nanoseconds: u64,
    has_finished: *mut bool,
) -> bool {
    let check = |_: &mut State| not_null("has_finished", NonNull::new(has_finished)).map(drop);
    let outcome = wait("ggml_vk_sequence_wait", sequence, Duration::from_nanos(nanoseconds), check);
    if let Some(has_finished) = NonNull::new(has_finished) {
        // SAFETY: the caller passes null or room for a bool.
        unsafe { has_finished.write(outcome == Some(true)) };
    }
    outcome.is_some()
}

/// Gives the seconds that each step of a timed sequence took in its last run, by the device's clock. `count` must be
/// the number of steps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_sequence_times(
    sequence: *mut SequenceHandle,
    seconds: *mut f64,
    count: usize,
) -> bool {
    let read = |state: &mut State| {
        let times = state.sequence(sequence)?.sequence.times()?;
        if count != times.len() {
            return Err(invalid(format!("the sequence has {} steps, not {count}", times.len())));
        }
        // SAFETY: the caller passes null or room for `count`.
        unsafe { not_null("seconds", NonNull::new(seconds))?.as_ptr().copy_from(times.as_ptr(), count) };
        Ok(())
    };
    call("ggml_vk_sequence_times", read).is_some()
}
