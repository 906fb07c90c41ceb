//! Sums over rows.

use super::Teams;
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Kernel, Shader};
use crate::ops::{Declined, Emitter, ensure, ensure_plain, ensure_shapes, sources, staged};

const THREADS: u32 = 256;
const STEPS: u64 = 16;

pub fn sum_rows(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    scaled_sums(src, 1.0, &node.dst, out)
}

/// Writes `factor` times the sum of each row. Long rows are summed in parts, and then the parts.
fn scaled_sums(src: &Tensor, factor: f32, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure(src.dtype.is_float() && dst.dtype.is_float(), "it has no kernel for these types")?;
    ensure_shapes(dst.shape[0] == 1 && dst.shape[1..] == src.shape[1..])?;
    ensure_plain(dst)?;
    let src = if src.has_dense_rows() { *src } else { staged(src, src.dtype, out)? };
    let teams = Teams::new(&[&src], THREADS, STEPS, out.target)?;
    let sums = if teams.parts > 1 { out.temporary(DType::F32, teams.shape_of_partials(1)) } else { *dst };
    let kernel = Kernel::new(Shader::Sum, teams.threads).with(src.dtype as u32).with(sums.dtype as u32);
    out.dispatch(kernel, teams.groups(), teams.arguments().input(&src).output(&sums).float(factor))?;
    if teams.parts > 1 { scaled_sums(&sums, 1.0, dst, out) } else { Ok(()) }
}
