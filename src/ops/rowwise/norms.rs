//! The rarer norms, and the gradients of ops on rows.

use super::Teams;
use crate::graph::{DType, Node, Real, Tensor};
use crate::kernel::{Kernel, Shader};
use crate::ops::{Declined, Emitter, contiguous, ensure, ensure_f32, ensure_shapes, sources, with_dense_rows};

const THREADS: u32 = 256;
/// How many quads of each source an invocation holds.
const STEPS: u32 = 4;

/// Numbered as in `shaders/rowwise/normalise.comp`.
#[derive(Clone, Copy, Debug)]
enum Kind {
    UnitLength,
    Standardise,
    RmsNormBack,
    SoftMaxBack,
}

pub fn l2_norm(node: &Node, epsilon: Real, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    let src = &with_dense_rows(src, out)?;
    normalise(Kind::UnitLength, epsilon, [src, src], &node.dst, out)
}

pub fn rms_norm_back(node: &Node, epsilon: Real, out: &mut Emitter) -> Result<(), Declined> {
    normalise(Kind::RmsNormBack, epsilon, sources(node)?, &node.dst, out)
}

pub fn soft_max_back(node: &Node, scale: Real, out: &mut Emitter) -> Result<(), Declined> {
    normalise(Kind::SoftMaxBack, scale, sources(node)?, &node.dst, out)
}

/// Each group of channels is one long row. The last may have fewer channels than the others.
pub fn group_norm(node: &Node, groups: u32, epsilon: Real, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    ensure_f32([src, &node.dst])?;
    ensure_shapes(src.shape == node.dst.shape && groups > 0)?;
    ensure(node.dst.is_contiguous(), "its result has gaps")?;
    let [width, height, channels, images] = src.shape;
    let tensors = [contiguous(src, out)?, node.dst];
    let usual = channels.div_ceil(groups.into());
    for (first, size, count) in [(0, usual, channels / usual), (channels - channels % usual, channels % usual, 1)] {
        let plane = 4 * width * height;
        let [src, dst] = tensors.map(|tensor| Tensor {
            strides: [4, size * plane, channels * plane, 0],
            ..Tensor::contiguous(DType::F32, [width * height * size, count, images, 1], tensor.address + first * plane)
        });
        if size > 0 {
            normalise(Kind::Standardise, epsilon, [&src, &src], &dst, out)?;
        }
    }
    Ok(())
}

fn normalise(
    kind: Kind,
    parameter: Real,
    [a, b]: [&Tensor; 2],
    dst: &Tensor,
    out: &mut Emitter,
) -> Result<(), Declined> {
    ensure_f32([a, b, dst])?;
    ensure_shapes(a.shape == dst.shape && b.shape == dst.shape)?;
    let teams = Teams::new(&[a, b, dst], THREADS, STEPS.into(), out.target)?;
    let kernel = Kernel::new(Shader::Normalise, teams.threads).with(STEPS).with(kind as u32);
    teams.measure_and_write(kernel, teams.arguments().input(a).input(b).float(parameter.get()), dst, out)
}
