//! Merges nodes into fewer kernels, by data flow.
//!
//! A merged step stands where its last node stood. So no write moves, and the one thing to check is that what the
//! earlier nodes read is still there by then.

mod blend;
mod cache;
mod chains;
mod router;
mod scale;

use rustc_hash::FxHashMap;

use super::flow::{Flow, written_by};
use super::resize::{Batch, Matrix};
use crate::graph::{Binary, Graph, Node, Norm, Op, SequenceOp, Tensor};
use crate::kernel::Target;
use crate::ops::attention::Attention;
use crate::ops::experts::{Blend, Choice};
use crate::ops::product::{InputNorm, Product, Stage};
use crate::ops::rows::RowTransform;
use crate::ops::{self, Declined, Emitter, Gate, SlidingWindow, has_f32x4_rows};

/// Nodes further apart are not merged, which keeps planning linear.
const REACH: usize = 64;

/// What runs in a node's place.
#[derive(Clone, Debug)]
pub enum Step {
    /// The node itself.
    Alone,
    /// Nothing: another step does its work.
    Merged,
    /// Another node, with the same result.
    Rewritten(Box<Node>),
    Product(Box<Product>),
    Rows(Box<RowTransform>),
    Attention(Box<Attention>),
    Choice(Box<Choice>),
    Blend(Box<Blend>),
    Window(Box<SlidingWindow>),
    Gate(Box<Gate>),
}

impl Step {
    pub fn of(node: &Node) -> Self {
        let step = match node.op {
            _ if ops::is_idle(node) != Ok(false) => return Self::Alone,
            Op::MatMul { .. } | Op::MatMulId { .. } => Product::of(node).map(|product| Self::Product(product.into())),
            Op::Norm { .. } | Op::Rope(_) => RowTransform::of(node).map(|rows| Self::Rows(rows.into())),
            Op::Sequence(SequenceOp::SlideWindow) => SlidingWindow::of(node).map(|window| Self::Window(window.into())),
            _ => return Self::Alone,
        };
        step.unwrap_or(Self::Alone)
    }

    pub fn emit(&self, node: &Node, out: &mut Emitter) -> Result<(), Declined> {
        match self {
            Self::Alone => ops::emit(node, out),
            Self::Merged => Ok(()),
            Self::Rewritten(node) => ops::emit(node, out),
            Self::Product(product) => product.emit(out),
            Self::Rows(rows) => rows.emit(out),
            Self::Attention(attention) => attention.emit(out),
            Self::Choice(choice) => choice.emit(out),
            Self::Blend(blend) => blend.emit(out),
            Self::Window(window) => window.emit(out),
            Self::Gate(gate) => gate.emit(out),
        }
    }

    fn inputs(&self) -> Vec<&Tensor> {
        match self {
            Self::Alone | Self::Merged | Self::Rewritten(_) | Self::Attention(_) | Self::Choice(_) => Vec::new(),
            Self::Product(product) => product.operands().chain([&product.activations]).collect(),
            Self::Rows(rows) => rows.inputs().collect(),
            Self::Blend(blend) => blend.inputs().collect(),
            Self::Window(window) => window.inputs().collect(),
            Self::Gate(gate) => vec![&gate.argument, &gate.factor],
        }
    }

    /// Whether the kernel could overwrite something that it has yet to read. An input that is read only by the
    /// invocation that replaces it is safe.
    fn races_with_itself(&self) -> bool {
        let races = |dst: &Tensor, inputs: &mut dyn Iterator<Item = &Tensor>, elementwise: &[Option<&Tensor>]| {
            let is_safe =
                |input: &Tensor| input == dst && elementwise.iter().flatten().any(|&own| std::ptr::eq(own, input));
            inputs.filter(|input| input.region().overlaps(dst.region())).any(|input| !is_safe(input))
        };
        match self {
            Self::Product(product) => {
                let addends = [&product.addend, &product.second_addend].map(Option::as_ref);
                races(&product.dst, &mut product.operands(), if product.dst_numbers.is_none() { &addends } else { &[] })
            }
            Self::Rows(rows) => {
                let own = [Some(&rows.source), rows.factors.as_ref(), rows.addends.as_ref()];
                races(&rows.dst, &mut rows.inputs(), if rows.dst_numbers.is_none() { &own } else { &[] })
            }
            Self::Blend(blend) => races(&blend.dst, &mut blend.inputs(), &[blend.addend.as_ref()]),
            Self::Window(window) => races(&window.dst, &mut window.inputs(), &[]),
            Self::Gate(gate) => {
                let own = [&gate.argument, &gate.factor];
                races(&gate.dst, &mut own.into_iter(), &own.map(Some))
            }
            Self::Alone | Self::Merged | Self::Rewritten(_) | Self::Attention(_) | Self::Choice(_) => false,
        }
    }
}

struct Fuser<'a> {
    nodes: &'a [Node],
    flow: &'a Flow,
    target: &'a Target,
    as_if: Option<Batch>,
    steps: Vec<Step>,
    /// For a merged node, the later one that took it in.
    merged_into: Vec<usize>,
}

/// A step for each node. For a rehearsal, they may be merged `as_if` the graph were for another batch.
pub fn steps(graph: &Graph, flow: &Flow, target: &Target, as_if: Option<Batch>) -> Vec<Step> {
    let nodes = graph.nodes.as_slice();
    let mut steps: Vec<Step> = nodes.iter().map(Step::of).collect();
    router::keep_scores_exact(&mut steps, nodes, flow);
    share_stages(&mut steps, flow);
    let mut fuser = Fuser { nodes, flow, target, as_if, steps, merged_into: (0..nodes.len()).collect() };
    // First, or the products would take the cache writes.
    (0..nodes.len()).for_each(|index| _ = fuser.merge_arrivals(index));
    for index in 0..nodes.len() {
        fuser.merge_router(index);
        fuser.merge_blend(index);
        fuser.merge_scale(index);
        fuser.merge_gate(index);
        fuser.bypass_concatenation(index);
        fuser.extend_chain(index);
    }
    (0..nodes.len()).for_each(|index| _ = fuser.merge_norm(index));
    fuser.steps
}

impl Fuser<'_> {
    /// Whether no step between `from` and `to`, other than `ignored`, writes to any of `inputs`.
    fn unchanged(&self, inputs: &[&Tensor], from: usize, to: usize, ignored: &[usize]) -> bool {
        // A merged SET_ROWS still writes, only later.
        let writes = |index: usize| !matches!(self.steps[index], Step::Merged) || self.nodes[index].op == Op::SetRows;
        let running = (from + 1..to).filter(|index| writes(*index) && !ignored.contains(index));
        let mut written = running.flat_map(|index| written_by(&self.nodes[index]));
        to - from <= REACH && !written.any(|region| inputs.iter().any(|input| input.region().overlaps(region)))
    }

    /// Puts `step` at `index` in place of the `earlier` steps, if that is safe.
    fn replace(&mut self, earlier: &[usize], index: usize, step: Step) -> Option<()> {
        let reads_hold = earlier.iter().all(|&from| self.unchanged(&self.steps[from].inputs(), from, index, earlier));
        (reads_hold && !step.races_with_itself()).then_some(())?;
        for &from in earlier {
            (self.steps[from], self.merged_into[from]) = (Step::Merged, index);
        }
        self.steps[index] = step;
        Some(())
    }

    /// The step that makes a source for this node alone.
    fn own_producer(&self, index: usize, source: usize) -> Option<usize> {
        self.flow.producer(index, source).filter(|&producer| self.flow.only_reader(producer) == Some(index))
    }

    /// Lets the step that makes one of a node's sources do the node's work too.
    fn extend_chain(&mut self, index: usize) -> Option<()> {
        let node = &self.nodes[index];
        let open = matches!(self.steps[index], Step::Alone) || matches!(node.op, Op::Rope(_));
        (open && ops::is_idle(node) == Ok(false)).then_some(())?;
        (0..node.sources.len().min(2)).find_map(|source| {
            let producer = self.own_producer(index, source)?;
            let step = match &self.steps[producer] {
                Step::Product(product) => Step::Product(chains::extend_product(product, node, source)?.into()),
                Step::Rows(rows) => Step::Rows(chains::extend_rows(rows, node, source)?.into()),
                Step::Blend(blend) => Step::Blend(chains::extend_blend(blend, node, source)?.into()),
                Step::Window(window) => Step::Window(chains::extend_window(window, node, source)?.into()),
                Step::Alone => {
                    let gate = chains::gate(&self.nodes[producer], node, source)?;
                    self.unchanged(&[&gate.argument], producer, index, &[]).then(|| Step::Gate(gate.into()))?
                }
                _ => return None,
            };
            self.replace(&[producer], index, step)
        })
    }

    /// Makes one product of the two that a node combines as gate and up.
    fn merge_gate(&mut self, index: usize) -> Option<()> {
        matches!(self.nodes[index].op, Op::Glu { .. } | Op::Binary(Binary::Mul)).then_some(())?;
        let earlier = [self.own_producer(index, 0)?, self.own_producer(index, 1)?];
        let [Step::Product(first), Step::Product(second)] = earlier.map(|producer| &self.steps[producer]) else {
            return None;
        };
        let product = chains::gated([first, second], &self.nodes[index])?;
        self.replace(&earlier, index, Step::Product(product.into()))
    }

    /// Lets a single token's window read the two sources of the CONCAT before it, and so not wait for that. It still
    /// runs, for the copy that saves the window.
    fn bypass_concatenation(&mut self, index: usize) -> Option<()> {
        let Step::Window(window) = &self.steps[index] else { return None };
        let joining = self.flow.producer(index, 0)?;
        let node = &self.nodes[joining];
        (node.op == Op::Concat { axis: 0 }).then_some(())?;
        let window = window.with_sources_apart(node)?;
        let unchanged = self.unchanged(&Vec::from_iter(window.inputs()), joining, index, &[]);
        unchanged.then(|| self.replace(&[], index, Step::Window(window.into())))?
    }

    /// Drops an RMS norm whose readers are all products that can apply it themselves.
    fn merge_norm(&mut self, index: usize) -> Option<()> {
        let Step::Rows(rows) = &self.steps[index] else { return None };
        let RowTransform { source, norm: Some((Norm::Rms, epsilon)), factors, dst, .. } = **rows else { return None };
        matches!(**rows, RowTransform { scale: None, addends: None, rotation: None, dst_numbers: None, .. })
            .then_some(())?;
        let simple = |tensor: &Tensor| has_f32x4_rows(tensor) && tensor.is_contiguous();
        (simple(&source) && simple(&dst) && factors.is_none_or(|row| simple(&row) && row.rows() == 1)).then_some(())?;

        let mut products = Vec::new();
        for &reader in self.flow.only_readers(index)? {
            let home = std::iter::successors(Some(reader), |&at| Some(self.merged_into[at]).filter(|&next| next != at))
                .last()?;
            let Step::Product(product) = &self.steps[home] else { return None };
            let activations = product.activations;
            let whole = chains::is_all_of(&activations, &dst) && activations.shape[0] == dst.shape[0];
            let only_use = self.flow.producer(reader, 1) == Some(index)
                && product.norm.is_none()
                && !product.operands().any(|operand| operand.region().overlaps(dst.region()));
            let product = Product {
                activations: Tensor { address: source.address, ..activations },
                norm: Some(InputNorm { epsilon, weights: factors }),
                ..Product::clone(product)
            };
            let resized = self.as_if.map(|batch| batch.product(&product, Matrix::Weights));
            (whole && only_use && resized.as_ref().unwrap_or(&product).can_normalise(self.target)).then_some(())?;
            let step = Step::Product(product.into());
            (self.unchanged(&self.steps[index].inputs(), index, home, &[]) && !step.races_with_itself())
                .then_some(())?;
            products.push((home, step));
        }
        products.into_iter().for_each(|(home, step)| self.steps[home] = step);
        self.steps[index] = Step::Merged;
        Some(())
    }
}

/// Tells the products of the same activations how much work they make together.
fn share_stages(steps: &mut [Step], flow: &Flow) {
    let mut siblings = FxHashMap::<_, Vec<&mut Product>>::default();
    for (index, step) in steps.iter_mut().enumerate() {
        if let Step::Product(product) = step {
            let activations = (flow.producer(index, 1), product.activations.address, product.routing.is_some());
            let side_by_side = siblings.entry(activations).or_default();
            // One that writes where another does must wait for it, and then has the device to itself.
            if !side_by_side.iter().any(|other| other.dst.region().overlaps(product.dst.region())) {
                side_by_side.push(product);
            }
        }
    }
    siblings.into_values().for_each(Stage::share);
}
