//! A ggml graph as plain data, free of any host's layouts and numbering.

mod dtype;
mod families;
mod op;
mod tensor;

pub use dtype::{DType, RunOrder, Storage};
pub use families::*;
pub use op::*;
pub use tensor::{Layout, Region, Tensor};

/// One operation. Views are no nodes: they show only in the addresses and strides of the tensors that use them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub dst: Tensor,
    /// In ggml's order, up to the last one present.
    pub sources: Vec<Option<Tensor>>,
    /// Whether anything but this graph's nodes may read `dst`. If not, the planner need never write it.
    pub observable: bool,
}

impl Node {
    pub fn source(&self, index: usize) -> Option<&Tensor> {
        self.sources.get(index)?.as_ref()
    }

    /// Whether it gives a value to every byte of its result's region, and changes nothing else.
    pub fn writes_exactly_its_result(&self) -> bool {
        self.dst.is_contiguous() && !self.op.keeps_part_of_result() && !self.op.writes_sources()
    }
}

/// Nodes in the order in which they must appear to run. Data flows between them through memory alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub nodes: Vec<Node>,
}
