//! Gives a sketch's values memory as ggml's allocator does: each reuses that of values whose last reader is past.

use ggml_vk::engine::Placement;
use ggml_vk::graph::{Graph, Node, Op, Region, Tensor};

use crate::builder::{Role, Sketch, owner};
use crate::support::Rig;

pub struct Placed {
    pub graph: Graph,
    pub values: Vec<(Role, Tensor)>,
}

fn tensors(node: &Node) -> impl Iterator<Item = &Tensor> {
    node.sources.iter().flatten().chain([&node.dst])
}

pub fn place(sketch: &Sketch, rig: &mut Rig) -> Placed {
    let offsets = offsets(sketch);
    let ends = sketch.values.iter().zip(&offsets).map(|((_, value), offset)| offset + value.region().bytes);
    let memory = rig.engine.allocate(ends.max().unwrap(), Placement::Device).unwrap();
    rig.engine.fill(memory.region(), 0xff).unwrap();

    let moved = |tensor: &Tensor| {
        let within = tensor.address - sketch.values[owner(tensor)].1.address;
        Tensor { address: memory.address() + offsets[owner(tensor)] + within, ..*tensor }
    };
    let node = |node: &Node| Node {
        op: node.op,
        dst: moved(&node.dst),
        sources: node.sources.iter().map(|source| source.as_ref().map(moved)).collect(),
        observable: sketch.values[owner(&node.dst)].0 != Role::Hidden,
    };
    let graph = Graph { nodes: sketch.nodes.iter().map(node).collect() };
    let values = sketch.values.iter().map(|(role, value)| (*role, moved(value))).collect();
    rig.allocations.push(memory);
    Placed { graph, values }
}

fn offsets(sketch: &Sketch) -> Vec<u64> {
    let mut last_use = vec![0; sketch.values.len()];
    for (step, node) in sketch.nodes.iter().enumerate() {
        tensors(node).for_each(|tensor| last_use[owner(tensor)] = step);
    }
    let dies_at = |value: usize, step| last_use[value] == step && sketch.values[value].0.is_transient();

    let mut heap = Heap { offsets: vec![None; sketch.values.len()], live: Vec::new() };
    for (value, (role, tensor)) in sketch.values.iter().enumerate() {
        if !matches!(role, Role::Hidden | Role::Output) {
            heap.allocate(value, tensor.region().bytes);
        }
    }
    for (step, node) in sketch.nodes.iter().enumerate() {
        let value = owner(&node.dst);
        let can_give_way = |source: &&Tensor| {
            let is_only_view =
                node.sources.iter().flatten().all(|other| owner(other) != owner(source) || other == *source);
            let is_twin = **source == sketch.values[owner(source)].1
                && Tensor { address: node.dst.address, ..**source } == node.dst;
            works_in_place(node.op) && is_twin && is_only_view && dies_at(owner(source), step)
        };
        match node.sources.iter().flatten().find(can_give_way) {
            _ if heap.offsets[value].is_some() => {}
            Some(source) => heap.hand_over(owner(source), value),
            None => heap.allocate(value, node.dst.region().bytes),
        }
        heap.live.retain(|&(value, _)| !dies_at(value, step));
    }
    heap.offsets.into_iter().map(Option::unwrap).collect()
}

fn works_in_place(op: Op) -> bool {
    matches!(op, Op::Binary(_) | Op::Unary(_) | Op::Scale { .. } | Op::Norm { .. } | Op::Rope(_) | Op::SoftMax { .. })
}

struct Heap {
    offsets: Vec<Option<u64>>,
    live: Vec<(usize, Region)>,
}

impl Heap {
    fn allocate(&mut self, value: usize, bytes: u64) {
        let gaps = self.live.iter().map(|(_, region)| region.end().next_multiple_of(64)).chain([0]);
        let is_free = |&address: &u64| self.live.iter().all(|(_, other)| !other.overlaps(Region { address, bytes }));
        let address = gaps.filter(is_free).min().unwrap();
        self.offsets[value] = Some(address);
        self.live.push((value, Region { address, bytes }));
    }

    fn hand_over(&mut self, from: usize, to: usize) {
        self.offsets[to] = self.offsets[from];
        self.live.iter_mut().filter(|(value, _)| *value == from).for_each(|(value, _)| *value = to);
    }
}
