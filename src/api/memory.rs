//! Memory that both the CPU and the device use.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use super::{State, call, invalid, not_null};
use crate::boundary::NAN_BYTE;
use crate::engine::{Allocation, Engine, Placement};
use crate::error::Result;
use crate::graph::Region;
use crate::vulkan::Kind;

/// What `ggml_vk_allocate` gives. It may be copied freely, and is freed once through any copy.
#[repr(C)]
pub struct MemoryInfo {
    /// The CPU's copy.
    pub data: *mut c_void,
    pub size: usize,
    /// Identifies the memory to the library.
    pub handle: usize,
}

/// Memory from the C heap. Hosts of 2023 pass it to `delete[]` if its device has gone, which mapped memory would not
/// survive.
struct CpuCopy(NonNull<u8>);

// SAFETY: it owns its memory, which any thread may free.
unsafe impl Send for CpuCopy {}

impl CpuCopy {
    fn new(bytes: usize) -> Result<Self> {
        const ALIGNMENT: usize = 256;
        let mut data = ptr::null_mut();
        // SAFETY: the alignment is a power of two, and on failure `data` stays null.
        unsafe { libc::posix_memalign(&mut data, ALIGNMENT, bytes) };
        NonNull::new(data.cast()).map(Self).ok_or_else(|| invalid(format!("out of CPU memory for {bytes} bytes")))
    }
}

impl Drop for CpuCopy {
    fn drop(&mut self) {
        // SAFETY: it came from `posix_memalign`.
        unsafe { libc::free(self.0.as_ptr().cast()) }
    }
}

pub struct Allocated {
    /// `None` if the CPU uses the allocation itself.
    cpu_copy: Option<CpuCopy>,
    allocation: Option<Allocation>,
    size: usize,
    is_on_device: bool,
}

impl Allocated {
    fn new(engine: &Engine, size: usize) -> Result<Self> {
        // An integrated GPU would keep both copies in the same RAM.
        let is_shared = engine.adapter().kind == Kind::Integrated;
        let allocation = engine.allocate(size as u64, if is_shared { Placement::Host } else { Placement::Device })?;
        let cpu_copy = (!is_shared).then(|| CpuCopy::new(size)).transpose()?;
        Ok(Self { cpu_copy, allocation: Some(allocation), size, is_on_device: true })
    }

    fn data(&self) -> *mut u8 {
        let mapped = || self.allocation.as_ref()?.mapped();
        self.cpu_copy.as_ref().map(|copy| copy.0).or_else(mapped).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub fn leave_device(&mut self) {
        self.is_on_device = false;
        self.allocation.take_if(|_| self.cpu_copy.is_some());
    }

    /// All of it, unless its device has been closed.
    pub fn span(&self) -> Option<Span> {
        let address = self.allocation.as_ref().filter(|_| self.is_on_device)?.address();
        Some(Span { data: self.data(), address, bytes: self.size, is_shared: self.cpu_copy.is_none() })
    }
}

/// Part of an [`Allocated`], as both sides see it. It is used only under the lock that keeps that alive.
#[derive(Clone, Copy)]
pub struct Span {
    data: *mut u8,
    pub address: u64,
    bytes: usize,
    is_shared: bool,
}

impl Span {
    pub fn part(self, data: *mut c_void, bytes: u64) -> Option<Self> {
        let offset = data.addr().checked_sub(self.data.addr())?;
        let room = self.bytes.checked_sub(offset)?;
        let bytes = usize::try_from(bytes).ok().filter(|&bytes| bytes <= room)?;
        Some(Self { data: data.cast(), address: self.address + offset as u64, bytes, ..self })
    }

    pub fn upload(self, engine: &Engine) -> Result<()> {
        // SAFETY: the span lies in live memory, which the host leaves alone during the call.
        if self.is_shared { Ok(()) } else { engine.write(self.address, unsafe { self.cpu_bytes() }) }
    }

    pub fn download(self, engine: &Engine) -> Result<()> {
        if self.is_shared {
            return engine.synchronize();
        }
        // SAFETY: as in `upload`.
        let bytes = unsafe { self.cpu_bytes() };
        engine.read(self.address, bytes).inspect_err(|_| bytes.fill(NAN_BYTE))
    }

    /// Keeps a stale result from passing for a new one.
    pub fn spoil(self, engine: &Engine) -> Result<()> {
        engine.fill(Region { address: self.address, bytes: self.bytes as u64 }, NAN_BYTE)
    }

    unsafe fn cpu_bytes<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller has sole use of the span.
        unsafe { slice::from_raw_parts_mut(self.data, self.bytes) }
    }
}

impl State {
    /// The handle in `memory`, if it is still live.
    pub unsafe fn memory_handle(&self, memory: *const MemoryInfo) -> Result<usize> {
        // SAFETY: the caller passes null or a struct.
        let handle = not_null("memory", unsafe { memory.as_ref() })?.handle;
        let unknown = || invalid("the memory is already freed, or did not come from ggml_vk_allocate");
        self.memories.contains_key(&handle).then_some(handle).ok_or_else(unknown)
    }
}

/// Allocates `size` bytes, not zeroed, for the CPU and the open device. On failure every field is zero.
///
/// `data` is ordinary cached memory, aligned to at least 64 bytes. The device has a copy of its own, which the
/// `h2d` and `d2h` functions update, except that an integrated GPU uses `data` itself. The caller passes the result
/// to `ggml_vk_free_memory`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_allocate(size: usize) -> MemoryInfo {
    let allocate = |state: &mut State| {
        let memory = Allocated::new(&state.device()?.engine, size.max(1))?;
        let info = MemoryInfo { data: memory.data().cast(), size, handle: state.new_handle() };
        state.memories.insert(info.handle, memory);
        Ok(info)
    };
    call("ggml_vk_allocate", allocate).unwrap_or(MemoryInfo { data: ptr::null_mut(), size: 0, handle: 0 })
}

/// Frees both copies, before or after the device is closed, and takes the memory out of every context. The struct is
/// left as it is, and freeing it again fails harmlessly.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_free_memory(memory: *const MemoryInfo) -> bool {
    let free = |state: &mut State| {
        // SAFETY: the caller passes null or a struct.
        let handle = unsafe { state.memory_handle(memory) }?;
        state.contexts.values_mut().for_each(|context| _ = context.buffers.remove(&handle));
        state.memories.remove(&handle);
        Ok(())
    };
    call("ggml_vk_free_memory", free).is_some()
}
