//! The Rust side of `shaders/lib/format.glsl`.

use super::{Declined, ensure, word_bytes};
use crate::graph::{Layout, RunOrder, Tensor};
use crate::kernel::{Kernel, Shader};

pub const SPAN_VALUES: u64 = 256;
pub const UNIT_VALUES: u64 = 64;

/// The units that hold a row's values.
pub fn units(tensor: &Tensor) -> u64 {
    let adjacent = tensor.dtype.storage().run_order == RunOrder::Adjacent;
    tensor.shape[0].next_multiple_of(if adjacent { UNIT_VALUES } else { SPAN_VALUES }) / UNIT_VALUES
}

/// A kernel that decodes the rows of `tensors`, which share a type and a row length, with the constants for that.
pub fn decoding_kernel(shader: Shader, threads: u32, tensors: &[&Tensor]) -> Result<Kernel, Declined> {
    let Tensor { dtype, shape, layout, .. } = *tensors[0];
    for tensor in tensors {
        ensure(tensor.has_dense_rows(), "its rows have gaps")?;
        ensure(tensor.has_rows_aligned_to(word_bytes(dtype)), "its rows are misaligned")?;
    }
    let planar = layout == Layout::Planar;
    let whole_chunks = !dtype.has_side() && dtype.bytes_for(shape[0]).is_multiple_of(16);
    let aligned = planar || (whole_chunks && tensors.iter().all(|tensor| tensor.has_rows_aligned_to(16)));
    Ok(Kernel::new(shader, threads).with(planar).with(aligned).with(!shape[0].is_multiple_of(SPAN_VALUES)))
}
