//! Packs activations for the tiled kernels, and applies the norm on the way. `shaders/product/columns.glsl` is the
//! other side of this file.

use super::Product;
use crate::graph::{DType, RunOrder, Tensor};
use crate::kernel::{Arguments, Kernel, Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter, ensure, has_f32x4_rows};

/// As in `quantised_columns.glsl`.
const STRETCH_VALUES: u64 = 128;
pub const STRETCH_BYTES: u64 = 192;
/// Room for a column's factor. Columns are padded to a multiple of it too, so that each starts on a cache line.
const FACTOR_BYTES: u64 = 128;

/// The activations as `quantise_columns.comp` leaves them.
pub fn as_integers(product: &mut Product, out: &mut Emitter) -> Result<Tensor, Declined> {
    let interleaved = product.weights.dtype.storage().run_order == RunOrder::Interleaved;
    let padded = product.activations.shape[0].next_multiple_of(if interleaved { SPAN_VALUES } else { STRETCH_VALUES });
    let kernel = kernel(product, Shader::QuantiseColumns, padded, out.target).with(interleaved);
    pack(product, kernel, padded / STRETCH_VALUES * STRETCH_BYTES, out)
}

/// With an invocation for every 16 of a column's `values`, where the device allows.
fn kernel(product: &Product, shader: Shader, values: u64, target: &Target) -> Kernel {
    let most = target.max_threads.min(512);
    let threads = values.div_ceil(16).next_power_of_two().clamp(target.subgroup_size.into(), most.into());
    let norm = product.norm.map_or(0, |norm| 1 + u32::from(norm.weights.is_some()));
    Kernel::new(shader, threads as u32).with(norm).with(has_f32x4_rows(&product.activations))
}

fn pack(product: &mut Product, kernel: Kernel, column_bytes: u64, out: &mut Emitter) -> Result<Tensor, Declined> {
    let (activations, norm) = (product.activations, product.norm.take());
    let [_, columns, matrices, batches] = activations.shape;
    let stride = column_bytes.next_multiple_of(FACTOR_BYTES) + FACTOR_BYTES;
    let packed = Tensor::contiguous(DType::I8, [stride, columns, matrices, batches], 0);
    ensure(packed.region().bytes <= u32::MAX.into(), "its activations take 4 GiB or more")?;
    let inputs = Arguments::new()
        .input(&activations)
        .reads(norm.and_then(|norm| norm.weights).map(|weights| weights.region()))
        .uint(stride)
        .float(norm.map_or(0.0, |norm| norm.epsilon.get()));
    let result = out.derive(kernel, activations.rows(), inputs, packed.region().bytes)?;
    Ok(Tensor { address: result.address, ..packed })
}
