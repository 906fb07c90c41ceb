//! Ops that compute a series along each row.

use super::Each;
use crate::graph::{Node, Real};
use crate::kernel::Shader;
use crate::ops::{Declined, Emitter, ensure_shapes, sources};

pub fn count_up(node: &Node, start: Real, step: Real, out: &mut Emitter) -> Result<(), Declined> {
    let each = Each::new(Shader::CountUp, None, &node.dst, out.target)?;
    each.dispatch(out, |own| own.float(start.get()).float(step.get()))
}

pub fn embed_timesteps(node: &Node, size: u32, max_period: u32, out: &mut Emitter) -> Result<(), Declined> {
    let [timesteps] = sources(node)?;
    ensure_shapes(node.dst.shape[1] == timesteps.shape[0] && timesteps.elements() > 0)?;
    let frequencies = size / 2;
    let exponent_step = -f64::from(max_period).log2() / f64::from(frequencies.max(1));
    let each = Each::new(Shader::EmbedTimesteps, Some(timesteps), &node.dst, out.target)?;
    each.dispatch(out, |own| own.uint(frequencies).float(exponent_step as f32))
}
