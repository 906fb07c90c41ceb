//! The tensor and graph structs of every ggml since mid-2025. [`Host::measure`](super::Host::measure) confirms them.

use std::ffi::{c_char, c_int, c_void};

/// Set on the tensors that the host reads after a compute.
pub const FLAG_OUTPUT: i32 = 2;
/// Set on the nodes that must run, by hosts since January 2026.
pub const FLAG_COMPUTE: i32 = 16;

pub const MAX_SOURCES: usize = 10;
pub const MAX_PARAMS: usize = 16;

/// `struct ggml_tensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawTensor {
    pub dtype: c_int,
    pub buffer: *const c_void,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
    pub op: c_int,
    pub op_params: [i32; MAX_PARAMS],
    pub flags: i32,
    pub src: [*const RawTensor; MAX_SOURCES],
    pub view_src: *const RawTensor,
    pub view_offs: usize,
    pub data: *mut c_void,
    pub name: [c_char; 64],
    pub extra: *mut c_void,
    pub padding: [u8; 8],
}

impl RawTensor {
    /// The tensor that owns this one's memory: itself, unless it is a view or an in-place result.
    pub fn owner(&self) -> &Self {
        // SAFETY: references to host tensors are made only while the host keeps them and their owners alive.
        unsafe { self.view_src.as_ref() }.unwrap_or(self)
    }
}

/// `struct ggml_cgraph`, up to the `uid` that newer hosts append.
#[repr(C)]
pub struct RawGraph {
    pub size: c_int,
    pub n_nodes: c_int,
    pub n_leafs: c_int,
    pub nodes: *const *const RawTensor,
    pub grads: *const c_void,
    pub grad_accs: *const c_void,
    pub leafs: *const c_void,
    pub use_counts: *const i32,
    pub hash_size: usize,
    pub hash_used: *const u32,
    pub hash_keys: *const *const RawTensor,
    pub order: c_int,
}

impl RawGraph {
    /// How many times `tensor` is a source in the whole graph, of which this may be a part.
    pub fn use_count(&self, tensor: *const RawTensor) -> Option<i32> {
        if self.use_counts.is_null() {
            return None;
        }
        let home = (tensor.addr() >> 4).checked_rem(self.hash_size)?;
        // SAFETY: the three arrays have `hash_size` entries, and those whose bit is set are initialised.
        unsafe {
            let slot = (home..self.hash_size)
                .chain(0..home)
                .take_while(|slot| *self.hash_used.add(slot / 32) >> (slot % 32) & 1 == 1)
                .find(|&slot| *self.hash_keys.add(slot) == tensor)?;
            Some(*self.use_counts.add(slot))
        }
    }
}
