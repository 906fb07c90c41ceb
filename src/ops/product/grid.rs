//! How a product is cut into tiles, and a tile's rows into parts, for any of the tiled kernels.

use super::{Launch, Product};
use crate::graph::Region;
use crate::kernel::{Arguments, Kernel, Shader, Target};
use crate::ops::{Declined, Emitter, ensure};

/// What a workgroup's start and end cost, and what sharing a tile adds, in beats.
const FIXED_BEATS: f64 = 1.5;
const SHARING_BEATS: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// A tile's size.
    pub pairs: u64,
    pub columns: u64,
    /// How many workgroups a core has registers for.
    pub per_core: u64,
    /// The values of a row in a *beat* of the main loop, which is the measure of a kernel's time.
    pub beat_values: u64,
}

impl Grid {
    pub fn launch(
        self,
        product: &Product,
        shader: Shader,
        threads: u32,
        out: &mut Emitter,
    ) -> Result<Launch, Declined> {
        let (column_tiles, routing) = column_tiles(product, self.columns, out)?;
        let row_tiles = product.pairs().div_ceil(self.pairs);
        let tiles = row_tiles * column_tiles;
        let parts = self.parts(product, tiles, out.target);
        let mut launch =
            Launch { parts, routing, ..Launch::new(product, shader, threads, column_tiles, row_tiles * parts) };
        if parts > 1 {
            launch.partial_sums = Some(out.temporaries.reserve(tiles * parts * self.pairs * self.columns * 8));
            launch.arrivals = Some(out.counters(tiles).ok_or(Declined("it has too many tiles"))?);
        }
        Ok(launch)
    }

    /// Whether every core of the product's share gets a workgroup, with the rows in as many parts as pay.
    pub fn fills_device(self, product: &Product, target: &Target) -> bool {
        let tiles = product.pairs().div_ceil(self.pairs) * product.column_sets(self.columns);
        tiles * self.most_parts(product) >= product.share_of(target.cores.into())
    }

    /// The same for two cores in three.
    pub fn nearly_fills_device(self, product: &Product, target: &Target) -> bool {
        self.fills_device(product, &Target { cores: target.cores * 2 / 3, ..*target })
    }

    /// The same for as many workgroups as each core has registers for.
    pub fn fills_registers(self, product: &Product, target: &Target) -> bool {
        self.fills_device(product, &Target { cores: target.cores * self.per_core as u32, ..*target })
    }

    /// Among how many workgroups each tile's rows are divided, so that no wave of them leaves the device half empty.
    fn parts(self, product: &Product, tiles: u64, target: &Target) -> u64 {
        let at_once = product.share_for_tiles(tiles, u64::from(target.cores) * self.per_core).max(1);
        let beats = self.beats(product);
        let time = |parts: u64| {
            let sharing = if parts > 1 { SHARING_BEATS + 0.1 * parts as f64 } else { 0.0 };
            (tiles * parts).div_ceil(at_once) as f64 * (beats.div_ceil(parts) as f64 + FIXED_BEATS + sharing)
        };
        let most = self.most_parts(product).min(2 * at_once / tiles).max(1);
        (1..=most).min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
    }

    fn beats(self, product: &Product) -> u64 {
        product.weights.shape[0].div_ceil(self.beat_values)
    }

    fn most_parts(self, product: &Product) -> u64 {
        self.beats(product).div_ceil(3).min(16)
    }
}

/// The number of column tiles of `width`, and with routing the table that says which columns they hold.
fn column_tiles(product: &Product, width: u64, out: &mut Emitter) -> Result<(u64, Option<Region>), Declined> {
    let Some(routing) = product.routing else { return Ok((product.column_sets(width), None)) };
    let (experts, columns) = (product.weights.shape[2], product.columns());
    ensure((experts + 2) * 12 < out.target.shared_bytes.into(), "it has too many experts")?;
    let count = columns.min(experts + 1 + columns / width);
    let threads = out.target.max_threads.min(1024);
    out.ensure_rounds(columns / width + 3 * columns / u64::from(threads) + experts)?;
    let kernel = Kernel::new(Shader::GroupByExpert, threads).with_all([experts, routing.shape[0]]);
    let table =
        out.derive(kernel, 1, Arguments::new().input(&routing).uints([width, count]), count * 16 + columns * 4)?;
    Ok((count, Some(table)))
}
