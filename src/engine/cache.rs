//! The graphs that have run lately, each with its recording.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::recording::Recording;
use crate::graph::Graph;

/// A model whose experts stay on the CPU brings a hundred or so small graphs for each token.
const MAX_GRAPHS: usize = 512;
const MAX_NODES: usize = 16_384;

/// A graph with its hash, which is slow to take and makes comparing fast.
#[derive(PartialEq)]
pub struct Key {
    hash: u64,
    pub graph: Graph,
}

impl Key {
    pub fn new(graph: Graph) -> Self {
        Self { hash: FxBuildHasher.hash_one(&graph), graph }
    }
}

pub struct Entry {
    /// The host's latest name for the graph.
    pub id: Option<u64>,
    pub key: Key,
    pub recording: Recording,
}

#[derive(Default)]
pub struct PlanCache {
    /// The most recently used last. Boxed, since every use moves those after it.
    #[allow(clippy::vec_box)]
    entries: Vec<Box<Entry>>,
    nodes: usize,
}

impl PlanCache {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn take(&mut self, wanted: impl Fn(&Entry) -> bool) -> Option<Box<Entry>> {
        let position = self.entries.iter().rposition(|entry| wanted(entry))?;
        Some(self.remove(position))
    }

    pub fn put(&mut self, entry: Box<Entry>) {
        self.nodes += entry.key.graph.nodes.len();
        self.entries.push(entry);
    }

    /// The least recently used entry, while there are too many. The newest always stays.
    pub fn take_excess(&mut self) -> Option<Box<Entry>> {
        (self.entries.len() > MAX_GRAPHS || (self.nodes > MAX_NODES && self.entries.len() > 1)).then(|| self.remove(0))
    }

    fn remove(&mut self, position: usize) -> Box<Entry> {
        let entry = self.entries.remove(position);
        self.nodes -= entry.key.graph.nodes.len();
        entry
    }
}
