//! Ops that fetch each element from another place.

use super::Each;
use crate::graph::{DType, Edge, Node, Tensor};
use crate::kernel::Shader;
use crate::ops::{Declined, Emitter, ensure, ensure_plain, ensure_shapes, sources};

pub fn shift(node: &Node, offsets: [i32; 4], edge: Edge, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    ensure_shapes(src.elements() > 0)?;
    let offsets = offsets.into_iter().zip(src.shape).map(|(offset, extent)| match edge {
        Edge::Wrap => -(-i64::from(offset)).rem_euclid(extent.cast_signed()) as i32,
        _ => offset,
    });
    let each = Each::new(Shader::Shift, Some(src), &node.dst)?.with(edge as u32);
    each.dispatch(out, |own| offsets.fold(own, |own, offset| own.int(offset)))
}

/// The caller has checked that the pieces make up `dst`.
pub fn concatenate(
    [first, second]: [&Tensor; 2],
    axis: usize,
    dst: &Tensor,
    out: &mut Emitter,
) -> Result<(), Declined> {
    ensure_plain(second)?;
    let offset = (0..4).map(|other| if other == axis { first.shape[axis] } else { 0 });
    Each::new(Shader::Concatenate, Some(first), dst)?.dispatch(out, |own| own.input(second).uints(offset))
}

/// The sum of the blocks of `src` that have the shape of `dst`.
pub fn sum_repeats(src: &Tensor, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure_shapes((0..4).all(|axis| src.shape[axis].is_multiple_of(dst.shape[axis]) && src.shape[axis] < 1 << 31))?;
    Each::new(Shader::SumRepeats, Some(src), dst)?.dispatch(out, |own| own)
}

pub fn sum_numbered_rows(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [rows, numbers] = sources(node)?;
    ensure(numbers.dtype == DType::I32, "its row numbers are not I32")?;
    ensure_plain(numbers)?;
    ensure_shapes(
        rows.shape[0] == node.dst.shape[0] && rows.shape[1] >= numbers.shape[0] && rows.shape[2..] == [1, 1],
    )?;
    ensure_shapes(numbers.rows() == 1 && node.dst.shape[2..] == [1, 1])?;
    Each::new(Shader::SumNumberedRows, Some(rows), &node.dst)?.dispatch(out, |own| own.input(numbers))
}
