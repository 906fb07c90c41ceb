//! A node's `op_params`, and a record of which were understood.

use super::HostTensor;
use crate::graph::Real;

/// ggml extends an op by giving meaning to a word or a source that used to be zero. So a node that has a non-zero word
/// which its decoder never looked at means something that we do not know, and is declined.
pub struct Params<'a> {
    pub node: HostTensor<'a>,
    understood: u32,
    dropped_source: Option<usize>,
}

impl<'a> Params<'a> {
    pub fn new(node: HostTensor<'a>) -> Self {
        Self { node, understood: 0, dropped_source: None }
    }

    pub fn int(&mut self, index: usize) -> i32 {
        self.understood |= 1 << index;
        self.node.op_params().get(index).copied().unwrap_or(0)
    }

    /// Negative words come out too large for any op.
    pub fn count(&mut self, index: usize) -> u32 {
        self.int(index).cast_unsigned()
    }

    pub fn counts<const N: usize>(&mut self, first: usize) -> [u32; N] {
        std::array::from_fn(|index| self.count(first + index))
    }

    pub fn real(&mut self, index: usize) -> Real {
        Real::new(f32::from_bits(self.count(index)))
    }

    /// Values other than 0 and 1 are not understood.
    pub fn flag(&mut self, index: usize) -> bool {
        self.node.op_params().get(index) == Some(&1) && self.int(index) == 1
    }

    /// For words that cannot change the result.
    pub fn ignore(&mut self, indices: &[usize]) {
        indices.iter().for_each(|&index| _ = self.int(index));
    }

    pub fn unary_op_name(&mut self) -> &'a str {
        self.node.dialect.unary_op_name(self.int(0))
    }

    pub fn glu_op_name(&mut self) -> &'a str {
        self.node.dialect.glu_op_name(self.int(0))
    }

    /// Leaves out a source that the op does not read: it is listed only to order the graph, or already decoded.
    pub fn drop_source(&mut self, index: usize) {
        self.dropped_source = Some(index);
    }

    pub fn is_dropped(&self, source: usize) -> bool {
        self.dropped_source == Some(source)
    }

    pub fn are_all_understood(&self) -> bool {
        let words = self.node.op_params().iter().enumerate();
        words.fold(0, |set, (index, &word)| set | u32::from(word != 0) << index) & !self.understood == 0
    }
}
