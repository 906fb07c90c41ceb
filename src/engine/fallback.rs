//! Simpler ways to run a graph, for drivers whose compilers reject a kernel.

use crate::graph::{Graph, Op};
use crate::kernel::{Matrices, Target};
use crate::plan::{Plan, Unsupported};

/// What a plan does without. Each gives up all before it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Without {
    Matrices,
    IntegerDot,
    Fusion,
    /// Leaves f32 products, in workgroups that every device must be able to run.
    Rounding,
}

impl Without {
    pub const IN_TURN: [Self; 4] = [Self::Matrices, Self::IntegerDot, Self::Fusion, Self::Rounding];

    pub fn plan(self, graph: &Graph, target: &Target) -> Result<Plan, Unsupported> {
        let (mut graph, mut target) = (graph.clone(), *target);
        target.matrices = Matrices::None;
        target.integer_dot &= self < Self::IntegerDot;
        target.fusion &= self < Self::Fusion;
        target.handover &= self < Self::Fusion;
        if self == Self::Rounding {
            (target.max_threads, target.shared_bytes) = (128, 16 << 10);
            for node in &mut graph.nodes {
                if let Op::MatMul { exact } | Op::MatMulId { exact } = &mut node.op {
                    *exact = true;
                }
            }
        }
        Plan::new(&graph, &target)
    }
}
