//! Two layers of a language model, at real row lengths, give the same results fused, repacked, handed over and
//! replayed as when run one plain kernel at a time; and they do get fused.

mod foresight;
mod model;
#[path = "../support/mod.rs"]
mod support;

use ggml_vk::graph::{DType, RopeMode};
use ggml_vk::kernel::{Shader, Target};
use ggml_vk::plan::Plan;
use model::{Batch, Built, LAYERS, Shape, build};
use support::{Rig, assert_close};

const CELLS: u64 = 512;
/// Paths round activations differently, and two layers magnify that. A real fault gives about 1.
const TOLERANCE: f64 = 3e-3;

const DENSE: Shape = Shape {
    width: 1536,
    hidden: 2304,
    cache_heads: 2,
    head_size: 128,
    dtype: DType::Q4_0,
    wider_dtype: DType::Q8_0,
    rope: RopeMode::Normal,
    biases: true,
    head_norms: false,
    experts: None,
    vocabulary: None,
    flash: true,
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
    ..DENSE
};

/// The output and caches after each of two steps: one that sees few cells, and one that sees most.
fn run(mut rig: Rig, shape: Shape, tokens: u64) -> (Vec<Vec<f32>>, Rig) {
    let Built { graph, input, cells, mask, results } = build(&mut rig, shape, Batch { tokens, cells: CELLS });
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
    support::use_fragments(target, target.cores.max(13));
}

#[test]
fn one_token_matches() {
    compare(DENSE, 1, like_a_large_card);
    compare(MIXTURE, 1, like_a_large_card);
}

#[test]
fn long_queries_are_handed_over_to_attention() {
    compare(Shape { width: 640, hidden: 256, cache_heads: 1, head_size: 320, ..DENSE }, 1, like_a_large_card);
}

#[test]
fn several_tokens_match() {
    compare(DENSE, 3, |_| {});
    compare(MIXTURE, 6, |_| {});
}

#[test]
fn products_that_share_a_kernel_keep_their_own_endings() {
    compare(Shape { width: 256, hidden: 256, biases: false, rope: RopeMode::Neox, ..DENSE }, 7, like_a_large_card);
}

#[test]
fn a_token_takes_few_dispatches_and_no_barrier_within_a_layer() {
    // Q, K, V, attention, its join, output, gate with up, down. A mixture has two head norms, a choice and a blend more.
    for (shape, per_layer) in [(DENSE, 8), (MIXTURE, 12)] {
        let mut rig = Rig::with(0, |_| {}, like_a_large_card);
        let graph = build(&mut rig, shape, Batch { tokens: 1, cells: CELLS }).graph;
        let stages = Plan::new(&graph, &Target { handover: true, cores: 64, ..*rig.engine.target() })
            .unwrap()
            .into_stages(1 << 60);
        // First the RoPE table, the mask's live cells and the clearing of what is handed over.
        assert_eq!(stages.iter().map(Vec::len).collect::<Vec<_>>(), [3, LAYERS * per_layer]);
        // Q, K and V share out the cores, so nothing that waits for one of them may hold up the others.
        assert!(
            stages[1][..3].iter().all(|dispatch| matches!(dispatch.kernel.shader, Shader::QuantisedVectors { .. }))
        );
    }
}
