//! Finds the kernels that a language model's graph would need for any other number of tokens, at any depth of its
//! cache. It knows no rule by which they are chosen: it fuses the graph again, and rehearses resized steps.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::Flow;
use super::fuse::{self, Step};
use super::resize::{Batch, Matrix};
use crate::graph::{Graph, Node, Op, Region};
use crate::kernel::{Kernel, Target};
use crate::ops::attention::Attention;
use crate::ops::{self, Declined, Emitter, Temporaries, rehearse};

const MOST_TOKENS: u64 = 4096;
/// The tokens of a batch whose logits are wanted: one for each chat that a server runs at once.
const MOST_OUTPUTS: u64 = 8;
/// llama.cpp shows attention a multiple of this many cells.
const CELL_STEP: u64 = 256;
const MOST_CELLS: u64 = 1 << 18;
/// For each result, whatever size it is given.
const ROOM_BYTES: u64 = 1 << 40;

type Kernels = FxHashSet<Kernel>;

/// None for a graph of any other kind, whose sizes seldom change.
pub fn foresee(graph: &Graph, target: &Target) -> Kernels {
    let Some(model) = Model::of(graph, target) else { return Kernels::default() };
    let mut kernels = Kernels::from_iter(target.handover.then(|| super::clearing(Region::default()).kernel));
    let merged = |steps: &[Step]| Vec::from_iter(steps.iter().map(|step| matches!(step, Step::Merged)));
    let lengths = Vec::from_iter(1..=MOST_TOKENS);
    let mut left = lengths.as_slice();
    while let [shortest, longer @ ..] = left {
        let steps = model.steps(*shortest);
        // A way of merging that a longer batch gives up never comes back.
        let alike = longer.partition_point(|&tokens| merged(&model.steps(tokens)) == merged(&steps));
        kernels.extend(model.rehearse(&steps, *shortest..=shortest + alike as u64));
        left = &longer[alike..];
    }
    kernels
}

/// The kernels `at` each size in a range. It strides from a size to the `next`, and looks between two sizes only if
/// their kernels differ.
fn sweep(sizes: RangeInclusive<u64>, next: fn(u64) -> u64, at: impl Fn(u64) -> Kernels) -> Kernels {
    let (mut size, mut last, mut all) = (*sizes.start(), None, Kernels::default());
    let mut ahead = Vec::from_iter((!sizes.is_empty()).then(|| (size, at(size))));
    while let Some((further, kernels)) = ahead.pop() {
        if further > size + 1 && last.as_ref() != Some(&kernels) {
            let middle = size.midpoint(further);
            ahead.extend([(further, kernels), (middle, at(middle))]);
            continue;
        }
        all.extend(kernels.iter().cloned());
        (size, last) = (further, Some(kernels));
        if ahead.is_empty() && size < *sizes.end() {
            let further = next(size).min(*sizes.end());
            ahead.push((further, at(further)));
        }
    }
    all
}

/// Short batches go through several tiles and may come back to the first, so none of them is left out.
fn next_length(tokens: u64) -> u64 {
    tokens + if tokens < 32 { 1 } else { tokens / 8 }
}

/// What a step's kernels depend on, besides what is handed over.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Varies {
    Never,
    WithOutputs,
    WithTokens,
    WithTokensAndCells,
}

struct Model<'a> {
    /// With all private results moved, as they are in short batches.
    graph: Graph,
    flow: Flow,
    target: &'a Target,
    /// By address, the caches that products multiply by.
    caches: FxHashMap<u64, Matrix>,
    /// The node that picks the tokens whose logits are wanted. Those behind it see no others.
    picking: usize,
}

impl<'a> Model<'a> {
    fn of(graph: &Graph, target: &'a Target) -> Option<Self> {
        let nodes = &graph.nodes;
        let multiplies = |node: &Node| matches!(node.op, Op::MatMul { .. } | Op::MatMulId { .. });
        nodes.iter().find(|node| multiplies(node) && node.source(0).is_some_and(|matrix| matrix.is_weight))?;
        let last_layer = nodes.iter().rposition(|node| matches!(node.op, Op::SetRows | Op::Rope(_)))?;
        let picks = |node: &Node| node.op == Op::GetRows && node.source(0).is_some_and(|rows| rows.shape[2] == 1);
        let picking = (last_layer..nodes.len()).find(|&index| picks(&nodes[index])).unwrap_or(nodes.len());

        let (mut graph, mut flow, mut temporaries) = (graph.clone(), Flow::of(graph), Temporaries::default());
        if target.fusion {
            flow.move_results(&mut graph, |_| Some(temporaries.reserve(ROOM_BYTES).address));
        }
        let maker = |index, source| flow.producer(index, source).map(|producer| nodes[producer].op);
        let reading_caches = (0..nodes.len()).filter(|&at| multiplies(&nodes[at]) && maker(at, 0) == Some(Op::SetRows));
        let caches = reading_caches.filter_map(|index| {
            let weighs = matches!(maker(index, 1), Some(Op::SoftMax { .. }));
            Some((nodes[index].source(0)?.address, if weighs { Matrix::TransposedValues } else { Matrix::Keys }))
        });
        Some(Self { caches: caches.collect(), graph, flow, target, picking })
    }

    /// With attention always as a step, so that it can be resized.
    fn steps(&self, tokens: u64) -> Vec<Step> {
        let nodes = &self.graph.nodes;
        let mut steps = match self.target.fusion {
            true => fuse::steps(&self.graph, &self.flow, self.target, Some(Batch { tokens, cells: CELL_STEP })),
            false => nodes.iter().map(Step::of).collect(),
        };
        for (step, node) in steps.iter_mut().zip(nodes) {
            if let (Step::Alone, Ok(attention), Ok(false)) = (&step, Attention::of(node), ops::is_idle(node)) {
                *step = Step::Attention(attention.into());
            }
        }
        steps
    }

    fn rehearse(&self, steps: &[Step], lengths: RangeInclusive<u64>) -> Kernels {
        let (mut seen, mut kernels) = (FxHashSet::default(), Kernels::default());
        for (index, step) in steps.iter().enumerate() {
            let varies = self.varies(index, step);
            let dispatches = |batch, small| rehearse(self.target, small, |out| self.emit(index, step, batch, out));

            // Layers repeat: one step speaks for all that differ from it in their addresses alone.
            let sample = dispatches(Batch { tokens: *lengths.start(), cells: CELL_STEP }, Some(true));
            let likeness = Vec::from_iter(sample.into_iter().map(|mut dispatch| {
                dispatch.arguments.relocate(|_| 0);
                (dispatch.kernel, dispatch.arguments.bytes().to_vec())
            }));
            let stage = if let Step::Product(product) = step { Some(product.stage) } else { None };
            if !seen.insert((varies, likeness, stage)) {
                continue;
            }

            let at = |tokens, cells, small| -> Kernels {
                dispatches(Batch { tokens, cells }, small).into_iter().map(|dispatch| dispatch.kernel).collect()
            };
            let at_any_depth = |tokens: u64| {
                let depths = tokens.div_ceil(CELL_STEP)..=MOST_CELLS / CELL_STEP;
                sweep(depths, |depth| 2 * depth, |depth| at(tokens, depth * CELL_STEP, None))
            };
            let outputs = *lengths.start()..=MOST_OUTPUTS.min(*lengths.end());
            kernels.extend(match varies {
                Varies::Never => &at(0, 0, Some(false)) | &at(0, 0, Some(true)),
                Varies::WithOutputs => sweep(outputs, next_length, |tokens| at(tokens, 0, None)),
                Varies::WithTokens => sweep(lengths.clone(), next_length, |tokens| at(tokens, 0, None)),
                Varies::WithTokensAndCells => sweep(lengths.clone(), next_length, at_any_depth),
            });
        }
        kernels
    }

    fn varies(&self, index: usize, step: &Step) -> Varies {
        let node = &self.graph.nodes[index];
        match step {
            Step::Product(product) if self.caches.contains_key(&product.weights.address) => Varies::WithTokensAndCells,
            // Some hosts warm up by sending each token to every expert.
            Step::Product(product) if product.routing.is_some_and(|to| to.shape[0] == product.weights.shape[2]) => {
                Varies::Never
            }
            Step::Product(product) if product.weights.is_weight && index > self.picking => Varies::WithOutputs,
            Step::Product(product) if product.weights.is_weight => Varies::WithTokens,
            Step::Attention(_) => Varies::WithTokensAndCells,
            Step::Alone if matches!(node.op, Op::SoftMax { .. }) && node.source(1).is_some() => {
                Varies::WithTokensAndCells
            }
            Step::Alone if matches!(node.op, Op::SoftMax { .. }) => Varies::WithTokens,
            _ => Varies::Never,
        }
    }

    fn emit(&self, index: usize, step: &Step, batch: Batch, out: &mut Emitter) -> Result<(), Declined> {
        let node = &self.graph.nodes[index];
        match step {
            _ if self.varies(index, step) == Varies::Never => step.emit(node, out),
            Step::Product(product) => {
                let matrix = self.caches.get(&product.weights.address).copied().unwrap_or(Matrix::Weights);
                batch.product(product, matrix).emit(out)
            }
            Step::Attention(attention) => {
                let mut attention = batch.attention(attention);
                attention.arrivals = attention.arrivals.filter(|_| attention.can_take_arrivals(self.target));
                attention.emit(out)
            }
            _ => ops::emit(&batch.soft_max(node), out),
        }
    }
}
