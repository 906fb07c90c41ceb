//! Attention on devices whose matrix units, if they have any, keep their layout to themselves.
//! `shaders/attention/portable.glsl` is the other side of this file.

use super::Shape;
use crate::graph::{DType, Tensor};
use crate::kernel::{Matrices, Shader, Target};

/// Up to this many rows, reading the cells again for every few costs less than sharing them.
const MOST_STREAMED_ROWS: u64 = 8;
const STREAMING_THREADS: u64 = 128;
/// The registers in which an invocation keeps queries and sums.
const STREAMING_REGISTERS: u64 = 64;
const STREAMING_PART_CELLS: u64 = 64;
const STREAMING_PER_CORE: u64 = 4;

const TILED_THREADS: u64 = 128;
const TILED_TEAM: u64 = 16;
const TILED_OWN_ROWS: u64 = 8;
const TILED_PER_CORE: u64 = 2;

const MATRIX_SUBGROUPS: u64 = 8;
const MATRIX_STEP_CELLS: u64 = 32;
const MATRIX_PER_CORE: u64 = 1;
/// The matrices in which the queries stay.
const MOST_KEY_BLOCKS: u64 = 16;

/// The widest slice of the values that a workgroup of the two kernels for many rows sums.
const SLICE_SIZE: u64 = 128;
const PART_CELLS: u64 = 128;

pub fn shape(rows: u64, keys: &Tensor, values: &Tensor, target: &Target) -> Shape {
    let sizes = [keys.shape[0], values.shape[0]];
    let mut shape = if rows <= MOST_STREAMED_ROWS {
        streaming(rows, sizes, target)
    } else {
        let suitable = keys.dtype == DType::F16 && values.dtype == DType::F16;
        suitable.then(|| on_matrices(rows, sizes, target)).flatten().unwrap_or_else(|| tiled(rows, sizes, target))
    };
    shape.constants.splice(..0, [keys.dtype as u64, values.dtype as u64]);
    shape
}

/// `most`, its half, and so on down to `least`.
fn halvings(most: u64, least: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(most), move |&count| (count > least).then_some(count / 2))
}

fn streaming(rows: u64, [key_size, value_size]: [u64; 2], target: &Target) -> Shape {
    let subgroup = u64::from(target.subgroup_size);
    let team = (key_size.max(value_size) / 8).next_power_of_two().min(subgroup);
    let row_registers = 8 * (key_size.div_ceil(8 * team) + value_size.div_ceil(8 * team));
    let tile_rows = rows.div_ceil(rows.div_ceil((STREAMING_REGISTERS / row_registers).max(1)));
    let fits = |&threads: &u64| threads / subgroup * tile_rows * (4 * value_size + 8) <= target.shared_bytes.into();
    let threads = halvings(STREAMING_THREADS.min(target.max_threads.into()), subgroup).find(fits).unwrap_or(subgroup);
    Shape {
        shader: Shader::StreamingAttention,
        threads: threads as u32,
        constants: vec![tile_rows, team],
        tile_rows,
        slices: 1,
        part_cells: STREAMING_PART_CELLS,
        per_core: STREAMING_PER_CORE,
    }
}

fn tiled(rows: u64, [_, value_size]: [u64; 2], target: &Target) -> Shape {
    let (threads, team) = (TILED_THREADS.min(target.max_threads.into()), TILED_TEAM.min(target.subgroup_size.into()));
    let (teams, step_cells) = (threads / team, 4 * team);
    let own_fours = value_size.min(SLICE_SIZE).div_ceil(4 * team).next_power_of_two();
    let fits = |&own_rows: &u64| {
        let chunk_slots = (9 * (step_cells + teams * own_rows)).max(team * team * own_fours);
        16 * (chunk_slots + teams * own_rows * (team + 1)) + 4 * step_cells <= target.shared_bytes.into()
    };
    // Narrow teams leave each member more of a row's sums, and so room for fewer rows.
    let most = (TILED_OWN_ROWS * team / TILED_TEAM).min(rows.div_ceil(teams).next_power_of_two()).max(1);
    let own_rows = halvings(most, 1).find(fits).unwrap_or(1);
    Shape {
        shader: Shader::TiledAttention,
        threads: threads as u32,
        constants: vec![team, own_rows, own_fours],
        tile_rows: teams * own_rows,
        slices: value_size.div_ceil(4 * team * own_fours),
        part_cells: PART_CELLS,
        per_core: TILED_PER_CORE,
    }
}

fn on_matrices(rows: u64, [key_size, value_size]: [u64; 2], target: &Target) -> Option<Shape> {
    let Matrices::Opaque { m, n, k } = target.matrices else { return None };
    let [m, n, k] = [m, n, k].map(u64::from);
    (key_size <= MOST_KEY_BLOCKS * k).then_some(())?;
    let subgroup = u64::from(target.subgroup_size);
    // Each member of a row's team takes at least eight cells, and not so many that it runs out of registers.
    let step_cells = MATRIX_STEP_CELLS.min(2 * subgroup).max(8 * subgroup / m).max(n).max(k);
    let slices = value_size.div_ceil(SLICE_SIZE);
    let slice_size = value_size.div_ceil(slices).next_multiple_of(n);
    let cell_bytes = 16 * (((key_size.next_multiple_of(k) / 8) | 1) + ((slice_size / 8) | 1)) + 4;
    let fits = |&subgroups: &u64| {
        step_cells * cell_bytes + subgroups * m * (6 * step_cells + 32) <= target.shared_bytes.into()
            && subgroups * subgroup <= target.max_threads.into()
    };
    // Subgroups without rows still help to load the cells.
    let subgroups =
        halvings(rows.div_ceil(m).next_power_of_two().clamp(MATRIX_SUBGROUPS / 2, MATRIX_SUBGROUPS), 2).find(fits)?;
    Some(Shape {
        // Such narrow subgroups are a CPU's.
        shader: Shader::MatrixAttention { rolled: subgroup <= 8 },
        threads: (subgroups * subgroup) as u32,
        constants: vec![m, n, k, step_cells, slice_size],
        tile_rows: subgroups * m,
        slices: value_size.div_ceil(slice_size),
        part_cells: PART_CELLS,
        per_core: MATRIX_PER_CORE * MATRIX_SUBGROUPS / subgroups,
    })
}
