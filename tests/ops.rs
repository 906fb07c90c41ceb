//! What `test-backend-ops` cannot see of the ops: other devices' launch shapes, working in place, and compiling.

mod support;

use ggml_vk::graph::*;
use ggml_vk::kernel::{Matrices, Target};
use ggml_vk::plan::Plan;
use half::f16;
use support::{Rig, assert_close, node};

const SOFT_MAX: Op = Op::SoftMax { scale: Real::new(0.5), max_bias: Real::new(0.0) };
const GROUP_NORM: Op = Op::GroupNorm { groups: 2, epsilon: Real::new(1e-6) };

/// Runs `op` on random F32 sources.
fn result(rig: &mut Rig, op: Op, sources: &[[u64; 4]], dtype: DType, shape: [u64; 4]) -> Vec<f32> {
    let sources: Vec<Tensor> = sources.iter().map(|&shape| rig.random(DType::F32, shape)).collect();
    let dst = rig.tensor(dtype, shape);
    rig.compute(&[node(op, dst, &sources)]);
    rig.floats(&dst)
}

/// The device as it is, as a large card with matrix units, and as the smallest that Vulkan allows.
fn assert_same_on_all_cards(tolerance: f64, run: impl Fn(&mut Rig) -> Vec<f32>) {
    let expected = run(&mut Rig::plain(1));
    for (cores, max_threads) in [(132, 1024), (1, 128)] {
        let mut rig = Rig::with(
            1,
            |_| {},
            |target| {
                support::use_fragments(target, cores);
                target.max_threads = target.max_threads.min(max_threads);
            },
        );
        assert_close(&run(&mut rig), &expected, tolerance);
    }
}

#[test]
fn long_rows_give_the_same_however_they_are_shared_out() {
    let shape = [20_003, 1, 3, 1];
    assert_same_on_all_cards(1e-10, |rig| result(rig, SOFT_MAX, &[shape], DType::F32, shape));
    let (logits, mask) = ([3001, 5, 6, 2], [3001, 5, 1, 2]);
    assert_same_on_all_cards(1e-10, |rig| result(rig, SOFT_MAX, &[logits, mask, [6, 1, 1, 1]], DType::F32, logits));
    assert_same_on_all_cards(1e-10, |rig| result(rig, GROUP_NORM, &[shape], DType::F32, shape));
    assert_same_on_all_cards(1e-10, |rig| result(rig, Op::CumulativeSum, &[shape], DType::F32, shape));
    assert_same_on_all_cards(0.0, |rig| {
        let mut columns = result(rig, Op::TopK, &[[20_003, 1, 1, 1]], DType::I32, [700, 1, 1, 1]);
        columns.sort_by(f32::total_cmp);
        columns
    });
}

#[test]
fn convolutions_give_the_same_on_matrix_units() {
    let window = Window { stride: [2, 1, 0], padding: [1, 2, 0], dilation: [1, 2, 0] };
    let op = Op::Image(ImageOp::Convolve(Convolution::Planar, window));
    // Few channels share a slice with their neighbours'.
    for (taps, channels) in [(3, 70), (3, 11), (5, 3)] {
        let (sources, width) = ([[taps, 3, channels, 67], [9, 7, channels, 2]], (11 - taps) / 2 + 1);
        assert_same_on_all_cards(1e-6, |rig| result(rig, op, &sources, DType::F32, [width, 7, 67, 2]));
    }
}

#[test]
fn recurrences_give_the_same_however_their_rows_are_shared_out() {
    let (vectors, scalars) = ([40, 2, 11, 1], [1, 2, 11, 1]);
    let sources = [vectors, vectors, vectors, scalars, scalars, [40, 40, 2, 1]];
    let op = Op::Sequence(SequenceOp::DeltaNet { snapshots: 2 });
    assert_same_on_all_cards(1e-8, |rig| result(rig, op, &sources, DType::F32, [80, 11 + 2 * 40, 1, 1]));
}

#[test]
fn a_token_passes_through_a_window_and_a_delta_net_without_a_barrier() {
    let (size, heads) = (32, 2);
    let run = |rig: &mut Rig| {
        let (channels, vectors, scalars) = (3 * size * heads, [size, heads, 1, 1], [1, heads, 1, 1]);
        let inputs = [[3, channels, 1, 1], [1, channels, 1, 1], [4, channels, 1, 1], scalars, [size, size, heads, 1]];
        let [earlier, input, weights, gates, states] = inputs.map(|shape| rig.random(DType::F32, shape));
        let mut nodes = Vec::new();
        let mut apply = |op, shape, sources: &[Tensor]| {
            let dst = rig.tensor(DType::F32, shape);
            nodes.push(Node {
                observable: matches!(op, Op::Sequence(SequenceOp::DeltaNet { .. })),
                ..node(op, dst, sources)
            });
            dst
        };
        let [newest, gates] = [input, gates].map(|x| apply(Op::Unary(Unary::Sigmoid), x.shape, &[x]));
        let history = apply(Op::Concat { axis: 0 }, [4, channels, 1, 1], &[earlier, newest]);
        let all = apply(Op::Sequence(SequenceOp::SlideWindow), [channels, 1, 1, 1], &[history, weights]);
        let [queries, keys, values] =
            [0, 1, 2].map(|n| Tensor::contiguous(DType::F32, vectors, all.address + n * 4 * size * heads));
        let keys = apply(Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, vectors, &[keys]);
        let keys = apply(Op::Scale { factor: Real::new(0.2), bias: Real::new(0.0) }, vectors, &[keys]);
        let sources = [queries, keys, values, gates, gates, states];
        let dst = apply(Op::Sequence(SequenceOp::DeltaNet { snapshots: 1 }), [size * heads, 1 + size, 1, 1], &sources);
        rig.compute(&nodes);
        (Graph { nodes }, rig.floats(&dst))
    };
    assert_same_on_all_cards(1e-10, |rig| run(rig).1);

    let mut rig = Rig::new(1);
    let plan = Plan::new(&run(&mut rig).0, &Target { handover: true, ..*rig.engine.target() }).unwrap();
    // The clearing of what is handed over; the two sigmoids, window, norm and net; and the concatenation.
    assert_eq!(Vec::from_iter(plan.into_stages(1 << 60).iter().map(Vec::len)), [1, 5, 1]);
}

#[test]
fn a_delta_net_gives_the_same_in_chunks() {
    for (size, heads, tokens, sequences, snapshots) in [(64, 2, 85, 2, 3), (128, 1, 64, 1, 1)] {
        assert_same_on_all_cards(1e-10, |rig| {
            let mut between = |shape: [u64; 4], low: f32, high: f32| {
                let values =
                    Vec::from_iter((0..shape.iter().product()).map(|_: u64| low + (high - low) * rig.random.f32()));
                rig.tensor_of(DType::F32, shape, &values)
            };
            let (shared, scalars) = ([size, 1, tokens, sequences], [1, heads, tokens, sequences]);
            let sources = [
                between(shared, -0.15, 0.15),
                between(shared, -0.1, 0.15),
                between([size, heads, tokens, sequences], -1.0, 5.0),
                between(scalars, -0.1, 0.0),
                between(scalars, 0.0, 1.0),
                between([size, size, heads, sequences], -1.0, 1.0),
            ];
            let dst = rig.tensor(DType::F32, [size * heads, (tokens + snapshots * size) * sequences, 1, 1]);
            rig.compute(&[node(Op::Sequence(SequenceOp::DeltaNet { snapshots: snapshots as u32 }), dst, &sources)]);
            rig.floats(&dst)
        });
    }
}

#[test]
fn the_hadamard_transform_undoes_itself() {
    let mut rig = Rig::new(1);
    for length in [4, 64, 1024] {
        let (matrix, shape) = (rig.tensor(DType::F32, [length, length, 1, 1]), [length, 3, 1, 1]);
        let (values, [between, back]) =
            (rig.random(DType::F32, shape), [(); 2].map(|()| rig.tensor(DType::F32, shape)));
        // Handed from one to the other, where the device allows.
        let first = Node { observable: false, ..node(Op::Hadamard, between, &[matrix, values]) };
        rig.compute(&[first, node(Op::Hadamard, back, &[matrix, between])]);
        assert_close(&rig.floats(&back), &rig.floats(&values), 1e-12);
    }
}

#[test]
fn rows_of_several_parts_can_change_in_place() {
    let mut rig = Rig::new(1);
    for op in [SOFT_MAX, GROUP_NORM, Op::CumulativeSum, Op::L2Norm { epsilon: Real::new(0.0) }] {
        let shape = [40_000, 1, 2, 1];
        let (values, apart) = (rig.random(DType::F32, shape), rig.tensor(DType::F32, shape));
        rig.compute(&[node(op, apart, &[values])]);
        rig.compute(&[node(op, values, &[values])]);
        assert!(rig.bytes(&values) == rig.bytes(&apart), "{op:?} differs in place");
    }
}

#[test]
fn an_expert_adds_its_own_bias_and_no_expert_adds_none() {
    for tokens in [1, 20] {
        assert_same_on_all_cards(1e-6, |rig| {
            let (weights, biases) = (rig.weights(DType::F16, [64, 10, 4, 1]), rig.random(DType::F32, [10, 4, 1, 1]));
            let numbers = Vec::from_iter((0..2 * tokens).map(|slot| slot as i32 % 5 - 1));
            let routing = rig.tensor_of(DType::I32, [2, tokens, 1, 1], &numbers);
            let [product, sum] = [(); 2].map(|()| rig.tensor(DType::F32, [10, 2, tokens, 1]));
            let sources = [weights, rig.random(DType::F32, [64, 1, tokens, 1]), routing];
            let multiply = Node { observable: false, ..node(Op::MatMulId { exact: false }, product, &sources) };
            rig.compute(&[multiply, node(Op::AddId, sum, &[product, biases, routing])]);
            rig.floats(&sum)
        });
    }
}

#[test]
fn a_new_size_compiles_nothing() {
    let mut rig = Rig::new(1);
    let mut pipelines_after = |cells: u64, tokens: u64| {
        let shape = [cells, tokens, 2, 1];
        result(&mut rig, SOFT_MAX, &[shape, [cells, tokens, 1, 1]], DType::F32, shape);
        result(&mut rig, Op::Binary(Binary::Div), &[shape, [1, tokens, 1, 1]], DType::F32, shape);
        result(&mut rig, Op::Copy, &[shape], DType::F16, shape);
        rig.engine.statistics().pipelines
    };
    // Few rows, as in decoding, have a soft-max of their own, and a dense line of quads has its own copy.
    pipelines_after(255, 1);
    let first = pipelines_after(256, 512);
    assert_eq!([pipelines_after(77, 5), pipelines_after(20_480, 3)], [first; 2]);
}

#[test]
fn a_repeated_node_runs_each_time_and_in_turn() {
    let mut rig = Rig::new(1);
    let [src, dst] = [(); 2].map(|()| rig.tensor(DType::F32, [64, 1, 1, 1]));
    for op in [SOFT_MAX, Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }] {
        let nodes = Vec::from_iter((1..=5).map(|turn| Node { observable: turn == 5, ..node(op, dst, &[src]) }));
        let stages = Plan::new(&Graph { nodes }, rig.engine.target()).unwrap().into_stages(1 << 60);
        assert_eq!(Vec::from_iter(stages.iter().map(Vec::len)), [1; 5]);
    }
}

#[test]
fn a_repeated_product_has_the_whole_device_each_time() {
    let mut rig = Rig::with(1, |_| {}, |target| target.cores = 64);
    let sources = [rig.tensor(DType::Q4_0, [1024, 4096, 1, 1]), rig.tensor(DType::F32, [1024, 1, 1, 1])];
    let product = node(Op::MatMul { exact: false }, rig.tensor(DType::F32, [4096, 1, 1, 1]), &sources);
    let [once, repeated] = [1, 8].map(|count| {
        let plan = Plan::new(&Graph { nodes: vec![product.clone(); count] }, rig.engine.target()).unwrap();
        Vec::from_iter(plan.into_stages(1 << 60).concat().iter().map(|dispatch| dispatch.groups))
    });
    assert_eq!(repeated, once.repeat(8));
}

#[test]
fn a_long_chain_of_convolutions_needs_little_scratch_memory() {
    let mut rig = Rig::with(1, |_| {}, |target| target.matrices = Matrices::EmulatedFragments);
    let images = [(); 2].map(|()| rig.tensor(DType::F32, [4, 4, 512, 1]));
    let weights = rig.tensor(DType::F16, [3, 3, 512, 512]);
    let window = Window { stride: [1, 1, 0], padding: [1, 1, 0], dilation: [1, 1, 0] };
    let op = Op::Image(ImageOp::Convolve(Convolution::Planar, window));
    let nodes = Vec::from_iter((0..1000).map(|n| node(op, images[n % 2], &[weights, images[1 - n % 2]])));
    let scratch = Plan::new(&Graph { nodes }, rig.engine.target()).unwrap().scratch_bytes();
    assert!(scratch < 100 << 20, "{scratch} bytes");
}

#[test]
fn halves_round_to_nearest_even() {
    let mut rig = Rig::new(1);
    let ties = (0x0400..0x7bff).map(|bits| (f16::from_bits(bits).to_f32() + f16::from_bits(bits + 1).to_f32()) / 2.0);
    let values: Vec<f32> = ties.flat_map(|tie| [tie.next_down(), tie, -tie.next_up()]).collect();
    let shape = [values.len() as u64, 1, 1, 1];
    let (src, dst) = (rig.tensor_of(DType::F32, shape, &values), rig.tensor(DType::F16, shape));
    rig.compute(&[node(Op::Copy, dst, &[src])]);
    assert!(rig.floats(&dst).into_iter().eq(values.iter().map(|&value| f16::from_f32(value).to_f32())));
}
