//! Ops that fetch each element from another place.

use super::Each;
use crate::graph::{Binary, DType, Edge, Node, Patch, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::divisor::{divisor, ensure_divisible};
use crate::ops::map::arithmetic::combine;
use crate::ops::{Declined, Emitter, ensure, ensure_f32, ensure_plain, ensure_shapes, sources};

/// More blocks than this are summed in stages, so that no invocation has a long loop.
const MOST_REPEATS: u64 = 256;
const TILE_SIDE: u64 = 32;
const TILE_THREADS: u32 = 128;

pub fn shift(node: &Node, mut offsets: [i32; 4], edge: Edge, out: &mut Emitter) -> Result<(), Declined> {
    let ([src], dst) = (sources(node)?, &node.dst);
    ensure_shapes(src.elements() > 0 && src.shape.iter().all(|&extent| extent < 1 << 31))?;
    ensure_shapes(edge != Edge::Reflect || src.shape[1..] == dst.shape[1..])?;
    if edge == Edge::Wrap {
        for (offset, extent) in offsets.iter_mut().zip(src.shape) {
            *offset = -(-i64::from(*offset)).rem_euclid(extent.cast_signed()) as i32;
        }
    }
    ensure_shapes(dst.shape[2..] != [1, 1] || offsets[2..] == [0, 0])?;
    let reach = |axis: usize| dst.shape[axis] + u64::from(offsets[axis].unsigned_abs());
    let far = edge == Edge::Wrap && (0..4).any(|axis| reach(axis) > 2 * src.shape[axis]);
    let each = Each::new(Shader::Shift, Some(src), dst, out.target)?.with(edge as u32).with(far);
    each.dispatch(out, |own| offsets.into_iter().fold(own, |own, offset| own.int(offset)))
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
    Each::new(Shader::Concatenate, Some(first), dst, out.target)?.dispatch(out, |own| own.input(second).uints(offset))
}

/// The same along x, for F32 and a second source that is dense along y.
pub fn concatenate_turned([first, second]: [&Tensor; 2], dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure_f32([first, second, dst])?;
    ensure_divisible(dst.elements())?;
    let extents = [dst.shape[0].div_ceil(TILE_SIDE), dst.shape[1].div_ceil(TILE_SIDE), dst.shape[2]];
    let arguments =
        Arguments::new().output(dst).input(first).input(second).uints(extents.into_iter().flat_map(divisor));
    out.dispatch(
        Kernel::new(Shader::ConcatenateTurned, TILE_THREADS),
        extents.iter().product::<u64>() * dst.shape[3],
        arguments,
    )
}

/// The caller has checked that `piece` lies within the contiguous F32 result, at these `steps` of `patch.comp`.
pub fn patch(
    [base, piece]: [&Tensor; 2],
    patch: Patch,
    steps: [u64; 3],
    dst: &Tensor,
    out: &mut Emitter,
) -> Result<(), Declined> {
    ensure_plain(piece)?;
    let each = Each::new(Shader::Patch, Some(base), dst, out.target)?.with(patch.adds);
    each.dispatch(out, |own| own.input(piece).uint(patch.offset / 4).uints(steps.into_iter().flat_map(divisor)))
}

/// The sum of the blocks of `src` that have the shape of `dst`.
pub fn sum_repeats(src: &Tensor, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure_shapes((0..4).all(|axis| src.shape[axis].is_multiple_of(dst.shape[axis]) && src.shape[axis] < 1 << 31))?;
    let mut blocks = *src;
    loop {
        let repeats = [0, 1, 2, 3].map(|axis| blocks.shape[axis].div_ceil(dst.shape[axis]));
        if repeats.iter().product::<u64>() <= MOST_REPEATS {
            return Each::new(Shader::SumRepeats, Some(&blocks), dst, out.target)?.dispatch(out, |own| own);
        }
        let (longest, mut shape) = ((0..4).max_by_key(|&axis| repeats[axis]).unwrap_or(0), blocks.shape);
        shape[longest] = dst.shape[longest] * repeats[longest].div_ceil(MOST_REPEATS);
        let sums = out.temporary(DType::F32, shape);
        Each::new(Shader::SumRepeats, Some(&blocks), &sums, out.target)?.dispatch(out, |own| own)?;
        blocks = sums;
    }
}

pub fn sum_numbered_rows(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [rows, numbers] = sources(node)?;
    ensure(numbers.dtype == DType::I32, "its row numbers are not I32")?;
    ensure_plain(numbers)?;
    ensure_shapes(
        rows.shape[0] == node.dst.shape[0] && rows.shape[1] >= numbers.shape[0] && rows.shape[2..] == [1, 1],
    )?;
    ensure_shapes(numbers.rows() == 1 && node.dst.shape[2..] == [1, 1])?;
    let (dst, count, most) = (&node.dst, numbers.shape[0], Each::max_rounds(out.target));
    let sum = |first: u64, sums: &Tensor, out: &mut Emitter| {
        let [rows, numbers] =
            [(rows, 1), (numbers, 0)].map(|(all, axis)| all.slice(axis, first, most.min(count - first)));
        Each::new(Shader::SumNumberedRows, Some(&rows), sums, out.target)?.dispatch(out, |own| own.input(&numbers))
    };
    sum(0, dst, out)?;
    for first in (most..count).step_by(most as usize) {
        let more = out.temporary(DType::F32, dst.shape);
        sum(first, &more, out)?;
        combine(Binary::Add, [dst, &more], dst, out)?;
    }
    Ok(())
}
