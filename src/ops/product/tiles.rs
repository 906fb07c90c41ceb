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

/// The constants of `fragment_tiles.comp`.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    row_blocks: u32,
    column_blocks: u32,
    row_warps: u32,
    column_warps: u32,
    stage_runs: u32,
    prefetch: bool,
    /// How many workgroups it takes to keep a core busy.
    per_core: u32,
}

impl Tiling {
    fn choose(product: &Product, target: &Target) -> Self {
        let columns = product.columns_per_matrix() * if product.routing.is_some() { 2 } else { 1 };
        let narrow = Self {
            row_blocks: 1,
            column_blocks: 1,
            row_warps: 4,
            column_warps: 1,
            stage_runs: 4,
            prefetch: true,
            per_core: 4,
        };
        let tiling = match columns {
            ..=8 => narrow,
            9..=16 => Self { column_blocks: 2, ..narrow },
            17..=32 => Self { row_blocks: 2, column_blocks: 4, stage_runs: 2, per_core: 2, ..narrow },
            33..=64 => Self { row_blocks: 2, column_blocks: 8, stage_runs: 2, prefetch: false, per_core: 2, ..narrow },
            _ => Self {
                row_blocks: 2,
                column_blocks: 8,
                row_warps: 8,
                stage_runs: 2,
                prefetch: false,
                per_core: 1,
                ..narrow
            },
        };
        if target.matrices == Matrices::EmulatedFragments {
            // Emulation is slow to compile, and takes shared memory.
            return Self {
                column_blocks: tiling.column_blocks.min(4),
                row_warps: 2,
                stage_runs: tiling.stage_runs.min(2),
                ..tiling
            };
        }
        tiling
    }

    fn pairs(self) -> u64 {
        (8 * self.row_blocks * self.row_warps).into()
    }

    fn columns(self) -> u64 {
        (8 * self.column_blocks * self.column_warps).into()
    }

    /// Among how many workgroups each tile's spans are divided, so that `tiles` of them fill their share of the device.
    fn parts(self, product: &Product, tiles: u64, target: &Target) -> u64 {
        let groups = product.share_of((target.cores * self.per_core).into());
        let spans = product.weights.shape[0].div_ceil(SPAN_VALUES);
        let parts = (groups / tiles).clamp(1, spans.div_ceil(2));
        spans.div_ceil(spans.div_ceil(parts))
    }
}

fn fragments(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let tiling = Tiling::choose(product, out.target);
    let packed = pack_columns(product, out)?;
    product.norm = None;
    let (column_tiles, routing) = column_tiles(product, tiling.columns(), out)?;
    let tiles = product.pairs().div_ceil(tiling.pairs()) * column_tiles;
    let parts = tiling.parts(product, tiles, out.target);

    let emulated = out.target.matrices == Matrices::EmulatedFragments;
    let threads = 32 * tiling.row_warps * tiling.column_warps;
    let shader = Shader::FragmentTiles { format: product.weights.dtype, emulated };
    let Tiling { row_blocks, column_blocks, column_warps, stage_runs, prefetch, .. } = tiling;
    let constants = [row_blocks, column_blocks, column_warps, stage_runs, prefetch.into(), (parts > 1).into()];
    let launch = Launch::new(product, shader, threads, column_tiles, tiles / column_tiles * parts);
    let mut launch =
        Launch { constants: constants.map(u64::from).into(), activations: packed, parts, routing, ..launch };
    if parts > 1 {
        launch.partial_sums = Some(out.temporaries.reserve(tiles * parts * tiling.pairs() * tiling.columns() * 8));
        launch.arrivals = Some(out.counters(tiles).ok_or(Declined("it has too many tiles"))?);
    }
    Ok(launch)
}

/// The activations as `pack_columns.comp` leaves them, with the norm applied.
fn pack_columns(product: &Product, out: &mut Emitter) -> Result<Tensor, Declined> {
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
    let kernel = Kernel::new(Shader::PackColumns, threads)
        .with(product.weights.dtype.storage().run_order as u32)
        .with(product.norm.is_some())
        .with(has_f32x4_rows(activations))
        .with(pieces.div_ceil(threads).min(4));
    let inputs = Arguments::new()
        .input(activations)
        .reads(product.norm.and_then(|norm| norm.weights).map(|weights| weights.region()))
        .uint(packed.strides[1])
        .float(product.norm.map_or(0.0, |norm| norm.epsilon.get()));
    let result = out.derive(kernel, activations.rows(), inputs, packed.region().bytes)?;
    Ok(Tensor { address: result.address, ..packed })
}
