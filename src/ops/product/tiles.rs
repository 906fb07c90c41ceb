//! Products with many columns, in tiles that use each decoded weight for all of their columns.

use super::grid::Grid;
use super::{Launch, Product, columns, portable};
use crate::graph::{DType, Tensor};
use crate::kernel::{Matrices, Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter};

/// Matrix units round the weights to f16. That suits a model's weights, but not any value that F32 or BF16 can hold.
pub fn suits_matrices(product: &Product) -> bool {
    let Tensor { dtype, is_weight, .. } = product.weights;
    let fits_f16 = dtype != DType::F32 && (dtype != DType::BF16 || is_weight);
    fits_f16 && !product.exact
}

pub fn uses_fragments(product: &Product, target: &Target) -> bool {
    target.has_fragments() && suits_matrices(product)
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    if uses_fragments(product, out.target) { fragments(product, out) } else { portable::launch(product, out) }
}

const MOST_NARROW_BLOCKS: u64 = 3;
/// Wider tiles run long enough not to notice a barrier.
const MOST_HANDOVER_BLOCKS: u64 = 3;
/// Wider tiles have no registers to spare for the next span, nor shared memory for a whole one.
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
            _ if column_blocks <= MOST_NARROW_BLOCKS => {
                Self { row_blocks: 1, column_blocks, warps: 8, stage_runs: 4, prefetch: true, per_core: 2 }
            }
            // These wait for shared memory, so each value read from it serves two blocks of rows.
            _ => {
                let warps = if column_tiles > 1 && product.routing.is_none() { 8 } else { 4 };
                let prefetch = column_blocks <= MOST_PREFETCH_BLOCKS;
                Self {
                    row_blocks: 2,
                    column_blocks,
                    warps,
                    stage_runs: if prefetch { 4 } else { 2 },
                    prefetch,
                    per_core: 8 / warps,
                }
            }
        };
        // Emulation takes shared memory.
        let emulated = Self { warps: 2, stage_runs: if column_blocks > 2 { 1 } else { 4 }, ..tiling };
        if target.matrices == Matrices::EmulatedFragments { emulated } else { tiling }
    }

    fn grid(self) -> Grid {
        let (pairs, columns) = (8 * self.row_blocks * self.warps, 8 * self.column_blocks);
        Grid { pairs, columns, per_core: self.per_core, beat_values: SPAN_VALUES }
    }
}

fn fragments(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let tiling = Tiling::choose(product, out.target);
    let Tiling { row_blocks, column_blocks, warps, stage_runs, prefetch, .. } = tiling;
    let hands_over = column_blocks <= MOST_HANDOVER_BLOCKS;
    let packed = columns::as_halves(product, hands_over, out)?;

    let emulated = out.target.matrices == Matrices::EmulatedFragments;
    let shader = Shader::FragmentTiles { format: product.weights.dtype, emulated };
    let launch = tiling.grid().launch(product, shader, 32 * warps as u32, out)?;
    let (in_parts, awaits) = (launch.parts > 1, out.is_published(packed.region()));
    let constants = vec![row_blocks, column_blocks, stage_runs, prefetch.into(), in_parts.into(), awaits.into()];
    Ok(Launch { constants, activations: packed, hands_over, ..launch })
}
