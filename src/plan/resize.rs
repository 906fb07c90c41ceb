//! A language model's steps as they would be for another batch. Only what decides their kernels is resized, so they
//! serve for rehearsals and can never run.

use crate::graph::{Node, Tensor};
use crate::ops::attention::Attention;
use crate::ops::product::{Product, Stage};

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub tokens: u64,
    /// Of the cache, that attention looks at.
    pub cells: u64,
}

/// What a product multiplies by.
#[derive(Clone, Copy, Debug)]
pub enum Matrix {
    Weights,
    /// Of attention that is spelled out as two products and a soft-max.
    Keys,
    TransposedValues,
}

/// With these extents along these axes. A view keeps its strides.
fn resized(tensor: Tensor, extents: &[(usize, u64)]) -> Tensor {
    let mut shape = tensor.shape;
    extents.iter().for_each(|&(axis, extent)| shape[axis] = extent);
    let dense = Tensor::contiguous(tensor.dtype, shape, 0);
    Tensor { shape, strides: if tensor.is_contiguous() { dense.strides } else { tensor.strides }, ..tensor }
}

impl Batch {
    pub fn product(self, product: &Product, matrix: Matrix) -> Product {
        let mut next = product.clone();
        let tokens = [(if product.routing.is_some() { 2 } else { 1 }, self.tokens)];
        next.activations = resized(product.activations, &tokens);
        next.routing = product.routing.map(|routing| resized(routing, &[(1, self.tokens)]));
        if product.dst_numbers.is_none() {
            next.dst = resized(product.dst, &tokens);
        }
        let cells = |tensor: &mut Tensor, axis| *tensor = resized(*tensor, &[(axis, self.cells)]);
        match matrix {
            Matrix::Weights => {}
            Matrix::Keys => _ = (cells(&mut next.weights, 1), cells(&mut next.dst, 0)),
            Matrix::TransposedValues => _ = (cells(&mut next.weights, 0), cells(&mut next.activations, 0)),
        }
        Product { stage: Stage::grown(product, &next), ..next }
    }

    /// Lists of cells are as long as the host likes, so attention over them stays as it is.
    pub fn attention(self, attention: &Attention) -> Attention {
        if attention.lists.is_some() {
            return attention.clone();
        }
        Attention {
            queries: resized(attention.queries, &[(1, self.tokens)]),
            keys: resized(attention.keys, &[(1, self.cells)]),
            values: resized(attention.values, &[(1, self.cells)]),
            mask: attention.mask.map(|mask| self.scores(mask)),
            dst: resized(attention.dst, &[(2, self.tokens)]),
            ..attention.clone()
        }
    }

    /// A SOFT_MAX with a mask is over cells, and one without over experts.
    pub fn soft_max(self, node: &Node) -> Node {
        let mut next = node.clone();
        for rows in next.sources.iter_mut().take(2).flatten().chain([&mut next.dst]) {
            *rows = if node.source(1).is_some() { self.scores(*rows) } else { resized(*rows, &[(1, self.tokens)]) };
        }
        next
    }

    fn scores(self, tensor: Tensor) -> Tensor {
        resized(tensor, &[(0, self.cells), (1, self.tokens)])
    }
}
