//! Contexts: the buffers that a host's tensors lie in, transfers, and computing.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};
use std::ptr::{self, NonNull};

use once_cell::sync::OnceCell;

use super::memory::{MemoryInfo, Span};
use super::{State, call, invalid, not_null};
use crate::engine::Engine;
use crate::error::Result;
use crate::host::{Description, Dialect, Host, HostGraph, HostTensor, Library, Memory, Place};
use crate::ops::Declined;

/// What a context's handle seems to point at.
pub enum ContextHandle {}
pub enum GgmlTensor {}
pub enum GgmlGraph {}

pub struct Context {
    /// Handles of memory.
    pub buffers: BTreeSet<usize>,
    pub is_using_vulkan: bool,
    has_uploaded_all: bool,
    described: Option<Dialect>,
    found: OnceCell<Host>,
}

impl Context {
    fn dialect(&self) -> Result<&Dialect> {
        if let Some(dialect) = &self.described {
            return Ok(dialect);
        }
        let host = self.found.get_or_try_init(|| Host::measure(Library::of_caller()?));
        Ok(&host.map_err(|error| invalid(format!("{error}; or describe it with ggml_vk_set_host")))?.dialect)
    }
}

/// A context's buffers on the open device.
pub(super) struct Bound<'a> {
    context: &'a Context,
    engine: &'a Engine,
    buffers: Vec<Span>,
}

impl Bound<'_> {
    fn span(&self, tensor: HostTensor, bytes: u64) -> Result<Span, Declined> {
        let span = self.buffers.iter().find_map(|buffer| buffer.part(tensor.data(), bytes));
        span.ok_or(Declined("a tensor lies outside every buffer that the context has on the open device"))
    }

    fn whole(&self, tensor: HostTensor) -> Result<Span, Declined> {
        self.span(tensor, tensor.locate(self)?.region().bytes)
    }

    pub unsafe fn tensor(&self, tensor: *const GgmlTensor) -> Result<Span> {
        let tensor = not_null("tensor", NonNull::new(tensor.cast_mut()))?;
        // SAFETY: the caller passes a tensor of the context's host.
        let tensor = unsafe { HostTensor::new(self.context.dialect()?, tensor.cast()) };
        self.whole(tensor).map_err(|reason| invalid(format!("cannot use {tensor}: {reason}")))
    }

    pub unsafe fn graph(&self, graph: *const GgmlGraph) -> Result<HostGraph<'_>> {
        let graph = not_null("graph", NonNull::new(graph.cast_mut()))?;
        // SAFETY: the caller passes a graph of the context's host.
        Ok(unsafe { HostGraph::new(self.context.dialect()?, graph.as_ptr().cast::<c_void>()) })
    }

    unsafe fn compute(&self, graph: *const GgmlGraph) -> Result<()> {
        // SAFETY: as the caller vouches.
        let graph = unsafe { self.graph(graph) }?;
        let run = || {
            graph.read_in_pieces(self)?.try_for_each(|piece| self.engine.compute(None, || Ok(piece)))?;
            self.engine.synchronize()
        };
        let result = run();
        if result.is_err() {
            // The C++ interface of 2023 returns no status. If this fails too, so will the download.
            graph.outputs().filter_map(|output| self.whole(output).ok()).for_each(|span| _ = span.spoil(self.engine));
        }
        result
    }
}

impl Memory for Bound<'_> {
    fn locate(&self, tensor: HostTensor, bytes: u64) -> Result<Place, Declined> {
        // Nothing marks weights here. But a quantised tensor that is neither a view nor a result is one.
        let is_weight = tensor.is_leaf() && tensor.dtype().is_some_and(|dtype| dtype.is_quantised());
        Ok(Place { address: self.span(tensor, bytes)?.address, is_weight })
    }
}

impl State {
    fn context(&mut self, handle: *mut ContextHandle) -> Result<&mut Context> {
        not_null("ctx", NonNull::new(handle))?;
        let unknown = || invalid("the context is already freed, or did not come from ggml_vk_init");
        self.contexts.get_mut(&handle.addr()).ok_or_else(unknown)
    }

    pub(super) fn bind(&mut self, handle: *mut ContextHandle) -> Result<Bound<'_>> {
        self.context(handle)?;
        let (context, engine) = (&self.contexts[&handle.addr()], &self.device()?.engine);
        let buffers = context.buffers.iter().filter_map(|buffer| self.memories.get(buffer)?.span()).collect();
        Ok(Bound { context, engine, buffers })
    }

    fn transfer_all(&mut self, handle: *mut ContextHandle, transfer: fn(Span, &Engine) -> Result<()>) -> Result<()> {
        let Bound { context, engine, buffers } = self.bind(handle)?;
        if buffers.len() < context.buffers.len() {
            return Err(invalid("the context has a buffer from a device that has since been closed"));
        }
        buffers.into_iter().try_for_each(|buffer| transfer(buffer, engine))
    }
}

/// Makes an empty context, which needs no device yet. The caller passes it to `ggml_vk_free`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_init() -> *mut ContextHandle {
    let make = |state: &mut State| {
        let (handle, buffers, found) = (state.new_handle(), BTreeSet::new(), OnceCell::new());
        let context = Context { buffers, is_using_vulkan: true, has_uploaded_all: false, described: None, found };
        state.contexts.insert(handle, context);
        Ok(handle)
    };
    ptr::without_provenance_mut(call("ggml_vk_init", make).unwrap_or(0))
}

/// Frees a context, but not its buffers. Null is ignored, and freeing one again fails harmlessly.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_free(ctx: *mut ContextHandle) -> bool {
    let free = |state: &mut State| {
        state.context(ctx)?;
        state.contexts.remove(&ctx.addr());
        Ok(())
    };
    ctx.is_null() || call("ggml_vk_free", free).is_some()
}

/// Whether a context exists that was made since the last `ggml_vk_free_device`.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_using_vulkan() -> bool {
    let is_using = |state: &mut State| Ok(state.contexts.values().any(|context| context.is_using_vulkan));
    call("ggml_vk_using_vulkan", is_using).unwrap_or(false)
}

/// Tells the context which ggml its tensors and graphs come from: pass `ggml_vk_this_host()`. Only programs that link
/// ggml statically, or one from before July 2025, need to. Other contexts find their ggml by themselves.
///
/// The struct is copied. Its functions must stay loaded while the context is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_set_host(ctx: *mut ContextHandle, host: *const Description) -> bool {
    let describe = |state: &mut State| {
        // SAFETY: the caller passes null or a true description.
        let dialect = unsafe { Dialect::new(*not_null("host", host.as_ref())?) };
        state.context(ctx)?.described = Some(dialect.map_err(|reason| invalid(format!("bad host: {reason}")))?);
        Ok(())
    };
    call("ggml_vk_set_host", describe).is_some()
}

/// Lets the context's tensors lie in `memory`, which stays the caller's. `name` is not used, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_add_buffer(
    ctx: *mut ContextHandle,
    #[allow(unused_variables)] name: *const c_char,
    memory: *const MemoryInfo,
) -> bool {
    let add = |state: &mut State| {
        // SAFETY: the caller passes null or a struct.
        let handle = unsafe { state.memory_handle(memory) }?;
        let memory = state.memory_on_device(handle)?;
        memory.span().ok_or_else(|| invalid("tensors cannot lie in scratch memory or in an image"))?;
        state.context(ctx)?.buffers.insert(handle);
        Ok(())
    };
    call("ggml_vk_add_buffer", add).is_some()
}

/// Copies all the context's buffers to the device. No other thread may write them meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_h2d_all(ctx: *mut ContextHandle) -> bool {
    let upload = |state: &mut State| {
        state.transfer_all(ctx, Span::upload)?;
        state.context(ctx)?.has_uploaded_all = true;
        Ok(())
    };
    call("ggml_vk_h2d_all", upload).is_some()
}

/// Whether `ggml_vk_h2d_all` has ever succeeded on this context.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_has_h2d_all(ctx: *mut ContextHandle) -> bool {
    call("ggml_vk_has_h2d_all", |state| Ok(state.context(ctx)?.has_uploaded_all)).unwrap_or(false)
}

/// Copies all the context's buffers from the device, over whatever the CPU has written since they were uploaded. No
/// other thread may use them meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_vk_d2h_all(ctx: *mut ContextHandle) -> bool {
    call("ggml_vk_d2h_all", |state| state.transfer_all(ctx, Span::download)).is_some()
}

/// Copies a tensor to the device, from its first byte to its last. No other thread may write it meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_h2d_tensor(ctx: *mut ContextHandle, tensor: *const GgmlTensor) -> bool {
    // SAFETY: the caller passes null or a tensor.
    let upload = |bound: Bound| unsafe { bound.tensor(tensor) }?.upload(bound.engine);
    call("ggml_vk_h2d_tensor", |state| upload(state.bind(ctx)?)).is_some()
}

/// Copies a tensor from the device, from its first byte to its last. If the device fails, fills it with NaN. No other
/// thread may use it meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_d2h_tensor(ctx: *mut ContextHandle, tensor: *const GgmlTensor) -> bool {
    // SAFETY: the caller passes null or a tensor.
    let download = |bound: Bound| unsafe { bound.tensor(tensor) }?.download(bound.engine);
    call("ggml_vk_d2h_tensor", |state| download(state.bind(ctx)?)).is_some()
}

/// Runs a graph on the device's copies of its tensors, and waits for it. Nothing is copied either way. The graph is
/// only borrowed, and no other thread may change it meanwhile.
///
/// After a failure some nodes may have run. The last node, and any flagged as an output, then download as NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_graph_compute(ctx: *mut ContextHandle, graph: *const GgmlGraph) -> bool {
    // SAFETY: the caller passes null or a graph.
    call("ggml_vk_graph_compute", |state| unsafe { state.bind(ctx)?.compute(graph) }).is_some()
}
