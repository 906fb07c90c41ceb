//! The shapes of `fragment_attention.comp`, which streams, and of `staged_attention.comp`.

use super::Shape;
use crate::graph::{DType, Tensor};
use crate::kernel::{Shader, Target};

/// As many as a core has registers for.
const WARPS: u32 = 8;
const PART_CELLS: u64 = 256;
/// Streaming reads the cells again for every 16 rows. That is the quicker way up to this many cells for each core.
const MOST_STREAMED_CELLS: u64 = 512;

/// The patches of a query, or of a value, that a warp has registers for.
const MOST_PATCHES: u64 = 8;
/// Those of a value, beside the cells that it streams or a longer query.
const FEW_PATCHES: u64 = 4;

fn warps(per_core: u32, target: &Target) -> u32 {
    if target.emulates() { 2 } else { (WARPS / per_core).min(target.max_threads / 32) }
}

fn patches(cache: &Tensor) -> u64 {
    cache.shape[0].div_ceil(32)
}

/// In shared memory, where each takes 1 KiB. Emulation needs room too.
fn room_for_patches(target: &Target) -> u64 {
    u64::from(target.shared_bytes / 1024) - if target.emulates() { 2 } else { 1 }
}

/// How many slices of at most so many patches a value is cut into, and the patches in each.
fn value_slices(values: &Tensor, most_patches: u64) -> (u64, u64) {
    let slices = patches(values).div_ceil(most_patches);
    (slices, patches(values).div_ceil(slices))
}

/// How many slices a staged value is cut into, the patches in each, and the blocks of cells in a step. None if the
/// heads are too large for shared memory.
fn staging(keys: &Tensor, values: &Tensor, target: &Target) -> Option<[u64; 3]> {
    let (slices, value_patches) =
        value_slices(values, if patches(keys) <= MOST_PATCHES { MOST_PATCHES } else { FEW_PATCHES });
    // Two steps are staged at a time.
    let fits = |blocks: &u64| 2 * blocks * (patches(keys) + value_patches) <= room_for_patches(target);
    let blocks = [4, 2, 1].into_iter().find(fits)?;
    Some([slices, value_patches, blocks])
}

/// Whether cells go straight into registers.
pub fn streams(rows: u64, keys: &Tensor, values: &Tensor, target: &Target) -> bool {
    let streamed_cells = rows.div_ceil(16).saturating_mul(keys.rows());
    rows <= 32
        || streamed_cells <= MOST_STREAMED_CELLS * u64::from(target.cores)
        || staging(keys, values, target).is_none()
}

/// Whether a streaming kernel reads this quantised cache as it is.
pub fn decodes(cache: &Tensor) -> bool {
    let in_pairs = cache.shape[0].is_multiple_of(64) && value_slices(cache, FEW_PATCHES).1.is_multiple_of(2);
    matches!(cache.dtype, DType::Q8_0 | DType::Q4_0)
        && in_pairs
        && cache.has_dense_rows()
        && cache.has_rows_aligned_to(4)
}

pub fn shape(streams: bool, keys: &Tensor, values: &Tensor, target: &Target) -> Shape {
    let emulated = target.emulates();
    if !streams && let Some([slices, value_patches, blocks]) = staging(keys, values, target) {
        let warps = warps(1, target);
        return Shape {
            shader: Shader::StagedAttention { emulated },
            threads: 32 * warps,
            constants: vec![value_patches, blocks],
            tile_rows: 16 * u64::from(warps),
            slices,
            part_cells: PART_CELLS,
            per_core: 1,
        };
    }
    // Every slice reads the keys again, and long ones leave their registers to wider slices.
    let long_keys = (MOST_PATCHES + 1..=room_for_patches(target)).contains(&patches(keys));
    let wide = long_keys && values.dtype == DType::F16;
    let (slices, value_patches) = value_slices(values, if wide { MOST_PATCHES } else { FEW_PATCHES });
    // Many sequences at once are better served side by side than one after another.
    let per_core = if keys.shape[2] * keys.shape[3] * slices > target.cores.into() { 2 } else { 1 };
    Shape {
        shader: Shader::FragmentAttention { emulated },
        threads: 32 * warps(per_core, target),
        constants: vec![value_patches, keys.dtype as u64, values.dtype as u64, long_keys.into()],
        tile_rows: 16,
        slices,
        // A part is a single step, but two steps are quicker than joining two parts.
        part_cells: if keys.shape[1] > PART_CELLS { PART_CELLS / 2 } else { PART_CELLS },
        per_core: per_core.into(),
    }
}
