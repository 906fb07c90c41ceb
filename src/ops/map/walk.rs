//! Reduces tensors of any strides, shapes and repetition to one list of axes along which they all step together.

use crate::graph::{DType, Region, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::divisor::{divisor, ensure_divisible};
use crate::ops::{Declined, Emitter, ensure, ensure_plain};

/// The room for axes among a shader's arguments.
const AXIS_WORDS: usize = 40;

/// An order in which to visit memory. Unlike a tensor, it may have any number of axes.
#[derive(Clone, Debug)]
pub struct View {
    pub dtype: DType,
    tensor: Option<Tensor>,
    /// Whether it is published or awaited, as `shaders/lib/handover.glsl` describes.
    pub handed_over: bool,
    /// Extents and strides, innermost first. The items of a quantised view are blocks.
    axes: Vec<(u64, u64)>,
    /// The count and stride of the rows that row numbers choose from.
    pickable: Option<(u64, u64)>,
}

impl View {
    pub fn of(tensor: &Tensor) -> Result<Self, Declined> {
        Self::repeating(tensor, tensor.shape)
    }

    /// `tensor`, repeated along each dimension to fill `shape`.
    pub fn repeating(tensor: &Tensor, shape: [u64; 4]) -> Result<Self, Declined> {
        ensure_plain(tensor)?;
        let mut axes = Vec::new();
        for ((extent, stride), wanted) in tensor.shape.into_iter().zip(tensor.strides).zip(shape) {
            ensure(extent > 0 && wanted.is_multiple_of(extent), "a source does not repeat to its shape")?;
            axes.extend([(extent, stride), (wanted / extent, 0)]);
        }
        axes[0].0 /= u64::from(tensor.dtype.storage().block_values);
        Ok(Self { dtype: tensor.dtype, tensor: Some(*tensor), handed_over: false, axes, pickable: None })
    }

    /// `count` rows of each matrix of `table`, which row numbers will choose; its matrices repeat to fill `matrices`.
    pub fn picking(table: &Tensor, count: u64, matrices: [u64; 2]) -> Result<Self, Declined> {
        let [length, rows, ..] = table.shape;
        let mut view = Self::repeating(table, [length, rows, matrices[0], matrices[1]])?;
        view.pickable = Some(std::mem::replace(&mut view.axes[2], (count, 0)));
        Ok(view)
    }

    /// One of `numbers` for each row of `shape`, seen once for each of the row's items.
    pub fn row_numbers(numbers: &Tensor, shape: [u64; 4]) -> Result<Self, Declined> {
        ensure(matches!(numbers.dtype, DType::I32 | DType::I64), "its row numbers are not integers")?;
        ensure(numbers.shape[0] == shape[1], "it has not one number for each row")?;
        Ok(Self::repeating(numbers, [shape[1], shape[2], shape[3], 1])?.each_repeated(shape[0]))
    }

    /// Stands for an operand that the shader does not use.
    pub fn absent(items: u64) -> Self {
        Self { dtype: DType::F32, tensor: None, handed_over: false, axes: vec![(items, 0)], pickable: None }
    }

    fn region(&self) -> Option<Region> {
        self.tensor.map(|tensor| tensor.region())
    }

    pub fn items(&self) -> u64 {
        self.axes.iter().map(|(extent, _)| extent).product()
    }

    pub fn item_bytes(&self) -> u64 {
        self.dtype.storage().block_bytes.into()
    }

    /// The same memory as items of the smaller `dtype`.
    pub fn split_into(mut self, dtype: DType) -> Self {
        let bytes = u64::from(dtype.storage().block_bytes);
        self.axes.insert(0, (self.item_bytes() / bytes, bytes));
        Self { dtype, ..self }
    }

    pub fn each_repeated(mut self, times: u64) -> Self {
        self.axes.insert(0, (times, 0));
        self
    }

    /// The first of every `count` items along the inner axis.
    pub fn every(mut self, count: u64) -> Self {
        self.axes[0] = (self.axes[0].0 / count, self.axes[0].1 * count);
        self
    }

    /// The same order in the fewest axes, outermost first.
    fn merged_axes(&self) -> Vec<(u64, u64)> {
        let mut merged: Vec<(u64, u64)> = Vec::new();
        for &(extent, stride) in self.axes.iter().filter(|(extent, _)| *extent > 1) {
            match merged.last_mut() {
                Some(inner) if inner.0.checked_mul(inner.1) == Some(stride) => inner.0 *= extent,
                _ => merged.push((extent, stride)),
            }
        }
        merged.reverse();
        merged
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: u64,
    /// One for each operand.
    pub strides: Vec<u64>,
}

impl Axis {
    /// The axis that steps over `count` items at a time.
    pub fn in_steps_of(&self, count: u64) -> Self {
        let extent = self.extent.div_ceil(count);
        Self { extent, strides: self.strides.iter().map(|stride| stride.saturating_mul(count)).collect() }
    }
}

/// The Rust side of `shaders/map/walk.glsl`. The first operand is written; row numbers, if any, come last.
#[derive(Clone, Debug)]
pub struct Walk {
    pub operands: Vec<View>,
    /// Innermost first; never empty.
    pub axes: Vec<Axis>,
}

impl Walk {
    /// Fails for operands whose gaps fall so that no one list of axes describes them all.
    pub fn new(operands: Vec<View>) -> Result<Self, Declined> {
        ensure(operands.iter().all(|view| view.items() == operands[0].items()), "its sizes do not match")?;
        let mut left: Vec<_> = operands.iter().map(View::merged_axes).collect();
        let mut axes = Vec::new();
        while let Some(extent) = left.iter().filter_map(|axes| Some(axes.last()?.0)).min() {
            let mut strides = Vec::new();
            for axes in &mut left {
                let (whole, stride) = axes.pop().unwrap_or_default();
                ensure(whole.is_multiple_of(extent), "its shapes do not divide one another")?;
                strides.push(stride);
                axes.extend((whole > extent).then(|| (whole / extent, stride * extent)));
            }
            axes.push(Axis { extent, strides });
        }
        if axes.is_empty() {
            axes.push(Axis { extent: 1, strides: vec![0; operands.len()] });
        }
        Ok(Self { operands, axes })
    }

    pub fn items(&self) -> u64 {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub fn picks(&self) -> bool {
        self.operands.iter().any(|view| view.pickable.is_some())
    }

    /// Whether the inner axis divides into groups of `count` items that in every operand are either one repeated item,
    /// or dense and aligned to their size.
    pub fn has_groups_of(&self, count: u64) -> bool {
        let aligned = |(index, view): (usize, &View)| {
            let outer = self.axes[1..].iter().map(|axis| axis.strides[index]);
            let mut offsets =
                outer.chain(view.tensor.map(|tensor| tensor.address)).chain(view.pickable.map(|rows| rows.1));
            match self.axes[0].strides[index] {
                0 => index > 0,
                stride => stride == view.item_bytes() && offsets.all(|offset| offset.is_multiple_of(count * stride)),
            }
        };
        let in_one_row = !self.picks() || self.axes[0].strides.last() == Some(&0);
        in_one_row && self.axes[0].extent.is_multiple_of(count) && self.operands.iter().enumerate().all(aligned)
    }

    /// Awaits the F32 inputs that are published, and publishes an F32 result that the walk writes afresh.
    pub fn hand_over(&mut self, out: &mut Emitter) {
        let floats = |view: &View| view.tensor.filter(|tensor| tensor.dtype == DType::F32);
        let (result, inputs) = self.operands.split_at_mut(1);
        for view in &mut *inputs {
            view.handed_over = floats(view).is_some_and(|tensor| out.is_published(tensor.region()));
        }
        let in_place = |tensor: &Tensor| inputs.iter().filter_map(View::region).any(|at| at.overlaps(tensor.region()));
        let fresh = floats(&result[0]).filter(|tensor| result[0].pickable.is_none() && !in_place(tensor));
        result[0].handed_over = fresh.is_some_and(|tensor| out.publish(&tensor));
    }

    /// The bytes that the walk moves, counting what repeats once.
    pub fn bytes(&self) -> u64 {
        let moved = |view: &View| (view.items() * view.item_bytes()).min(view.region().unwrap_or_default().bytes);
        self.operands.iter().map(moved).sum()
    }

    /// `shader` with the constants that every walk has.
    pub fn kernel(&self, shader: Shader, threads: u32) -> Kernel {
        let picked = self.operands.iter().position(|view| view.pickable.is_some());
        let long_numbers = self.operands.last().is_some_and(|view| view.dtype == DType::I64);
        Kernel::new(shader, threads).with(picked.unwrap_or(0) as u32).with(long_numbers)
    }

    /// The arguments that every walk has, around the shader's `own`.
    pub fn arguments(&self, own: impl FnOnce(Arguments) -> Arguments) -> Result<Arguments, Declined> {
        let axis_words = 2 + self.operands.len();
        let spare_axes = (AXIS_WORDS / axis_words).checked_sub(self.axes.len());
        let spare_words = spare_axes.ok_or(Declined("it has too many separate strides"))? * axis_words;
        ensure_divisible(self.items())?;
        let (rows, row_stride) = self.operands.iter().find_map(|view| view.pickable).unwrap_or_default();
        let axes = self.axes.iter().flat_map(|axis| divisor(axis.extent).into_iter().chain(axis.strides.clone()));
        let result = Arguments::new().writes(self.operands[0].region()).handed_over(self.operands[0].handed_over);
        let starts = self.operands[1..]
            .iter()
            .fold(result, |arguments, view| arguments.reads(view.region()).handed_over(view.handed_over));
        let arguments = own(starts.uint(self.items())).uints([self.axes.len() as u64, rows, row_stride]);
        Ok(arguments.uints(axes).uints(std::iter::repeat_n(0, spare_words)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dense(shape: [u64; 4]) -> Tensor {
        Tensor::contiguous(DType::F32, shape, 256)
    }

    fn axes(views: [Result<View, Declined>; 2]) -> Option<Vec<(u64, Vec<u64>)>> {
        let walk = Walk::new(views.map(Result::unwrap).to_vec()).ok()?;
        Some(walk.axes.into_iter().map(|axis| (axis.extent, axis.strides)).collect())
    }

    #[test]
    fn contiguous_tensors_need_one_axis_whatever_their_shapes() {
        let views = [View::of(&dense([6, 5, 2, 1])), View::of(&dense([4, 15, 1, 1]))];
        assert_eq!(axes(views), Some(vec![(60, vec![4, 4])]));
    }

    #[test]
    fn repetition_is_an_axis_that_stands_still() {
        let views = [View::of(&dense([6, 5, 2, 1])), View::repeating(&dense([3, 1, 2, 1]), [6, 5, 2, 1])];
        assert_eq!(axes(views), Some(vec![(3, vec![4, 4]), (10, vec![12, 0]), (2, vec![120, 12])]));
    }

    #[test]
    fn gaps_that_do_not_line_up_are_refused() {
        let padded = |shape| Tensor { strides: [4, 64, 0, 0], ..dense(shape) };
        assert_eq!(axes([View::of(&padded([4, 6, 1, 1])), View::of(&padded([6, 4, 1, 1]))]), None);
    }
}
