//! Turns each op into dispatches, or says why it cannot.

mod emitter;
mod format;
pub mod get_rows;

pub use emitter::{Emitter, Temporaries};

use crate::graph::{Node, Op, Tensor};
use crate::kernel::Target;

/// Why a node is left to the host, as the end of a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub &'static str);

fn ensure(condition: bool, otherwise: &'static str) -> Result<(), Declined> {
    condition.then_some(()).ok_or(Declined(otherwise))
}

/// The first `N` sources, all of which must be there.
pub fn sources<const N: usize>(node: &Node) -> Result<[&Tensor; N], Declined> {
    ensure((0..N).all(|index| node.source(index).is_some()), "a source is missing")?;
    Ok(std::array::from_fn(|index| node.source(index).unwrap_or(&node.dst)))
}

/// Whether `node` can run. It is the code that runs it, so the two cannot disagree.
pub fn check(node: &Node, target: &Target) -> Result<(), Declined> {
    emit(node, &mut Emitter::new(target))
}

pub fn emit(node: &Node, out: &mut Emitter) -> Result<(), Declined> {
    if node.dst.elements() == 0 {
        return Ok(());
    }
    match node.op {
        Op::GetRows => get_rows::emit(node, out),
        _ => Err(Declined("the op has no kernel")),
    }
}
