//! Ops that compute each element of the result from its coordinates.

pub mod masks;
pub mod moves;
pub mod series;

use super::divisor::{divisor, ensure_divisible};
use super::{Declined, Emitter, ensure, ensure_plain};
use crate::graph::{DType, Tensor};
use crate::kernel::{Arguments, Kernel, Shader, Target};

const THREADS: u32 = 256;
/// So few elements are done soonest by an invocation each, and with the shortest code.
const FEW_PER_CORE: u64 = 512;
/// From this length on, an invocation's elements can lie in one row while its neighbours' still fill cache lines.
const LONG_ROW: u64 = 128;

/// A dispatch of a shader built on `shaders/indexed/each.glsl`, to which an op adds its own constants and arguments.
pub struct Each {
    kernel: Kernel,
    groups: u64,
    arguments: Arguments,
    dst: Tensor,
}

impl Each {
    /// The elements that an invocation takes, where there are many.
    pub const BATCH: u32 = 4;

    pub fn new(shader: Shader, src: Option<&Tensor>, dst: &Tensor, target: &Target) -> Result<Self, Declined> {
        Self::in_batches(Self::BATCH, shader, src, dst, target)
    }

    /// Where an invocation takes at `most` so many elements.
    pub fn in_batches(
        most: u32,
        shader: Shader,
        src: Option<&Tensor>,
        dst: &Tensor,
        target: &Target,
    ) -> Result<Self, Declined> {
        for tensor in src.into_iter().chain([dst]) {
            ensure_plain(tensor)?;
            ensure(tensor.dtype.is_float(), "it has no kernel for these types")?;
        }
        ensure_divisible(dst.elements())?;
        let src_type = src.map_or(DType::F32, |src| src.dtype);
        let threads = THREADS.min(target.max_threads);
        let batch = if dst.elements() > FEW_PER_CORE * u64::from(target.cores) { most } else { 1 };
        let in_one_row = batch > 1 && dst.shape[0] >= LONG_ROW;
        let [along_row, across_rows] = if in_one_row { [batch, 1] } else { [1, batch] };
        let extents = [dst.shape[0].div_ceil(along_row.into()), dst.shape[1], dst.shape[2]];
        let items = extents[0] * dst.rows();
        let last_axis: u32 = match dst.rows() {
            1 => 0,
            rows if rows == dst.shape[1] => 1,
            _ => 3,
        };
        let arguments = Arguments::new().uints(extents.into_iter().flat_map(divisor)).uint(items);
        Ok(Self {
            kernel: Kernel::new(shader, threads)
                .with(dst.dtype as u32)
                .with(src_type as u32)
                .with(batch)
                .with(in_one_row)
                .with(last_axis)
                .with(!in_one_row && dst.is_contiguous()),
            groups: items.div_ceil((across_rows * threads).into()),
            arguments: src.into_iter().fold(arguments, Arguments::input),
            dst: *dst,
        })
    }

    /// How often the loops of `value_at` may go round, all together, for one element.
    pub fn max_rounds(target: &Target) -> u64 {
        target.max_rounds / u64::from(Self::BATCH)
    }

    /// Declines an op whose `value_at` has a loop over each of `extents`, one within the next, if they are too long.
    pub fn ensure_loops(extents: &[u64], out: &Emitter) -> Result<(), Declined> {
        // The test that ends a loop counts as a round.
        out.ensure_rounds(extents.iter().fold(Self::BATCH.into(), |rounds, extent| rounds.saturating_mul(extent + 1)))
    }

    /// Appends a specialisation constant.
    pub fn with(self, constant: impl Into<u32>) -> Self {
        Self { kernel: self.kernel.with(constant), ..self }
    }

    pub fn dispatch(self, out: &mut Emitter, own: impl FnOnce(Arguments) -> Arguments) -> Result<(), Declined> {
        out.dispatch(self.kernel, self.groups, own(self.arguments).output(&self.dst))
    }
}
