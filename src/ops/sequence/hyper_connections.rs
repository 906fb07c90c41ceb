//! DeepSeek V4's hyper-connections, which keep several residual streams for each token.

use crate::graph::{Node, Real, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::indexed::Each;
use crate::ops::{Declined, Emitter, ensure, ensure_f32, ensure_shapes, sources};

const THREADS: u32 = 128;
/// As many as an invocation can keep in registers.
const MAX_SCATTERED_STREAMS: u64 = 32;
/// So few are done soonest by an invocation each.
const FEW_COLUMNS_PER_CORE: u64 = 1024;

pub fn gather(node: &Node, scale: Real, gated: bool, out: &mut Emitter) -> Result<(), Declined> {
    let [streams, weights] = sources(node)?;
    let [length, count, tokens, _] = streams.shape;
    ensure_f32([weights])?;
    ensure_shapes(node.dst.shape == [length, tokens, 1, 1] && streams.shape[3] == 1 && count < 1 << 16)?;
    ensure_shapes(weights.shape == if gated { streams.shape } else { [count, tokens, 1, 1] })?;
    Each::ensure_loops(&[count], out)?;
    let weights = if gated { *weights } else { weights.permuted([2, 0, 1, 3]) };
    // With its gates, one element has loads enough to overlap.
    let each = Each::in_batches(
        if gated { 1 } else { Each::BATCH },
        Shader::GatherStreams,
        Some(streams),
        &node.dst,
        out.target,
    )?;
    each.with(count as u32).with(gated).dispatch(out, |own| own.input(&weights).float(scale.get()))
}

pub fn scatter(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([outputs, residual, shares], mixing, dst) = (sources(node)?, node.source(3), &node.dst);
    let [length, count, tokens, batches] = dst.shape;
    ensure_f32(node.sources.iter().flatten().chain([dst]))?;
    ensure(count <= MAX_SCATTERED_STREAMS, "it has more than 32 streams")?;
    ensure_shapes(batches == 1 && outputs.shape == [length, tokens, 1, 1] && residual.shape == dst.shape)?;
    ensure_shapes(shares.shape == [count, tokens, 1, 1])?;
    ensure_shapes(mixing.is_none_or(|mixing| mixing.shape == [count, count, tokens, 1]))?;
    let many = length * tokens > FEW_COLUMNS_PER_CORE * u64::from(out.target.cores);
    let columns = if many { (MAX_SCATTERED_STREAMS / count.max(1)).min(4) as u32 } else { 1 };
    let kernel = Kernel::new(Shader::ScatterStreams, THREADS).with(count as u32).with(mixing.is_some()).with(columns);
    let arguments = Arguments::new().input(outputs).input(residual).input(shares).input(mixing).output(dst);
    out.dispatch(kernel, length.div_ceil((columns * THREADS).into()) * tokens, arguments)
}

pub fn balance(node: &Node, epsilon: Real, rounds: u32, out: &mut Emitter) -> Result<(), Declined> {
    let ([logits, scales, bias], dst) = (sources(node)?, &node.dst);
    let tokens = dst.shape[2];
    ensure_f32([logits, scales, bias, dst])?;
    ensure((1..=1024).contains(&rounds), "it has no rounds, or more than 1024")?;
    ensure_shapes(dst.shape == [4, 4, tokens, 1] && logits.shape == [24, tokens, 1, 1] && bias.shape == [24, 1, 1, 1])?;
    ensure_shapes(scales.shape[0] >= 3 && scales.rows() == 1)?;
    // What comes first in each belongs to the two ops above.
    let last = |tensor: &Tensor| tensor.slice(0, 8, 16);
    let arguments = Arguments::new().input(&last(logits)).input(&scales.slice(0, 2, 1)).input(&last(bias)).output(dst);
    let kernel = Kernel::new(Shader::BalanceStreams, THREADS);
    out.dispatch(kernel, tokens.div_ceil(THREADS.into()), arguments.float(epsilon.get()).uint(rounds))
}
