//! The devices as this interface names, orders and chooses them.

use std::cmp::Reverse;

use super::invalid;
use crate::error::Result;
use crate::settings::Settings;
use crate::vulkan::{self, Adapter};

#[derive(Clone)]
pub struct Entry {
    pub adapter: Adapter,
    /// The driver's name for it, numbered if an earlier device has the same.
    pub name: String,
    pub memory: u64,
    is_listed: bool,
}

impl Entry {
    pub fn new(adapter: &Adapter) -> Self {
        Self { adapter: adapter.clone(), name: adapter.name.clone(), memory: adapter.memory().total, is_listed: true }
    }
}

/// Every device that the loader knows, best first.
#[derive(Clone)]
pub struct Catalogue {
    entries: Vec<Entry>,
    pub settings: Settings,
}

impl Catalogue {
    pub fn new() -> Result<Self> {
        let (settings, mut adapters) = (Settings::from_env(), Adapter::all()?);
        let cards = vulkan::distinct(&adapters);
        let listed = match settings.visible_devices {
            Some(_) => vulkan::visible(&adapters, &settings),
            None => cards.clone(),
        };
        let is_among = |others: &[Adapter], adapter: &Adapter| others.iter().any(|other| other.index == adapter.index);

        // A card's number depends on no filter, nor on how many drivers the cards before it have.
        adapters.sort_by_key(|adapter| !is_among(&cards, adapter));
        let entry = |(position, adapter): (usize, &Adapter)| {
            let name = match adapters[..position].iter().filter(|earlier| earlier.name == adapter.name).count() {
                0 => adapter.name.clone(),
                twins => format!("{} ({})", adapter.name, twins + 1),
            };
            Entry { name, is_listed: is_among(&listed, adapter), ..Entry::new(adapter) }
        };
        let mut entries: Vec<Entry> = adapters.iter().enumerate().map(entry).collect();
        entries.sort_by_key(|entry| (entry.adapter.kind, Reverse(entry.memory)));
        Ok(Self { entries, settings })
    }

    pub fn available(&self, memory_required: usize) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.is_listed && entry.memory >= memory_required as u64)
    }

    pub fn by_index(&self, index: i32) -> Result<&Entry> {
        let entry = self.entries.iter().find(|entry| Ok(entry.adapter.index) == index.try_into());
        entry.ok_or_else(|| invalid(format!("there is no device with index {index}; {}", self.choices())))
    }

    pub fn by_name(&self, memory_required: usize, name: &str) -> Result<&Entry> {
        let is_named = |entry: &&Entry| {
            ["gpu", entry.adapter.vendor(), entry.name.trim()].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
        };
        self.available(memory_required).find(is_named).ok_or_else(|| {
            invalid(match self.available(0).find(is_named) {
                Some(entry) => format!("{} has {} bytes, of {memory_required} required", entry.name, entry.memory),
                None => format!("no device matches {name:?} (\"gpu\", a vendor or a name); {}", self.choices()),
            })
        })
    }

    fn choices(&self) -> String {
        let describe = |entry: &Entry| format!("{} = {:?}", entry.adapter.index, entry.name);
        let choices: Vec<String> = self.available(0).map(describe).collect();
        if choices.is_empty() { "none is available".into() } else { format!("available: {}", choices.join(", ")) }
    }
}
