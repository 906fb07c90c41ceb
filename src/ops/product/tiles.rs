//! Products with many columns, in tiles that use each decoded weight for all of their columns.

use super::grid::Grid;
use super::{Launch, Product, columns, portable};
use crate::graph::{DType, Tensor};
use crate::kernel::{Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter};

/// F32 weights with fewer rows are cheap anyway, and often gates that a model keeps in F32 on purpose.
const FEWEST_ROUNDED_ROWS: u64 = 128;

/// Matrix units round the weights to f16. That suits a model's weights, but not any value that F32 or BF16 can hold.
pub fn suits_matrices(product: &Product) -> bool {
    let Tensor { dtype, is_weight, shape, .. } = product.weights;
    let fits_f16 = match dtype {
        DType::F32 => is_weight && shape[1] >= FEWEST_ROUNDED_ROWS,
        DType::BF16 => is_weight,
        _ => true,
    };
    fits_f16 && !product.exact
}

fn multiplies_bfloats(product: &Product, target: &Target) -> bool {
    target.bfloat_fragments && product.weights.dtype == DType::BF16 && !product.exact
}

pub fn uses_fragments(product: &Product, target: &Target) -> bool {
    multiplies_bfloats(product, target) || (target.has_fragments() && suits_matrices(product))
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    if uses_fragments(product, out.target) { fragments(product, out) } else { portable::launch(product, out) }
}

const MOST_COLUMNS: u64 = 64;
/// The warps with one block of rows each that a core has registers for.
const CORE_WARPS: u64 = 16;
/// Wider tiles run long enough not to notice a barrier.
const MOST_HANDOVER_BLOCKS: u64 = 5;

/// The constants of `fragment_tiles.comp`.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    row_blocks: u64,
    column_blocks: u64,
    warps: u64,
    stage_runs: u64,
    step_runs: u64,
    /// Whether it may start before its activations are packed, which only a brief kernel gains from.
    hands_over: bool,
}

impl Tiling {
    fn choose(product: &Product, target: &Target) -> Self {
        // Experts get unequal shares, and one that needs a second tile has its weights read twice.
        let columns = product.columns_per_matrix() * if product.routing.is_some() { 3 } else { 2 } / 2;
        let usual = Self::up_to(MOST_COLUMNS, columns, product, target);
        // Floats cost nothing to decode twice, so a small product gets more workgroups from tiles half as wide.
        let may_halve = product.weights.dtype.is_float() && usual.row_blocks > 1 && product.routing.is_none();
        if may_halve && !usual.grid().fills_registers(product, target) {
            Self { hands_over: true, ..Self::up_to(MOST_COLUMNS / 2, columns, product, target) }
        } else {
            usual
        }
    }

    fn up_to(most_columns: u64, columns: u64, product: &Product, target: &Target) -> Self {
        let column_tiles = columns.div_ceil(most_columns);
        let column_blocks = columns.div_ceil(8 * column_tiles);
        // Two stages lie in shared memory, of 128 bytes for each column and run. Emulation needs room too.
        let emulated = target.emulates();
        let room = product.shared_bytes(target) / if emulated { 2 } else { 1 } - 1024;
        let stage_runs = [4, 2].into_iter().find(|runs| 2048 * column_blocks * runs <= room).unwrap_or(1);

        // Narrow tiles wait for memory, and need many loads in flight. Wide ones wait for shared memory, so each value
        // read from it serves two blocks of rows.
        let routed = product.routing.is_some();
        let fills_when_wide = product.pairs() >= 64 * u64::from(target.cores);
        let most_narrow_blocks = match (routed, fills_when_wide) {
            (true, _) => 2,
            (false, true) => 4,
            (false, false) => 6,
        };
        let narrow = column_tiles == 1 && column_blocks <= most_narrow_blocks;
        let row_blocks = if narrow { 1 } else { 2 };
        // Floats have no units to go by, and in a longer step the compiler runs out of registers.
        let step_runs = if product.weights.dtype.is_float() && !narrow { 2 } else { 4 };
        let stage_runs = stage_runs.min(step_runs);
        let hands_over = column_blocks <= MOST_HANDOVER_BLOCKS && (narrow || routed);
        let with = |warps| Self { row_blocks, column_blocks, warps, stage_runs, step_runs, hands_over };
        // More warps to a workgroup read the activations less often, as long as there is still work for every core.
        let choices: &[u64] = match (narrow, routed || column_tiles == 1) {
            _ if emulated => return with(2),
            (true, _) if routed || column_blocks == 1 => &[8],
            (true, _) => &[16, 8],
            (false, true) => &[],
            // With nothing to decode, warps wait for their loads, and do better when fewer share a barrier.
            (false, false) if product.weights.dtype.is_float() => &[],
            (false, false) => &[8],
        };
        let fills = |tiling: &Self| routed || tiling.grid().nearly_fills_device(product, target);
        let fits = |warps: &u64| 32 * warps <= u64::from(target.max_threads);
        choices.iter().copied().filter(fits).map(with).find(fills).unwrap_or(with(4))
    }

    fn grid(self) -> Grid {
        let (pairs, columns) = (8 * self.row_blocks * self.warps, 8 * self.column_blocks);
        let beat_values = SPAN_VALUES * self.step_runs / 4;
        Grid { pairs, columns, per_core: CORE_WARPS / self.row_blocks / self.warps, beat_values }
    }
}

fn fragments(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let tiling = Tiling::choose(product, out.target);
    let Tiling { row_blocks, column_blocks, warps, stage_runs, step_runs, hands_over } = tiling;
    let bfloat = multiplies_bfloats(product, out.target);
    let packed = columns::as_halves(product, if bfloat { DType::BF16 } else { DType::F16 }, hands_over, out)?;

    let emulated = out.target.emulates();
    let shader = Shader::FragmentTiles { format: product.weights.dtype, emulated, bfloat };
    let launch = tiling.grid().launch(product, shader, 32 * warps as u32, out)?;
    let (in_parts, awaits) = (launch.parts > 1, out.is_published(packed.region()));
    let constants = vec![row_blocks, column_blocks, stage_runs, in_parts.into(), awaits.into(), step_runs];
    Ok(Launch { constants, activations: packed, hands_over, ..launch })
}
