//! Buffers and images, and the CPU's copies of them.

use std::ffi::{c_char, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use super::{State, call, invalid, not_null, text};
use crate::boundary::NAN_BYTE;
use crate::engine::{Allocation, Engine, Operand, Placement};
use crate::error::Result;
use crate::graph::Region;
use crate::vulkan::{Format, Image, Kind};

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

enum Resource {
    Buffer(Allocation),
    Image(Arc<Image>),
}

pub struct Allocated {
    /// `None` if the CPU uses the allocation itself, or has no use for it.
    cpu_copy: Option<CpuCopy>,
    resource: Option<Resource>,
    pub size: usize,
    is_on_device: bool,
}

impl Allocated {
    fn new(resource: Resource, size: usize, has_cpu_copy: bool) -> Result<Self> {
        let cpu_copy = has_cpu_copy.then(|| CpuCopy::new(size.max(1))).transpose()?;
        Ok(Self { cpu_copy, resource: Some(resource), size, is_on_device: true })
    }

    fn allocation(&self) -> Option<&Allocation> {
        match &self.resource {
            Some(Resource::Buffer(allocation)) => Some(allocation),
            _ => None,
        }
    }

    /// Whether the CPU and the device use the same bytes.
    pub fn is_shared(&self) -> bool {
        self.allocation().and_then(Allocation::mapped).is_some()
    }

    /// Null for scratch memory.
    pub fn data(&self) -> *mut u8 {
        let mapped = || self.allocation()?.mapped();
        self.cpu_copy.as_ref().map(|copy| copy.0).or_else(mapped).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub fn leave_device(&mut self) {
        self.is_on_device = false;
        if !self.is_shared() {
            self.resource = None;
        }
    }

    /// Where a buffer lies on the open device.
    pub fn region(&self) -> Option<Region> {
        self.allocation().filter(|_| self.is_on_device).map(Allocation::region)
    }

    /// All of it, if tensors can lie in it.
    pub fn span(&self) -> Option<Span> {
        let (address, data) = (self.region()?.address, NonNull::new(self.data())?.as_ptr());
        Some(Span { data, address, bytes: self.size, is_shared: self.is_shared() })
    }

    pub fn operand(&self, offset: usize, size: usize) -> Result<Operand> {
        let refusal = match &self.resource {
            _ if size == 0 => "the range is empty".into(),
            _ if offset.checked_add(size).is_none_or(|end| end > self.size) => {
                format!("{size} bytes at offset {offset} do not lie inside the memory's {}", self.size)
            }
            Some(Resource::Buffer(allocation)) => return Ok(Operand::part_of(allocation, offset as u64, size as u64)),
            Some(Resource::Image(image)) if size == self.size => return Ok(Operand::Image(image.clone())),
            _ => "an image can only be used whole".into(),
        };
        Err(invalid(refusal))
    }
}

/// Part of an [`Allocated`], as both sides see it. It is used only under the lock that keeps that alive.
#[derive(Clone, Copy)]
pub struct Span {
    data: *mut u8,
    pub address: u64,
    pub bytes: usize,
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
        self.memory(handle).map(|_| handle)
    }

    fn memory(&self, handle: usize) -> Result<&Allocated> {
        let unknown = || invalid("the memory is already freed, or did not come from ggml_vk_allocate");
        self.memories.get(&handle).ok_or_else(unknown)
    }

    pub fn memory_on_device(&self, handle: usize) -> Result<&Allocated> {
        let memory = Some(self.memory(handle)?).filter(|memory| memory.is_on_device);
        memory.ok_or_else(|| invalid("the memory's device has been closed"))
    }

    /// The handle of the buffer that holds this device address, and the offset in it.
    pub fn memory_at(&self, address: u64) -> Option<(usize, usize)> {
        self.memories.iter().find_map(|(&handle, memory)| {
            let region = memory.region().filter(|region| (region.address..region.end()).contains(&address))?;
            Some((handle, (address - region.address) as usize))
        })
    }
}

/// Runs the body of the function `name`, which allocates.
fn allocate(name: &str, body: impl FnOnce(&Engine) -> Result<Allocated>) -> MemoryInfo {
    let keep = |state: &mut State| {
        let memory = body(&state.device()?.engine)?;
        let info = MemoryInfo { data: memory.data().cast(), size: memory.size, handle: state.new_handle() };
        state.memories.insert(info.handle, memory);
        Ok(info)
    };
    call(name, keep).unwrap_or(MemoryInfo { data: ptr::null_mut(), size: 0, handle: 0 })
}

/// Allocates `size` bytes, not zeroed, for the CPU and the open device. On failure every field is zero.
///
/// `data` is ordinary cached memory, aligned to at least 64 bytes. The device has a copy of its own, which the
/// `h2d` and `d2h` functions update, except that an integrated GPU uses `data` itself. The caller passes the result
/// to `ggml_vk_free_memory`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_allocate(size: usize) -> MemoryInfo {
    allocate("ggml_vk_allocate", |engine| {
        // An integrated GPU would keep both copies in the same RAM. But `data` must outlive an adopted device.
        let is_shared = engine.adapter().kind == Kind::Integrated && !engine.adapter().is_adopted();
        let placement = if is_shared { Placement::Host } else { Placement::Device };
        Allocated::new(Resource::Buffer(engine.allocate(size.max(1) as u64, placement)?), size, !is_shared)
    })
}

/// Like `ggml_vk_allocate`, but on the device alone, for kernels and copies. `data` is null, and `handle` is zero
/// only on failure.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_allocate_scratch(size: usize) -> MemoryInfo {
    allocate("ggml_vk_allocate_scratch", |engine| {
        Allocated::new(Resource::Buffer(engine.allocate(size.max(1) as u64, Placement::Device)?), size, false)
    })
}

/// Like `ggml_vk_allocate`, for a 2-D storage image. `data` is the CPU's copy of its pixels, row after row without
/// gaps. `format` is spelt as in GLSL: "r", "rg" or "rgba", and then "8", "16", "8_snorm", "16_snorm", "16f", "32f",
/// "8i", "16i", "32i", "8ui", "16ui" or "32ui".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_allocate_image(width: u32, height: u32, format: *const c_char) -> MemoryInfo {
    allocate("ggml_vk_allocate_image", |engine| {
        // SAFETY: the caller passes null or a string.
        let image = engine.allocate_image(width, height, Format::named(&unsafe { text("format", format) }?)?)?;
        let size = image.bytes() as usize;
        Allocated::new(Resource::Image(image), size, true)
    })
}

/// Frees both copies, before or after the device is closed, and takes the memory out of every context. The struct is
/// left as it is, and freeing it again fails harmlessly. A sequence that uses the memory is waited for, and can then
/// only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_free_memory(memory: *const MemoryInfo) -> bool {
    let free = |state: &mut State| {
        // SAFETY: the caller passes null or a struct.
        let handle = unsafe { state.memory_handle(memory) }?;
        state.contexts.values_mut().for_each(|context| _ = context.buffers.remove(&handle));
        state.sequences.values_mut().for_each(|sequence| _ = sequence.take_if(|sequence| sequence.uses(handle)));
        state.memories.remove(&handle);
        Ok(())
    };
    call("ggml_vk_free_memory", free).is_some()
}
