//! Ops that build their result from several pieces.

use super::arithmetic::combine;
use super::copy::copy;
use crate::graph::{Binary, DType, Node, Patch, Tensor};
use crate::ops::{Declined, Emitter, ensure, ensure_shapes, indexed, sources};

pub fn concatenate(node: &Node, axis: u32, out: &mut Emitter) -> Result<(), Declined> {
    let ([first, second], dst, axis) = (sources(node)?, &node.dst, axis as usize);
    ensure(first.dtype == dst.dtype && second.dtype == dst.dtype, "its types differ")?;
    ensure_shapes(axis < 4 && first.shape[axis] + second.shape[axis] == dst.shape[axis])?;
    let pieces = [dst.slice(axis, 0, first.shape[axis]), dst.slice(axis, first.shape[axis], second.shape[axis])];
    ensure_shapes(pieces[0].shape == first.shape && pieces[1].shape == second.shape)?;
    // Two copies into pieces that interleave would wait for one another.
    let interleaved = pieces[0].region().overlaps(pieces[1].region());
    if interleaved && dst.dtype.is_float() && first.has_dense_rows() && second.has_dense_rows() {
        return indexed::moves::concatenate([first, second], axis, dst, out);
    }
    if interleaved && dst.dtype == DType::F32 && axis == 0 && second.strides[1] == 4 && first.elements() > 0 {
        return indexed::moves::concatenate_turned([first, second], dst, out);
    }
    copy(first, &pieces[0], out)?;
    copy(second, &pieces[1], out)
}

pub fn patch(node: &Node, patch: Patch, out: &mut Emitter) -> Result<(), Declined> {
    let ([base, piece], dst) = (sources(node)?, &node.dst);
    ensure(base.dtype == dst.dtype && !dst.dtype.is_quantised(), "it has no kernel for these types")?;
    ensure_shapes(base.shape == dst.shape && dst.is_contiguous())?;
    let [row, matrix, batch] = patch.strides.map(u64::from);
    let strides = [dst.dtype.bytes_for(1), row, matrix, batch];
    let place = Tensor { shape: piece.shape, strides, address: dst.address + u64::from(patch.offset), ..*dst };
    let end = place.checked_bytes().and_then(|bytes| bytes.checked_add(patch.offset.into()));
    ensure(end.is_some_and(|end| end <= dst.region().bytes), "its patch reaches outside the result")?;
    ensure(!overlaps_itself(&place), "the rows of its patch overlap")?;
    if (base.address, base.strides) != (dst.address, dst.strides) {
        if let Some(steps) = nested_steps(&place).filter(|_| piece.dtype == dst.dtype) {
            return indexed::moves::patch([base, piece], patch, steps, dst, out);
        }
        copy(base, dst, out)?;
    }
    if patch.adds && piece.elements() > 0 {
        combine(Binary::Add, [&place, piece], &place, out)
    } else {
        copy(piece, &place, out)
    }
}

/// The elements from batch to batch, matrix to matrix and row to row of F32 values, if they come in that order.
fn nested_steps(place: &Tensor) -> Option<[u64; 3]> {
    (place.dtype == DType::F32 && place.elements() > 0 && place.has_rows_aligned_to(4)).then_some(())?;
    let long_axes = (0..4).filter(|&axis| place.shape[axis] > 1);
    // No element's number reaches that of an axis with one place.
    let step = |axis: usize| if place.shape[axis] > 1 { place.strides[axis] / 4 } else { 1 << 31 };
    long_axes.map(step).is_sorted().then(|| [3, 2, 1].map(step))
}

/// Whether a step along some axis lands within the span of those with shorter steps.
fn overlaps_itself(tensor: &Tensor) -> bool {
    let mut axes = [0, 1, 2, 3].map(|axis| (tensor.strides[axis], tensor.shape[axis].saturating_sub(1)));
    axes.sort_unstable();
    let mut span = tensor.dtype.bytes_for(1);
    axes.into_iter().filter(|&(_, steps)| steps > 0).any(|(stride, steps)| {
        let lands_within = stride < span;
        span += stride * steps;
        lands_within
    })
}
