//! The queue, with transfers batched in front of the next submission and a staging area for unpinned host memory.

use std::sync::Arc;

use super::memory::{Slice, region_of};
use super::pace::Progress;
use crate::error::Result;
use crate::graph::Region;
use crate::kernel::Cost;
use crate::vulkan::{Barrier, Buffer, Commands, Device, Purpose, Queue, Recorder, Ticket};

/// Of each half of the staging area. The CPU fills one while the device empties the other.
const STAGING_BYTES: u64 = 16 << 20;
/// Bounds the search for transfers that collide.
const MAX_BATCH: usize = 64;

pub enum Transfer {
    Copy {
        from: Slice,
        to: Slice,
    },
    /// Of whole words.
    Fill {
        to: Slice,
        value: u8,
    },
}

impl Transfer {
    /// What it reads, and what it writes.
    fn regions(&self) -> (Region, Region) {
        match self {
            Self::Copy { from, to } => (from.region, to.region),
            Self::Fill { to, .. } => (Region::default(), to.region),
        }
    }

    fn collides_with(&self, other: &Self) -> bool {
        let ((reads, writes), (other_reads, other_writes)) = (self.regions(), other.regions());
        writes.overlaps(other_writes) || writes.overlaps(other_reads) || reads.overlaps(other_writes)
    }

    fn record(&self, recorder: &mut Recorder) {
        match self {
            Self::Copy { from, to } => {
                recorder.copy(&from.buffer, from.offset(), &to.buffer, to.offset(), to.region.bytes)
            }
            Self::Fill { to, value } => {
                recorder.fill(&to.buffer, to.offset(), to.region.bytes, u32::from_ne_bytes([*value; 4]))
            }
        }
    }
}

pub struct Stream {
    /// First, so that it drains before anything else is dropped.
    queue: Queue,
    device: Arc<Device>,
    progress: Arc<Progress>,
    batch: Vec<Transfer>,
    staging: Slice,
    staged_bytes: u64,
    /// The half that is not being filled, and its last use.
    resting: (Slice, Ticket),
    /// Host memory that a transfer may not have reached yet.
    awaited: Vec<(Slice, Ticket)>,
}

impl Stream {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let queue = Queue::new(device)?;
        let progress = Arc::new(Progress::new(queue.timeline().clone(), device.adapter.kind));
        let bytes = STAGING_BYTES.min(device.adapter.max_allocation(&device.settings));
        let half = || {
            Buffer::new(device, bytes, Purpose::Host)
                .map(|buffer| Slice { region: region_of(&buffer), buffer: buffer.into() })
        };
        let (staging, resting) = (half()?, (half()?, Ticket::default()));
        Ok(Self {
            queue,
            device: device.clone(),
            progress,
            batch: Vec::new(),
            staging,
            staged_bytes: 0,
            resting,
            awaited: Vec::new(),
        })
    }

    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(!self.progress.is_reached(self.progress.last_submitted())?)
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Adds to the batch.
    pub fn push(&mut self, transfer: Transfer) -> Result<()> {
        if self.batch.len() == MAX_BATCH {
            self.flush()?;
        }
        self.batch.push(transfer);
        Ok(())
    }

    /// Adds a write to the batch, taking a copy of `data` now.
    pub fn upload(&mut self, to: &Slice, data: &[u8]) -> Result<()> {
        let step = self.staging.region.bytes as usize;
        for (offset, chunk) in (0..).step_by(step).zip(data.chunks(step)) {
            let staged = self.stage(chunk.len() as u64)?;
            staged.buffer.write(staged.offset(), chunk);
            self.push(Transfer::Copy { from: staged, to: to.part(offset, chunk.len() as u64) })?;
        }
        Ok(())
    }

    pub fn download(&mut self, from: &Slice, data: &mut [u8]) -> Result<()> {
        let step = self.staging.region.bytes as usize;
        for (offset, chunk) in (0..).step_by(step).zip(data.chunks_mut(step)) {
            let staged = self.stage(chunk.len() as u64)?;
            self.push(Transfer::Copy { from: from.part(offset, chunk.len() as u64), to: staged.clone() })?;
            self.finish()?;
            staged.buffer.read(staged.offset(), chunk);
        }
        Ok(())
    }

    pub fn record(&mut self, body: impl FnOnce(&mut Recorder)) -> Result<Commands> {
        self.queue.record(body)
    }

    /// Submits the batch, and then `commands`, which do this much work.
    pub fn submit(&mut self, commands: &mut Commands, cost: Cost) -> Result<Ticket> {
        let batch = self.record_batch()?;
        self.progress.wait(commands.last_submission())?;
        self.progress.timing(cost, || self.queue.submit(batch, commands))
    }

    pub fn flush(&mut self) -> Result<Ticket> {
        match self.record_batch()? {
            Some(mut batch) => self.queue.submit(None, &mut batch),
            None => Ok(self.progress.last_submitted()),
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        let ticket = self.flush()?;
        self.progress.wait(ticket)
    }

    /// Notes that the host will read `result` once `ticket` is reached.
    pub fn promise(&mut self, result: Slice, ticket: Ticket) {
        self.awaited.retain(|&(_, ticket)| !self.queue.timeline().is_known_reached(ticket));
        self.awaited.push((result, ticket));
    }

    /// Finishes if it can. Either way, afterwards anything may be freed.
    pub fn drain(&mut self) {
        if self.finish().is_err() {
            self.queue.drain();
        }
        // Hosts cannot be told that a wait failed. All ones is NaN, so the last result cannot pass for the missing one.
        for (result, ticket) in self.awaited.drain(..) {
            if !self.queue.timeline().is_known_reached(ticket) {
                result.buffer.write(result.offset(), &vec![0xff; result.region.bytes as usize]);
            }
        }
    }

    fn stage(&mut self, bytes: u64) -> Result<Slice> {
        if self.staged_bytes + bytes > self.staging.region.bytes {
            let last_use = self.flush()?;
            self.progress.wait(std::mem::replace(&mut self.resting.1, last_use))?;
            std::mem::swap(&mut self.staging, &mut self.resting.0);
            self.staged_bytes = 0;
        }
        let staged = self.staging.part(self.staged_bytes, bytes);
        self.staged_bytes += bytes.next_multiple_of(64);
        Ok(staged)
    }

    fn record_batch(&mut self) -> Result<Option<Commands>> {
        if self.batch.is_empty() {
            return Ok(None);
        }
        let recorded = self.queue.record(|recorder| {
            let mut unordered_from = 0;
            for (index, transfer) in self.batch.iter().enumerate() {
                if self.batch[unordered_from..index].iter().any(|earlier| earlier.collides_with(transfer)) {
                    recorder.barrier(Barrier::BetweenTransfers);
                    unordered_from = index;
                }
                transfer.record(recorder);
            }
        });
        self.batch.clear();
        // The host has been told that some of those writes are done.
        recorded.map(Some).map_err(|cause| self.device.lose(cause))
    }
}
