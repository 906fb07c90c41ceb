//! Products and attention against arithmetic on the CPU.

use ggml_vk::graph::{DType, Node, Norm, Op, Real, Tensor};
use half::f16;

use super::{Rig, assert_close, node};

/// Squared errors from rounding operands: to int8, to bf16, to f16, and not at all.
pub const INTEGERS: f64 = 1e-4;
pub const BFLOATS: f64 = 2e-5;
pub const HALVES: f64 = 1e-6;
pub const FLOATS: f64 = 1e-10;

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The rows of any tensor, one after another.
pub fn rows_of(rig: &mut Rig, tensor: &Tensor) -> Vec<Vec<f32>> {
    let mut floats = *tensor;
    if tensor.dtype.is_quantised() {
        let shape = [tensor.shape[0], tensor.rows(), 1, 1];
        let numbers: Vec<i32> = (0..tensor.rows() as i32).collect();
        let numbers = rig.tensor_of(DType::I32, [tensor.rows(), 1, 1, 1], &numbers);
        floats = rig.tensor(DType::F32, shape);
        rig.compute(&[node(Op::GetRows, floats, &[tensor.reshaped(shape).unwrap(), numbers])]);
    }
    rig.floats(&floats).chunks(tensor.shape[0] as usize).map(Vec::from).collect()
}

/// Activations far outside f16's range, through an RMS norm if `normalised`.
pub fn check_product(rig: &mut Rig, dtype: DType, [length, rows, columns]: [u64; 3], normalised: bool, tolerance: f64) {
    let weights = rig.random(dtype, [length, rows, 1, 1]);
    check_product_with(rig, weights, columns, normalised, tolerance);
}

pub fn check_product_with(rig: &mut Rig, weights: Tensor, columns: u64, normalised: bool, tolerance: f64) {
    let [length, rows, ..] = weights.shape;
    let values: Vec<f32> = (0..length * columns).map(|_| 1e6 * (rig.random.f32() - 0.3)).collect();
    let input = rig.tensor_of(DType::F32, [length, columns, 1, 1], &values);
    let (normed, dst) = (rig.tensor(DType::F32, input.shape), rig.tensor(DType::F32, [rows, columns, 1, 1]));
    let norm =
        Node { observable: false, ..node(Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, normed, &[input]) };
    let product = |activations| node(Op::MatMul { exact: tolerance == FLOATS }, dst, &[weights, activations]);
    rig.compute(&if normalised { vec![norm, product(normed)] } else { vec![product(input)] });

    let rows = rows_of(rig, &weights);
    let results = |column: &[f32]| -> Vec<f32> {
        let rms = if normalised { (dot(column, column) / length as f64).sqrt() } else { 1.0 };
        rows.iter().map(|row| (dot(row, column) / rms) as f32).collect()
    };
    let expected: Vec<f32> = values.chunks(length as usize).flat_map(results).collect();
    assert_close(&rig.floats(&dst), &expected, tolerance);
}

/// Two of three experts for each token. The first gets half of all columns, and some go to none.
pub fn check_routed_product(rig: &mut Rig, dtype: DType, [length, rows, tokens]: [u64; 3], tolerance: f64) {
    let (weights, input) = (rig.random(dtype, [length, rows, 3, 1]), rig.random(DType::F32, [length, 1, tokens, 1]));
    let experts: Vec<i32> = (0..tokens).flat_map(|token| [0, [1, 1, 2, -1][token as usize % 4]]).collect();
    let routing = rig.tensor_of(DType::I32, [2, tokens, 1, 1], &experts);
    let dst = rig.tensor(DType::F32, [rows, 2, tokens, 1]);
    rig.compute(&[node(Op::MatMulId { exact: false }, dst, &[weights, input, routing])]);

    let (all_rows, columns, rows) = (rows_of(rig, &weights), rows_of(rig, &input), rows as usize);
    let result = |n: usize| match usize::try_from(experts[n / rows]) {
        Ok(expert) => dot(&all_rows[expert * rows + n % rows], &columns[n / rows / 2]) as f32,
        Err(_) => 0.0,
    };
    assert_close(&rig.floats(&dst), &(0..rows * experts.len()).map(result).collect::<Vec<_>>(), tolerance);
}

/// Causal. The first cell, one in the middle and the last few are masked for every token.
pub fn check_attention(rig: &mut Rig, sizes: [u64; 2], tokens: u64, cells: u64, tolerance: f64) {
    let sees = |token: u64, cell| cell != 0 && cell != cells / 3 && cell <= (cells - 5 - tokens + token).min(cells - 6);
    check_masked_attention(rig, sizes, [tokens, cells], 0.5, sees, tolerance);
}

/// With two heads to each of two in the cache. Cells that no token `sees` hold NaN.
pub fn check_masked_attention(
    rig: &mut Rig,
    [key_size, value_size]: [u64; 2],
    [tokens, cells]: [u64; 2],
    scale: f32,
    sees: impl Fn(u64, u64) -> bool,
    tolerance: f64,
) {
    let is_unused = |cell| !(0..tokens).any(|token| sees(token, cell));
    let [keys, values] = [key_size, value_size].map(|size| {
        let element = |n: u64| if is_unused(n / size % cells) { f32::NAN } else { 2.0 * rig.random.f32() - 1.0 };
        let data: Vec<u16> = (0..size * cells * 2).map(element).map(|value| f16::from_f32(value).to_bits()).collect();
        rig.tensor_of(DType::F16, [size, cells, 2, 1], &data)
    });
    let bias = |n: u64| if sees(n / cells, n % cells) { f16::ZERO } else { f16::NEG_INFINITY }.to_bits();
    let mask = rig.tensor_of(DType::F16, [cells, tokens, 1, 1], &(0..cells * tokens).map(bias).collect::<Vec<_>>());
    let queries = rig.random(DType::F32, [key_size, tokens, 4, 1]);
    let dst = rig.tensor(DType::F32, [value_size, 4, tokens, 1]);
    let op = Op::Attention { scale: Real::new(scale), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
    rig.compute(&[node(op, dst, &[queries, keys, values, mask])]);

    let [queries, keys, values] = [queries, keys, values].map(|tensor| rows_of(rig, &tensor));
    let mut expected = Vec::new();
    for (token, head) in (0..4 * tokens).map(|row| (row / 4, row % 4)) {
        let query = &queries[(head * tokens + token) as usize];
        let seen = (0..cells).filter(|&cell| sees(token, cell)).map(|cell| (head / 2 * cells + cell) as usize);
        let weighted: Vec<_> =
            seen.map(|cell| ((f64::from(scale) * dot(query, &keys[cell])).exp(), &values[cell])).collect();
        let total: f64 = weighted.iter().map(|(weight, _)| weight).sum();
        let element = |i| weighted.iter().map(|(weight, value)| weight * f64::from(value[i]) / total).sum::<f64>();
        expected.extend((0..value_size as usize).map(|i| element(i) as f32));
    }
    assert_close(&rig.floats(&dst), &expected, tolerance);
}
