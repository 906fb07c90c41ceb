//! Hosts must never be able to tell that weights have been repacked.

mod support;

use ggml_vk::engine::Placement;
use ggml_vk::graph::{DType, Node, Op, Region, Tensor};
use support::{Rig, assert_close, node, random_bytes};

const ROW: u64 = 512;

fn product(rig: &mut Rig, weights: Tensor) -> Node {
    let input = rig.random(DType::F32, [weights.shape[0], 1, 1, 1]);
    node(Op::MatMul { exact: false }, rig.tensor(DType::F32, [weights.shape[1], 1, 1, 1]), &[weights, input])
}

fn lookup(rig: &mut Rig, table: Tensor) -> Node {
    let numbers = rig.tensor_of(DType::I32, [2, 1, 1, 1], &[table.shape[1] as i32 - 1, 0]);
    node(Op::GetRows, rig.tensor(DType::F32, [table.shape[0], 2, 1, 1]), &[table, numbers])
}

fn repacked(rig: &Rig) -> usize {
    rig.engine.statistics().repacked_tensors
}

/// Runs `scenario` with repacking and without, and compares the floats that it returns.
fn same_either_way(scenario: impl Fn(&mut Rig, usize) -> Vec<f32>) {
    let [with, without] =
        [true, false].map(|on| scenario(&mut Rig::with(3, |settings| settings.repack = on, |_| {}), on.into()));
    assert_close(&with, &without, 1e-10);
}

#[test]
fn every_type_is_read_alike_in_both_layouts_and_comes_back_unchanged() {
    let mut rig = Rig::new(1);
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.has_side()) {
        let weights = rig.weights(dtype, [ROW, 7, 1, 1]);
        let look_up = [lookup(&mut rig, weights)];
        // A product with no columns has the weights repacked, and costs no pipeline of its own.
        let [input, result] = [ROW, 7].map(|length| rig.tensor(DType::F32, [length, 0, 1, 1]));
        let multiply = node(Op::MatMul { exact: false }, result, &[weights, input]);
        let bytes = rig.bytes(&weights);
        rig.compute(&look_up);
        let rows = rig.floats(&look_up[0].dst);

        rig.compute(&[multiply]);
        rig.compute(&look_up);
        assert_eq!(repacked(&rig), 1, "{dtype:?}");
        assert!(rig.floats(&look_up[0].dst) == rows, "{dtype:?}");
        assert!(rig.bytes(&weights) == bytes, "{dtype:?}");
    }
}

#[test]
fn a_tensor_larger_than_the_scratch_memory_is_repacked_in_place() {
    same_either_way(|rig, expected| {
        let weights = rig.weights(DType::Q5_1, [4096, 8200, 1, 1]);
        let (bytes, multiply) = (rig.bytes(&weights), [product(rig, weights)]);
        rig.compute(&multiply);
        assert_eq!(repacked(rig), expected);
        assert!(rig.bytes(&weights) == bytes);
        rig.floats(&multiply[0].dst)
    });
}

#[test]
fn partial_writes_fills_and_copies_see_ggmls_layout() {
    same_either_way(|rig, expected| {
        let (row, mut results) = (DType::Q4_0.bytes_for(ROW), Vec::new());
        for way in 0..4 {
            let weights = rig.weights(DType::Q4_0, [ROW, 8, 1, 1]);
            let other = rig.random(DType::Q4_0, [ROW, 1, 1, 1]);
            let graph = [product(rig, weights), product(rig, Tensor { shape: [ROW, 1, 1, 1], ..other })];
            rig.compute(&graph);
            assert_eq!(repacked(rig), expected * (way + 1));

            let third_row = Region { address: weights.address + 2 * row, bytes: row };
            match way {
                0 => rig.engine.write(third_row.address, &random_bytes(&mut rig.random, DType::Q4_0, ROW)),
                1 => rig.engine.fill(third_row, 0),
                2 => rig.engine.copy(other.region(), third_row.address),
                _ => rig.engine.copy(third_row, other.address),
            }
            .unwrap();
            rig.compute(&graph);
            results.extend(graph.iter().flat_map(|node| rig.floats(&node.dst)));
        }
        results
    });
}

#[test]
fn a_view_of_repacked_weights_restores_them() {
    same_either_way(|rig, expected| {
        let weights = rig.weights(DType::Q8_0, [ROW, 8, 1, 1]);
        let half = Tensor { shape: [ROW, 4, 1, 1], address: weights.address + 4 * weights.strides[1], ..weights };
        let graph = [product(rig, weights), product(rig, half)];
        rig.compute(&graph[..1]);
        assert_eq!(repacked(rig), expected);
        for _ in 0..3 {
            rig.compute(&graph);
        }
        assert_eq!(repacked(rig), 0);
        graph.iter().flat_map(|node| rig.floats(&node.dst)).collect()
    });
}

#[test]
fn weights_that_the_host_keeps_touching_are_left_alone() {
    let mut rig = Rig::new(2);
    let weights = rig.weights(DType::Q4_0, [ROW, 8, 1, 1]);
    let graph = [product(&mut rig, weights)];
    let after_each_round = [(); 5].map(|()| {
        rig.bytes(&weights);
        rig.compute(&graph);
        repacked(&rig)
    });
    assert_eq!(after_each_round, [1, 1, 1, 0, 0]);
}

#[test]
fn memory_that_the_host_can_see_is_never_repacked() {
    let mut rig = Rig::new(2);
    let source = rig.weights(DType::Q4_0, [ROW, 8, 1, 1]);
    let pinned = rig.engine.allocate(source.region().bytes, Placement::Host).unwrap();
    rig.engine.copy(source.region(), pinned.address()).unwrap();
    let graph = [product(&mut rig, Tensor { address: pinned.address(), ..source })];
    rig.compute(&graph);
    assert_eq!(repacked(&rig), 0);
}
