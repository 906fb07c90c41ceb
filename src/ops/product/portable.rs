//! Products in tiles on devices whose matrix units, if they have any, keep their layout to themselves.

use super::tiles::column_tiles;
use super::{Launch, Product};
use crate::kernel::Shader;
use crate::ops::{Declined, Emitter};

const PLAIN_TILE: u64 = 64;

pub fn plain_tile_count(product: &Product) -> u64 {
    product.all_rows().div_ceil(PLAIN_TILE) * product.column_sets(PLAIN_TILE)
}

pub fn launch(product: &mut Product, out: &mut Emitter) -> Result<Launch, Declined> {
    product.isolate_activations(false, out)?;
    let fits = |&(rows, columns): &(u64, u64)| {
        (rows + columns) * 17 * 16 <= product.shared_bytes(out.target)
            && rows * columns / 16 <= out.target.max_threads.into()
    };
    let width = if product.columns_per_matrix() > PLAIN_TILE / 2 { PLAIN_TILE } else { PLAIN_TILE / 2 };
    let (rows, columns) = [(PLAIN_TILE, width), (PLAIN_TILE, 32)].into_iter().find(fits).unwrap_or((32, 16));
    let (tiles, routing) = column_tiles(product, columns, out)?;
    let shader = Shader::PlainTiles { format: product.weights.dtype };
    let launch = Launch::new(product, shader, (rows * columns / 16) as u32, tiles, product.pairs().div_ceil(rows / 2));
    Ok(Launch { constants: vec![rows, columns], routing, ..launch })
}
