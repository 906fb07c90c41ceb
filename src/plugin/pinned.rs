//! `Vulkan_Host`: ordinary memory to the CPU back end, which the device can copy to and from with no staging.

use std::ffi::{c_char, c_void};
use std::ptr::{self, NonNull};

use super::abi::{Word, host, slot};
use super::buffer::{BufferSlots, BufferType, BufferTypeSlots, RawBuffer};
use super::device::Device;
use crate::boundary::guard;
use crate::engine::Placement;
use crate::error::Result;
use crate::host::RawTensor;

/// The least that Vulkan promises of a mapping.
const ALIGNMENT: usize = 64;

pub fn buffer_type(device: &'static Device) -> BufferType {
    let slots = BufferTypeSlots {
        get_name: slot!(get_name),
        alloc_buffer: slot!(alloc_buffer),
        get_alignment: slot!(get_alignment),
        is_host: slot!(is_host),
    };
    BufferType::new(device, slots)
}

extern "C" fn get_name(_: &BufferType) -> *const c_char {
    c"Vulkan_Host".as_ptr()
}

extern "C" fn get_alignment(_: &BufferType) -> usize {
    ALIGNMENT
}

extern "C" fn is_host(_: &BufferType) -> bool {
    true
}

extern "C" fn alloc_buffer(buffer_type: &BufferType, bytes: usize) -> RawBuffer {
    let slots = BufferSlots {
        get_base: slot!(get_base),
        memset_tensor: slot!(memset_tensor),
        set_tensor: slot!(set_tensor),
        get_tensor: slot!(get_tensor),
        cpy_tensor: Word::NULL,
        clear: slot!(clear),
    };
    let allocate = || {
        RawBuffer::allocate(buffer_type, bytes, Placement::Host, slots).or_else(|error| {
            log::warn!("using unpinned memory, which is slower to transfer: {error}");
            allocate_unpinned(bytes)
        })
    };
    guard("alloc_buffer", allocate).unwrap_or(RawBuffer::NULL)
}

fn allocate_unpinned(bytes: usize) -> Result<RawBuffer> {
    type CpuBufferType = unsafe extern "C" fn() -> *const c_void;
    type Allocate = unsafe extern "C" fn(*const c_void, usize) -> RawBuffer;
    let library = &host().library;
    // SAFETY: those are their types in `ggml-backend.h`.
    unsafe {
        let buffer_type = library.function::<CpuBufferType>(c"ggml_backend_cpu_buffer_type")?();
        Ok(library.function::<Allocate>(c"ggml_backend_buft_alloc_buffer")?(buffer_type, bytes))
    }
}

unsafe extern "C" fn get_base(buffer: RawBuffer) -> *mut u8 {
    // SAFETY: this callback is only in the tables of our buffers.
    unsafe { buffer.context() }.allocation.mapped().map_or(ptr::null_mut(), NonNull::as_ptr)
}

unsafe extern "C" fn memset_tensor(_: RawBuffer, tensor: &RawTensor, value: u8, offset: usize, bytes: usize) {
    // SAFETY: the host has checked the span against the tensor, whose data is a real pointer.
    unsafe { tensor.data.byte_add(offset).write_bytes(value, bytes) }
}

unsafe extern "C" fn set_tensor(_: RawBuffer, tensor: &RawTensor, data: *const c_void, offset: usize, bytes: usize) {
    // SAFETY: as in `memset_tensor`.
    unsafe { tensor.data.byte_add(offset).copy_from(data, bytes) }
}

unsafe extern "C" fn get_tensor(_: RawBuffer, tensor: &RawTensor, data: *mut c_void, offset: usize, bytes: usize) {
    // SAFETY: as in `memset_tensor`.
    unsafe { tensor.data.byte_add(offset).copy_to(data, bytes) }
}

unsafe extern "C" fn clear(buffer: RawBuffer, value: u8) {
    // SAFETY: the buffer is ours, and all of it is mapped.
    unsafe { get_base(buffer).write_bytes(value, buffer.context().allocation.size() as usize) }
}
