//! The shapes of `fragment_attention.comp`.

use super::Shape;
use crate::graph::Tensor;
use crate::kernel::{Matrices, Shader, Target};

const STREAMING_WARPS: u32 = 8;
const PART_CELLS: u64 = 256;
const STREAMING_PER_CORE: u64 = 1;
const STAGED_WARPS: u32 = 8;
const STAGED_BLOCKS: u64 = 2;
const STAGED_PER_CORE: u64 = 1;
/// Streaming reads the cells again for every 16 rows. That is the quicker way up to this many cells for each core.
const MOST_STREAMED_CELLS: u64 = 512;

pub fn shape(rows: u64, keys: &Tensor, values: &Tensor, target: &Target) -> Shape {
    let emulated = target.matrices == Matrices::EmulatedFragments;
    let (key_patches, all_value_patches) = (keys.shape[0].div_ceil(32), values.shape[0].div_ceil(32));
    let slices = all_value_patches.div_ceil(4);
    let value_patches = all_value_patches.div_ceil(slices);
    // A patch takes 1 KiB, and two steps are staged at a time. Emulation needs room too.
    let room = u64::from(target.shared_bytes) / if emulated { 2 } else { 1 } - 256;
    let staged_blocks = (room / (2048 * (key_patches + value_patches))).min(STAGED_BLOCKS);
    let streamed_cells = rows.div_ceil(16) * keys.rows();
    let is_staged = rows > 32 && streamed_cells > MOST_STREAMED_CELLS * u64::from(target.cores) && staged_blocks > 0;

    let (warps, blocks, per_core) = if is_staged {
        (STAGED_WARPS, staged_blocks, STAGED_PER_CORE)
    } else {
        (STREAMING_WARPS, 1, STREAMING_PER_CORE)
    };
    let warps = if emulated { 2 } else { warps };
    Shape {
        shader: Shader::FragmentAttention { emulated },
        threads: 32 * warps,
        constants: vec![is_staged.into(), blocks, value_patches],
        tile_rows: 16 * if is_staged { warps.into() } else { 1 },
        slices,
        part_cells: PART_CELLS,
        per_core,
    }
}
