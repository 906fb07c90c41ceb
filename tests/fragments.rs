//! The kernels for matrix units of known layout, against arithmetic on the CPU. A device without them emulates them.

mod support;

use ggml_vk::graph::{DType, Op, Real, Tensor};
use half::bf16;
use support::reference::{
    BFLOATS, FLOATS, HALVES, INTEGERS, check_attention, check_masked_attention, check_product, check_product_with,
    check_routed_product, dot, rows_of,
};
use support::{Rig, assert_close, node};

#[test]
fn products_in_tiles() {
    check_product(&mut Rig::with_fragments(1), DType::Q4_K, [512, 70, 35], true, HALVES);
    check_routed_product(&mut Rig::with_fragments(1), DType::Q4_0, [288, 34, 19], HALVES);
}

/// They are fetched a run ahead, also past the end of a row.
#[test]
fn float_weights_in_narrow_and_wide_tiles() {
    // Narrow; half as wide, since it is small; wide; and with rows in parts of an odd number of steps.
    for (cores, shape) in [(1, [520, 40, 9]), (1, [301, 40, 70]), (1, [392, 130, 60]), (4, [1144, 40, 56])] {
        check_product(&mut Rig::with_fragments(cores), DType::F16, shape, false, HALVES);
    }
}

/// A device without bf16 matrices keeps such an operand off its matrix units.
#[test]
fn bf16_operands_may_lie_beyond_f16s_range() {
    let mut rig = Rig::with_fragments(1);
    let values: Vec<u16> = (0..301 * 20).map(|_| bf16::from_f32(1e9 * rig.random.f32()).to_bits()).collect();
    let matrix = rig.tensor_of(DType::BF16, [301, 20, 1, 1], &values);
    check_product_with(&mut rig, matrix, 7, true, BFLOATS);
}

#[test]
fn without_bf16_matrices_such_weights_become_f16() {
    let mut rig = Rig::with_fragments(1);
    rig.engine = rig.engine.retargeted(|target| target.bfloat_fragments = false);
    let weights = rig.weights(DType::BF16, [264, 20, 1, 1]);
    check_product_with(&mut rig, weights, 7, false, HALVES);
}

/// With more rows than a router has.
#[test]
fn f32_weights_in_tiles() {
    for (length, columns) in [(132, 9), (133, 33)] {
        let mut rig = Rig::with_fragments(1);
        let weights = rig.weights(DType::F32, [length, 1030, 1, 1]);
        check_product_with(&mut rig, weights, columns, true, HALVES);
    }
}

#[test]
fn a_routers_f32_weights_are_not_rounded_wherever_the_graph_is_split() {
    for (experts, split) in [(256, 1), (1024, 2), (256, 3), (1030, 3)] {
        let mut rig = Rig::with_fragments(1);
        let (weights, input) = (rig.weights(DType::F32, [132, experts, 1, 1]), rig.random(DType::F32, [132, 9, 1, 1]));
        let [logits, scores, order] =
            [DType::F32, DType::F32, DType::I32].map(|dtype| rig.tensor(dtype, [experts, 9, 1, 1]));
        let router = [
            node(Op::MatMul { exact: false }, logits, &[weights, input]),
            node(Op::SoftMax { scale: Real::new(1.0), max_bias: Real::new(0.0) }, scores, &[logits]),
            node(Op::Argsort { descending: true }, order, &[scores]),
        ];
        rig.compute(&router[..split]);
        assert_product(&mut rig, [logits, weights, input], FLOATS);
    }
}

/// Its result meets another product, so it cannot be taken for a router's.
#[test]
fn a_few_rows_of_f32_weights_are_not_rounded() {
    let mut rig = Rig::with_fragments(1);
    let (weights, input) = (rig.weights(DType::F32, [132, 127, 1, 1]), rig.random(DType::F32, [132, 9, 1, 1]));
    let next_weights = rig.weights(DType::F32, [127, 4, 1, 1]);
    let [gates, next] = [127, 4].map(|rows| rig.tensor(DType::F32, [rows, 9, 1, 1]));
    rig.compute(&[
        node(Op::MatMul { exact: false }, gates, &[weights, input]),
        node(Op::MatMul { exact: false }, next, &[next_weights, gates]),
    ]);
    assert_product(&mut rig, [gates, weights, input], 1e-12);
}

fn assert_product(rig: &mut Rig, [result, weights, input]: [Tensor; 3], tolerance: f64) {
    let (rows, columns) = (rows_of(rig, &weights), rows_of(rig, &input));
    let expected = columns.iter().flat_map(|column| rows.iter().map(|row| dot(row, column) as f32));
    assert_close(&rig.floats(&result), &Vec::from_iter(expected), tolerance);
}

#[test]
fn the_cubic_through_iq4_levels_errs_less_than_rounding_activations_to_bytes() {
    for dtype in [DType::IQ4_NL, DType::IQ4_XS] {
        for columns in [1, 9] {
            check_product(&mut Rig::with_fragments(1), dtype, [512, 200, columns], false, INTEGERS);
        }
    }
}

/// With few cores, few rows are enough to stage the cells.
#[test]
fn attention_streamed_and_staged() {
    check_attention(&mut Rig::with_fragments(4), [72, 40], 3, 600, HALVES);
    check_attention(&mut Rig::with_fragments(1), [72, 40], 37, 152, HALVES);
}

#[test]
fn attention_with_keys_too_long_for_the_registers() {
    check_attention(&mut Rig::with_fragments(4), [296, 200], 3, 300, HALVES);
}

/// The search for live cells takes 8192 at a step, in fours.
#[test]
fn windows_begin_and_end_anywhere_in_a_long_cache() {
    for window in [3..8402, 8197..8500, 8598..8600] {
        let sees = |_, cell| window.contains(&cell);
        check_masked_attention(&mut Rig::with_fragments(4), [32, 32], [1, 8600], 1.0, sees, HALVES);
    }
}

/// A window has masked cells on both sides of its plain ones, and scores this far apart keep raising their bases.
#[test]
fn staged_attention_in_a_window_with_steep_scores() {
    let sees = |token, cell| (21 + token..200 + token).contains(&cell);
    check_masked_attention(&mut Rig::with_fragments(1), [64, 160], [20, 256], 3.0, sees, 10.0 * HALVES);
}
