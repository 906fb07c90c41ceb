//! GET_ROWS, and decoding a whole tensor, which is the same without row numbers.

use super::format::{decoding_kernel, units};
use super::map::copy::{copy, gather_rows};
use super::{Declined, Emitter, ensure, ensure_plain, ensure_shapes, sources};
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Arguments, Cost, Shader};

const THREADS: u32 = 64;

pub fn emit(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [table, numbers] = sources(node)?;
    let [count, matrices, batches, _] = numbers.shape;
    ensure(numbers.dtype == DType::I32, "its row numbers are not I32")?;
    ensure_shapes(node.dst.shape == [table.shape[0], count, matrices, batches])?;
    ensure_shapes(table.shape[1] > 0 && table.shape[2..] == [matrices, batches])?;
    if !table.dtype.is_quantised() {
        return gather_rows(table, numbers, &node.dst, out);
    }
    decode_rows(table, Some(numbers), &node.dst, out)
}

/// Writes the values of `table` to a float tensor of the same shape.
pub fn decode(table: &Tensor, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    if table.dtype.is_quantised() { decode_rows(table, None, dst, out) } else { copy(table, dst, out) }
}

fn decode_rows(table: &Tensor, numbers: Option<&Tensor>, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure(dst.dtype.is_float(), "its result is not of a float type")?;
    numbers.into_iter().chain([dst]).try_for_each(ensure_plain)?;
    let wide_stores = dst.has_dense_rows() && dst.has_rows_aligned_to(16);
    let kernel = decoding_kernel(Shader::GetRows { format: table.dtype }, THREADS, &[table])?.with(dst.dtype as u32);
    let groups = (units(table) * dst.rows()).div_ceil(THREADS.into());
    let cost = Cost { bytes: table.dtype.bytes_for(dst.elements()) + dst.region().bytes, flops: 0 };
    let arguments = Arguments::new().input(table).input(numbers).output(dst).reads(out.target.codebook(table.dtype));
    out.dispatch_costing(cost, kernel.with(wide_stores), groups, arguments.uint(units(table)))
}
