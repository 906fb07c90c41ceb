//! The ops that only training uses, mostly made of others.

use super::indexed::moves;
use super::map::arithmetic::{combine, scale};
use super::product::multiply;
use super::rowwise::norms;
use super::rowwise::soft_max::SoftMax;
use super::rowwise::sums::{count_equal, sum_all};
use super::{Declined, Emitter, ensure, ensure_f32, ensure_shapes, sources, staged};
use crate::graph::{Binary, DType, Node, Tensor, TrainingOp};
use crate::kernel::{Arguments, Kernel, Shader};

const THREADS: u32 = 128;

pub fn emit(node: &Node, op: TrainingOp, out: &mut Emitter) -> Result<(), Declined> {
    match op {
        TrainingOp::OuterProduct => outer_product(node, out),
        TrainingOp::RepeatBack => moves::sum_repeats(sources::<1>(node)?[0], &node.dst, out),
        TrainingOp::GetRowsBack => moves::sum_numbered_rows(node, out),
        TrainingOp::RmsNormBack { epsilon } => norms::rms_norm_back(node, epsilon, out),
        TrainingOp::SoftMaxBack { scale } => norms::soft_max_back(node, scale, out),
        TrainingOp::CrossEntropy => cross_entropy(node, out),
        TrainingOp::CrossEntropyBack => cross_entropy_back(node, out),
        TrainingOp::CountEqual => count_equal(node, out),
        TrainingOp::AdamwStep => adamw_step(node, out),
        TrainingOp::SgdStep => sgd_step(node, out),
    }
}

fn outer_product(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [left, right] = sources(node)?;
    ensure(right.dtype.is_float() && left.elements() > 0, "its second source is not of a float type")?;
    let left = if left.dtype.is_quantised() { staged(left, DType::F32, out)? } else { *left };
    multiply(&left.permuted([1, 0, 2, 3]), &right.permuted([1, 0, 2, 3]), &node.dst, out)
}

fn cross_entropy(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [logits, labels] = sources(node)?;
    ensure_shapes(logits.shape == labels.shape && logits.elements() > 0)?;
    let terms = out.temporary(DType::F32, logits.shape);
    SoftMax::of(logits).logarithm().emit(&terms, out)?;
    combine(Binary::Mul, [&terms, labels], &terms, out)?;
    sum_all(&terms, -1.0 / logits.rows() as f32, &node.dst, out)
}

fn cross_entropy_back(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [gradient, logits, labels] = sources(node)?;
    ensure_shapes(gradient.elements() == 1 && logits.shape == node.dst.shape && labels.shape == logits.shape)?;
    let (errors, factor) = (out.temporary(DType::F32, logits.shape), out.temporary(DType::F32, [1; 4]));
    SoftMax::of(logits).emit(&errors, out)?;
    scale(gradient, [1.0 / logits.rows() as f32, 0.0], &factor, out)?;
    combine(Binary::Sub, [&errors, labels], &errors, out)?;
    combine(Binary::Mul, [&errors, &factor], &node.dst, out)
}

fn adamw_step(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [_, _, first_moments, second_moments, settings] = sources(node)?;
    ensure_shapes(settings.elements() == 7)?;
    step(node, Some([first_moments, second_moments]), settings, out)
}

fn sgd_step(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [_, _, settings] = sources(node)?;
    ensure_shapes(settings.elements() == 2)?;
    step(node, None, settings, out)
}

fn step(node: &Node, moments: Option<[&Tensor; 2]>, settings: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    let [weights, gradients] = sources(node)?;
    ensure_f32(node.sources.iter().flatten())?;
    ensure(node.sources.iter().flatten().all(Tensor::is_contiguous), "a source has gaps")?;
    ensure(weights.region() == node.dst.region(), "it is not in place")?;
    ensure_shapes(moments.into_iter().flatten().chain([gradients]).all(|tensor| tensor.shape == weights.shape))?;
    let [first, second] = [0, 1].map(|index| moments.map(|moments| moments[index].region()));
    let arguments = Arguments::new().writes(weights.region()).reads(gradients.region()).writes(first).writes(second);
    let arguments = arguments.reads(settings.region()).uint(weights.elements());
    out.dispatch(Kernel::new(Shader::Optimise, THREADS), weights.elements().div_ceil(THREADS.into()), arguments)
}
