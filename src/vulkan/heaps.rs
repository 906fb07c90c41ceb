//! Which memory types serve which purpose.

use std::cmp::Reverse;

use ash::vk;
use ash::vk::MemoryPropertyFlags as Flags;

use super::Kind;
use crate::settings::Settings;

const MAPPABLE: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());
const ORDINARY: Flags = Flags::from_raw(MAPPABLE.as_raw() | Flags::DEVICE_LOCAL.as_raw() | Flags::HOST_CACHED.as_raw());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The fastest for shaders. Mapped where that costs nothing.
    Device,
    /// Mapped, and fast for the CPU to read.
    Host,
    /// Small and mapped: the CPU writes it and shaders read it.
    Upload,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryType {
    pub index: u32,
    pub heap: usize,
    pub heap_bytes: u64,
    flags: Flags,
    /// Whether its heap is the small part of a card's memory that the CPU can reach without resizable BAR.
    in_window: bool,
}

impl MemoryType {
    pub fn is_mappable(&self) -> bool {
        self.flags.contains(MAPPABLE)
    }

    pub fn is_cached(&self) -> bool {
        self.flags.contains(Flags::HOST_CACHED)
    }

    fn is_local(&self) -> bool {
        self.flags.contains(Flags::DEVICE_LOCAL)
    }
}

pub struct Heaps {
    types: Vec<MemoryType>,
    /// Whether all memory is the system's, so that any heap will do for tensors.
    unified: bool,
}

impl Heaps {
    pub fn new(properties: &vk::PhysicalDeviceMemoryProperties, kind: Kind) -> Self {
        let describe = |(index, memory): (u32, &vk::MemoryType)| {
            let heap = memory.heap_index as usize;
            let heap_bytes = properties.memory_heaps[heap].size;
            MemoryType { index, heap, heap_bytes, flags: memory.property_flags, in_window: false }
        };
        let all = (0..).zip(properties.memory_types_as_slice()).map(describe);
        let mut types: Vec<_> = all.filter(|memory| ORDINARY.contains(memory.flags)).collect();

        let unified = matches!(kind, Kind::Integrated | Kind::Cpu);
        let hidden = types.iter().filter(|memory| memory.is_local() && !memory.is_mappable());
        let hidden_bytes = hidden.map(|memory| memory.heap_bytes).max().unwrap_or(0);
        for memory in &mut types {
            memory.in_window =
                !unified && memory.is_local() && memory.is_mappable() && memory.heap_bytes < hidden_bytes;
        }
        Self { types, unified }
    }

    /// The number and size of each heap that tensors go to by default.
    pub fn for_tensors(&self) -> impl Iterator<Item = (usize, u64)> {
        (0..vk::MAX_MEMORY_HEAPS).filter_map(|heap| {
            let memory = self.types.iter().find(|memory| memory.heap == heap && self.holds_tensors(memory))?;
            Some((heap, memory.heap_bytes))
        })
    }

    /// The types to try, best first.
    pub fn candidates(&self, purpose: Purpose, settings: &Settings) -> Vec<MemoryType> {
        let mut types = self.types.clone();
        match purpose {
            Purpose::Device => {
                let host_too = settings.host_memory_fallback || settings.prefer_host_memory;
                types.retain(|memory| self.holds_tensors(memory) || (host_too && !memory.is_local()));
                types.sort_by_key(|memory| {
                    let wrong_side = memory.is_local() == settings.prefer_host_memory;
                    (wrong_side, memory.is_mappable() != settings.map_device_memory, Reverse(memory.heap_bytes))
                });
            }
            Purpose::Host => {
                types.retain(|memory| {
                    memory.is_mappable() && (self.unified || !memory.is_local() || memory.is_cached())
                });
                types.sort_by_key(|memory| (!memory.is_cached(), memory.is_local()));
            }
            Purpose::Upload => {
                types.retain(MemoryType::is_mappable);
                types.sort_by_key(|memory| !memory.is_local());
            }
        }
        types
    }

    fn holds_tensors(&self, memory: &MemoryType) -> bool {
        self.unified || (memory.is_local() && !memory.in_window)
    }
}
