//! GET_ROWS, and decoding a whole tensor, which is the same without row numbers.

use super::format::{SPAN_VALUES, UNIT_VALUES, decoding_kernel};
use super::{Declined, Emitter, ensure, sources};
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Arguments, Cost, Shader};

const THREADS: u32 = 64;

pub fn emit(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [table, numbers] = sources(node)?;
    let [count, matrices, batches, _] = numbers.shape;
    ensure(numbers.dtype == DType::I32, "its row numbers are not I32")?;
    ensure(node.dst.shape == [table.shape[0], count, matrices, batches], "its shapes do not match")?;
    ensure(table.shape[1] > 0 && table.shape[2..] == [matrices, batches], "its shapes do not match")?;
    decode_rows(table, Some(numbers), &node.dst, out)
}

/// Writes the values of `table` to a float tensor of the same shape.
pub fn decode(table: &Tensor, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    decode_rows(table, None, dst, out)
}

fn decode_rows(table: &Tensor, numbers: Option<&Tensor>, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure(dst.dtype.is_float(), "its result is not of a float type")?;
    let kernel = decoding_kernel(Shader::GetRows { format: table.dtype }, THREADS, &[table])?.with(dst.dtype as u32);
    let units = dst.shape[0].next_multiple_of(SPAN_VALUES) / UNIT_VALUES * dst.rows();
    let cost = Cost { bytes: table.dtype.bytes_for(dst.elements()) + dst.region().bytes, flops: 0 };
    let arguments = Arguments::new().input(table).input(numbers).output(dst);
    out.dispatch_costing(cost, kernel, units.div_ceil(THREADS.into()), arguments)
}
