//! Ops that mask or bias a matrix by position.

use super::Each;
use crate::graph::{Node, Real};
use crate::kernel::Shader;
use crate::ops::{Declined, Emitter, alibi, ensure_shapes, sources};

pub fn keep_band(node: &Node, diagonals: [i32; 2], filling: Real, out: &mut Emitter) -> Result<(), Declined> {
    let [lowest, highest] = diagonals;
    of_rows(Shader::KeepBand, node, out)?.dispatch(out, |own| own.int(lowest).int(highest).float(filling.get()))
}

pub fn add_alibi(node: &Node, heads: u32, max_bias: Real, out: &mut Emitter) -> Result<(), Declined> {
    of_rows(Shader::AddAlibi, node, out)?.dispatch(out, |own| alibi::arguments(own, heads.into(), max_bias.get()))
}

/// The source has the shape of the result, or one row that stands for all.
fn of_rows(shader: Shader, node: &Node, out: &Emitter) -> Result<Each, Declined> {
    let [src] = sources(node)?;
    ensure_shapes(src.shape == node.dst.shape || src.shape == node.dst.slice(1, 0, 1).shape)?;
    Each::new(shader, Some(src), &node.dst, out.target)
}
