//! `ggml_backend` and its events. A device has one queue, so all its back ends run in the order of their calls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::abi::{Word, host, slot, unused_slots, words};
use super::buffer::{self, DeviceTensor, Span, Timing};
use super::device::Device;
use super::session::Session;
use crate::boundary::{self, guard};
use crate::engine::Ticket;
use crate::error::{Error, Result};
use crate::host::{RawGraph, RawTensor};

/// The stock back end's, by which hosts recognise a Vulkan one.
pub static GUID: [u8; 16] = 0xb8f7_4f86_403c_e102_91c8_dde9_023f_c02b_u128.to_be_bytes();

#[repr(C)]
pub struct Backend {
    abi: [Word; 19],
    device: &'static Device,
    session: Arc<Session>,
}

impl Backend {
    pub fn new(device: &'static Device) -> Result<Box<Self>> {
        let tables = host().tables;
        let copies_2d = if tables.has_2d_copies() { 2 } else { 0 };
        let abi = words(&[
            &[Word::to(&GUID), slot!(get_name), slot!(free), slot!(set_tensor_async), slot!(get_tensor_async)],
            unused_slots(copies_2d),
            &[slot!(cpy_tensor_async), slot!(synchronize)],
            unused_slots(4), // graph plans
            &[slot!(graph_compute), slot!(event_record), slot!(event_wait)],
            // The planner orders and fuses by data flow, and needs no help from `graph_optimize`.
            unused_slots(tables.has_graph_optimize().into()),
            &[Word::to(device)],
        ]);
        Ok(Box::new(Self { abi, device, session: device.claim()? }))
    }

    /// Only this back end's queue is waited for later, so transfers on any other device's must block.
    fn timing_for(&self, tensor: &RawTensor) -> Timing {
        DeviceTensor::on(&self.session, tensor).map_or(Timing::Blocking, |_| Timing::Queued)
    }
}

extern "C" fn get_name(backend: &Backend) -> *const c_char {
    backend.device.name.as_ptr()
}

extern "C" fn free(backend: Box<Backend>) {
    // Queued reads point into memory that the host frees next.
    synchronize(&backend);
    boundary::free("free", backend);
}

unsafe extern "C" fn set_tensor_async(backend: &Backend, tensor: &RawTensor, data: *const u8, at: usize, bytes: usize) {
    // SAFETY: the host keeps that many bytes until it has synchronised.
    unsafe {
        match DeviceTensor::new(tensor) {
            Some(on_device) => buffer::upload(&on_device, data, Span { offset: at, bytes }, backend.timing_for(tensor)),
            None => backend.transfer_by_host(c"ggml_backend_tensor_set", tensor, data, at, bytes),
        }
    }
}

unsafe extern "C" fn get_tensor_async(backend: &Backend, tensor: &RawTensor, data: *mut u8, at: usize, bytes: usize) {
    // SAFETY: the host keeps room for that many bytes until it has synchronised.
    unsafe {
        match DeviceTensor::new(tensor) {
            Some(on_device) => {
                buffer::download(&on_device, data, Span { offset: at, bytes }, backend.timing_for(tensor))
            }
            None => backend.transfer_by_host(c"ggml_backend_tensor_get", tensor, data, at, bytes),
        }
    }
}

impl Backend {
    /// Has the host set or get a tensor that is in no device's memory, after the work queued before it.
    unsafe fn transfer_by_host(
        &self,
        function: &'static CStr,
        tensor: &RawTensor,
        data: *const u8,
        offset: usize,
        bytes: usize,
    ) {
        type Transfer = unsafe extern "C" fn(&RawTensor, *const u8, usize, usize);
        self.session.attempt("asynchronous transfer", |engine| {
            engine.synchronize()?;
            // SAFETY: both functions have that type, and these are the host's own arguments.
            unsafe { host().library.function::<Transfer>(function)?(tensor, data, offset, bytes) };
            Ok(())
        });
    }
}

extern "C" fn cpy_tensor_async(_: *const c_void, backend: &Backend, from: &RawTensor, to: &RawTensor) -> bool {
    DeviceTensor::on(&backend.session, to).is_some() && buffer::copy(from, to, Timing::Queued)
}

extern "C" fn synchronize(backend: &Backend) {
    backend.session.attempt("synchronize", |engine| engine.synchronize());
}

unsafe extern "C" fn graph_compute(backend: &Backend, graph: *const RawGraph) -> c_int {
    const SUCCESS: c_int = 0;
    const FAILED: c_int = -1;
    const ALLOC_FAILED: c_int = -2;

    let session = &*backend.session;
    let compute = || {
        session.report_failure()?;
        // SAFETY: the graph is the host's, and is left alone during the call.
        let (uid, graph) = unsafe { (host().uid(graph), host().graph(&*graph)) };
        // SAFETY: a plug-in's host is a measured one.
        let id = uid.unwrap_or_else(|| unsafe { graph.fingerprint(session) });
        session.engine.compute(Some(id), || graph.read(session).map_err(Error::from))
    };
    match guard("graph_compute", compute) {
        Ok(()) => SUCCESS,
        Err(error) if error.is_out_of_memory() => ALLOC_FAILED,
        Err(_) => FAILED,
    }
}

#[repr(C)]
pub struct Event {
    device: &'static Device,
    context: Word,
    /// The work that was queued when it was last recorded.
    recorded: Mutex<(Weak<Session>, Ticket)>,
}

pub extern "C" fn event_new(device: &'static Device) -> Box<Event> {
    Box::new(Event { device, context: Word::NULL, recorded: Mutex::default() })
}

pub extern "C" fn event_free(_: &Device, _: Box<Event>) {}

pub extern "C" fn event_synchronize(_: &Device, event: &Event) {
    let (session, ticket) = event.recorded.lock().clone();
    if let Some(session) = session.upgrade() {
        session.attempt("event_synchronize", |engine| engine.wait(ticket));
    }
}

extern "C" fn event_record(backend: &Backend, event: &Event) {
    backend.session.attempt("event_record", |engine| {
        *event.recorded.lock() = (Arc::downgrade(&backend.session), engine.flush()?);
        Ok(())
    });
}

extern "C" fn event_wait(backend: &Backend, event: &Event) {
    if !ptr::eq(event.recorded.lock().0.as_ptr(), Arc::as_ptr(&backend.session)) {
        event_synchronize(event.device, event);
    }
}
