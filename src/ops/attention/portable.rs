//! Attention on devices whose matrix units, if they have any, keep their layout to themselves.

use super::Shape;
use crate::graph::Tensor;
use crate::kernel::{Shader, Target};

pub fn shape(rows: u64, keys: &Tensor, values: &Tensor, target: &Target) -> Shape {
    // The sums must fit an invocation's registers, and the queries shared memory.
    let own_values = values.shape[0].div_ceil(target.subgroup_size.into());
    let most = (64 / own_values).min(u64::from(target.shared_bytes) / (8 * keys.shape[0])).clamp(1, 8);
    let tile_rows = rows.min(most);
    let constants = vec![tile_rows, keys.dtype as u64, values.dtype as u64];
    let (shader, threads) = (Shader::PlainAttention, target.subgroup_size);
    Shape { shader, threads, constants, tile_rows, slices: 1, part_cells: 32, per_core: 16 }
}
