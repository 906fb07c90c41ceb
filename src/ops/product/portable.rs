//! Products in tiles on devices whose matrix units, if they have any, keep their layout to themselves.
//! `shaders/product/staged_tiles.glsl` is the other side of this file.

use super::grid::Grid;
use super::{Launch, Product, columns};
use crate::kernel::{Shader, Target};
use crate::ops::{Declined, Emitter, has_f32x4_rows};

/// A staged line with its padding.
const LINE_BYTES: u64 = 9 * 16;

/// The largest tiles without matrix units: the invocations along each side, and the results that each sums.
const PAIR_THREADS: u64 = 16;
const COLUMN_THREADS: u64 = 8;
const INTEGER_OWN_PAIRS: u64 = 4;
const INTEGER_OWN_COLUMNS: u64 = 8;
const PLAIN_OWN_PAIRS: u64 = 4;
const PLAIN_OWN_COLUMNS: u64 = 8;
/// How many workgroups keep a core busy, with tiles of up to 16 columns and with wider ones.
const NARROW_PER_CORE: u64 = 4;
const WIDE_PER_CORE: u64 = 2;

pub fn uses_integers(product: &Product, target: &Target) -> bool {
    target.integer_dot && product.weights.dtype.is_quantised() && !product.exact
}

/// Whether even the smallest tiles would leave cores idle.
pub fn is_too_small(product: &Product, target: &Target) -> bool {
    !Tiling::SMALLEST.grid().fills_device(product, target)
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let format = product.weights.dtype;
    if uses_integers(product, out.target) {
        // A row has a scale and an offset for each run at most.
        let line_bytes = [LINE_BYTES + 8 * 8, columns::STRETCH_BYTES + 16];
        let tiling = Tiling::choose([INTEGER_OWN_PAIRS, INTEGER_OWN_COLUMNS], line_bytes, product, out.target)?;
        let activations = columns::as_integers(product, out)?;
        return Ok(Launch { activations, ..tiling.launch(product, Shader::IntegerTiles { format }, out)? });
    }
    let tiling = Tiling::choose([PLAIN_OWN_PAIRS, PLAIN_OWN_COLUMNS], [LINE_BYTES; 2], product, out.target)?;
    product.isolate_activations(false, out)?;
    let mut launch = tiling.launch(product, Shader::PlainTiles { format }, out)?;
    let activations = &product.activations;
    launch.constants.push((has_f32x4_rows(activations) && activations.shape[0].is_multiple_of(4)).into());
    Ok(launch)
}

/// Each invocation finishes `own_pairs` by `own_columns` results.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    pair_threads: u64,
    column_threads: u64,
    own_pairs: u64,
    own_columns: u64,
}

impl Tiling {
    const SMALLEST: Self = Self { pair_threads: 8, column_threads: 8, own_pairs: 1, own_columns: 2 };

    /// `line_bytes` is the shared memory for each row and for each column.
    fn choose(most_own: [u64; 2], line_bytes: [u64; 2], product: &Product, target: &Target) -> Result<Self, Declined> {
        // Some experts get far more than their share of the columns.
        let columns = product.columns_per_matrix() * if product.routing.is_some() { 2 } else { 1 };
        let largest = Self {
            pair_threads: PAIR_THREADS,
            column_threads: COLUMN_THREADS,
            own_pairs: product.pairs().div_ceil(PAIR_THREADS).next_power_of_two().min(most_own[0]),
            own_columns: columns.div_ceil(COLUMN_THREADS).next_power_of_two().clamp(2, most_own[1]),
        };
        let fitting = std::iter::successors(Some(largest), |tiling| tiling.halved()).filter(|tiling| {
            let Grid { pairs, columns, .. } = tiling.grid();
            // A column also has its number and its factor, and the workgroup a flag.
            2 * pairs * line_bytes[0] + columns * (line_bytes[1] + 8) + 16 <= product.shared_bytes(target)
                && tiling.threads() <= target.max_threads.into()
        });
        let filling = fitting.clone().find(|tiling| tiling.grid().fills_device(product, target));
        filling.or(fitting.last()).ok_or(Declined("the device has too little shared memory"))
    }

    /// Keeps an invocation's results near a square, which reads the least shared memory.
    fn halved(self) -> Option<Self> {
        if self.own_pairs > 1 && 2 * self.own_pairs >= self.own_columns {
            Some(Self { own_pairs: self.own_pairs / 2, ..self })
        } else if self.own_columns > 2 {
            Some(Self { own_columns: self.own_columns / 2, ..self })
        } else {
            (self.threads() > Self::SMALLEST.threads()).then_some(Self::SMALLEST)
        }
    }

    fn threads(self) -> u64 {
        self.pair_threads * self.column_threads
    }

    fn grid(self) -> Grid {
        let (pairs, columns) = (self.pair_threads * self.own_pairs, self.column_threads * self.own_columns);
        Grid { pairs, columns, per_core: if columns <= 16 { NARROW_PER_CORE } else { WIDE_PER_CORE } }
    }

    fn launch(self, product: &Product, shader: Shader, out: &mut Emitter) -> Result<Launch, Declined> {
        let grid = self.grid();
        let launch = grid.launch(product, shader, self.threads() as u32, out)?;
        Ok(Launch { constants: vec![grid.pairs, grid.columns, self.own_pairs, self.own_columns], ..launch })
    }
}
