//! Values and shapes on which GPU back ends are known to give nonsense.

mod support;

use ggml_vk::graph::{Binary, DType, Graph, Norm, Op, Real, Tensor};
use ggml_vk::kernel::Matrices;
use half::f16;
use support::{Rig, assert_close, node};

/// The device as it is, and with the kernels for matrix units.
fn rigs() -> [Rig; 2] {
    [Rig::new(1), Rig::with(1, |_| {}, |target| target.matrices = Matrices::EmulatedFragments)]
}

fn product(rig: &mut Rig, weights: Tensor, activations: &[f32], exact: bool) -> Vec<f32> {
    let [length, rows, ..] = weights.shape;
    let columns = activations.len() as u64 / length;
    let sources = [weights, rig.tensor_of(DType::F32, [length, columns, 1, 1], activations)];
    let result = rig.tensor(DType::F32, [rows, columns, 1, 1]);
    rig.compute(&[node(Op::MatMul { exact }, result, &sources)]);
    rig.floats(&result)
}

#[test]
fn sums_past_the_range_of_f16_are_right() {
    for mut rig in rigs() {
        let weights = rig.tensor_of(DType::F16, [4096, 16, 1, 1], &[f16::from_f32(8.0).to_bits(); 4096 * 16]);
        for columns in [1, 8, 64] {
            assert!(product(&mut rig, weights, &vec![8.0; 4096 * columns], false) == vec![262_144.0; 16 * columns]);
        }
    }
}

#[test]
fn an_activation_past_the_range_of_f16_is_right() {
    for mut rig in rigs() {
        for dtype in [DType::Q8_0, DType::F16] {
            let weights = rig.weights(dtype, [256, 16, 1, 1]);
            for columns in [1, 8, 64] {
                let activations =
                    Vec::from_iter((0..256 * columns).map(|at| if at % 256 == 3 { 1e5 } else { rig.random.f32() }));
                let [rounded, exact] = [false, true].map(|exact| product(&mut rig, weights, &activations, exact));
                assert_close(&rounded, &exact, 1e-4);
            }
        }
    }
}

#[test]
fn masked_cells_do_not_matter_whatever_they_hold() {
    const CELLS: usize = 256;
    const HEAD: usize = 64;
    // A whole first tile, scattered cells, and a tail.
    let is_masked = |cell: usize| !(64..200).contains(&cell) || cell.is_multiple_of(3);
    for mut rig in rigs() {
        for tokens in [1, 40] {
            let mask = (0..CELLS * tokens).map(|at| if is_masked(at % CELLS) { f16::NEG_INFINITY } else { f16::ZERO });
            let mask =
                rig.tensor_of(DType::F16, [CELLS as u64, tokens as u64, 1, 1], &Vec::from_iter(mask.map(f16::to_bits)));
            let queries = rig.random(DType::F32, [HEAD as u64, tokens as u64, 2, 1]);
            let [keys, values] = [(); 2].map(|()| rig.random(DType::F16, [HEAD as u64, CELLS as u64, 1, 1]));
            let result = rig.tensor(DType::F32, [HEAD as u64, 2, tokens as u64, 1]);
            let op = Op::Attention { scale: Real::new(0.125), max_bias: Real::new(0.0), softcap: Real::new(0.0) };

            let results = [f16::ZERO, f16::MAX, f16::INFINITY, f16::NAN].map(|rubbish| {
                for (cache, cell) in
                    (0..CELLS).filter(|&cell| is_masked(cell)).flat_map(|cell| [(keys, cell), (values, cell)])
                {
                    let row = [rubbish.to_bits(); HEAD];
                    rig.engine
                        .write(cache.address + cell as u64 * cache.strides[1], bytemuck::cast_slice(&row))
                        .unwrap();
                }
                rig.compute(&[node(op, result, &[queries, keys, values, mask])]);
                rig.floats(&result)
            });
            results.iter().for_each(|result| assert_close(result, &results[0], 0.0));
        }
    }
}

#[test]
fn a_product_with_millions_of_columns_reaches_the_last() {
    let mut rig = Rig::new(1);
    let weights = rig.tensor_of(DType::F32, [4, 1, 1, 1], &[1.0_f32, 0.0, 0.0, 1.0]);
    let activations = Vec::from_iter((0..4 * 2_703_360).map(|at| (at % 1001) as f32));
    let expected = Vec::from_iter(activations.chunks(4).map(|column| column[0] + column[3]));
    assert!(product(&mut rig, weights, &activations, true) == expected);
}

#[test]
fn any_axis_may_be_longer_than_65535() {
    let mut rig = Rig::new(1);
    for axis in 1..4 {
        let mut shape = [2, 1, 1, 1];
        shape[axis] = 65_537;
        let input = rig.random(DType::F32, shape);
        let [sum, normed] = [(); 2].map(|()| rig.tensor(DType::F32, shape));
        let norm = Op::Norm { kind: Norm::Rms, epsilon: Real::new(1.0) };
        rig.compute(&[node(Op::Binary(Binary::Add), sum, &[input, input]), node(norm, normed, &[sum])]);
        let by_cpu =
            |row: &[f32]| [row[0], row[1]].map(|x| 2.0 * x / (2.0 * (row[0] * row[0] + row[1] * row[1]) + 1.0).sqrt());
        assert_close(&rig.floats(&normed), &Vec::from_iter(rig.floats(&input).chunks(2).flat_map(by_cpu)), 1e-10);
    }
}

/// Lavapipe cuts long loops short, and a single core is given the longest.
#[test]
fn attention_reaches_the_last_of_many_cells() {
    const CELLS: u64 = 1 << 15;
    const HEAD: u64 = 256;
    let mut rig = Rig::with(1, |_| {}, |target| target.cores = 1);
    let keys = rig.tensor_of(DType::F16, [HEAD, CELLS, 1, 1], &vec![0_u16; (HEAD * CELLS) as usize]);
    let last_is_one = (0..HEAD * CELLS).map(|at| f16::from(u8::from(at / HEAD == CELLS - 1)).to_bits());
    let values = rig.tensor_of(DType::F16, [HEAD, CELLS, 1, 1], &Vec::from_iter(last_is_one));
    for heads in [1, 12] {
        let queries = rig.random(DType::F32, [HEAD, 1, heads, 1]);
        let result = rig.tensor(DType::F32, [HEAD, heads, 1, 1]);
        let op = Op::Attention { scale: Real::new(1.0), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
        rig.compute(&[node(op, result, &[queries, keys, values])]);
        assert_close(&rig.floats(&result), &vec![1.0 / CELLS as f32; (HEAD * heads) as usize], 1e-8);
    }
}

#[test]
fn a_product_reaches_the_end_of_long_rows_or_is_declined() {
    let mut rig = Rig::with(1, |_| {}, |target| target.cores = 1);
    for (length, columns) in [(190_000, 1), (190_000, 16), (4_000_000, 1)] {
        let weights = rig.tensor_of(DType::F32, [length, 16, 1, 1], &vec![1.0_f32; 16 * length as usize]);
        if length > 4 * rig.engine.target().max_rounds.min(length) {
            let sources = [weights, rig.tensor(DType::F32, [length, columns, 1, 1])];
            let nodes = vec![node(Op::MatMul { exact: true }, rig.tensor(DType::F32, [16, columns, 1, 1]), &sources)];
            let error = rig.engine.compute(None, || Ok(Graph { nodes })).unwrap_err();
            assert!(error.to_string().contains("too long"), "{error}");
            continue;
        }
        let sums = product(&mut rig, weights, &vec![1.0; (length * columns) as usize], true);
        assert!(sums == vec![length as f32; 16 * columns as usize]);
    }
}
