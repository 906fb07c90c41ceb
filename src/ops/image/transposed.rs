//! Transposed convolutions: a product gives each position its patch, and then the patches are added where they overlap.
//! Small ones run directly.

use super::ensure_modest;
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::divisor::divisor;
use crate::ops::indexed::Each;
use crate::ops::product::multiply;
use crate::ops::{Declined, Emitter, contiguous, ensure, ensure_f32, ensure_shapes, sources};

/// Sees a tensor that lacks a y axis, and has no use for its last, as one whose y has one place.
const INSERTING_Y: [usize; 4] = [0, 3, 1, 2];
/// The direct kernel is the faster up to this many terms in a sum, and in all of a core's sums.
const MOST_DIRECT_TERMS: u64 = 256;
const DIRECT_TERMS_PER_CORE: u64 = 1 << 13;
const DIRECT_THREADS: u32 = 128;
const DIRECT_TEAM: u32 = 16;

pub fn convolve(node: &Node, dimensions: u32, stride: u32, out: &mut Emitter) -> Result<(), Declined> {
    let [weights, image] = sources(node)?;
    ensure(weights.dtype.is_float() && image.dtype.is_float(), "it has no kernel for these types")?;
    ensure_shapes(dimensions == 2 || [weights, image, &node.dst].iter().all(|tensor| tensor.shape[3] == 1))?;
    let planar = |tensor: Tensor| if dimensions == 2 { tensor } else { tensor.permuted(INSERTING_Y) };
    let [weights, image, dst] = [contiguous(weights, out)?, contiguous(image, out)?, node.dst].map(planar);
    let ([taps_x, taps_y, channels, inputs], [width, height, _, count]) = (weights.shape, image.shape);
    ensure_shapes(image.shape[2] == inputs && (1..1 << 31).contains(&image.elements()))?;
    ensure_shapes((1..1 << 31).contains(&weights.elements()))?;
    let (size, pixels) = (taps_x * taps_y * channels, width * height);
    ensure(size * pixels * count < 1 << 30, "its patches take 4 GiB or more")?;
    ensure_modest([taps_x, taps_y, stride.into()])?;
    ensure_shapes(stride > 0 && dst.shape[2..] == [channels, count])?;
    let terms = inputs * taps_x.div_ceil(stride.into()) * taps_y.div_ceil(stride.into());
    if terms <= MOST_DIRECT_TERMS && terms * dst.elements() <= DIRECT_TERMS_PER_CORE * u64::from(out.target.cores) {
        return directly(&weights, &image, stride, &dst, out);
    }

    let by_input =
        |tensor: Tensor, shape| Tensor::contiguous(tensor.dtype, shape, tensor.address).permuted([1, 0, 2, 3]);
    let planes = out.temporary(DType::F32, [pixels, size, count, 1]);
    let operands = [by_input(weights, [size, inputs, 1, 1]), by_input(image, [pixels, inputs, count, 1])];
    multiply(&operands[0], &operands[1], &planes.permuted([1, 0, 2, 3]), out)?;
    let patches = Tensor::contiguous(DType::F32, [width, height, size, count], planes.address).permuted([2, 0, 1, 3]);
    overlap_add(&patches, [taps_x, taps_y], stride, 0, &dst, out)
}

fn directly(weights: &Tensor, image: &Tensor, stride: u32, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure_f32([dst])?;
    let team = DIRECT_TEAM.min(out.target.subgroup_size);
    let kernel =
        Kernel::new(Shader::DirectTransposed, DIRECT_THREADS).with(image.dtype as u32).with(weights.dtype as u32);
    let divisors = dst.shape[..3].iter().copied().chain([stride.into()]).flat_map(divisor);
    let arguments = Arguments::new().input(image).input(weights).output(dst).uints(divisors).uint(dst.elements());
    out.dispatch(kernel.with(team), dst.elements().div_ceil((DIRECT_THREADS / team).into()), arguments)
}

/// COL2IM_1D.
pub fn fold(node: &Node, stride: u32, padding: u32, out: &mut Emitter) -> Result<(), Declined> {
    let [patches] = sources(node)?;
    ensure_shapes(patches.shape[2..] == [1, 1] && node.dst.shape[2..] == [1, 1])?;
    let taps = patches.shape[0] / node.dst.shape[1];
    overlap_add(patches, [taps, 1], stride, padding, &node.dst.permuted(INSERTING_Y), out)
}

fn overlap_add(
    patches: &Tensor,
    taps: [u64; 2],
    stride: u32,
    padding: u32,
    dst: &Tensor,
    out: &mut Emitter,
) -> Result<(), Declined> {
    ensure_modest(taps.into_iter().chain([stride.into(), padding.into()]))?;
    ensure_shapes(stride > 0 && (1..1 << 31).contains(&patches.elements()) && dst.elements() < 1 << 30)?;
    ensure_shapes(patches.shape[0] == taps[0] * taps[1] * dst.shape[2] && patches.shape[3] == dst.shape[3])?;
    Each::ensure_loops(&taps.map(|taps| taps.div_ceil(stride.into())), out)?;
    let each = Each::new(Shader::OverlapAdd, Some(patches), dst, out.target)?;
    each.dispatch(out, |own| own.uints(taps).uints(divisor(stride.into())).uint(padding))
}
