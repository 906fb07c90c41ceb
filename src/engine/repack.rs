//! Repacks weights in place into [`Layout::Planar`], and back whenever anything else would see their bytes.

use std::ops::Range;

use super::Placement;
use super::memory::AddressSpace;
use crate::graph::{DType, Graph, Layout, Node, Op, Region, Tensor};
use crate::kernel::{Arguments, Cost, Kernel, Shader, Target};
use crate::ops::{Declined, Emitter};
use crate::plan::Plan;

/// After this many returns to ggml's layout, a tensor stays in it.
const MAX_RESTORATIONS: u8 = 3;
/// The most that passes through scratch memory at a time, besides the sides of one tensor.
const CHUNK_BYTES: u64 = 16 << 20;
const THREADS: u32 = 128;
/// As in `repack.comp`.
const GRAINS_PER_THREAD: u64 = 8;

/// A run of blocks. Tensors of any shape that cover exactly this run share its planar layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Blocks {
    region: Region,
    dtype: DType,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    blocks: Blocks,
    to: Layout,
}

struct Weight {
    blocks: Blocks,
    layout: Layout,
    restorations: u8,
}

/// The tensors that graphs have multiplied by.
#[derive(Default)]
pub struct Weights {
    /// In order of address, and disjoint.
    known: Vec<Weight>,
    /// Memory that others use without asking us.
    pinned: Vec<Region>,
}

/// The blocks of the node's first source, if its kernels could read them planar.
fn planar_source(node: &Node) -> Option<Blocks> {
    let tensor = node.source(0).filter(|_| multiplies(node) || node.op == Op::GetRows)?;
    let fits = tensor.dtype.has_side() && tensor.is_contiguous() && tensor.address.is_multiple_of(16);
    (fits && tensor.elements() > 0).then(|| Blocks { region: tensor.region(), dtype: tensor.dtype })
}

fn multiplies(node: &Node) -> bool {
    matches!(node.op, Op::MatMul { .. } | Op::MatMulId { .. })
}

/// The blocks that the node would gain from having repacked.
fn candidate(node: &Node) -> Option<Blocks> {
    planar_source(node).filter(|_| multiplies(node) && node.source(0).is_some_and(|tensor| tensor.is_weight))
}

impl Weights {
    pub fn planar_count(&self) -> usize {
        self.known.iter().filter(|weight| weight.layout == Layout::Planar).count()
    }

    pub fn forget(&mut self, region: Region) {
        self.known.drain(self.overlapping(region));
        self.pinned.retain(|pinned| !pinned.overlaps(region));
    }

    /// Never repacks anything that overlaps `region`.
    pub fn pin(&mut self, region: Region) {
        if !self.pinned.iter().any(|pinned| pinned.contains(region)) {
            self.pinned.push(region);
        }
    }

    pub fn restorations(&self, region: Region) -> Vec<Change> {
        let planar = self.known[self.overlapping(region)].iter().filter(|weight| weight.layout == Layout::Planar);
        planar.map(|weight| Change { blocks: weight.blocks, to: Layout::Ggml }).collect()
    }

    /// What must be restored before `graph` runs, and what should be repacked.
    pub fn changes_for(&mut self, graph: &Graph, memory: &AddressSpace) -> (Vec<Change>, Vec<Change>) {
        // The host reads its own memory without asking us.
        let on_device = |blocks: &Blocks| memory.placement(blocks.region) == Ok(Placement::Device);
        let candidates: Vec<Blocks> = graph.nodes.iter().filter_map(candidate).filter(on_device).collect();
        candidates.iter().for_each(|&blocks| self.meet(blocks));
        if self.known.is_empty() {
            return Default::default();
        }

        let mut wanted = vec![None; self.known.len()];
        for index in candidates.into_iter().filter_map(|blocks| self.position(blocks)) {
            wanted[index] = Some(Layout::Planar);
        }
        for node in &graph.nodes {
            let reads_planar = planar_source(node).and_then(|blocks| self.position(blocks)).is_some();
            for tensor in node.sources.iter().skip(reads_planar.into()).flatten().chain([&node.dst]) {
                wanted[self.overlapping(tensor.region())].fill(Some(Layout::Ggml));
            }
        }
        let change = |(weight, to): (&Weight, Option<Layout>)| {
            let is_pinned = || self.pinned.iter().any(|pinned| pinned.overlaps(weight.blocks.region));
            let allowed = |to: &Layout| *to == Layout::Ggml || (weight.restorations < MAX_RESTORATIONS && !is_pinned());
            to.filter(|to| *to != weight.layout).filter(allowed).map(|to| Change { blocks: weight.blocks, to })
        };
        self.known.iter().zip(wanted).filter_map(change).partition(|change| change.to == Layout::Ggml)
    }

    /// Records that these changes were made.
    pub fn note(&mut self, changes: &[Change]) {
        self.update(changes, |weight, to| {
            weight.layout = to;
            weight.restorations += u8::from(to == Layout::Ggml);
        });
    }

    /// Never asks for these changes again.
    pub fn give_up(&mut self, changes: &[Change]) {
        self.update(changes, |weight, _| weight.restorations = MAX_RESTORATIONS);
    }

    /// Shows `look` the graph with the layouts that its tensors now have.
    pub fn with_layouts<T>(&self, graph: &mut Graph, look: impl FnOnce(&Graph) -> T) -> T {
        let layout = |node: &Node| Some(self.known[self.position(planar_source(node)?)?].layout);
        let mut layouts: Vec<(usize, Layout)> =
            graph.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, layout(node)?))).collect();
        let mut swap = |graph: &mut Graph| {
            for (index, layout) in &mut layouts {
                if let Some(Tensor { layout: own, .. }) = &mut graph.nodes[*index].sources[0] {
                    std::mem::swap(own, layout);
                }
            }
        };
        swap(graph);
        let seen = look(graph);
        swap(graph);
        seen
    }

    /// Adds `blocks` in place of whatever was there, unless that is repacked.
    fn meet(&mut self, blocks: Blocks) {
        let others = self.overlapping(blocks.region);
        let old = &self.known[others.clone()];
        if old.iter().all(|weight| weight.layout == Layout::Ggml && weight.blocks != blocks) {
            let restorations = old.iter().map(|weight| weight.restorations).max().unwrap_or(0);
            self.known.splice(others, [Weight { blocks, layout: Layout::Ggml, restorations }]);
        }
    }

    fn update(&mut self, changes: &[Change], update: impl Fn(&mut Weight, Layout)) {
        for change in changes {
            if let Some(index) = self.position(change.blocks) {
                update(&mut self.known[index], change.to);
            }
        }
    }

    fn position(&self, blocks: Blocks) -> Option<usize> {
        self.overlapping(blocks.region).find(|&index| self.known[index].blocks == blocks)
    }

    fn overlapping(&self, region: Region) -> Range<usize> {
        let first = self.known.partition_point(|weight| weight.blocks.region.end() <= region.address);
        first..first + self.known[first..].iter().take_while(|weight| weight.blocks.region.overlaps(region)).count()
    }
}

/// Equally spaced items in memory.
#[derive(Clone, Copy)]
struct Items {
    address: u64,
    stride: u64,
}

impl Items {
    fn skip(self, count: u64) -> Self {
        Self { address: self.address + count * self.stride, ..self }
    }
}

/// The dispatches that make `changes`. All share one temporary, so they take turns.
pub fn plan(changes: &[Change], target: &Target) -> Result<Plan, Declined> {
    let mut out = Emitter::new(target);
    let most = |bytes: fn(&Blocks) -> u64| changes.iter().map(|change| bytes(&change.blocks)).max().unwrap_or(0);
    let chunk = out.temporaries.reserve(most(|blocks| blocks.region.bytes).min(CHUNK_BYTES)).address;
    let sides = out.temporaries.reserve(most(|blocks| blocks.count() * blocks.side_bytes())).address;
    for change in changes {
        change.blocks.rearrange(change.to, chunk, sides, &mut out)?;
    }
    Ok(Plan::schedule(out))
}

impl Blocks {
    fn count(&self) -> u64 {
        self.region.bytes / u64::from(self.dtype.storage().block_bytes)
    }

    fn side_bytes(&self) -> u64 {
        u64::from(self.dtype.storage().block_bytes - self.dtype.storage().body_bytes)
    }

    /// Sets the sides aside, moves the bodies a chunk at a time, and puts the sides in their new place. Bodies move
    /// down when packed and up when restored, so the order of the chunks keeps any from being overwritten early.
    fn rearrange(&self, to: Layout, chunk: u64, sides: u64, out: &mut Emitter) -> Result<(), Declined> {
        let storage = self.dtype.storage();
        let [block, body, body_at] = [storage.block_bytes, storage.body_bytes, storage.body_at].map(u64::from);
        let (start, count, side) = (self.region.address, self.count(), self.side_bytes());
        let packing = to == Layout::Planar;
        let old_and_new = |interleaved: u64, planar: Items| {
            let interleaved = Items { address: start + interleaved, stride: block };
            if packing { (interleaved, planar) } else { (planar, interleaved) }
        };
        let (old_bodies, new_bodies) = old_and_new(body_at, Items { address: start, stride: body });
        let chunk = Items { address: chunk, stride: body };
        // A side is the bytes before the body, then those after it.
        let side_parts =
            [(0, 0, body_at), (body_at + body, body_at, side - body_at)].map(|(in_block, in_side, bytes)| {
                let (old, new) = old_and_new(in_block, Items { address: start + count * body + in_side, stride: side });
                (old, Items { address: sides + in_side, stride: side }, new, bytes)
            });

        side_parts.iter().try_for_each(|&(old, aside, _, bytes)| move_items(old, aside, bytes, count, out))?;
        let step = CHUNK_BYTES / body;
        let chunks = count.div_ceil(step);
        for first in (0..chunks).map(|n| step * if packing { n } else { chunks - 1 - n }) {
            let length = step.min(count - first);
            move_items(old_bodies.skip(first), chunk, body, length, out)?;
            move_items(chunk, new_bodies.skip(first), body, length, out)?;
        }
        side_parts.iter().try_for_each(|&(_, aside, new, bytes)| move_items(aside, new, bytes, count, out))
    }
}

fn move_items(from: Items, to: Items, item_bytes: u64, count: u64, out: &mut Emitter) -> Result<(), Declined> {
    let grain: u32 = match (from.address | from.stride | to.address | to.stride | item_bytes).trailing_zeros() {
        4.. => 16,
        power => 1 << power.min(2),
    };
    let grains_per_item = item_bytes as u32 / grain;
    let grains = count * u64::from(grains_per_item);
    let region = |items: Items| Region { address: items.address, bytes: (count - 1) * items.stride + item_bytes };
    let arguments = Arguments::new().reads(region(from)).writes(region(to)).uints([from.stride, to.stride, grains]);
    let kernel = Kernel::new(Shader::Repack, THREADS).with(grain).with(grains_per_item);
    let cost = Cost { bytes: 2 * count * item_bytes, flops: 0 };
    out.dispatch_costing(cost, kernel, grains.div_ceil(GRAINS_PER_THREAD * u64::from(THREADS)), arguments)
}
