//! The kernels that a language model spends its time in, against arithmetic on the CPU. A batch and a single token
//! take different ones, so each check runs on both.

use anyhow::{Result, ensure};
use ggml_vk::engine::{Allocation, Engine, Placement};
use ggml_vk::graph::{Binary, DType, Graph, Node, Norm, Op, Real, Tensor};

const WEIGHT_TYPES: [DType; 5] = [DType::F16, DType::Q4_0, DType::Q8_0, DType::Q4_K, DType::Q6_K];
const TOKENS: [u64; 2] = [1, 40];
/// Of the squared error, relative to the squared values. Rounding activations to 8 bits twice gives a fifth of it.
const TOLERANCE: f64 = 5e-4;

type Rows = Vec<Vec<f64>>;
/// Gives a check's error, once the graph has run.
type Verdict = Box<dyn FnOnce(&Engine) -> Result<f64>>;

/// The name and the error of each check. All are one graph, so that the engine compiles their kernels on all cores.
pub fn run(engine: &Engine) -> Result<Vec<(String, Result<f64>)>> {
    let mut bench = Bench { engine, random: fastrand::Rng::with_seed(1), allocations: Vec::new(), nodes: Vec::new() };
    let mut checks = Vec::new();
    for tokens in TOKENS {
        for dtype in WEIGHT_TYPES {
            checks.push((format!("{} layer, batch of {tokens}", dtype.storage().name), bench.layer(dtype, tokens)?));
        }
        checks.push((format!("attention, batch of {tokens}"), bench.attention(tokens)?));
    }
    engine.compute(None, || Ok(Graph { nodes: bench.nodes }))?;
    engine.synchronize()?;
    Ok(checks.into_iter().map(|(name, verdict)| (name, verdict(engine))).collect())
}

struct Bench<'a> {
    engine: &'a Engine,
    random: fastrand::Rng,
    allocations: Vec<Allocation>,
    nodes: Vec<Node>,
}

impl Bench<'_> {
    /// A norm, two products and a residual, which the planner fuses, repacks and hands over as it would a model's.
    fn layer(&mut self, dtype: DType, tokens: u64) -> Result<Verdict> {
        const WIDTH: u64 = 512;
        let [weights, matrix] = self.weights(dtype, [WIDTH, WIDTH, 1, 1])?;
        let input = self.floats([WIDTH, tokens, 1, 1])?;
        let mut result = || self.tensor(DType::F32, input.shape);
        let [normed, hidden, product, output] = [result()?, result()?, result()?, result()?];
        self.add_chain(&[
            (Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, normed, &[input]),
            (Op::MatMul { exact: false }, hidden, &[weights, normed]),
            (Op::MatMul { exact: false }, product, &[weights, hidden]),
            (Op::Binary(Binary::Add), output, &[product, hidden]),
        ]);

        Ok(Box::new(move |engine| {
            let matrix = read(engine, matrix)?;
            let times = |column: &[f64]| -> Vec<f64> { matrix.iter().map(|row| dot(row, column)).collect() };
            let expect = |column: &Vec<f64>| {
                let rms = (dot(column, column) / WIDTH as f64).sqrt();
                let hidden = times(&column.iter().map(|value| value / rms).collect::<Vec<_>>());
                times(&hidden).iter().zip(&hidden).map(|(product, residual)| product + residual).collect()
            };
            compare(&read(engine, output)?, &read(engine, input)?.iter().map(expect).collect())
        }))
    }

    /// Four heads share one of an F16 cache.
    fn attention(&mut self, tokens: u64) -> Result<Verdict> {
        const SIZE: u64 = 128;
        const HEADS: u64 = 4;
        const CELLS: u64 = 256;
        const SCALE: f32 = 0.5;
        let queries = self.floats([SIZE, HEADS, tokens, 1])?;
        let [keys, values] = [self.floats([SIZE, CELLS, 1, 1])?, self.floats([SIZE, CELLS, 1, 1])?];
        let mask = self.floats([CELLS, tokens, 1, 1])?;
        let sources = [queries.permuted([0, 2, 1, 3]), self.halves(keys)?, self.halves(values)?, self.halves(mask)?];
        let output = self.tensor(DType::F32, queries.shape)?;
        let op = Op::Attention { scale: Real::new(SCALE), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
        self.add_chain(&[(op, output, &sources)]);

        Ok(Box::new(move |engine| {
            let [keys, values, mask] = [read(engine, keys)?, read(engine, values)?, read(engine, mask)?];
            let expect = |(row, query): (usize, &Vec<f64>)| {
                let weigh = |(key, bias): (&Vec<f64>, &f64)| (f64::from(SCALE) * dot(query, key) + bias).exp();
                let weights: Vec<f64> = keys.iter().zip(&mask[row / HEADS as usize]).map(weigh).collect();
                let total: f64 = weights.iter().sum();
                let mean =
                    |at: usize| weights.iter().zip(&values).map(|(weight, value)| weight * value[at]).sum::<f64>();
                (0..SIZE as usize).map(|at| mean(at) / total).collect()
            };
            compare(&read(engine, output)?, &read(engine, queries)?.iter().enumerate().map(expect).collect())
        }))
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
    fn floats(&mut self, shape: [u64; 4]) -> Result<Tensor> {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_: u64| 2.0 * self.random.f32() - 1.0).collect();
        self.tensor_of(DType::F32, shape, &values)
    }

    fn halves(&mut self, floats: Tensor) -> Result<Tensor> {
        let halves = self.tensor(DType::F16, floats.shape)?;
        self.add_chain(&[(Op::Copy, halves, &[floats])]);
        Ok(halves)
    }

    /// Random weights, and their values as the device's simplest kernel reads them from a copy that is not repacked.
    fn weights(&mut self, dtype: DType, shape: [u64; 4]) -> Result<[Tensor; 2]> {
        // The clear bit keeps every f16 among the bytes below 2, wherever the type has its scales.
        let bytes: Vec<u8> = (0..dtype.bytes_for(shape.iter().product())).map(|_| self.random.u8(..) & !0x40).collect();
        let (copy, values) = (self.tensor_of(dtype, shape, &bytes)?, self.tensor(DType::F32, shape)?);
        self.add_chain(&[(Op::Copy, values, &[copy])]);
        Ok([Tensor { is_weight: true, ..self.tensor_of(dtype, shape, &bytes)? }, values])
    }

    /// Only the last result is left for the host to see.
    fn add_chain(&mut self, steps: &[(Op, Tensor, &[Tensor])]) {
        for (position, &(op, dst, sources)) in steps.iter().enumerate() {
            let sources = sources.iter().copied().map(Some).collect();
            self.nodes.push(Node { op, dst, sources, observable: position + 1 == steps.len() });
        }
    }
}

fn read(engine: &Engine, tensor: Tensor) -> Result<Rows> {
    let mut values = vec![0_f32; tensor.elements() as usize];
    engine.read(tensor.address, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values.chunks(tensor.shape[0] as usize).map(|row| row.iter().copied().map(f64::from).collect()).collect())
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
