//! SOFT_MAX.

use super::Teams;
use crate::graph::{DType, Node};
use crate::kernel::{Kernel, Shader};
use crate::ops::{Declined, Emitter, alibi, ensure, ensure_f32, ensure_shapes, sources};

const THREADS: u32 = 512;
/// How many quads an invocation holds.
const STEPS: u32 = 8;

pub fn emit(node: &Node, scale: f32, max_bias: f32, out: &mut Emitter) -> Result<(), Declined> {
    let ([logits], mask, sinks, dst) = (sources(node)?, node.source(1), node.source(2), &node.dst);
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
    let inputs = teams.arguments().input(logits).input(mask);
    let sinks = sinks.map(|sinks| sinks.region());
    let partials = (teams.parts > 1).then(|| out.temporary(DType::F32, teams.shape_of_partials(2)).region());
    let measuring = partials.map(|partials| inputs.clone().input(None).reads(sinks).writes(partials));
    for arguments in measuring.into_iter().chain([inputs.output(dst).reads(sinks).reads(partials)]) {
        out.dispatch(kernel.clone(), teams.groups(), alibi::arguments(arguments, heads, max_bias).float(scale))?;
    }
    Ok(())
}
