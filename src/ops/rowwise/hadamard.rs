//! A MUL_MAT by the Hadamard matrix, which llama.cpp applies around a quantised cache.

use crate::graph::{Node, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::product::multiply;
use crate::ops::{Declined, Emitter, has_f32x4_rows, sources};

const THREADS: u64 = 128;
/// The most quads that an invocation holds.
const QUADS: u64 = 8;

/// Never reads the matrix, unless the rows suit only a product.
pub fn emit(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([matrix, src], dst) = (sources(node)?, &node.dst);
    let (length, subgroup) = (dst.shape[0], u64::from(out.target.subgroup_size));
    let quads = (length / (4 * subgroup)).clamp(1, QUADS);
    let row_threads = length / (4 * quads);
    let threads = if row_threads > subgroup { row_threads } else { THREADS };

    let in_quads = |rows: &Tensor| rows.is_contiguous() && rows.address.is_multiple_of(rows.dtype.bytes_for(4));
    let suitable = src.shape == dst.shape && src.dtype.is_float() && in_quads(src) && in_quads(dst);
    if !(suitable && has_f32x4_rows(dst) && length.is_power_of_two() && threads <= out.target.max_threads.into()) {
        return multiply(matrix, src, dst, out);
    }
    let (awaits, publishes) = (src.dtype == dst.dtype && out.is_published(src.region()), out.publish(dst));
    let kernel = Kernel::new(Shader::Hadamard, threads as u32).with_all([
        length,
        quads,
        src.dtype as u64,
        awaits.into(),
        publishes.into(),
    ]);
    let arguments =
        Arguments::new().reads(src.region()).handed_over(awaits).writes(dst.region()).handed_over(publishes);
    let arguments = arguments.uint(dst.elements() / 4).float((length as f32).sqrt().recip());
    out.dispatch(kernel, dst.elements().div_ceil(4 * quads * threads), arguments)
}
