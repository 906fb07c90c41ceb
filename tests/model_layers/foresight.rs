//! After a model's first graph, no other length of prompt or depth of cache needs a new kernel.

use std::collections::{BTreeMap, HashSet};

use ggml_vk::graph::{Binary, DType, Graph, Node, Op, Region, Tensor};
use ggml_vk::kernel::{Kernel, Matrices, Target};
use ggml_vk::plan::{Plan, foresee};

use crate::model::{Batch, Memory, Shape, build};
use crate::support::{Rig, node};
use crate::{DENSE, MIXTURE};

const LLAMA3_8B: Shape = Shape {
    width: 4096,
    hidden: 14336,
    cache_heads: 8,
    dtype: DType::Q4_K,
    wider_dtype: DType::Q6_K,
    biases: false,
    vocabulary: Some(128_256),
    ..DENSE
};
const SMALL_F16: Shape = Shape { dtype: DType::F16, wider_dtype: DType::F16, vocabulary: Some(32_000), ..DENSE };
const LARGE_MIXTURE: Shape =
    Shape { width: 2048, cache_heads: 2, experts: Some([128, 8]), vocabulary: Some(151_936), ..MIXTURE };

const H100: Target = Target {
    subgroup_size: 32,
    max_threads: 1024,
    shared_bytes: 48 << 10,
    cores: 132,
    max_rounds: u64::MAX,
    integer_dot: true,
    matrices: Matrices::Fragments,
    bfloat_fragments: true,
    clock_nanoseconds: None,
    fusion: true,
    handover: true,
    counters: Region { address: 1 << 30, bytes: Target::COUNTER_BYTES },
    codebooks: Region { address: 1 << 31, bytes: 1 << 20 },
};
const PORTABLE: [Target; 3] = [
    Target { matrices: Matrices::Opaque { m: 16, n: 16, k: 16 }, ..H100 },
    Target { subgroup_size: 64, shared_bytes: 64 << 10, cores: 40, matrices: Matrices::None, handover: false, ..H100 },
    Target { subgroup_size: 16, cores: 6, integer_dot: false, matrices: Matrices::None, handover: false, ..H100 },
];

/// Hands out addresses, with no memory behind them.
struct Paper(u64);

impl Memory for Paper {
    fn tensor(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        self.0 += 1 << 40;
        Tensor::contiguous(dtype, shape, self.0)
    }
}

fn graph(shape: Shape, tokens: u64, cells: u64) -> Graph {
    build(&mut Paper(0), shape, Batch { tokens, cells: cells.max(tokens).next_multiple_of(256) }).graph
}

fn kernels(graph: &Graph, target: &Target) -> impl Iterator<Item = Kernel> + use<> {
    Plan::new(graph, target).unwrap().into_stages(1 << 60).into_iter().flatten().map(|dispatch| dispatch.kernel)
}

/// Returns the most kernels that any first graph compiles.
fn check(shape: Shape, target: &Target) -> usize {
    let compiled = [1, 2, 512].map(|tokens| {
        let first = graph(shape, tokens, 0);
        // With a single token, some copies are mere reshapes, and a prompt has to follow.
        let prompt = (tokens == 1).then(|| graph(shape, 9, 0));
        let mut compiled = HashSet::new();
        for graph in [first].into_iter().chain(prompt) {
            if kernels(&graph, target).any(|kernel| !compiled.contains(&kernel)) {
                compiled.extend(kernels(&graph, target).chain(foresee(&graph, target)));
            }
        }
        compiled
    });
    let mut random = fastrand::Rng::with_seed(1);
    for tokens in (1..=512).chain([700, 1024, 2048, 4096]) {
        // Scores that are written out must fit in memory.
        let deepest = if shape.flash { 1 << 18 } else { ((1 << 25) / tokens).min(1 << 18) };
        for cells in [0, random.u64(..4096), random.u64(..deepest) >> random.u8(..6)] {
            for kernel in kernels(&graph(shape, tokens, cells), target) {
                let foreseen = compiled.iter().all(|compiled| compiled.contains(&kernel));
                assert!(foreseen, "{tokens} tokens in {cells} cells need {kernel:?} on {target:?}");
            }
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for kernel in &compiled[1] {
        *counts.entry(kernel.shader.name().split('.').next().unwrap()).or_default() += 1;
    }
    println!("{} wide, flash {}, {:?}: {} = {counts:?}", shape.width, shape.flash, target.matrices, compiled[1].len());
    compiled.iter().map(HashSet::len).max().unwrap()
}

fn check_all_models(target: &Target) {
    for flash in [true, false] {
        for shape in [LLAMA3_8B, SMALL_F16, LARGE_MIXTURE] {
            // The first graph waits for them all.
            let count = check(Shape { flash, ..shape }, target);
            assert!(count <= if flash { 180 } else { 280 }, "{count} kernels are too many");
        }
    }
}

#[test]
fn every_length_is_foreseen_with_fragments() {
    check_all_models(&H100);
}

#[test]
fn every_length_is_foreseen_on_portable_tiers() {
    PORTABLE.iter().for_each(check_all_models);
}

#[test]
fn every_length_is_foreseen_without_fusion() {
    check(LARGE_MIXTURE, &Target { fusion: false, ..H100 });
}

#[test]
fn only_language_models_are_looked_ahead_for() {
    let mut without_weights = graph(LLAMA3_8B, 2, 0);
    let sources = without_weights.nodes.iter_mut().flat_map(|node| &mut node.sources);
    sources.flatten().for_each(|source| source.is_weight = false);
    let mut without_positions = graph(LLAMA3_8B, 2, 0);
    without_positions.nodes.retain(|node| !matches!(node.op, Op::SetRows | Op::Rope(_)));
    assert!([without_weights, without_positions].iter().all(|graph| foresee(graph, &H100).is_empty()));
}

#[test]
fn a_kernel_that_could_await_an_input_takes_the_marker_in_any_other_for_a_nan() {
    let mut rig = Rig::new(1);
    for dtype in [DType::Q8_0, DType::F16] {
        let weights = rig.weights(dtype, [64, 64, 1, 1]);
        let [input, residual, product, sum] = [(); 4].map(|()| rig.tensor(DType::F32, [64, 1, 1, 1]));
        let multiply = Node { observable: false, ..node(Op::MatMul { exact: false }, product, &[weights, input]) };
        rig.compute(&[multiply, node(Op::Binary(Binary::Add), sum, &[product, residual])]);
        assert!(rig.floats(&sum).iter().all(|value| value.is_nan()));
    }
}

#[test]
fn an_engine_compiles_once_if_it_looks_ahead() {
    let pipelines_after_each_length = |compile_ahead| {
        let mut rig = Rig::with(1, |settings| settings.compile_ahead = compile_ahead, |_| {});
        let (weights, cache) = (rig.weights(DType::F16, [64, 64, 1, 1]), rig.tensor(DType::F16, [64, 128, 1, 1]));
        [2, 1, 5, 100].map(|tokens| {
            let [input, rows] = [(); 2].map(|()| rig.random(DType::F32, [64, tokens, 1, 1]));
            let cells = rig.tensor_of(DType::I32, [tokens, 1, 1, 1], &Vec::from_iter(0..tokens as i32));
            let product = Node { observable: false, ..node(Op::MatMul { exact: false }, rows, &[weights, input]) };
            rig.compute(&[product, node(Op::SetRows, cache, &[rows, cells])]);
            rig.engine.statistics().pipelines
        })
    };
    let [ahead, on_demand] = [Some(true), Some(false)].map(pipelines_after_each_length);
    assert_eq!(ahead, [ahead[0]; 4]);
    assert!(on_demand[0] < on_demand[3] && on_demand[3] <= ahead[0], "{on_demand:?}");
}
