//! The kernels that take their subgroup width and matrix shape from the device, against arithmetic on the CPU.
//! `scripts/test` runs this at every width that lavapipe offers.

mod support;

use ggml_vk::graph::{DType, Op, Real};
use ggml_vk::kernel::Matrices;
use support::reference::{
    FLOATS, HALVES, INTEGERS, check_attention, check_product, check_product_with, check_routed_product, dot, rows_of,
};
use support::{Rig, assert_close, node};

/// With `cores` high, kernels divide their sums among workgroups; with one, they keep their largest tiles.
fn without_matrices(cores: u32) -> Rig {
    Rig::with(
        1,
        |settings| settings.matrices = false,
        |target| (target.cores, target.matrices) = (cores, Matrices::None),
    )
}

/// None on a device that has no matrix units.
fn on_matrices(cores: u32) -> Option<Rig> {
    let rig = Rig::with(1, |settings| settings.fragments = false, |target| target.cores = cores);
    matches!(rig.engine.target().matrices, Matrices::Opaque { .. }).then_some(rig)
}

#[test]
fn products_of_integers() {
    check_product(&mut without_matrices(1), DType::Q4_K, [512, 70, 35], true, INTEGERS);
    check_product(&mut without_matrices(64), DType::Q2_K, [1280, 21, 19], false, INTEGERS);
    check_routed_product(&mut without_matrices(1), DType::Q8_0, [160, 34, 19], INTEGERS);
}

#[test]
fn products_of_floats() {
    check_product(&mut without_matrices(1), DType::Q6_K, [256, 33, 9], false, FLOATS);
    check_product(&mut without_matrices(32), DType::F32, [1100, 40, 20], false, FLOATS);
    check_routed_product(&mut without_matrices(1), DType::F16, [37, 18, 11], FLOATS);
}

#[test]
fn a_product_whose_weights_serve_several_batches() {
    let mut rig = without_matrices(4);
    let [weights, input] =
        [(DType::F16, [128, 64, 2, 1]), (DType::F32, [128, 45, 8, 1])].map(|(dtype, shape)| rig.random(dtype, shape));
    let dst = rig.tensor(DType::F32, [64, 45, 8, 1]);
    rig.compute(&[node(Op::MatMul { exact: false }, dst, &[weights, input])]);
    let [rows, columns] = [weights, input].map(|tensor| rows_of(&mut rig, &tensor));
    let result = |n: usize| dot(&rows[n / (64 * 45 * 4) * 64 + n % 64], &columns[n / 64]) as f32;
    assert_close(&rig.floats(&dst), &Vec::from_iter((0..64 * 45 * 8).map(result)), FLOATS);
}

#[test]
fn reductions_of_short_and_long_rows() {
    let mut rig = without_matrices(4);
    for length in [5, 3001] {
        let input = rig.random(DType::F32, [length, 3, 1, 1]);
        let (sums, shares) = (rig.tensor(DType::F32, [1, 3, 1, 1]), rig.tensor(DType::F32, input.shape));
        let soft_max = Op::SoftMax { scale: Real::new(1.0), max_bias: Real::new(0.0) };
        rig.compute(&[node(Op::SumRows, sums, &[input]), node(soft_max, shares, &[input])]);
        let rows = rows_of(&mut rig, &input);
        assert_close(&rig.floats(&sums), &Vec::from_iter(rows.iter().map(|row| row.iter().sum())), FLOATS);
        let shares_of = |row: &Vec<f32>| {
            let total: f32 = row.iter().map(|value| value.exp()).sum();
            Vec::from_iter(row.iter().map(|value| value.exp() / total))
        };
        assert_close(&rig.floats(&shares), &Vec::from_iter(rows.iter().flat_map(shares_of)), FLOATS);
    }
}

#[test]
fn attention_without_matrices() {
    check_attention(&mut without_matrices(1), [72, 40], 37, 152, FLOATS);
    check_attention(&mut without_matrices(8), [128, 128], 1, 600, FLOATS);
}

#[test]
fn products_on_matrices() {
    let Some(mut rig) = on_matrices(4) else { return };
    check_product(&mut rig, DType::Q4_K, [1024, 70, 35], true, HALVES);
    check_routed_product(&mut rig, DType::F16, [72, 34, 19], HALVES);
    let weights = rig.weights(DType::F32, [132, 1030, 1, 1]);
    check_product_with(&mut rig, weights, 19, true, HALVES);
}

#[test]
fn attention_on_matrices() {
    let Some(mut rig) = on_matrices(16) else { return };
    check_attention(&mut rig, [72, 40], 37, 301, HALVES);
}
