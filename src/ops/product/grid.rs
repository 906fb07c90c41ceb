//! How a product is cut into tiles, and a tile's rows into parts, for any of the tiled kernels.

use super::tiles::column_tiles;
use super::{Launch, Product};
use crate::kernel::{Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter};

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// A tile's size.
    pub pairs: u64,
    pub columns: u64,
    /// How many workgroups it takes to keep a core busy.
    pub per_core: u64,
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
        tiles * spans(product).div_ceil(2) >= product.share_of(target.cores.into())
    }

    /// Among how many workgroups each tile's spans are divided, so that `tiles` of them fill their share of the device.
    fn parts(self, product: &Product, tiles: u64, target: &Target) -> u64 {
        let groups = product.share_of(u64::from(target.cores) * self.per_core);
        let spans = spans(product);
        let parts = (groups / tiles).clamp(1, spans.div_ceil(2));
        spans.div_ceil(spans.div_ceil(parts))
    }
}

fn spans(product: &Product) -> u64 {
    product.weights.shape[0].div_ceil(SPAN_VALUES)
}
