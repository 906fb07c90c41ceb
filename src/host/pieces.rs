//! Cuts a long graph into pieces, so that the device runs each while the next is being planned.

use std::vec;

use super::observable::hide_overwritten_results;
use crate::graph::{Graph, Node, Op};

/// About two layers of a language model.
const FIRST_PIECE_NODES: usize = 48;
/// How far past a piece to look for the nodes that overwrite its results.
const LOOKAHEAD_NODES: usize = 48;

pub struct Pieces {
    rest: vec::IntoIter<Node>,
    next_length: usize,
}

impl Pieces {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self { rest: nodes.into_iter(), next_length: FIRST_PIECE_NODES }
    }
}

impl Iterator for Pieces {
    type Item = Graph;

    fn next(&mut self) -> Option<Graph> {
        // A norm starts a block, so a cut before one parts no nodes that would be fused.
        let rest = self.rest.as_slice();
        let cut = (self.next_length..rest.len()).find(|&index| matches!(rest[index].op, Op::Norm { .. }));
        let mut nodes: Vec<Node> = self.rest.by_ref().take(cut.unwrap_or(usize::MAX)).collect();
        let rest = self.rest.as_slice();
        hide_overwritten_results(&mut nodes, &rest[..rest.len().min(LOOKAHEAD_NODES)]);
        // Planning is faster than running, so the device's lead grows and fewer submissions will do.
        self.next_length += self.next_length / 2;
        (!nodes.is_empty()).then_some(Graph { nodes })
    }
}
