//! `ggml_backend_buffer` and its type, for device memory.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use super::abi::{Word, host, slot, unused_slots, words};
use super::device::Device;
use super::session::Session;
use crate::boundary::{self, NAN_BYTE, guard};
use crate::engine::{Allocation, Engine, Placement};
use crate::error::{Error, Result};
use crate::graph::Region;
use crate::host::{HostTensor, Memory, Place, RawTensor};
use crate::ops::Declined;

/// The `data` of a tensor at the start of a buffer. The host only adds offsets to it, and it must not be null.
const BASE: usize = 0x1000;
const ALIGNMENT: usize = 256;

#[repr(C)]
pub struct BufferType {
    abi: [Word; 10],
    pub device: &'static Device,
}

/// The callbacks in which our two buffer types differ.
pub struct BufferTypeSlots {
    pub get_name: Word,
    pub alloc_buffer: Word,
    pub get_alignment: Word,
    pub is_host: Word,
}

impl BufferType {
    pub fn new(device: &'static Device, slots: BufferTypeSlots) -> Self {
        let batched = unused_slots(host().tables.has_batched_allocation().into());
        let abi = words(&[
            &[slots.get_name, slots.alloc_buffer],
            batched,
            &[slots.get_alignment, slot!(get_max_size), Word::NULL /* get_alloc_size */],
            batched,
            &[slots.is_host, Word::to(device)],
        ]);
        Self { abi, device }
    }
}

pub fn buffer_type(device: &'static Device) -> BufferType {
    let slots = BufferTypeSlots {
        get_name: slot!(get_name),
        alloc_buffer: slot!(alloc_buffer),
        get_alignment: slot!(get_alignment),
        is_host: Word::NULL,
    };
    BufferType::new(device, slots)
}

/// The host's `ggml_backend_buffer`: a table whose length varies, then [`BufferFields`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RawBuffer(pub *const Word);

#[repr(C)]
struct BufferFields {
    buffer_type: *const BufferType,
    context: *mut Buffer,
    size: usize,
    usage: c_int,
}

/// The callbacks in which our two kinds of buffer differ.
pub struct BufferSlots {
    pub get_base: Word,
    pub memset_tensor: Word,
    pub set_tensor: Word,
    pub get_tensor: Word,
    pub cpy_tensor: Word,
    pub clear: Word,
}

/// The context of a [`RawBuffer`].
pub struct Buffer {
    pub allocation: Allocation,
    pub session: Arc<Session>,
}

impl RawBuffer {
    pub const NULL: Self = Self(ptr::null());

    pub fn allocate(of: &BufferType, bytes: usize, placement: Placement, slots: BufferSlots) -> Result<Self> {
        /// Passed by value, so a host with a shorter one reads the start of it.
        #[repr(C)]
        struct Interface([Word; 32]);
        type Init = unsafe extern "C" fn(&BufferType, Interface, Box<Buffer>, usize) -> RawBuffer;

        let interface = Interface(words(&[
            &[slot!(free_buffer), slots.get_base, Word::NULL /* init_tensor */],
            &[slots.memset_tensor, slots.set_tensor, slots.get_tensor],
            unused_slots(if host().tables.has_2d_copies() { 2 } else { 0 }),
            &[slots.cpy_tensor, slots.clear],
        ]));
        let session = of.device.claim()?;
        let buffer = Box::new(Buffer { allocation: session.engine.allocate(bytes as u64, placement)?, session });
        // SAFETY: that is its type, but for the table's length. `free_buffer` takes the context back.
        Ok(unsafe { host().library.function::<Init>(c"ggml_backend_buffer_init")?(of, interface, buffer, bytes) })
    }

    /// # Safety
    /// The buffer must be one that [`Self::allocate`] made, and outlive `'a`.
    pub unsafe fn context<'a>(self) -> &'a Buffer {
        // SAFETY: as the caller vouches.
        unsafe { &*self.fields().context }
    }

    unsafe fn fields<'a>(self) -> &'a BufferFields {
        // SAFETY: the caller has a live buffer, and the length of its table was measured.
        unsafe { &*self.0.add(host().tables.buffer).cast() }
    }
}

const USAGE_WEIGHTS: c_int = 1;
const USAGE_COMPUTE: c_int = 2;

/// A tensor in the memory of one of our devices.
pub struct DeviceTensor<'a> {
    buffer: &'a Buffer,
    tensor: &'a RawTensor,
    usage: c_int,
}

impl<'a> DeviceTensor<'a> {
    pub fn new(tensor: &'a RawTensor) -> Option<Self> {
        let raw = RawBuffer(tensor.owner().buffer.cast());
        // SAFETY: a tensor's buffer outlives it. The host makes empty and compound buffers with our type but callbacks
        // of its own, so it is a callback that shows the context to be ours.
        unsafe {
            if raw.0.is_null() || raw.0.add(1).read().0 != GET_BASE.0 {
                return None;
            }
            Some(Self { buffer: raw.context(), tensor, usage: raw.fields().usage })
        }
    }

    /// The tensor, if it is in the memory of this session's device.
    pub fn on(session: &Session, tensor: &'a RawTensor) -> Option<Self> {
        Self::new(tensor).filter(|tensor| ptr::eq(&*tensor.buffer.session, session))
    }

    fn region(&self, offset: usize, bytes: u64) -> Option<Region> {
        let start = self.tensor.data.addr().checked_sub(BASE)?.checked_add(offset)? as u64;
        let fits = start.checked_add(bytes)? <= self.buffer.allocation.size();
        fits.then(|| Region { address: self.buffer.allocation.address() + start, bytes })
    }

    /// Runs a callback on some of the tensor's bytes. Returns whether it succeeded.
    fn transfer(&self, name: &str, span: Span, writes: bool, body: impl FnOnce(&Engine, Region) -> Result<()>) -> bool {
        self.buffer.session.attempt_write(name, writes && self.usage == USAGE_WEIGHTS, |engine| {
            let outside = || Error::Invalid(format!("{} bytes at {} lie outside the buffer", span.bytes, span.offset));
            body(engine, self.region(span.offset, span.bytes as u64).ok_or_else(outside)?)
        })
    }
}

impl Memory for Session {
    fn locate(&self, tensor: HostTensor, bytes: u64) -> Result<Place, Declined> {
        // SAFETY: a plug-in's host is a measured one.
        let tensor = DeviceTensor::on(self, unsafe { &*tensor.as_raw() });
        let tensor = tensor.ok_or(Declined("a tensor is not in this device's memory"))?;
        let region = tensor.region(0, bytes).ok_or(Declined("a tensor reaches outside its buffer"))?;
        Ok(Place { address: region.address, is_weight: tensor.usage == USAGE_WEIGHTS })
    }

    fn is_transient(&self, tensor: HostTensor) -> bool {
        // SAFETY: a plug-in's host is a measured one.
        DeviceTensor::on(self, unsafe { &*tensor.as_raw() }).is_some_and(|tensor| tensor.usage == USAGE_COMPUTE)
    }
}

/// Some bytes of a tensor.
#[derive(Clone, Copy)]
pub struct Span {
    pub offset: usize,
    pub bytes: usize,
}

/// Whether a transfer is over when its callback returns, or only after the next `synchronize`.
#[derive(Clone, Copy)]
pub enum Timing {
    Blocking,
    Queued,
}

/// # Safety
/// `data` must hold `span.bytes` until the transfer is over.
pub unsafe fn upload(tensor: &DeviceTensor, data: *const u8, span: Span, timing: Timing) {
    // SAFETY: as the caller vouches.
    tensor.transfer("set_tensor", span, true, |engine, region| unsafe {
        let data = slice::from_raw_parts(data, span.bytes);
        match timing {
            Timing::Blocking => engine.write(region.address, data),
            Timing::Queued => engine.write_async(region.address, data),
        }
    });
}

/// # Safety
/// `data` must have room for `span.bytes` until the transfer is over.
pub unsafe fn download(tensor: &DeviceTensor, data: *mut u8, span: Span, timing: Timing) {
    // SAFETY: as the caller vouches.
    unsafe {
        let succeeded = tensor.transfer("get_tensor", span, false, |engine, region| {
            let data = slice::from_raw_parts_mut(data, span.bytes);
            match timing {
                Timing::Blocking => engine.read(region.address, data),
                Timing::Queued => engine.read_async(region.address, data),
            }
        });
        if !succeeded {
            data.write_bytes(NAN_BYTE, span.bytes);
        }
    }
}

/// Copies between tensors of one layout. Returns false, for the host to do it, unless both are on one device.
pub fn copy(from: &RawTensor, to: &RawTensor, timing: Timing) -> bool {
    let Some(to) = DeviceTensor::new(to) else { return false };
    let Ok(from) = host().tensor(from).locate(&*to.buffer.session) else { return false };
    let from = from.region();
    to.transfer("cpy_tensor", Span { offset: 0, bytes: from.bytes as usize }, true, |engine, to| match timing {
        Timing::Blocking => engine.copy(from, to.address),
        Timing::Queued => engine.copy_async(from, to.address),
    });
    true
}

extern "C" fn get_name(buffer_type: &BufferType) -> *const c_char {
    buffer_type.device.name.as_ptr()
}

extern "C" fn get_alignment(_: &BufferType) -> usize {
    ALIGNMENT
}

extern "C" fn get_max_size(buffer_type: &BufferType) -> usize {
    buffer_type.device.adapter.block_size(&buffer_type.device.settings) as usize
}

/// A static, because the address of a function need not be the same each time that it is taken.
static GET_BASE: Word = slot!(get_base);

extern "C" fn alloc_buffer(buffer_type: &BufferType, bytes: usize) -> RawBuffer {
    let slots = BufferSlots {
        get_base: GET_BASE,
        memset_tensor: slot!(memset_tensor),
        set_tensor: slot!(set_tensor),
        get_tensor: slot!(get_tensor),
        cpy_tensor: slot!(cpy_tensor),
        clear: slot!(clear),
    };
    let allocate = || RawBuffer::allocate(buffer_type, bytes, Placement::Device, slots);
    guard("alloc_buffer", allocate).unwrap_or(RawBuffer::NULL)
}

unsafe extern "C" fn free_buffer(buffer: RawBuffer) {
    // SAFETY: the context is the box that `allocate` gave away, and the host frees a buffer once.
    let context = unsafe { Box::from_raw(buffer.fields().context) };
    boundary::free("free_buffer", context);
}

extern "C" fn get_base(_: RawBuffer) -> *const c_void {
    ptr::without_provenance(BASE)
}

extern "C" fn memset_tensor(_: RawBuffer, tensor: &RawTensor, value: u8, offset: usize, bytes: usize) {
    if let Some(tensor) = DeviceTensor::new(tensor) {
        tensor.transfer("memset_tensor", Span { offset, bytes }, true, |engine, region| engine.fill(region, value));
    }
}

unsafe extern "C" fn set_tensor(_: RawBuffer, tensor: &RawTensor, data: *const u8, offset: usize, bytes: usize) {
    if let Some(tensor) = DeviceTensor::new(tensor) {
        // SAFETY: the host passes that many bytes.
        unsafe { upload(&tensor, data, Span { offset, bytes }, Timing::Blocking) }
    }
}

unsafe extern "C" fn get_tensor(_: RawBuffer, tensor: &RawTensor, data: *mut u8, offset: usize, bytes: usize) {
    if let Some(tensor) = DeviceTensor::new(tensor) {
        // SAFETY: the host has room for that many bytes.
        unsafe { download(&tensor, data, Span { offset, bytes }, Timing::Blocking) }
    }
}

extern "C" fn cpy_tensor(_: RawBuffer, from: &RawTensor, to: &RawTensor) -> bool {
    copy(from, to, Timing::Blocking)
}

unsafe extern "C" fn clear(buffer: RawBuffer, value: u8) {
    // SAFETY: this callback is only in the tables of our buffers.
    let Buffer { allocation, session } = unsafe { buffer.context() };
    session.attempt("clear", |engine| engine.fill(allocation.region(), value));
}
