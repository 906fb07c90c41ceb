//! Packs activations for the tiled kernels, and applies the norm on the way. `shaders/product/columns.glsl` is the
//! other side of this file.

use super::{InputNorm, Product};
use crate::graph::{DType, RunOrder, Tensor};
use crate::kernel::{Arguments, Kernel, Shader, Target};
use crate::ops::format::SPAN_VALUES;
use crate::ops::{Declined, Emitter, ensure, has_f32x4_rows};

/// As in `quantised_columns.glsl`.
const STRETCH_VALUES: u64 = 128;
pub const STRETCH_BYTES: u64 = 192;
/// Room for a column's factor. Columns are padded to a multiple of it too, so that each starts on a cache line.
const FACTOR_BYTES: u64 = 128;

/// The activations as `pack_columns.comp` leaves them, in the 16-bit type `narrow`. They are published where they can
/// be, if the product `hands_over`.
pub fn as_halves(
    product: &mut Product,
    narrow: DType,
    hands_over: bool,
    out: &mut Emitter,
) -> Result<Tensor, Declined> {
    let values = product.activations.shape[0].next_multiple_of(SPAN_VALUES);
    // The compiler keeps an array of three in memory.
    let kept = (values / 8).div_ceil(threads(values, out.target).into()).next_power_of_two().min(4);
    let dtype = product.weights.dtype;
    let constants = &[dtype.storage().run_order as u64, kept, dtype.is_quantised().into(), narrow as u64];
    Packing { shader: Shader::PackColumns, constants, values, bytes: 2 * values, hands_over }.derive(product, out)
}

/// The activations as `quantise_columns.comp` leaves them.
pub fn as_integers(product: &mut Product, out: &mut Emitter) -> Result<Tensor, Declined> {
    let interleaved = product.weights.dtype.storage().run_order == RunOrder::Interleaved;
    let values = product.activations.shape[0].next_multiple_of(if interleaved { SPAN_VALUES } else { STRETCH_VALUES });
    let (constants, bytes) = (&[interleaved.into()], values / STRETCH_VALUES * STRETCH_BYTES);
    Packing { shader: Shader::QuantiseColumns, constants, values, bytes, hands_over: false }.derive(product, out)
}

/// An invocation for every 16 of a column's `values`, where the device allows.
fn threads(values: u64, target: &Target) -> u32 {
    values.div_ceil(16).next_power_of_two().clamp(target.subgroup_size.into(), target.max_threads.min(512).into())
        as u32
}

struct Packing<'a> {
    shader: Shader,
    /// The kernel's own.
    constants: &'a [u64],
    /// Of a padded column, without its factor.
    values: u64,
    bytes: u64,
    hands_over: bool,
}

impl Packing<'_> {
    fn derive(self, product: &mut Product, out: &mut Emitter) -> Result<Tensor, Declined> {
        let (activations, norm) = (product.activations, product.norm.take());
        let [_, columns, matrices, batches] = activations.shape;
        let stride = self.bytes.next_multiple_of(FACTOR_BYTES) + FACTOR_BYTES;
        let packed = Tensor::contiguous(DType::I8, [stride, columns, matrices, batches], 0);
        let (aligned, bytes) = (has_f32x4_rows(&activations), packed.region().bytes);
        ensure(bytes <= u32::MAX.into(), "its activations take 4 GiB or more")?;

        let awaits = aligned && out.is_published(activations.region());
        let publishes = self.hands_over && out.may_publish(bytes);
        let kernel = Kernel::new(self.shader, threads(self.values, out.target))
            .with_all([InputNorm::kind(norm), aligned.into(), awaits.into(), publishes.into()])
            .with_all(self.constants.iter().copied());
        let inputs = Arguments::new()
            .input(&activations)
            .handed_over(awaits)
            .reads(norm.and_then(|norm| norm.weights).map(|weights| weights.region()))
            .uint(stride)
            .float(norm.map_or_default(|norm| norm.epsilon.get()));
        let result = out.derive_handed_over(kernel, activations.rows(), inputs, bytes, publishes)?;
        Ok(Tensor { address: result.address, ..packed })
    }
}
