//! UPSCALE and pooling.

use super::ensure_modest;
use crate::graph::{DType, Filter, Node, Pool, Pooling, Tensor};
use crate::kernel::Shader;
use crate::ops::divisor::ensure_divisible;
use crate::ops::indexed::Each;
use crate::ops::rowwise::sums::{Reduction, reduce_rows};
use crate::ops::{Declined, Emitter, ensure_shapes, sources};

/// From this width on, several invocations share a window.
const WIDE_WINDOW: u64 = 8;
/// A window with more taps is pooled along x, and then along y.
const LARGE_WINDOW: u64 = 256;

pub fn resize(node: &Node, filter: Filter, align_corners: bool, out: &mut Emitter) -> Result<(), Declined> {
    let ([src], dst) = (sources(node)?, &node.dst);
    ensure_shapes((1..1 << 31).contains(&src.elements()))?;
    let scales = (0..4).map(|axis| {
        let (from, to) = (src.shape[axis], dst.shape[axis]);
        let less = u64::from(align_corners && axis < 2 && from > 1 && to > 1);
        (to - less) as f32 / (from - less) as f32
    });
    if filter == Filter::Antialiased {
        let tent = |scale: f32| (2.0 / scale).max(2.0) as u64 + 1;
        Each::ensure_loops(&Vec::from_iter(scales.clone().take(2).map(tent)), out)?;
    }
    let each = Each::new(Shader::Resample, Some(src), dst, out.target)?.with(filter as u32);
    each.dispatch(out, |own| {
        scales.fold(own, |own, scale| own.float(scale)).float(if align_corners { 0.0 } else { 0.5 })
    })
}

pub fn pool(node: &Node, pool: Pool, out: &mut Emitter) -> Result<(), Declined> {
    let ([src], dst, [taps_x, taps_y]) = (sources(node)?, &node.dst, pool.taps.map(u64::from));
    ensure_modest(words(pool))?;
    ensure_shapes(src.shape[2..] == dst.shape[2..] && (1..1 << 31).contains(&src.elements()))?;
    if taps_y == 1 || taps_x * taps_y <= LARGE_WINDOW {
        return pool_at_once(src, pool, dst, out);
    }
    let shape = [dst.shape[0], src.shape[1], dst.shape[2], dst.shape[3]];
    ensure_divisible(shape[0].saturating_mul(src.rows()))?;
    let lines = out.temporary(DType::F32, shape);
    pool_at_once(src, leaving_axis(pool, 1), &lines, out)?;
    pool_at_once(&lines, leaving_axis(pool, 0), dst, out)
}

fn words(pool: Pool) -> impl Iterator<Item = u64> {
    [pool.taps, pool.stride, pool.padding].into_iter().flatten().map(u64::from)
}

fn leaving_axis(mut pool: Pool, axis: usize) -> Pool {
    (pool.taps[axis], pool.stride[axis], pool.padding[axis]) = (1, 1, 0);
    pool
}

fn pool_at_once(src: &Tensor, pool: Pool, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    if let Some([windows, results]) = as_rows(src, pool, dst) {
        let mean = Reduction::SumTimes(1.0 / pool.taps[0] as f32);
        return reduce_rows(
            &windows,
            if pool.kind == Pooling::Maximum { Reduction::Maximum } else { mean },
            &results,
            out,
        );
    }
    Each::ensure_loops(&pool.taps.map(u64::from), out)?;
    Each::new(Shader::Pool, Some(src), dst, out.target)?
        .with(pool.kind as u32)
        .dispatch(out, |own| own.uints(words(pool)))
}

/// Wide windows that lie within rows, as the rows of a tensor; and the results as a column beside it.
fn as_rows(src: &Tensor, pool: Pool, dst: &Tensor) -> Option<[Tensor; 2]> {
    let (taps, stride, count) = (u64::from(pool.taps[0]), u64::from(pool.stride[0]), dst.shape[0]);
    let within_rows =
        pool.padding == [0; 2] && [pool.taps[1], pool.stride[1]] == [1; 2] && src.shape[1] == dst.shape[1];
    let fits = within_rows && taps >= WIDE_WINDOW && (count - 1) * stride + taps <= src.shape[0];
    let bytes = |values| src.dtype.bytes_for(values);
    let strides = [bytes(1), bytes(stride), bytes(src.shape[0]), 0];
    let windows = Tensor { shape: [taps, count, src.rows(), 1], strides, ..*src };
    Some([windows, dst.reshaped([1, count, dst.rows(), 1]).filter(|_| fits && src.is_contiguous())?])
}
