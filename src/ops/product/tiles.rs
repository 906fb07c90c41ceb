//! Products with many columns, in tiles that use each decoded weight for all of their columns.

use super::{Launch, Product, portable};
use crate::graph::{DType, Region, Tensor};
use crate::kernel::{Arguments, Kernel, Matrices, Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter, ensure, has_f32x4_rows};

/// Matrix units round the weights to f16. That suits a model's weights, but not any value that F32 or BF16 can hold.
pub fn uses_fragments(product: &Product, target: &Target) -> bool {
    let Tensor { dtype, is_weight, .. } = product.weights;
    let fits_f16 = dtype != DType::F32 && (dtype != DType::BF16 || is_weight);
    target.has_fragments() && fits_f16 && !product.exact
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    if uses_fragments(product, out.target) { fragments(product, out) } else { portable::launch(product, out) }
}

/// The number of column tiles of `width`, and with routing the table that says which columns they hold.
pub fn column_tiles(product: &Product, width: u64, out: &mut Emitter) -> Result<(u64, Option<Region>), Declined> {
    let Some(routing) = product.routing else { return Ok((product.column_sets(width), None)) };
    let (experts, columns) = (product.weights.shape[2], product.columns());
    ensure((experts + 2) * 12 < out.target.shared_bytes.into(), "it has too many experts")?;
    let count = columns.min(experts + 1 + columns / width);
    let kernel = Kernel::new(Shader::GroupByExpert, out.target.max_threads.min(1024)).with(experts as u32);
    let table =
        out.derive(kernel, 1, Arguments::new().input(&routing).uints([width, count]), count * 16 + columns * 4)?;
    Ok((count, Some(table)))
}

/// What a workgroup's start and end cost, and what sharing a tile adds, in spans of its main loop.
const FIXED_SPANS: f64 = 1.5;
const SHARING_SPANS: f64 = 1.5;
/// Wider tiles run long enough not to notice a barrier.
const MOST_HANDOVER_BLOCKS: u64 = 3;
/// Wider tiles have no registers to spare for the next span.
const MOST_PREFETCH_BLOCKS: u64 = 4;

/// The constants of `fragment_tiles.comp`.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    row_blocks: u64,
    column_blocks: u64,
    warps: u64,
    stage_runs: u64,
    prefetch: bool,
    /// How many workgroups a core has registers for.
    per_core: u64,
}

impl Tiling {
    fn choose(product: &Product, target: &Target) -> Self {
        // Experts get unequal shares, and one that needs a second tile has its weights read twice.
        let columns = product.columns_per_matrix() * if product.routing.is_some() { 3 } else { 2 } / 2;
        let column_tiles = columns.div_ceil(64);
        let column_blocks = if column_tiles > 2 { 8 } else { columns.div_ceil(8 * column_tiles) };
        let tiling = match column_blocks {
            // These wait for memory, and need many loads in flight.
            ..=2 => Self { row_blocks: 1, column_blocks, warps: 8, stage_runs: 4, prefetch: true, per_core: 2 },
            // These wait for shared memory, so each value read from it serves two blocks of rows.
            _ => {
                let warps = if column_tiles > 1 && product.routing.is_none() { 8 } else { 4 };
                let prefetch = column_blocks <= MOST_PREFETCH_BLOCKS;
                Self { row_blocks: 2, column_blocks, warps, stage_runs: 2, prefetch, per_core: 8 / warps }
            }
        };
        // Emulation takes shared memory.
        let emulated = Self { warps: 2, stage_runs: if column_blocks > 2 { 1 } else { 4 }, ..tiling };
        if target.matrices == Matrices::EmulatedFragments { emulated } else { tiling }
    }

    fn pairs(self) -> u64 {
        8 * self.row_blocks * self.warps
    }

    fn columns(self) -> u64 {
        8 * self.column_blocks
    }

    /// Among how many workgroups each tile's spans are divided, so that no wave of them leaves the device half empty.
    fn parts(self, product: &Product, tiles: u64, target: &Target) -> u64 {
        let at_once = product.share_of(u64::from(target.cores) * self.per_core).max(1);
        let spans = product.weights.shape[0].div_ceil(SPAN_VALUES);
        let time = |parts: u64| {
            let sharing = if parts > 1 { SHARING_SPANS + 0.1 * parts as f64 } else { 0.0 };
            (tiles * parts).div_ceil(at_once) as f64 * (spans.div_ceil(parts) as f64 + FIXED_SPANS + sharing)
        };
        let most = spans.div_ceil(3).min(2 * at_once / tiles).clamp(1, 16);
        (1..=most).min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
    }
}

fn fragments(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let tiling = Tiling::choose(product, out.target);
    let hands_over = tiling.column_blocks <= MOST_HANDOVER_BLOCKS;
    let packed = pack_columns(product, hands_over, out)?;
    product.norm = None;
    let (column_tiles, routing) = column_tiles(product, tiling.columns(), out)?;
    let row_tiles = product.pairs().div_ceil(tiling.pairs());
    let tiles = row_tiles * column_tiles;
    let parts = tiling.parts(product, tiles, out.target);

    let emulated = out.target.matrices == Matrices::EmulatedFragments;
    let shader = Shader::FragmentTiles { format: product.weights.dtype, emulated };
    let Tiling { row_blocks, column_blocks, warps, stage_runs, prefetch, .. } = tiling;
    let awaits = out.is_published(packed.region());
    let constants = vec![row_blocks, column_blocks, stage_runs, prefetch.into(), (parts > 1).into(), awaits.into()];
    let launch = Launch::new(product, shader, 32 * warps as u32, column_tiles, row_tiles * parts);
    let mut launch = Launch { constants, activations: packed, parts, hands_over, routing, ..launch };
    if parts > 1 {
        launch.partial_sums = Some(out.temporaries.reserve(tiles * parts * tiling.pairs() * tiling.columns() * 8));
        launch.arrivals = Some(out.counters(tiles).ok_or(Declined("it has too many tiles"))?);
    }
    Ok(launch)
}

/// The activations as `pack_columns.comp` leaves them, with the norm applied.
fn pack_columns(product: &Product, hands_over: bool, out: &mut Emitter) -> Result<Tensor, Declined> {
    /// Room for a column's factor, which keeps the next column on a cache line's start.
    const FACTOR_BYTES: u64 = 128;
    let activations = &product.activations;
    let padded = activations.shape[0].next_multiple_of(SPAN_VALUES);
    let [_, columns, matrices, batches] = activations.shape;
    let packed = Tensor::contiguous(DType::F16, [padded + FACTOR_BYTES / 2, columns, matrices, batches], 0);
    ensure(packed.region().bytes <= u32::MAX.into(), "its activations take 4 GiB or more")?;

    let pieces = (padded / 8).min(u32::MAX.into()) as u32;
    let threads =
        pieces.div_ceil(2).next_power_of_two().clamp(out.target.subgroup_size, out.target.max_threads.min(512));
    let (aligned, bytes) = (has_f32x4_rows(activations), packed.region().bytes);
    let awaits = aligned && out.is_published(activations.region());
    let publishes = hands_over && out.may_publish(bytes);
    let kernel = Kernel::new(Shader::PackColumns, threads)
        .with(product.weights.dtype.storage().run_order as u32)
        .with(product.norm.is_some())
        .with(aligned)
        .with(pieces.div_ceil(threads).min(4))
        .with(awaits)
        .with(publishes);
    let inputs = Arguments::new()
        .input(activations)
        .handed_over(awaits)
        .reads(product.norm.and_then(|norm| norm.weights).map(|weights| weights.region()))
        .uint(packed.strides[1])
        .float(product.norm.map_or(0.0, |norm| norm.epsilon.get()));
    let result = out.derive_handed_over(kernel, activations.rows(), inputs, bytes, publishes)?;
    Ok(Tensor { address: result.address, ..packed })
}
