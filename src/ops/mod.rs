//! Turns each op into dispatches, or says why it cannot.

pub mod alibi;
mod attention;
mod divisor;
mod emitter;
pub mod experts;
mod format;
pub mod get_rows;
mod indexed;
mod map;
pub mod product;
pub mod rope;
pub mod rows;
mod rowwise;

pub use emitter::{Emitter, Temporaries};
pub use map::copy::{copy, staged};

use crate::graph::{DType, Layout, Node, Op, Tensor};
use crate::kernel::Target;

/// Why a node is left to the host, as the end of a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub &'static str);

fn ensure(condition: bool, otherwise: &'static str) -> Result<(), Declined> {
    condition.then_some(()).ok_or(Declined(otherwise))
}

fn ensure_shapes(condition: bool) -> Result<(), Declined> {
    ensure(condition, "its shapes do not match")
}

/// Checks that a kernel with no decoder can address the blocks of `tensor`.
fn ensure_plain(tensor: &Tensor) -> Result<(), Declined> {
    let word_bytes = 1 << tensor.dtype.storage().block_bytes.trailing_zeros().min(2);
    ensure(tensor.layout == Layout::Ggml, "a source is repacked")?;
    ensure(tensor.has_rows_aligned_to(word_bytes) && tensor.strides[0].is_multiple_of(word_bytes), "it is misaligned")
}

fn ensure_f32<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<(), Declined> {
    tensors.into_iter().try_for_each(|tensor| {
        ensure(tensor.dtype == DType::F32, "it has a kernel for F32 only").and_then(|()| ensure_plain(tensor))
    })
}

/// The first `N` sources, all of which must be there.
pub fn sources<const N: usize>(node: &Node) -> Result<[&Tensor; N], Declined> {
    ensure((0..N).all(|index| node.source(index).is_some()), "a source is missing")?;
    Ok(std::array::from_fn(|index| node.source(index).unwrap_or(&node.dst)))
}

/// Whether `node` can run. It is the code that runs it, so the two cannot disagree.
pub fn check(node: &Node, target: &Target) -> Result<(), Declined> {
    emit(node, &mut Emitter::new(target))
}

/// Whether F32 rows can be read or written four values at a time.
pub fn has_f32x4_rows(tensor: &Tensor) -> bool {
    tensor.dtype == DType::F32
        && tensor.has_dense_rows()
        && tensor.shape[0].is_multiple_of(4)
        && tensor.has_rows_aligned_to(16)
}

/// Whether `node` has no result to write. Declines one so large that an op's arithmetic on its sizes could overflow.
pub fn is_idle(node: &Node) -> Result<bool, Declined> {
    let modest = |tensor: &Tensor| tensor.shape.iter().map(|&extent| extent.max(1)).product::<u64>() < 1 << 40;
    ensure(node.sources.iter().flatten().chain([&node.dst]).all(modest), "it has 2^40 or more elements")?;
    Ok(node.dst.elements() == 0)
}

pub fn emit(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    if is_idle(node)? {
        return Ok(());
    }
    match node.op {
        Op::Binary(op) => map::arithmetic::combine(op, sources(node)?, &node.dst, out),
        Op::AddId => map::arithmetic::add_id(node, out),
        Op::Unary(function) => map::arithmetic::unary(node, function, out),
        Op::LeakyRelu { slope } => map::arithmetic::leaky_relu(node, slope, out),
        Op::Xielu(parameters) => map::arithmetic::xielu(node, parameters, out),
        Op::Fill(value) => map::arithmetic::fill(&node.dst, value.get(), out),
        Op::Scale { factor, bias } => map::arithmetic::scale(node, factor, bias, out),
        Op::Clamp { min, max } => map::arithmetic::clamp(node, min, max, out),
        Op::Glu { kind, swapped } => map::arithmetic::glu(node, kind, swapped, out),
        Op::Copy => copy(sources::<1>(node)?[0], &node.dst, out),
        Op::Repeat => map::copy::repeat(sources::<1>(node)?[0], &node.dst, out),
        Op::SetRows => map::copy::set_rows(node, out),
        Op::KeepBand { diagonals, filling } => indexed::masks::keep_band(node, diagonals, filling, out),
        Op::Alibi { heads, max_bias } => indexed::masks::add_alibi(node, heads, max_bias, out),
        Op::SoftMax { scale, max_bias } => rowwise::soft_max::emit(node, scale.get(), max_bias.get(), out),
        Op::SumRows => rowwise::sums::sum_rows(node, out),
        Op::Argsort { descending } => rowwise::sort::argsort(node, descending, out),
        Op::GetRows => get_rows::emit(node, out),
        Op::Norm { .. } | Op::Rope(_) => rows::RowTransform::of(node)?.emit(out),
        Op::MatMul { .. } | Op::MatMulId { .. } => product::Product::of(node)?.emit(out),
        Op::Attention { scale, max_bias, softcap } => attention::emit(node, [scale, max_bias, softcap], out),
    }
}
