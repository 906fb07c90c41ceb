//! Ops in which each element of the result comes from one element of each source: arithmetic, and copies of all kinds.

pub mod arithmetic;
pub mod assemble;
pub mod copy;
mod walk;

use walk::{View, Walk};

use super::{Declined, Emitter, ensure};
use crate::graph::{DType, Unary};
use crate::kernel::{Cost, Shader};

/// Numbered as in `shaders/map/map.comp`, which says what each computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Formula {
    Copy,
    Add,
    Subtract,
    Multiply,
    Divide,
    Activate,
    Gate,
    LimitedGate,
    Scale,
    Clamp,
    Fill,
    LeakyRelu,
    Xielu,
    SiluBack,
    SigmoidBack,
}

/// A formula with all that it needs but its operands.
#[derive(Clone, Copy, Debug)]
struct Map {
    formula: Formula,
    function: Unary,
    parameters: [f32; 4],
}

impl Map {
    fn new(formula: Formula, parameters: &[f32]) -> Self {
        let parameters = std::array::from_fn(|index| parameters.get(index).copied().unwrap_or(0.0));
        Self { formula, function: Unary::Relu, parameters }
    }

    fn activating(formula: Formula, function: Unary) -> Self {
        Self { function, ..Self::new(formula, &[]) }
    }

    /// Computes the first of `operands` from the rest.
    fn emit(self, operands: Vec<View>, out: &mut Emitter) -> Result<(), Declined> {
        self.dispatch(Walk::new(operands)?, out)
    }

    fn dispatch(self, mut walk: Walk, out: &mut Emitter) -> Result<(), Declined> {
        let picking = walk.picks();
        let values = walk.operands.len() - usize::from(picking);
        let convertible = |dtype: DType| !dtype.is_quantised() && dtype != DType::I64;
        let readable = if self.formula == Formula::Copy { convertible } else { DType::is_float };
        ensure(walk.operands[..values].iter().all(|view| readable(view.dtype)), "it has no kernel for these types")?;
        for slot in values..3 {
            walk.operands.insert(slot, View::absent(walk.items()));
            walk.axes.iter_mut().for_each(|axis| axis.strides.insert(slot, 0));
        }

        walk.hand_over(out);
        let threads = out.target.max_threads.min(256);
        let groups = walk.items().div_ceil(4 * u64::from(threads));
        let by_quads = walk.has_groups_of(4);
        let one_line = by_quads && matches!(walk.axes.as_slice(), [line] if !line.strides[..values].contains(&0));
        if by_quads {
            walk.axes[0] = walk.axes[0].in_steps_of(4);
        }
        let kernel = walk.kernel(Shader::Map { picking }, threads).with(self.formula as u32).with(self.function as u32);
        let kernel = walk.operands[..3].iter().fold(kernel, |kernel, view| kernel.with(view.dtype as u32));
        let kernel = kernel.with_all(walk.operands[..3].iter().map(|view| view.handed_over.into()));
        let kernel = kernel.with(values as u32 - 1).with(out.at_this_size(one_line));
        let arguments =
            walk.arguments(|own| own.uint(by_quads).uints(self.parameters.map(|value| value.to_bits().into())))?;
        out.dispatch_costing(Cost { bytes: walk.bytes(), flops: 0 }, kernel, groups, arguments)
    }
}
