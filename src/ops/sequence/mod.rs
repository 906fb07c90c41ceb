//! What language models use beside, or instead of, plain attention.

mod hyper_connections;
mod recurrence;
mod sparse;
mod window;

pub use window::SlidingWindow;

use super::{Declined, Emitter, ensure_f32, ensure_shapes, sources};
use crate::graph::{Node, SequenceOp};
use crate::kernel::{Arguments, Cost, Kernel, Shader};

const SOLVE_THREADS: u32 = 64;
/// The rows that `solve_triangle.comp` takes at a time.
const SOLVE_BLOCK: u64 = 16;

pub fn emit(node: &Node, op: SequenceOp, out: &mut Emitter) -> Result<(), Declined> {
    match op {
        SequenceOp::SlideWindow => SlidingWindow::of(node)?.emit(out),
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

fn solve_triangle(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([matrix, right], dst) = (sources(node)?, &node.dst);
    let [columns, size, matrices, batches] = dst.shape;
    ensure_f32([matrix, right, dst])?;
    ensure_shapes(matrix.shape == [size, size, matrices, batches] && right.shape == dst.shape && size < 1 << 16)?;
    // Lavapipe counts up to two for each square below the diagonal.
    out.ensure_rounds((size.div_ceil(SOLVE_BLOCK) + 2).pow(2))?;
    let cost = Cost { bytes: matrix.region().bytes + 2 * dst.region().bytes, flops: size * dst.elements() };
    let groups = columns.div_ceil(SOLVE_THREADS.into()) * matrices * batches;
    let arguments = Arguments::new().input(matrix).input(right).output(dst);
    out.dispatch_costing(cost, Kernel::new(Shader::SolveTriangle, SOLVE_THREADS), groups, arguments)
}
