//! SOFT_MAX.

use super::Teams;
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Kernel, Shader};
use crate::ops::{Declined, Emitter, alibi, ensure, ensure_f32, ensure_shapes, sources};

const THREADS: u32 = 512;
/// How many quads an invocation holds.
const STEPS: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct SoftMax<'a> {
    logits: &'a Tensor,
    mask: Option<&'a Tensor>,
    sinks: Option<&'a Tensor>,
    scale: f32,
    max_bias: f32,
    logarithm: bool,
}

pub fn emit(node: &Node, scale: f32, max_bias: f32, out: &mut Emitter) -> Result<(), Declined> {
    let [logits] = sources(node)?;
    SoftMax { mask: node.source(1), sinks: node.source(2), scale, max_bias, ..SoftMax::of(logits) }.emit(&node.dst, out)
}

impl<'a> SoftMax<'a> {
    pub fn of(logits: &'a Tensor) -> Self {
        Self { logits, mask: None, sinks: None, scale: 1.0, max_bias: 0.0, logarithm: false }
    }

    pub fn logarithm(self) -> Self {
        Self { logarithm: true, ..self }
    }

    pub fn emit(self, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
        let Self { logits, mask, sinks, .. } = self;
        let [length, rows, heads, _] = dst.shape;
        ensure_f32([logits, dst].into_iter().chain(sinks))?;
        ensure_shapes(logits.shape == dst.shape)?;
        if let Some(mask) = mask {
            ensure(mask.dtype.is_float(), "its mask is not of a float type")?;
            ensure_shapes(mask.shape[0] == length && mask.shape[1] >= rows && mask.elements() > 0)?;
        }
        ensure_shapes(sinks.is_none_or(|sinks| sinks.is_contiguous() && sinks.elements() >= heads))?;

        let teams = Teams::new(&[logits, dst, mask.unwrap_or(logits)], THREADS, STEPS.into(), out.target)?;
        let mask_type = mask.map_or(DType::F16, |mask| mask.dtype);
        let kernel = Kernel::new(Shader::SoftMax, teams.threads).with(STEPS).with(mask_type as u32);
        let own = teams.arguments().input(logits).input(mask).reads(sinks.map(Tensor::region));
        let own = alibi::arguments(own, heads, self.max_bias).float(self.scale);
        teams.measure_and_write(kernel.with(self.logarithm), own, dst, out)
    }
}
