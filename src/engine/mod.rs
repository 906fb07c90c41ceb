//! Runs graphs and moves data on one device. Everything asked of an engine takes effect in the order of the calls.

mod cache;
mod executor;
mod fallback;
mod foreign;
mod keepalive;
mod memory;
mod pace;
mod pipelines;
mod profile;
mod recording;
mod repack;
mod sequence;
mod step;
mod stream;
mod target;
mod transfer;

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use self::executor::Executor;
use self::keepalive::Keepalive;
use self::pace::Progress;
pub use self::sequence::{Run, Sequence};
pub use self::step::{Call, Operand, Request, Step};
use crate::error::Result;
use crate::graph::{Graph, Node, Region};
use crate::kernel::{Target, codebooks};
use crate::ops::{self, Declined};
use crate::plan::Plan;
use crate::settings::Settings;
pub use crate::vulkan::Ticket;
use crate::vulkan::{Adapter, Buffer, Device, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Device,
    /// Pinned, cached and coherent host memory, which shaders can reach too.
    Host,
}

/// What an engine has done so far, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub graphs_planned: u64,
    pub graphs_replayed: u64,
    pub cached_plans: usize,
    pub pipelines: usize,
    pub repacked_tensors: usize,
}

/// An open device. Dropping it waits for its work and frees everything but the allocations still held.
pub struct Engine {
    keepalive: Option<Keepalive>,
    device: Arc<Device>,
    target: Target,
    /// Outside the lock, so that a thread that waits holds up no other.
    progress: Arc<Progress>,
    executor: Arc<Mutex<Executor>>,
}

impl Engine {
    pub fn open(adapter: &Adapter, settings: &Settings) -> Result<Self> {
        let device = Device::open(adapter, settings)?;
        let executor = Executor::new(&device)?;
        let progress = executor.stream.progress().clone();
        let counters = executor.counters();
        let target = target::describe(&device, counters);
        let mut engine = Self { keepalive: None, device, target, progress, executor: Arc::new(Mutex::new(executor)) };
        engine.fill(counters, 0)?;
        let codebooks = codebooks::bytes();
        engine.target.codebooks = engine.executor.lock().allocate(codebooks.len() as u64)?;
        engine.write(engine.target.codebooks.address, &codebooks)?;
        engine.target.matrices = target::best_matrices(&engine)?;
        engine.target.bfloat_fragments = target::has_bfloat_fragments(&engine)?;
        Ok(engine)
    }

    /// Follows [`Settings::keepalive`]. Only for an engine whose queue is never handed out.
    pub fn kept_alive(mut self) -> Result<Self> {
        let start = |interval| Keepalive::start(self.executor.clone(), interval);
        self.keepalive = self.settings().keepalive.map(start).transpose()?;
        Ok(self)
    }

    /// Chooses kernels as if for another device, so that tests can reach every path on the one at hand.
    pub fn retargeted(mut self, change: impl FnOnce(&mut Target)) -> Self {
        change(&mut self.target);
        self.executor.lock().forget_plans();
        self
    }

    pub fn adapter(&self) -> &Adapter {
        &self.device.adapter
    }

    pub fn settings(&self) -> &Settings {
        &self.device.settings
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn statistics(&self) -> Statistics {
        self.executor.lock().statistics()
    }

    /// The contents are undefined.
    pub fn allocate(&self, bytes: u64, placement: Placement) -> Result<Allocation> {
        self.device.check()?;
        let purpose = if placement == Placement::Host { Purpose::Host } else { Purpose::Device };
        let buffer = Arc::new(Buffer::new(&self.device, bytes, purpose)?);
        self.executor.lock().memory.insert(buffer.clone(), placement);
        Ok(Allocation { buffer, placement, executor: Arc::downgrade(&self.executor) })
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        self.finish(|executor| executor.write(address, data))
    }

    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<()> {
        self.finish(|executor| executor.read(address, data))
    }

    pub fn fill(&self, region: Region, value: u8) -> Result<()> {
        self.finish(|executor| executor.fill(region, value))
    }

    /// The two ranges may overlap.
    pub fn copy(&self, from: Region, to: u64) -> Result<()> {
        self.finish(|executor| executor.copy(from, to))
    }

    /// If `data` is pinned, the device may read it at any time up to the next wait.
    pub fn write_async(&self, address: u64, data: &[u8]) -> Result<()> {
        self.start(|executor| executor.write(address, data))
    }

    /// If `data` is pinned, the device may write it at any time up to the next wait.
    pub fn read_async(&self, address: u64, data: &mut [u8]) -> Result<()> {
        self.start(|executor| executor.read(address, data))
    }

    pub fn copy_async(&self, from: Region, to: u64) -> Result<()> {
        self.start(|executor| executor.copy(from, to))
    }

    /// The ticket for everything asked so far.
    pub fn flush(&self) -> Result<Ticket> {
        self.lock()?.stream.flush()
    }

    /// If the device is lost, pinned memory that was still waiting for a read is filled with NaN.
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.progress.wait(ticket).inspect_err(|_| self.executor.lock().stream.drain())
    }

    /// Waits for everything whose effect the host could see. Takes no lock when there is nothing.
    pub fn synchronize(&self) -> Result<()> {
        self.wait(self.progress.last_submitted())
    }

    pub fn supports(&self, node: &Node) -> Result<(), Declined> {
        let scratch = ops::check(node, &self.target)?;
        let tensors = node.sources.iter().flatten().chain([&node.dst]).map(|tensor| tensor.region().bytes);
        let fits = tensors.fold(scratch, u64::max) <= self.adapter().max_allocation(self.settings());
        fits.ok_or(Declined("it needs more memory in one piece than the device can allocate"))
    }

    /// Starts a graph. The same `id` must always mean the same graph: if it is known, `read_graph` is not called.
    ///
    /// `read_graph` must not call this engine. Unless the device is lost, a failure leaves every tensor as it was.
    pub fn compute(&self, id: Option<u64>, read_graph: impl FnOnce() -> Result<Graph>) -> Result<()> {
        self.start(|executor| executor.compute(&self.target, id, read_graph))
    }

    /// Runs dispatches that no graph asked for, and waits for them. They find all tensors in ggml's layout.
    pub fn run(&self, plan: Plan) -> Result<()> {
        self.finish(|executor| executor.run(plan))
    }

    fn lock(&self) -> Result<MutexGuard<'_, Executor>> {
        let executor = self.executor.lock();
        self.device.check().map(|()| executor)
    }

    fn start(&self, work: impl FnOnce(&mut Executor) -> Result<Ticket>) -> Result<()> {
        let ticket = work(&mut *self.lock()?)?;
        if self.settings().asynchronous { Ok(()) } else { self.wait(ticket) }
    }

    fn finish(&self, work: impl FnOnce(&mut Executor) -> Result<Ticket>) -> Result<()> {
        let ticket = work(&mut *self.lock()?)?;
        self.wait(ticket)
    }
}

/// Memory on an engine. It may be dropped while work is pending, and stays valid if the engine goes first.
pub struct Allocation {
    buffer: Arc<Buffer>,
    placement: Placement,
    executor: Weak<Mutex<Executor>>,
}

impl Allocation {
    pub const ALIGNMENT: u64 = Buffer::ALIGNMENT;

    pub fn address(&self) -> u64 {
        self.buffer.address()
    }

    pub fn size(&self) -> u64 {
        self.buffer.bytes()
    }

    pub fn region(&self) -> Region {
        memory::region_of(&self.buffer)
    }

    /// Where the CPU finds it, if it is placed on the host.
    pub fn mapped(&self) -> Option<NonNull<u8>> {
        self.buffer.mapped().filter(|_| self.placement == Placement::Host)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(executor) = self.executor.upgrade() {
            executor.lock().free(self.region());
        }
    }
}
