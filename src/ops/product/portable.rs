//! Products in tiles on devices whose matrix units, if they have any, keep their layout to themselves.
//! `shaders/product/staged_tiles.glsl` is the other side of this file.

use super::grid::Grid;
use super::{Launch, Product, Stage, columns, tiles};
use crate::graph::DType;
use crate::kernel::{Matrices, Shader, Target};
use crate::ops::format::SPAN_VALUES;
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
/// The same with matrix units, in subgroups and in the matrices of results that each sums.
const ROW_SUBGROUPS: u64 = 4;
const COLUMN_SUBGROUPS: u64 = 2;
const PAIR_BLOCKS: u64 = 1;
const COLUMN_BLOCKS: u64 = 4;
const _: () = assert!(PAIR_BLOCKS <= 2 && COLUMN_BLOCKS <= 4, "`matrix_tiles.comp` spells out no more");
/// How many invocations keep a core busy, with tiles of up to 16 columns and with wider ones.
const NARROW_PER_CORE: u64 = 512;
const WIDE_PER_CORE: u64 = 256;
/// At least a third of a round, so that no part is empty.
const INTEGER_BEAT_VALUES: u64 = 128;
const PLAIN_BEAT_VALUES: u64 = 64;

/// What the sums are made with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arithmetic {
    Matrices([u64; 3]),
    Integers,
    Floats,
}

impl Arithmetic {
    fn choose(product: &Product, target: &Target) -> Self {
        match target.matrices {
            Matrices::Opaque { m, n, k } if tiles::suits_matrices(product) => Self::Matrices([m, n, k].map(u64::from)),
            _ if target.integer_dot && product.weights.dtype.is_quantised() && !product.exact => Self::Integers,
            _ => Self::Floats,
        }
    }

    fn shared_bytes(self, tiling: Tiling, target: &Target) -> u64 {
        let [per_row, per_column, per_thread] = match self {
            Self::Matrices([m, n, _]) => [LINE_BYTES, LINE_BYTES, 4 * m * n / u64::from(target.subgroup_size)],
            // A row has a scale and an offset for each run at most.
            Self::Integers => [LINE_BYTES + 8 * 8, columns::STRETCH_BYTES + 16, 0],
            Self::Floats => [LINE_BYTES, LINE_BYTES, 0],
        };
        let [pairs, columns] = tiling.size();
        // A column also has its number and its factor, and the workgroup a flag.
        2 * pairs * per_row + columns * (per_column + 8) + tiling.threads() * per_thread + 16
    }

    /// The largest tiling for so many `columns`, and the smallest that the kernel can run.
    fn tilings(self, columns: u64, target: &Target) -> [Tiling; 2] {
        let without_matrices = |own| [Tiling { threads: [PAIR_THREADS, COLUMN_THREADS], own }, Tiling::SMALLEST];
        match self {
            Self::Integers => without_matrices([INTEGER_OWN_PAIRS, INTEGER_OWN_COLUMNS]),
            Self::Floats => without_matrices([PLAIN_OWN_PAIRS, PLAIN_OWN_COLUMNS]),
            Self::Matrices([m, n, _]) => {
                let across = u64::from(target.subgroup_size) / n;
                // Narrow subgroups have few registers for their sums.
                let blocks = COLUMN_BLOCKS.min(u64::from(target.subgroup_size) / 4);
                let column_subgroups = if columns > blocks * m { COLUMN_SUBGROUPS } else { 1 };
                [
                    Tiling {
                        threads: [ROW_SUBGROUPS * n, column_subgroups * across],
                        own: [PAIR_BLOCKS, blocks * m / across],
                    },
                    Tiling { threads: [2 * n, across], own: [1, m / across] },
                ]
            }
        }
    }
}

/// Whether the activations pass through a kernel that can apply a norm.
pub fn packs_columns(product: &Product, target: &Target) -> bool {
    Arithmetic::choose(product, target) != Arithmetic::Floats
}

/// Whether even the smallest tiles would leave cores idle.
pub fn is_too_small(product: &Product, target: &Target) -> bool {
    !Tiling::SMALLEST.grid(Arithmetic::Floats).fills_device(product, target)
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    let (format, arithmetic) = (product.weights.dtype, Arithmetic::choose(product, out.target));
    if arithmetic == Arithmetic::Floats && out.target.matrices != Matrices::None {
        // Siblings on matrix units are done long before it.
        product.stage = Stage::default();
    }
    let tiling = Tiling::choose(arithmetic, product, out.target).ok_or(Declined("no tile fits shared memory"))?;
    let (shader, activations, own_constants) = match arithmetic {
        Arithmetic::Matrices(shape) => {
            (Shader::MatrixTiles { format }, columns::as_halves(product, DType::F16, false, out)?, shape.into())
        }
        Arithmetic::Integers => (Shader::IntegerTiles { format }, columns::as_integers(product, out)?, Vec::new()),
        Arithmetic::Floats => {
            product.isolate_activations(false, out)?;
            let aligned = has_f32x4_rows(&product.activations) && product.activations.shape[0].is_multiple_of(4);
            (Shader::PlainTiles { format }, product.activations, vec![aligned.into()])
        }
    };
    let grid = tiling.grid(arithmetic);
    let constants = [&[grid.pairs, grid.columns][..], &tiling.own, &own_constants].concat();
    Ok(Launch { constants, activations, ..grid.launch(product, shader, tiling.threads() as u32, out)? })
}

/// The invocations along each side of a tile, and the results that each of them finishes: pairs first, then columns.
/// All are powers of two.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    threads: [u64; 2],
    own: [u64; 2],
}

impl Tiling {
    /// Without matrix units.
    const SMALLEST: Self = Self { threads: [8, 8], own: [1, 2] };

    /// The largest that fits the device and fills it, or else the smallest.
    fn choose(arithmetic: Arithmetic, product: &Product, target: &Target) -> Option<Self> {
        // Some experts get far more than their share of the columns.
        let needed = [product.pairs(), product.columns_per_matrix() * if product.routing.is_some() { 2 } else { 1 }];
        let [mut largest, smallest] = arithmetic.tilings(needed[1], target);
        for (side, needed) in needed.into_iter().enumerate() {
            let enough = needed.div_ceil(largest.threads[side]).next_power_of_two();
            largest.own[side] = enough.clamp(smallest.own[side], largest.own[side]);
        }
        let fitting = std::iter::successors(Some(largest), |tiling| tiling.halved(smallest)).filter(|&tiling| {
            arithmetic.shared_bytes(tiling, target) <= product.shared_bytes(target)
                && (tiling.size()[1]..=target.max_threads.into()).contains(&tiling.threads())
        });
        fitting.clone().find(|tiling| tiling.grid(arithmetic).fills_device(product, target)).or(fitting.last())
    }

    /// Keeps the tile near a square, which loads the least, and its invocations for as long as it can.
    fn halved(mut self, smallest: Self) -> Option<Self> {
        let [pairs, columns] = self.size();
        let sides = if 2 * pairs > columns { [0, 1] } else { [1, 0] };
        match sides.into_iter().find(|&side| self.own[side] > smallest.own[side]) {
            Some(side) => self.own[side] /= 2,
            None => self.threads[sides.into_iter().find(|&side| self.threads[side] > smallest.threads[side])?] /= 2,
        }
        Some(self)
    }

    fn threads(self) -> u64 {
        self.threads[0] * self.threads[1]
    }

    fn size(self) -> [u64; 2] {
        [0, 1].map(|side| self.threads[side] * self.own[side])
    }

    fn grid(self, arithmetic: Arithmetic) -> Grid {
        let [pairs, columns] = self.size();
        let beat_values = match arithmetic {
            Arithmetic::Matrices(_) => SPAN_VALUES,
            Arithmetic::Integers => INTEGER_BEAT_VALUES,
            Arithmetic::Floats => PLAIN_BEAT_VALUES,
        };
        let per_core = if columns <= 16 { NARROW_PER_CORE } else { WIDE_PER_CORE };
        Grid { pairs, columns, per_core: per_core.div_ceil(self.threads()), beat_values }
    }
}
