//! Sums over rows.

use super::Teams;
use crate::graph::{DType, Node, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::{
    Declined, Emitter, contiguous, ensure, ensure_f32, ensure_plain, ensure_shapes, sources, with_dense_rows,
};

const THREADS: u32 = 256;
const STEPS: u64 = 16;
/// How many quads an invocation of a running sum holds.
const RUNNING_STEPS: u32 = 4;

/// What becomes of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    SumTimes(f32),
    Maximum,
}

pub fn sum_rows(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    reduce_rows(src, Reduction::SumTimes(1.0), &node.dst, out)
}

pub fn mean(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let [src] = sources(node)?;
    reduce_rows(src, Reduction::SumTimes(1.0 / src.shape[0] as f32), &node.dst, out)
}

/// Writes `factor` times the sum of all elements.
pub fn sum_all(src: &Tensor, factor: f32, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    let row = Tensor::contiguous(src.dtype, [src.elements(), 1, 1, 1], contiguous(src, out)?.address);
    reduce_rows(&row, Reduction::SumTimes(factor), dst, out)
}

/// Long rows are reduced in parts, and then the parts.
pub fn reduce_rows(src: &Tensor, reduction: Reduction, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    ensure(src.dtype.is_float() && dst.dtype.is_float(), "it has no kernel for these types")?;
    ensure_shapes(dst.shape[0] == 1 && dst.shape[1..] == src.shape[1..])?;
    ensure_plain(dst)?;
    let src = with_dense_rows(src, out)?;
    let teams = Teams::new(&[&src], THREADS, STEPS, out.target)?;
    if teams.parts == 1 {
        return reduce_parts(&teams, &src, reduction, dst, out);
    }
    let partials = out.temporary(DType::F32, teams.shape_of_partials(1));
    let unscaled = if reduction == Reduction::Maximum { reduction } else { Reduction::SumTimes(1.0) };
    reduce_parts(&teams, &src, unscaled, &partials, out)?;
    reduce_rows(&partials, reduction, dst, out)
}

fn reduce_parts(teams: &Teams, src: &Tensor, how: Reduction, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    let factor = if let Reduction::SumTimes(factor) = how { factor } else { 1.0 };
    let kernel = Kernel::new(Shader::ReduceRows, teams.threads).with(src.dtype as u32).with(dst.dtype as u32);
    let arguments = teams.arguments().input(src).output(dst).float(factor);
    out.dispatch(kernel.with(how == Reduction::Maximum), teams.groups(), arguments)
}

pub fn running_sum(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([src], dst) = (sources(node)?, &node.dst);
    ensure_f32([src, dst])?;
    ensure_shapes(src.shape == dst.shape)?;
    let src = &with_dense_rows(src, out)?;
    let teams = Teams::new(&[src, dst], THREADS, RUNNING_STEPS.into(), out.target)?;
    let part_sums = (teams.parts > 1).then(|| out.temporary(DType::F32, teams.shape_of_partials(1)));
    if let Some(part_sums) = &part_sums {
        reduce_parts(&teams, src, Reduction::SumTimes(1.0), part_sums, out)?;
    }
    let arguments = teams.arguments().input(src).output(dst).reads(part_sums.map(|sums| sums.region()));
    out.dispatch(Kernel::new(Shader::RunningSum, teams.threads), teams.groups(), arguments)
}

pub fn count_equal(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    let ([a, b], dst) = (sources(node)?, &node.dst);
    ensure([a.dtype, b.dtype, dst.dtype] == [DType::I32, DType::I32, DType::I64], "it has no kernel for these types")?;
    ensure_shapes(a.shape == b.shape && a.elements() < 1 << 31)?;
    ensure_plain(dst)?;
    let arguments = Arguments::new().reads(contiguous(a, out)?.region()).reads(contiguous(b, out)?.region());
    let kernel = Kernel::new(Shader::CountEqual, THREADS.min(out.target.max_threads));
    out.ensure_rounds(a.elements() / u64::from(kernel.threads))?;
    out.dispatch(kernel, 1, arguments.writes(dst.region()).uint(a.elements()))
}
