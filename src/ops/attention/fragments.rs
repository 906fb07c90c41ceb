//! The shapes of `fragment_attention.comp`.

use super::Shape;
use crate::graph::{DType, Tensor};
use crate::kernel::{Matrices, Shader, Target};

/// As many as a core has registers for.
const WARPS: u32 = 8;
const PART_CELLS: u64 = 256;
const STAGED_BLOCKS: u64 = 2;
/// Streaming reads the cells again for every 16 rows. That is the quicker way up to this many cells for each core.
const MOST_STREAMED_CELLS: u64 = 512;

/// How many slices a value is cut into, and the patches in each.
fn value_slices(values: &Tensor) -> (u64, u64) {
    let patches = values.shape[0].div_ceil(32);
    (patches.div_ceil(4), patches.div_ceil(patches.div_ceil(4)))
}

/// The blocks of cells in a step through shared memory: none if the heads are too large.
fn staged_blocks(keys: &Tensor, values: &Tensor, target: &Target) -> u64 {
    // A patch takes 1 KiB, and two steps are staged at a time. Emulation needs room too.
    let room =
        u64::from(target.shared_bytes) / if target.matrices == Matrices::EmulatedFragments { 2 } else { 1 } - 256;
    (room / (2048 * (keys.shape[0].div_ceil(32) + value_slices(values).1))).min(STAGED_BLOCKS)
}

/// Whether cells go straight into registers.
pub fn streams(rows: u64, keys: &Tensor, values: &Tensor, target: &Target) -> bool {
    let streamed_cells = rows.div_ceil(16).saturating_mul(keys.rows());
    rows <= 32
        || streamed_cells <= MOST_STREAMED_CELLS * u64::from(target.cores)
        || staged_blocks(keys, values, target) == 0
}

/// Whether a streaming kernel reads this quantised cache as it is.
pub fn decodes(cache: &Tensor) -> bool {
    let in_pairs = cache.shape[0].is_multiple_of(64) && value_slices(cache).1.is_multiple_of(2);
    matches!(cache.dtype, DType::Q8_0 | DType::Q4_0)
        && in_pairs
        && cache.has_dense_rows()
        && cache.has_rows_aligned_to(4)
}

pub fn shape(streams: bool, keys: &Tensor, values: &Tensor, target: &Target) -> Shape {
    let emulated = target.matrices == Matrices::EmulatedFragments;
    let (slices, value_patches) = value_slices(values);
    // Many sequences at once are better served side by side than one after another.
    let per_core = if streams && keys.shape[2] * keys.shape[3] * slices > target.cores.into() { 2 } else { 1 };
    let warps = if emulated { 2 } else { WARPS / per_core };
    let blocks = if streams { 1 } else { staged_blocks(keys, values, target) };
    Shape {
        shader: Shader::FragmentAttention { emulated },
        threads: 32 * warps,
        constants: vec![(!streams).into(), blocks, value_patches, keys.dtype as u64, values.dtype as u64],
        tile_rows: 16 * if streams { 1 } else { warps.into() },
        slices,
        part_cells: PART_CELLS,
        per_core: per_core.into(),
    }
}
