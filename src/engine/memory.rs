//! The allocations of an engine, by address. Shaders check nothing, so every range is looked up here first.

use std::sync::Arc;

use super::Placement;
use crate::error::{Error, Result};
use crate::graph::Region;
use crate::vulkan::Buffer;

pub fn region_of(buffer: &Buffer) -> Region {
    Region { address: buffer.address(), bytes: buffer.bytes() }
}

/// A range of one buffer.
#[derive(Clone)]
pub struct Slice {
    pub buffer: Arc<Buffer>,
    pub region: Region,
}

impl Slice {
    pub fn offset(&self) -> u64 {
        self.region.address - self.buffer.address()
    }

    pub fn part(&self, offset: u64, bytes: u64) -> Self {
        Self { buffer: self.buffer.clone(), region: Region { address: self.region.address + offset, bytes } }
    }
}

#[derive(Default)]
pub struct AddressSpace {
    /// In order of address.
    allocations: Vec<(Arc<Buffer>, Placement)>,
}

impl AddressSpace {
    pub fn insert(&mut self, buffer: Arc<Buffer>, placement: Placement) {
        let position = self.allocations.partition_point(|(other, _)| other.address() < buffer.address());
        self.allocations.insert(position, (buffer, placement));
    }

    pub fn remove(&mut self, address: u64) {
        self.allocations.retain(|(buffer, _)| buffer.address() != address);
    }

    /// Fails unless one allocation holds all of `region`.
    pub fn placement(&self, region: Region) -> Result<Placement> {
        Ok(self.find(region)?.1)
    }

    pub fn slice(&self, region: Region) -> Result<Slice> {
        Ok(Slice { buffer: self.find(region)?.0.clone(), region })
    }

    /// Where the device finds this host memory, if it is pinned.
    pub fn pinned(&self, pointer: *const u8, bytes: usize) -> Option<Region> {
        self.allocations.iter().filter(|(_, placement)| *placement == Placement::Host).find_map(|(buffer, _)| {
            let offset = pointer.addr().checked_sub(buffer.mapped()?.addr().get())? as u64;
            let bytes = bytes as u64;
            (offset.checked_add(bytes)? <= buffer.bytes()).then(|| Region { address: buffer.address() + offset, bytes })
        })
    }

    fn find(&self, region: Region) -> Result<&(Arc<Buffer>, Placement)> {
        let Region { address, bytes } = region;
        let up_to = &self.allocations[..self.allocations.partition_point(|(buffer, _)| buffer.address() <= address)];
        match up_to.last() {
            Some(found) if address.checked_add(bytes).is_some() && region_of(&found.0).contains(region) => Ok(found),
            _ => Err(Error::OutOfBounds { address, bytes }),
        }
    }
}
