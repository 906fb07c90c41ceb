//! Ranges of memory: what kernels, copies and transfers take.

use super::context::{ContextHandle, GgmlTensor};
use super::memory::MemoryInfo;
use super::{State, call, invalid};
use crate::engine::Operand;
use crate::error::Result;

/// Some bytes of a `ggml_vk_memory`, or the whole of an image. It owns nothing, and may be filled in by hand.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RangeInfo {
    /// The memory's `handle`.
    pub handle: usize,
    pub offset: usize,
    pub size: usize,
}

impl State {
    pub fn operand(&self, range: RangeInfo) -> Result<Operand> {
        self.memory_on_device(range.handle)?.operand(range.offset, range.size)
    }
}

/// All of `memory`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_whole(memory: MemoryInfo) -> RangeInfo {
    RangeInfo { handle: memory.handle, offset: 0, size: memory.size }
}

/// A tensor in one of the context's buffers, from its first byte to its last. On failure every field is zero, and any
/// call that is given that range fails too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_tensor_range(ctx: *mut ContextHandle, tensor: *const GgmlTensor) -> RangeInfo {
    let find = |state: &mut State| {
        // SAFETY: the caller passes null or a tensor.
        let span = unsafe { state.bind(ctx)?.tensor(tensor) }?;
        let (handle, offset) = state.memory_at(span.address).ok_or_else(|| invalid("the tensor is empty"))?;
        Ok(RangeInfo { handle, offset, size: span.bytes })
    };
    call("ggml_vk_tensor_range", find).unwrap_or_default()
}
