//! What language models use beside, or instead of, plain attention.

mod hyper_connections;
mod recurrence;
mod sparse;

use super::{Declined, Emitter, ensure, ensure_f32, ensure_shapes, sources};
use crate::graph::{Node, SequenceOp};
use crate::kernel::{Arguments, Cost, Kernel, Shader};

const WINDOW_TILE: u64 = 32;
const WINDOW_THREADS: u32 = 128;
const SOLVE_THREADS: u32 = 64;

pub fn emit(node: &Node, op: SequenceOp, out: &mut Emitter) -> Result<(), Declined> {
    match op {
        SequenceOp::SlideWindow => slide_window(node, out),
        SequenceOp::Mamba { snapshots } => recurrence::mamba(node, snapshots, out),
        SequenceOp::DeltaNet { snapshots } => recurrence::delta_net(node, snapshots, out),
        SequenceOp::Rwkv6 => recurrence::rwkv6(node, out),
        SequenceOp::Rwkv7 => recurrence::rwkv7(node, out),
        SequenceOp::GatedLinear { scale } => recurrence::gated_linear(node, scale, out),
        SequenceOp::SolveTriangle => solve_triangle(node, out),
        SequenceOp::ScoreCells => sparse::score_cells(node, out),
        SequenceOp::UnmaskCells => sparse::unmask_cells(node, out),
        SequenceOp::GatherStreams { scale, gated } => hyper_connections::gather(node, scale, gated, out),
        SequenceOp::ScatterStreams => hyper_connections::scatter(node, out),
        SequenceOp::BalanceStreams { epsilon, rounds } => hyper_connections::balance(node, epsilon, rounds, out),
    }
}

fn slide_window(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([src, weights], dst) = (sources(node)?, &node.dst);
    let ([channels, tokens, sequences, _], taps) = (dst.shape, weights.shape[0]);
    ensure_f32([src, weights, dst])?;
    ensure((1..=64).contains(&taps), "its window is empty or wider than 64")?;
    ensure_shapes(src.shape == [tokens + taps - 1, channels, sequences, 1] && dst.shape[3] == 1)?;
    ensure_shapes(weights.shape == [taps, channels, 1, 1])?;
    let groups = channels.div_ceil(WINDOW_TILE) * tokens.div_ceil(WINDOW_TILE) * sequences;
    let kernel = Kernel::new(Shader::SlideWindow, WINDOW_THREADS).with(taps as u32);
    out.dispatch(kernel, groups, Arguments::new().input(src).input(weights).output(dst))
}

fn solve_triangle(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([matrix, right], dst) = (sources(node)?, &node.dst);
    let [columns, size, matrices, batches] = dst.shape;
    ensure_f32([matrix, right, dst])?;
    ensure_shapes(matrix.shape == [size, size, matrices, batches] && right.shape == dst.shape && size < 1 << 16)?;
    let cost = Cost { bytes: matrix.region().bytes + 2 * dst.region().bytes, flops: size * dst.elements() };
    let groups = columns.div_ceil(SOLVE_THREADS.into()) * matrices * batches;
    let arguments = Arguments::new().input(matrix).input(right).output(dst);
    out.dispatch_costing(cost, Kernel::new(Shader::SolveTriangle, SOLVE_THREADS), groups, arguments)
}
