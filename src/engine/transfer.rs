//! Chooses the way for each read, write, fill and copy. Each returns the ticket after which the host sees its effect.

use super::Placement;
use super::executor::Executor;
use super::memory::Slice;
use super::stream::Transfer;
use crate::error::Result;
use crate::graph::Region;
use crate::vulkan::{Kind, Ticket};

/// Up to this size the CPU copies faster than a submission can make its round trip.
const SMALL_BYTES: usize = 128 << 10;

impl Executor {
    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<Ticket> {
        let region = Region { address, bytes: data.len() as u64 };
        let Some(to) = self.expose(region)? else { return Ok(Ticket::default()) };
        let (small, running) = (data.len() <= SMALL_BYTES, self.stream.is_running()?);
        // Running work may be about to write the pinned source.
        if (running || !small)
            && let Some(from) = self.memory.pinned(data.as_ptr(), data.len())
        {
            return self.copy(from, address);
        }
        // A card fetches much data faster than the CPU can send it, and keeps its clocks up while a model loads.
        let on_host = self.memory.placement(region)? == Placement::Host;
        let worth_waiting = on_host || (!small && self.device.adapter.kind != Kind::Discrete);
        if to.buffer.mapped().is_some() && (worth_waiting || (small && !running && !self.stream.has_batch())) {
            self.stream.finish()?;
            to.buffer.write(to.offset(), data);
        } else {
            self.stream.upload(&to, data)?;
        }
        Ok(Ticket::default())
    }

    pub fn read(&mut self, address: u64, data: &mut [u8]) -> Result<Ticket> {
        let region = Region { address, bytes: data.len() as u64 };
        if let Some(to) = self.memory.pinned(data.as_ptr(), data.len()) {
            return self.copy(region, to.address);
        }
        match self.expose(region)? {
            Some(from) if from.buffer.is_readable() => {
                self.stream.finish()?;
                from.buffer.read(from.offset(), data);
            }
            Some(from) => self.stream.download(&from, data)?,
            None => {}
        }
        Ok(Ticket::default())
    }

    pub fn fill(&mut self, region: Region, value: u8) -> Result<Ticket> {
        let Some(to) = self.expose(region)? else { return Ok(Ticket::default()) };
        let head = (region.address.wrapping_neg() % 4).min(region.bytes);
        let tail = (region.bytes - head) % 4;
        for (offset, bytes) in [(0, head), (region.bytes - tail, tail)] {
            self.stream.upload(&to.part(offset, bytes), &[value; 3][..bytes as usize])?;
        }
        if head + tail < region.bytes {
            self.stream.push(Transfer::Fill { to: to.part(head, region.bytes - head - tail), value })?;
        }
        self.stream.flush()
    }

    pub fn copy(&mut self, from: Region, to: u64) -> Result<Ticket> {
        let to = Region { address: to, ..from };
        let (Some(from), Some(to)) = (self.expose(from)?, self.expose(to)?) else { return Ok(Ticket::default()) };
        if !from.region.overlaps(to.region) {
            self.stream.push(Transfer::Copy { from, to: to.clone() })?;
        } else if from.region != to.region {
            // Vulkan cannot copy between overlapping ranges.
            let mut data = vec![0; from.region.bytes as usize];
            self.stream.download(&from, &mut data)?;
            self.stream.upload(&to, &data)?;
        }
        let ticket = self.stream.flush()?;
        if self.memory.placement(to.region)? == Placement::Host {
            self.stream.promise(to, ticket);
        }
        Ok(ticket)
    }

    /// Checks a range and puts it in ggml's layout. None if it is empty.
    fn expose(&mut self, region: Region) -> Result<Option<Slice>> {
        if region.bytes == 0 {
            return Ok(None);
        }
        let slice = self.memory.slice(region)?;
        self.restore(region)?;
        Ok(Some(slice))
    }
}
