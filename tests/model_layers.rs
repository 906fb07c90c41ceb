//! Two layers of a language model, at real row lengths, give the same results fused, repacked, handed over and
//! replayed as when run one plain kernel at a time; and they do get fused.

mod support;

use ggml_vk::graph::{Binary, DType, Glu, Graph, Node, Norm, Op, Real, Rope, RopeMode, Tensor, Unary, Yarn};
use ggml_vk::kernel::{Matrices, Target};
use ggml_vk::plan::Plan;
use support::{Rig, assert_close, node};

const HEAD_SIZE: u64 = 128;
const CELLS: u64 = 512;
const LAYERS: usize = 2;
/// Paths round activations differently, and two layers magnify that. A real fault gives about 1.
const TOLERANCE: f64 = 3e-3;

#[derive(Clone, Copy)]
struct Shape {
    width: u64,
    hidden: u64,
    cache_heads: u64,
    dtype: DType,
    /// That of the values and the way down, which mixed files give more bits.
    wider_dtype: DType,
    rope: RopeMode,
    biases: bool,
    head_norms: bool,
    /// How many there are, and how many a token goes to.
    experts: Option<[u64; 2]>,
}

const DENSE: Shape = Shape {
    width: 1536,
    hidden: 2304,
    cache_heads: 2,
    dtype: DType::Q4_0,
    wider_dtype: DType::Q8_0,
    rope: RopeMode::Normal,
    biases: true,
    head_norms: false,
    experts: None,
};

const MIXTURE: Shape = Shape {
    width: 1024,
    hidden: 768,
    cache_heads: 1,
    dtype: DType::Q4_K,
    wider_dtype: DType::Q6_K,
    rope: RopeMode::Neox,
    biases: false,
    head_norms: true,
    experts: Some([8, 3]),
};

struct Model<'a> {
    rig: &'a mut Rig,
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
        let dst = self.rig.tensor(dtype, shape);
        self.nodes.push(Node { observable: false, ..node(op, dst, sources) });
        dst
    }

    fn apply(&mut self, op: Op, sources: &[Tensor]) -> Tensor {
        self.apply_as(DType::F32, op, sources[0].shape, sources)
    }

    /// Its weights are small, so that products of its result stay near 1.
    fn norm(&mut self, x: Tensor) -> Tensor {
        let normalised = self.apply(Op::Norm { kind: Norm::Rms, epsilon: Real::new(1e-5) }, &[x]);
        let weights: Vec<f32> = (0..x.shape[0]).map(|_| (1.0 + self.rig.random.f32()) / 16.0).collect();
        let weights = self.rig.tensor_of(DType::F32, [x.shape[0], 1, 1, 1], &weights);
        self.apply(Op::Binary(Binary::Mul), &[normalised, weights])
    }

    fn project(&mut self, dtype: DType, x: Tensor, rows: u64, routing: Option<Tensor>) -> Tensor {
        let (Some(routing), Some([experts, chosen])) = (routing, self.shape.experts) else {
            let weights = self.rig.weights(dtype, [x.shape[0], rows, 1, 1]);
            return self.apply_as(DType::F32, Op::MatMul { exact: false }, [rows, self.tokens, 1, 1], &[weights, x]);
        };
        let sources = [self.rig.weights(dtype, [x.shape[0], rows, experts, 1]), x, routing];
        self.apply_as(DType::F32, Op::MatMulId { exact: false }, [rows, chosen, self.tokens, 1], &sources)
    }

    fn heads(&mut self, dtype: DType, x: Tensor, count: u64, turned: bool) -> Tensor {
        let mut rows = self.project(dtype, x, count * HEAD_SIZE, None);
        if self.shape.biases {
            let bias = self.rig.random(DType::F32, [count * HEAD_SIZE, 1, 1, 1]);
            rows = self.apply(Op::Binary(Binary::Add), &[rows, bias]);
        }
        let heads = reshaped(rows, [HEAD_SIZE, count, self.tokens, 1]);
        if !turned {
            return heads;
        }
        let heads = if self.shape.head_norms { self.norm(heads) } else { heads };
        let rope = Rope {
            mode: self.shape.rope,
            dimensions: HEAD_SIZE as u32,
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

    fn attention(&mut self, x: Tensor) -> Tensor {
        let Shape { width, cache_heads, dtype, wider_dtype, .. } = self.shape;
        let normalised = self.norm(x);
        let queries = self.heads(dtype, normalised, width / HEAD_SIZE, true);
        let new = [(dtype, true), (wider_dtype, false)]
            .map(|(dtype, turned)| self.heads(dtype, normalised, cache_heads, turned));
        let [keys, values] = new.map(|heads| {
            let cache = self.rig.random(DType::F16, [cache_heads * HEAD_SIZE, CELLS, 1, 1]);
            self.nodes.push(node(
                Op::SetRows,
                cache,
                &[reshaped(heads, [cache.shape[0], self.tokens, 1, 1]), self.cells],
            ));
            self.caches.push(cache);
            by_head(reshaped(cache, [HEAD_SIZE, cache_heads, CELLS, 1]))
        });
        let op = Op::Attention { scale: Real::new(0.09), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
        let mixed = self.apply_as(DType::F32, op, queries.shape, &[by_head(queries), keys, values, self.mask]);
        let output = self.project(dtype, reshaped(mixed, x.shape), width, None);
        self.apply(Op::Binary(Binary::Add), &[output, x])
    }

    fn feed_forward(&mut self, x: Tensor, routing: Option<Tensor>) -> Tensor {
        let Shape { width, hidden, dtype, wider_dtype, .. } = self.shape;
        let gate_and_up = [(); 2].map(|()| self.project(dtype, x, hidden, routing));
        let gated = self.apply(Op::Glu { kind: Glu::Activated(Unary::Silu), swapped: false }, &gate_and_up);
        self.project(wider_dtype, gated, width, routing)
    }

    /// Routes by an input, since a near tie between computed logits could fall either way.
    fn mixture(&mut self, x: Tensor, [experts, chosen]: [u64; 2]) -> Tensor {
        let tokens = self.tokens;
        let logits = self.rig.random(DType::F32, [experts, tokens, 1, 1]);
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

    fn layer(&mut self, x: Tensor) -> Tensor {
        let x = self.attention(x);
        let normalised = self.norm(x);
        let change = match self.shape.experts {
            Some(experts) => self.mixture(normalised, experts),
            None => self.feed_forward(normalised, None),
        };
        self.apply(Op::Binary(Binary::Add), &[change, x])
    }
}

/// A graph, with its input, the tokens' cells and mask, and all that it changes.
struct Built {
    graph: Graph,
    input: Tensor,
    cells: Tensor,
    mask: Tensor,
    results: Vec<Tensor>,
}

fn build(rig: &mut Rig, shape: Shape, tokens: u64) -> Built {
    let input = rig.tensor(DType::F32, [shape.width, tokens, 1, 1]);
    let (cells, mask) = (rig.tensor(DType::I32, [tokens, 1, 1, 1]), rig.tensor(DType::F16, [CELLS, tokens, 1, 1]));
    let mut model = Model { rig, shape, tokens, cells, mask, nodes: Vec::new(), caches: Vec::new() };
    let output = (0..LAYERS).fold(input, |x, _| model.layer(x));
    let Model { mut nodes, caches, .. } = model;
    nodes.last_mut().unwrap().observable = true;
    Built { graph: Graph { nodes }, input, cells, mask, results: [vec![output], caches].concat() }
}

/// The output and caches after each of two steps: one that sees few cells, and one that sees most.
fn run(mut rig: Rig, shape: Shape, tokens: u64) -> (Vec<Vec<f32>>, Rig) {
    let Built { graph, input, cells, mask, results } = build(&mut rig, shape, tokens);
    let mut values = Vec::new();
    for past in [2, 400] {
        let own: Vec<i32> = (past..past + tokens as i32).collect();
        let seen =
            own.iter().flat_map(|&own| (0..CELLS as i32).map(move |cell| if cell <= own { 0_u16 } else { 0xfc00 }));
        rig.engine.write(cells.address, bytemuck::cast_slice(&own)).unwrap();
        rig.engine.write(mask.address, bytemuck::cast_slice(&seen.collect::<Vec<_>>())).unwrap();
        rig.engine.write(input.address, &support::random_bytes(&mut rig.random, DType::F32, input.elements())).unwrap();
        let compute = || {
            rig.engine.compute(Some(1), || Ok(graph.clone())).unwrap();
            results.iter().map(|result| rig.floats(result)).collect::<Vec<_>>()
        };
        let step = compute();
        assert!(!rig.engine.settings().replay || past > 2 || compute() == step, "a second run gave other bits");
        values.extend(step);
    }
    (values, rig)
}

fn compare(shape: Shape, tokens: u64, change_target: impl Fn(&mut Target)) {
    let (expected, _) = run(Rig::plain(tokens), shape, tokens);
    let (actual, rig) = run(Rig::with(tokens, |_| {}, change_target), shape, tokens);
    actual.iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected, TOLERANCE));
    assert!(rig.engine.statistics().repacked_tensors > 0);
}

fn like_a_large_card(target: &mut Target) {
    target.cores = target.cores.max(13);
    if !target.has_fragments() {
        target.matrices = Matrices::EmulatedFragments;
    }
}

#[test]
fn one_token_matches() {
    compare(DENSE, 1, like_a_large_card);
    compare(MIXTURE, 1, like_a_large_card);
}

#[test]
fn several_tokens_match() {
    compare(DENSE, 3, |_| {});
    compare(MIXTURE, 6, |_| {});
}

#[test]
fn a_token_takes_few_dispatches_and_no_barrier_within_a_layer() {
    // Q, K, V, attention, its join, output, gate with up, down. A mixture has two head norms, a choice and a blend more.
    for (shape, per_layer) in [(DENSE, 8), (MIXTURE, 12)] {
        let mut rig = Rig::with(0, |_| {}, like_a_large_card);
        let graph = build(&mut rig, shape, 1).graph;
        let stages = Plan::new(&graph, &Target { handover: true, cores: 64, ..*rig.engine.target() })
            .unwrap()
            .into_stages(1 << 60);
        // First the RoPE table, the mask's live cells and the clearing of what is handed over.
        assert_eq!(stages.iter().map(Vec::len).collect::<Vec<_>>(), [3, LAYERS * per_layer]);
    }
}
