//! The kernels that a language model spends its time in, against arithmetic on the CPU. A batch and a single token
//! take different ones, so each check runs on both.

use anyhow::{Result, ensure};
use ggml_vk::engine::{Allocation, Engine, Placement};
use ggml_vk::graph::{Binary, DType, Graph, Node, Norm, Op, Real, Tensor};

const WEIGHT_TYPES: [DType; 5] = [DType::F16, DType::Q4_0, DType::Q8_0, DType::Q4_K, DType::Q6_K];
const TOKENS: [u64; 2] = [1, 40];
/// Of the squared error, relative to the squared values. Rounding activations to 8 bits twice gives a fifth of it.
const TOLERANCE: f64 = 5e-4;

/// Runs each check as it is asked for, and gives its name and its error.
pub fn run(engine: &Engine) -> impl Iterator<Item = (String, Result<f64>)> {
    let bench = || Bench { engine, random: fastrand::Rng::with_seed(1), allocations: Vec::new() };
    TOKENS.into_iter().flat_map(move |tokens| {
        let name = move |what| format!("{what}, batch of {tokens}");
        let layer = move |dtype: DType| (name(format!("{} layer", dtype.storage().name)), bench().layer(dtype, tokens));
        let attention = move || (name("attention".into()), bench().attention(tokens));
        WEIGHT_TYPES.into_iter().map(layer).chain(std::iter::once_with(attention))
    })
}

struct Bench<'a> {
    engine: &'a Engine,
    random: fastrand::Rng,
    allocations: Vec<Allocation>,
}

type Rows = Vec<Vec<f64>>;

impl Bench<'_> {
    /// A norm, two products and a residual, which the planner fuses, repacks and hands over as it would a model's.
    fn layer(&mut self, dtype: DType, tokens: u64) -> Result<f64> {
        const WIDTH: u64 = 512;
        let weights = self.weights(dtype, [WIDTH, WIDTH, 1, 1])?;
        let matrix = self.decoded(weights)?;
        let input = self.floats(DType::F32, [WIDTH, tokens, 1, 1])?;
        let mut result = || self.tensor(DType::F32, input.shape);
        let [normed, hidden, product, output] = [result()?, result()?, result()?, result()?];
        self.compute(&[
            (Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, normed, &[input]),
            (Op::MatMul { exact: false }, hidden, &[weights, normed]),
            (Op::MatMul { exact: false }, product, &[weights, hidden]),
            (Op::Binary(Binary::Add), output, &[product, hidden]),
        ])?;

        let times = |column: &[f64]| -> Vec<f64> { matrix.iter().map(|row| dot(row, column)).collect() };
        let expect = |column: &Vec<f64>| {
            let rms = (dot(column, column) / WIDTH as f64).sqrt();
            let hidden = times(&column.iter().map(|value| value / rms).collect::<Vec<_>>());
            times(&hidden).iter().zip(&hidden).map(|(product, residual)| product + residual).collect()
        };
        compare(&self.read(output)?, &self.read(input)?.iter().map(expect).collect())
    }

    /// Four heads share one of an F16 cache.
    fn attention(&mut self, tokens: u64) -> Result<f64> {
        const SIZE: u64 = 128;
        const HEADS: u64 = 4;
        const CELLS: u64 = 256;
        const SCALE: f32 = 0.5;
        let queries = self.floats(DType::F32, [SIZE, HEADS, tokens, 1])?;
        let keys = self.floats(DType::F16, [SIZE, CELLS, 1, 1])?;
        let values = self.floats(DType::F16, keys.shape)?;
        let mask = self.floats(DType::F16, [CELLS, tokens, 1, 1])?;
        let output = self.tensor(DType::F32, queries.shape)?;
        let op = Op::Attention { scale: Real::new(SCALE), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
        self.compute(&[(op, output, &[queries.permuted([0, 2, 1, 3]), keys, values, mask])])?;

        let [keys, values, mask] = [self.decoded(keys)?, self.decoded(values)?, self.decoded(mask)?];
        let expect = |(row, query): (usize, &Vec<f64>)| {
            let weigh = |(key, bias): (&Vec<f64>, &f64)| (f64::from(SCALE) * dot(query, key) + bias).exp();
            let weights: Vec<f64> = keys.iter().zip(&mask[row / HEADS as usize]).map(weigh).collect();
            let total: f64 = weights.iter().sum();
            let mean = |at| weights.iter().zip(&values).map(|(weight, value)| weight * value[at] / total).sum();
            (0..SIZE as usize).map(|at: usize| mean(at)).collect()
        };
        compare(&self.read(output)?, &self.read(queries)?.iter().enumerate().map(expect).collect())
    }

    /// Full of NaN, so that a result that is never written cannot pass.
    fn tensor(&mut self, dtype: DType, shape: [u64; 4]) -> Result<Tensor> {
        let allocation = self.engine.allocate(dtype.bytes_for(shape.iter().product()), Placement::Device)?;
        self.engine.fill(allocation.region(), 0xFF)?;
        let tensor = Tensor::contiguous(dtype, shape, allocation.address());
        self.allocations.push(allocation);
        Ok(tensor)
    }

    fn tensor_of<T: bytemuck::Pod>(&mut self, dtype: DType, shape: [u64; 4], data: &[T]) -> Result<Tensor> {
        let tensor = self.tensor(dtype, shape)?;
        self.engine.write(tensor.address, bytemuck::cast_slice(data))?;
        Ok(tensor)
    }

    /// From -1 to 1.
    fn floats(&mut self, dtype: DType, shape: [u64; 4]) -> Result<Tensor> {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_: u64| 2.0 * self.random.f32() - 1.0).collect();
        let (wide, result) = (self.tensor_of(DType::F32, shape, &values)?, self.tensor(dtype, shape)?);
        self.compute(&[(Op::Copy, result, &[wide])]).map(|()| result)
    }

    /// Random bytes with one bit clear, which keeps every f16 among them below 2, wherever the type has its scales.
    fn weights(&mut self, dtype: DType, shape: [u64; 4]) -> Result<Tensor> {
        let bytes: Vec<u8> = (0..dtype.bytes_for(shape.iter().product())).map(|_| self.random.u8(..) & !0x40).collect();
        Ok(Tensor { is_weight: true, ..self.tensor_of(dtype, shape, &bytes)? })
    }

    /// Only the last result is left for the host to see.
    fn compute(&self, steps: &[(Op, Tensor, &[Tensor])]) -> Result<()> {
        let node = |(position, &(op, dst, sources)): (usize, &(Op, Tensor, &[Tensor]))| {
            let sources = sources.iter().copied().map(Some).collect();
            Node { op, dst, sources, observable: position + 1 == steps.len() }
        };
        self.engine.compute(None, || Ok(Graph { nodes: steps.iter().enumerate().map(node).collect() }))?;
        Ok(self.engine.synchronize()?)
    }

    /// A matrix of any type, as the device's simplest kernel reads it.
    fn decoded(&mut self, matrix: Tensor) -> Result<Rows> {
        let numbers: Vec<i32> = (0..matrix.rows() as i32).collect();
        let numbers = self.tensor_of(DType::I32, [matrix.rows(), 1, 1, 1], &numbers)?;
        let floats = self.tensor(DType::F32, matrix.shape)?;
        self.compute(&[(Op::GetRows, floats, &[matrix, numbers])])?;
        self.read(floats)
    }

    fn read(&self, tensor: Tensor) -> Result<Rows> {
        let mut values = vec![0_f32; tensor.elements() as usize];
        self.engine.read(tensor.address, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values.chunks(tensor.shape[0] as usize).map(|row| row.iter().copied().map(f64::from).collect()).collect())
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Also fails on NaN, and when everything expected is zero.
fn compare(actual: &Rows, expected: &Rows) -> Result<f64> {
    let (actual, expected) = (actual.concat(), expected.concat());
    let difference: Vec<f64> = actual.iter().zip(&expected).map(|(a, b)| a - b).collect();
    let error = dot(&difference, &difference) / dot(&expected, &expected);
    ensure!(error <= TOLERANCE, "the relative squared error is {error:.1e}, above {TOLERANCE:.0e}");
    Ok(error)
}
