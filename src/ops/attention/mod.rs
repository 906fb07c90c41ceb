//! FLASH_ATTN_EXT. `shaders/attention/attention.glsl` is the other side of this file.

mod fragments;
mod portable;

use super::divisor::divisor;
use super::{Declined, Emitter, alibi, ensure, get_rows, has_f32x4_rows, sources, staged};
use crate::graph::{DType, Node, Real, Region, Tensor};
use crate::kernel::{Arguments, Cost, Kernel, Shader};

const MAX_HEAD_SIZE: u64 = 1024;
const JOIN_THREADS: u32 = 32;
const LIVE_CELLS_THREADS: u32 = 256;

/// A kernel, and how it divides the work.
struct Shape {
    shader: Shader,
    threads: u32,
    /// The kernel's own constants.
    constants: Vec<u64>,
    tile_rows: u64,
    slices: u64,
    /// Fewer cells are not worth a part of their own.
    part_cells: u64,
    /// How many workgroups it takes to keep a core busy.
    per_core: u64,
}

pub fn emit(node: &Node, [scale, max_bias, softcap]: [Real; 3], out: &mut Emitter) -> Result<(), Declined> {
    let [queries, keys, values] = sources(node)?;
    let (mask, sinks) = (node.source(3), node.source(4));
    check_shapes(node, [queries, keys, values], mask, sinks)?;
    let queries = &if has_f32x4_rows(queries) { *queries } else { staged(queries, DType::F32, out)? };
    let ([key_size, tokens, heads, batches], [value_size, cells, cache_heads, _]) = (queries.shape, values.shape);
    let rows = tokens * (heads / cache_heads);
    let as_halves = |cache: &&Tensor| cache.dtype == DType::F16 || cache.dtype.is_quantised();
    let on_matrices = out.target.has_fragments() && [keys, values].iter().all(as_halves);
    let streams = on_matrices && fragments::streams(rows, keys, values, out.target);
    let mut ready =
        |cache: &Tensor| if streams && fragments::decodes(cache) { Ok(*cache) } else { readable(cache, out) };
    let (keys, values) = (&ready(keys)?, &ready(values)?);
    let shape = if on_matrices {
        fragments::shape(streams, keys, values, out.target)
    } else {
        portable::shape(rows, keys, values, out.target)
    };
    let row_tiles = rows.div_ceil(shape.tile_rows);
    let jobs = row_tiles * shape.slices * cache_heads * batches;
    let parts = (u64::from(out.target.cores) * shape.per_core / jobs).clamp(1, cells.div_ceil(shape.part_cells));

    let is_common = |mask: &&Tensor| {
        mask.shape[2] == 1
            && [1, batches].contains(&mask.shape[3])
            && mask.has_rows_aligned_to(8)
            && cells.is_multiple_of(4)
    };
    let live_cells = mask.filter(is_common).map(|mask| live_cells(mask, cells, tokens, out)).transpose()?;
    let partial_sums = (parts > 1).then(|| out.temporary(DType::F32, [value_size + 4, parts, node.dst.rows(), 1]));
    let hands_over_parts = partial_sums.is_some_and(|partial_sums| out.publish(&partial_sums));
    let publishes = out.publish(&node.dst);
    let kernel = |shader, threads| {
        let mask_kind = if live_cells.is_some() { 1 } else { 2 * u64::from(mask.is_some()) };
        let flags = |first: bool, second: bool| u64::from(first) | u64::from(second) << 1;
        Kernel::new(shader, threads)
            .with_all([key_size, value_size, heads / cache_heads, cache_heads, mask_kind])
            .with_all([flags(softcap.get() != 0.0, sinks.is_some()), flags(hands_over_parts, publishes)])
    };
    // The two kernels differ only in how they use the partial sums and the result.
    let arguments = |joining: bool| {
        let partial_sums = partial_sums.map(|partial_sums| partial_sums.region());
        let inputs =
            [Some(queries), Some(keys), Some(values), mask].into_iter().fold(Arguments::new(), Arguments::input);
        let inputs = inputs.reads(sinks.map(Tensor::region)).reads(live_cells);
        let finishes = joining || parts == 1;
        let arguments = if joining { inputs.reads(partial_sums) } else { inputs.writes(partial_sums) }
            .handed_over(hands_over_parts)
            .writes(finishes.then(|| node.dst.region()))
            .handed_over(finishes && publishes)
            .uints([parts, row_tiles, batches / values.shape[3]].into_iter().flat_map(divisor))
            .float(scale.get())
            .float(softcap.get());
        alibi::arguments(arguments, heads, max_bias.get())
    };

    let flops = (2 * (key_size + value_size) * cells).saturating_mul(node.dst.rows());
    let cost = Cost { bytes: 2 * (keys.elements() + values.elements()), flops };
    let attending = kernel(shape.shader, shape.threads).with_all(shape.constants);
    out.dispatch_costing(cost, attending, jobs * parts, arguments(false))?;
    let Some(partial_sums) = partial_sums else { return Ok(()) };
    let groups = (node.dst.elements() / 4).div_ceil(JOIN_THREADS.into());
    let cost = Cost { bytes: partial_sums.region().bytes, flops: 0 };
    out.dispatch_costing(cost, kernel(Shader::JoinParts, JOIN_THREADS), groups, arguments(true))
}

fn check_shapes(
    node: &Node,
    [queries, keys, values]: [&Tensor; 3],
    mask: Option<&Tensor>,
    sinks: Option<&Tensor>,
) -> Result<(), Declined> {
    let ([key_size, tokens, heads, batches], [value_size, cells, cache_heads, cache_batches]) =
        (queries.shape, values.shape);
    ensure(
        node.dst.dtype == DType::F32 && node.dst.is_contiguous() && has_f32x4_rows(&node.dst),
        "its result is not dense F32",
    )?;
    let sizes_fit =
        [key_size, value_size].iter().all(|size| size.is_multiple_of(8) && (8..=MAX_HEAD_SIZE).contains(size));
    ensure(sizes_fit, "a head's size is not a multiple of 8 up to 1024")?;
    let repeats = values.elements() > 0 && heads.is_multiple_of(cache_heads) && batches.is_multiple_of(cache_batches);
    let matching = keys.shape == [key_size, cells, cache_heads, cache_batches]
        && node.dst.shape == [value_size, heads, tokens, batches];
    ensure(repeats && matching && cells.max(node.dst.rows()) < 1 << 31, "its shapes do not match")?;
    let covers = |mask: &Tensor| mask.elements() > 0 && mask.shape[0] >= cells && mask.shape[1] >= tokens;
    let usable = |mask: &Tensor| mask.dtype == DType::F16 && mask.has_dense_rows() && covers(mask);
    ensure(mask.is_none_or(usable), "its mask is not F16 with a value for each cell and token")?;
    let usable = |sinks: &Tensor| sinks.dtype == DType::F32 && sinks.is_contiguous() && sinks.elements() == heads;
    ensure(sinks.is_none_or(usable), "its sinks are not F32 with a value for each head")
}

/// Keys or values as floats in aligned rows.
fn readable(cache: &Tensor, out: &mut Emitter) -> Result<Tensor, Declined> {
    if cache.dtype.is_quantised() {
        let decoded = out.temporary(DType::F16, cache.shape);
        get_rows::decode(cache, &decoded, out)?;
        return Ok(decoded);
    }
    ensure(cache.dtype.is_float(), "its cache holds integers")?;
    if cache.has_dense_rows() && cache.has_rows_aligned_to(16) { Ok(*cache) } else { staged(cache, cache.dtype, out) }
}

fn live_cells(mask: &Tensor, cells: u64, tokens: u64, out: &mut Emitter) -> Result<Region, Declined> {
    let used = Tensor { shape: [cells, tokens, 1, mask.shape[3]], ..*mask };
    let kernel = Kernel::new(Shader::LiveCells, LIVE_CELLS_THREADS.min(out.target.max_threads));
    out.derive(kernel, used.rows(), Arguments::new().input(&used), used.rows() * 16)
}
