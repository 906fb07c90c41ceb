//! The two chains of small ops around a mixture's experts, each as one kernel.

use super::{Declined, Emitter};
use crate::graph::{Real, Tensor};
use crate::kernel::{Arguments, Kernel, Shader};

/// Soft-max over `logits` (experts by tokens), a descending sort into `order`, and the best experts' `shares`.
#[derive(Clone, Debug)]
pub struct Choice {
    pub logits: Tensor,
    pub order: Tensor,
    /// Contiguous, with the same number for each token.
    pub shares: Tensor,
    /// If present, a token's shares are divided by their sum, or by this if it is more.
    pub least_sum: Option<Real>,
}

impl Choice {
    pub fn emit(&self, out: &mut Emitter) -> Result<(), Declined> {
        let [experts, tokens, ..] = self.logits.shape;
        let threads = (experts as u32).next_multiple_of(out.target.subgroup_size);
        let arguments = Arguments::new()
            .input(&self.logits)
            .output(&self.order)
            .writes(self.shares.region())
            .uint(self.shares.elements() / tokens)
            .float(self.least_sum.map_or(-1.0, Real::get));
        out.dispatch(Kernel::new(Shader::ChooseExperts, threads), tokens, arguments)
    }
}

/// The sum of each token's `outputs` (values by experts by tokens) times their `shares`, plus `addend`.
#[derive(Clone, Debug)]
pub struct Blend {
    pub outputs: Tensor,
    pub shares: Tensor,
    pub addend: Option<Tensor>,
    pub dst: Tensor,
}

impl Blend {
    const THREADS: u32 = 64;

    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        [&self.outputs, &self.shares].into_iter().chain(&self.addend)
    }

    pub fn emit(&self, out: &mut Emitter) -> Result<(), Declined> {
        let kernel = Kernel::new(Shader::BlendExperts, Self::THREADS).with(self.outputs.shape[1] as u32);
        let arguments = Arguments::new().input(&self.outputs).input(&self.shares).input(&self.addend).output(&self.dst);
        out.dispatch(kernel, (self.dst.elements() / 4).div_ceil(Self::THREADS.into()), arguments)
    }
}
