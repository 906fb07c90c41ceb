//! Builds the graph of two layers of a language model, as llama.cpp does.

use ggml_vk::graph::{Binary, DType, Glu, Graph, Node, Norm, Op, Real, Rope, RopeMode, Tensor, Unary, Yarn};

use crate::support::{Rig, node};

pub const LAYERS: usize = 2;

/// Where a graph's tensors come from.
pub trait Memory {
    fn tensor(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor;

    fn random(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        self.tensor(dtype, shape)
    }

    fn norm_weights(&mut self, length: u64) -> Tensor {
        self.tensor(DType::F32, [length, 1, 1, 1])
    }
}

impl Memory for Rig {
    fn tensor(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        Rig::tensor(self, dtype, shape)
    }

    fn random(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        Rig::random(self, dtype, shape)
    }

    /// Small, so that products of the norm's result stay near 1.
    fn norm_weights(&mut self, length: u64) -> Tensor {
        let weights: Vec<f32> = (0..length).map(|_| (1.0 + self.random.f32()) / 16.0).collect();
        self.tensor_of(DType::F32, [length, 1, 1, 1], &weights)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub tokens: u64,
    /// Of the cache.
    pub cells: u64,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub width: u64,
    pub hidden: u64,
    pub cache_heads: u64,
    pub head_size: u64,
    pub dtype: DType,
    /// That of the values and the way down, which mixed files give more bits.
    pub wider_dtype: DType,
    pub rope: RopeMode,
    pub biases: bool,
    pub head_norms: bool,
    /// How many there are, and how many a token goes to.
    pub experts: Option<[u64; 2]>,
    /// For a whole model, which ends in the logits of one token, and works out its own routing.
    pub vocabulary: Option<u64>,
    /// Whether attention is one op.
    pub flash: bool,
}

struct Model<'a> {
    memory: &'a mut dyn Memory,
    shape: Shape,
    tokens: u64,
    cells: Tensor,
    mask: Tensor,
    nodes: Vec<Node>,
    caches: Vec<Tensor>,
}

fn by_head(mut tensor: Tensor) -> Tensor {
    tensor.shape.swap(1, 2);
    tensor.strides.swap(1, 2);
    tensor
}

fn reshaped(tensor: Tensor, shape: [u64; 4]) -> Tensor {
    Tensor::contiguous(tensor.dtype, shape, tensor.address)
}

impl Model<'_> {
    fn apply_as(&mut self, dtype: DType, op: Op, shape: [u64; 4], sources: &[Tensor]) -> Tensor {
        let dst = self.memory.tensor(dtype, shape);
        self.nodes.push(Node { observable: false, ..node(op, dst, sources) });
        dst
    }

    fn apply(&mut self, op: Op, sources: &[Tensor]) -> Tensor {
        self.apply_as(DType::F32, op, sources[0].shape, sources)
    }

    fn weights(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        Tensor { is_weight: true, ..self.memory.random(dtype, shape) }
    }

    fn norm(&mut self, x: Tensor) -> Tensor {
        let normalised = self.apply(Op::Norm { kind: Norm::Rms, epsilon: Real::new(1e-5) }, &[x]);
        let weights = self.memory.norm_weights(x.shape[0]);
        self.apply(Op::Binary(Binary::Mul), &[normalised, weights])
    }

    fn project(&mut self, dtype: DType, x: Tensor, rows: u64, routing: Option<Tensor>) -> Tensor {
        let (Some(routing), Some([experts, chosen])) = (routing, self.shape.experts) else {
            let weights = self.weights(dtype, [x.shape[0], rows, 1, 1]);
            return self.apply_as(DType::F32, Op::MatMul { exact: false }, [rows, self.tokens, 1, 1], &[weights, x]);
        };
        let sources = [self.weights(dtype, [x.shape[0], rows, experts, 1]), x, routing];
        self.apply_as(DType::F32, Op::MatMulId { exact: false }, [rows, chosen, self.tokens, 1], &sources)
    }

    fn heads(&mut self, dtype: DType, x: Tensor, count: u64, turned: bool) -> Tensor {
        let mut rows = self.project(dtype, x, count * self.shape.head_size, None);
        if self.shape.biases {
            let bias = self.memory.random(DType::F32, [count * self.shape.head_size, 1, 1, 1]);
            rows = self.apply(Op::Binary(Binary::Add), &[rows, bias]);
        }
        let heads = reshaped(rows, [self.shape.head_size, count, self.tokens, 1]);
        if !turned {
            return heads;
        }
        let heads = if self.shape.head_norms { self.norm(heads) } else { heads };
        let rope = Rope {
            mode: self.shape.rope,
            dimensions: self.shape.head_size as u32,
            offset: 0,
            first_position: None,
            backward: false,
            frequency_base: Real::new(1e4),
            frequency_scale: Real::new(1.0),
            attention_factor: Real::new(1.0),
            yarn: Yarn::default(),
            sections: [0; 4],
        };
        self.apply(Op::Rope(rope), &[heads, self.cells])
    }

    /// Writes the new keys or values, and returns all by head.
    fn cached(&mut self, heads: Tensor) -> Tensor {
        let ([_, count, tokens, _], cells) = (heads.shape, self.mask.shape[0]);
        let cache = self.memory.random(DType::F16, [count * self.shape.head_size, cells, 1, 1]);
        self.nodes.push(node(Op::SetRows, cache, &[reshaped(heads, [cache.shape[0], tokens, 1, 1]), self.cells]));
        self.caches.push(cache);
        by_head(reshaped(cache, [self.shape.head_size, count, cells, 1]))
    }

    /// As two products and a soft-max, with values that are cached transposed, an element at a time.
    fn spelled_out(&mut self, queries: Tensor, keys: Tensor, new_values: Tensor) -> Tensor {
        let ([_, tokens, heads, _], [_, cells, cache_heads, _]) = (queries.shape, keys.shape);
        let cache = self.memory.random(DType::F16, [1, keys.elements(), 1, 1]);
        let places = self.memory.tensor(DType::I64, [new_values.elements(), 1, 1, 1]);
        self.nodes.push(node(Op::SetRows, cache, &[reshaped(new_values, [1, places.shape[0], 1, 1]), places]));
        let values = reshaped(cache, [cells, self.shape.head_size, cache_heads, 1]);

        let multiply = Op::MatMul { exact: false };
        let scores = self.apply_as(DType::F32, multiply, [cells, tokens, heads, 1], &[keys, queries]);
        let odds = self.apply(Op::SoftMax { scale: Real::new(0.09), max_bias: Real::new(0.0) }, &[scores, self.mask]);
        let mixed = self.apply_as(DType::F32, multiply, queries.shape, &[values, odds]);
        self.apply(Op::Copy, &[by_head(mixed)])
    }

    fn attention(&mut self, x: Tensor) -> Tensor {
        let Shape { width, cache_heads, dtype, wider_dtype, flash, .. } = self.shape;
        let normalised = self.norm(x);
        let queries = self.heads(dtype, normalised, width / self.shape.head_size, true);
        let [new_keys, new_values] = [(dtype, true), (wider_dtype, false)]
            .map(|(dtype, turned)| self.heads(dtype, normalised, cache_heads, turned));
        let keys = self.cached(new_keys);
        let mixed = if flash {
            let sources = [by_head(queries), keys, self.cached(new_values), self.mask];
            let op = Op::Attention { scale: Real::new(0.09), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
            self.apply_as(DType::F32, op, queries.shape, &sources)
        } else {
            self.spelled_out(by_head(queries), keys, new_values)
        };
        self.project(dtype, reshaped(mixed, x.shape), width, None)
    }

    fn feed_forward(&mut self, x: Tensor, routing: Option<Tensor>) -> Tensor {
        let Shape { width, hidden, dtype, wider_dtype, .. } = self.shape;
        let gate_and_up = [(); 2].map(|()| self.project(dtype, x, hidden, routing));
        let gated = self.apply(Op::Glu { kind: Glu::Activated(Unary::Silu), swapped: false }, &gate_and_up);
        self.project(wider_dtype, gated, width, routing)
    }

    /// Layers whose results are compared route by an input, since a near tie could fall either way.
    fn mixture(&mut self, x: Tensor, [experts, chosen]: [u64; 2]) -> Tensor {
        let tokens = self.tokens;
        let logits = match self.shape.vocabulary {
            Some(_) => self.project(DType::F32, x, experts, None),
            None => self.memory.random(DType::F32, [experts, tokens, 1, 1]),
        };
        let odds = self.apply(Op::SoftMax { scale: Real::new(1.0), max_bias: Real::new(0.0) }, &[logits]);
        let order = self.apply_as(DType::I32, Op::Argsort { descending: true }, odds.shape, &[odds]);
        let best = Tensor { shape: [chosen, tokens, 1, 1], ..order };
        let shares = self.apply_as(
            DType::F32,
            Op::GetRows,
            [1, chosen, tokens, 1],
            &[reshaped(odds, [1, experts, tokens, 1]), best],
        );
        let sum = self.apply_as(DType::F32, Op::SumRows, [1, tokens, 1, 1], &[reshaped(shares, best.shape)]);
        let divided = self.apply(Op::Binary(Binary::Div), &[reshaped(shares, best.shape), sum]);

        let outputs = self.feed_forward(reshaped(x, [x.shape[0], 1, tokens, 1]), Some(best));
        let scaled = self.apply(Op::Binary(Binary::Mul), &[outputs, reshaped(divided, shares.shape)]);
        let slot =
            |slot| Tensor { shape: x.shape, address: scaled.address + slot * scaled.strides[1], ..by_head(scaled) };
        (1..chosen).fold(slot(0), |sum, next| self.apply(Op::Binary(Binary::Add), &[sum, slot(next)]))
    }

    /// The last layer of a model with logits goes on with one token alone.
    fn layer(&mut self, x: Tensor, is_last: bool) -> Tensor {
        let mut terms = [self.attention(x), x];
        if is_last && self.shape.vocabulary.is_some() {
            let wanted = self.memory.tensor(DType::I32, [1; 4]);
            terms = terms.map(|all| self.apply_as(DType::F32, Op::GetRows, [x.shape[0], 1, 1, 1], &[all, wanted]));
            self.tokens = 1;
        }
        let x = self.apply(Op::Binary(Binary::Add), &terms);
        let normalised = self.norm(x);
        let change = match self.shape.experts {
            Some(experts) => self.mixture(normalised, experts),
            None => self.feed_forward(normalised, None),
        };
        self.apply(Op::Binary(Binary::Add), &[change, x])
    }
}

/// A graph, with its input, the tokens' cells and mask, and all that it changes.
pub struct Built {
    pub graph: Graph,
    pub input: Tensor,
    pub cells: Tensor,
    pub mask: Tensor,
    pub results: Vec<Tensor>,
}

pub fn build(memory: &mut dyn Memory, shape: Shape, Batch { tokens, cells }: Batch) -> Built {
    let input = memory.tensor(DType::F32, [shape.width, tokens, 1, 1]);
    let mask = memory.tensor(if shape.flash { DType::F16 } else { DType::F32 }, [cells, tokens, 1, 1]);
    let cells = memory.tensor(DType::I32, [tokens, 1, 1, 1]);
    let mut model = Model { memory, shape, tokens, cells, mask, nodes: Vec::new(), caches: Vec::new() };
    let mut output = (1..=LAYERS).fold(input, |x, layer| model.layer(x, layer == LAYERS));
    if let Some(vocabulary) = shape.vocabulary {
        let normalised = model.norm(output);
        output = model.project(shape.wider_dtype, normalised, vocabulary, None);
    }
    let Model { mut nodes, caches, .. } = model;
    nodes.last_mut().unwrap().observable = true;
    Built { graph: Graph { nodes }, input, cells, mask, results: [vec![output], caches].concat() }
}
