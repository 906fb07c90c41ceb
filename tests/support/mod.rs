//! An engine on the first device, with tensors of seeded random data.

// Each test program uses only part of this.
#![allow(dead_code)]

use std::env;
use std::process::Command;

pub mod reference;

use ggml_vk::engine::{Allocation, Engine, Placement};
use ggml_vk::graph::{DType, Graph, Node, Op, Tensor};
use ggml_vk::kernel::{Matrices, Target};
use ggml_vk::settings::Settings;
use ggml_vk::vulkan::{self, Adapter};
use half::{bf16, f16};

/// The plug-in's first device, or else the best there is, which in CI is lavapipe.
pub fn first_adapter() -> Adapter {
    let all = Adapter::all().expect("the tests need Vulkan");
    let mut adapters = vulkan::visible(&all, &Settings::from_env()).into_iter().chain(vulkan::distinct(&all));
    adapters.next().expect("the tests need a Vulkan device, such as lavapipe")
}

/// Gives `target` so many cores, and matrix units of known layout: its own, or else emulated ones.
pub fn use_fragments(target: &mut Target, cores: u32) {
    target.cores = cores;
    if !target.has_fragments() {
        (target.matrices, target.bfloat_fragments) = (Matrices::EmulatedFragments, true);
    }
}

/// Two rigs with the same seed, asked for the same tensors, hold the same data.
pub struct Rig {
    pub engine: Engine,
    pub random: fastrand::Rng,
    pub allocations: Vec<Allocation>,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::with(seed, |_| {}, |_| {})
    }

    pub fn with(
        seed: u64,
        change_settings: impl FnOnce(&mut Settings),
        change_target: impl FnOnce(&mut Target),
    ) -> Self {
        let mut settings = Settings::from_env();
        change_settings(&mut settings);
        Self::on(Engine::open(&first_adapter(), &settings).unwrap().retargeted(change_target), seed)
    }

    /// No fusion, repacking, replay or matrix units: what the fast paths are compared with.
    pub fn plain(seed: u64) -> Self {
        Self::with(
            seed,
            |settings| (settings.fusion, settings.repack, settings.replay, settings.matrices) = Default::default(),
            |_| {},
        )
    }

    pub fn with_fragments(cores: u32) -> Self {
        Self::with(1, |_| {}, |target| use_fragments(target, cores))
    }

    pub fn on(engine: Engine, seed: u64) -> Self {
        Self { engine, random: fastrand::Rng::with_seed(seed), allocations: Vec::new() }
    }

    /// A contiguous tensor in an allocation of its own, with every bit set, so that unwritten floats read as NaN.
    pub fn tensor(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        let allocation = self.engine.allocate(dtype.bytes_for(shape.iter().product()), Placement::Device).unwrap();
        self.engine.fill(allocation.region(), 0xff).unwrap();
        let tensor = Tensor::contiguous(dtype, shape, allocation.address());
        self.allocations.push(allocation);
        tensor
    }

    pub fn tensor_of<T: bytemuck::Pod>(&mut self, dtype: DType, shape: [u64; 4], data: &[T]) -> Tensor {
        let tensor = self.tensor(dtype, shape);
        assert_eq!(size_of_val(data) as u64, tensor.region().bytes);
        self.engine.write(tensor.address, bytemuck::cast_slice(data)).unwrap();
        tensor
    }

    pub fn random(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        let data = random_bytes(&mut self.random, dtype, shape.iter().product());
        self.tensor_of(dtype, shape, &data)
    }

    /// Random, and open to repacking.
    pub fn weights(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        Tensor { is_weight: true, ..self.random(dtype, shape) }
    }

    /// Runs the nodes as one graph, and waits.
    pub fn compute(&self, nodes: &[Node]) {
        self.engine.compute(None, || Ok(Graph { nodes: nodes.to_vec() })).unwrap();
        self.engine.synchronize().unwrap();
    }

    /// From the first byte to the last, gaps included.
    pub fn bytes(&self, tensor: &Tensor) -> Vec<u8> {
        let mut bytes = vec![0; tensor.region().bytes as usize];
        self.engine.read(tensor.address, &mut bytes).unwrap();
        bytes
    }

    /// The elements of a float or I32 tensor with any strides, in order.
    pub fn floats(&self, tensor: &Tensor) -> Vec<f32> {
        let bytes = self.bytes(tensor);
        let element = |mut index: u64| {
            let mut offset = 0;
            for (extent, stride) in tensor.shape.into_iter().zip(tensor.strides) {
                offset += index % extent * stride;
                index /= extent;
            }
            let at = &bytes[offset as usize..];
            match tensor.dtype {
                DType::F32 => bytemuck::pod_read_unaligned(&at[..4]),
                DType::F16 => f16::from_le_bytes([at[0], at[1]]).to_f32(),
                DType::BF16 => bf16::from_le_bytes([at[0], at[1]]).to_f32(),
                DType::I32 => bytemuck::pod_read_unaligned::<i32>(&at[..4]) as f32,
                other => panic!("{other:?} must be decoded on the device first"),
            }
        };
        (0..tensor.elements()).map(element).collect()
    }
}

/// Lends out a host allocation's bytes.
pub fn with_pinned<T>(allocation: &Allocation, borrow: impl FnOnce(&mut [u8]) -> T) -> T {
    // SAFETY: the mapping is that long, and nothing else on the CPU refers to it during the call.
    borrow(unsafe { std::slice::from_raw_parts_mut(allocation.mapped().unwrap().as_ptr(), allocation.size() as usize) })
}

/// A node whose result the host may read.
pub fn node(op: Op, dst: Tensor, sources: &[Tensor]) -> Node {
    Node { op, dst, sources: sources.iter().copied().map(Some).collect(), observable: true }
}

/// Floats between -1 and 1; quantised blocks of random codes, with scales that keep values about as small; or integers
/// of random bits.
pub fn random_bytes(random: &mut fastrand::Rng, dtype: DType, values: u64) -> Vec<u8> {
    let storage = dtype.storage();
    let mut bytes = vec![0; dtype.bytes_for(values) as usize];
    random.fill(&mut bytes);
    for block in bytes.chunks_mut(storage.block_bytes as usize) {
        let mut halves = |offsets: &[usize], largest: f32| {
            for &at in offsets {
                block[at..at + 2].copy_from_slice(&f16::from_f32((2.0 * random.f32() - 1.0) * largest).to_le_bytes());
            }
        };
        match storage.name {
            "f16" | "q1_0" | "q2_0" => halves(&[0], 1.0),
            "q4_0" | "q5_0" | "iq1_s" => halves(&[0], 1.0 / 16.0),
            "q4_1" | "q5_1" => halves(&[0, 2], 1.0 / 16.0),
            "q8_0" | "iq4_nl" | "iq2_xxs" | "iq2_xs" | "iq2_s" => halves(&[0], 1.0 / 128.0),
            "iq3_xxs" | "iq3_s" => halves(&[0], 1.0 / 512.0),
            "iq4_xs" => halves(&[0], 1.0 / 4096.0),
            "q2_K" => halves(&[80, 82], 1.0 / 32.0),
            "q3_K" => halves(&[108], 1.0 / 128.0),
            "q4_K" | "q5_K" => halves(&[0, 2], 1.0 / 1024.0),
            "q6_K" => halves(&[208], 1.0 / 4096.0),
            "tq1_0" | "tq2_0" => halves(&[storage.block_bytes as usize - 2], 1.0),
            "f32" => block.copy_from_slice(&(2.0 * random.f32() - 1.0).to_le_bytes()),
            "bf16" => block.copy_from_slice(&bf16::from_f32(2.0 * random.f32() - 1.0).to_le_bytes()),
            "mxfp4" => block[0] = random.u8(121..125),
            "nvfp4" => block[..4].fill_with(|| random.u8(0x08..0x28)),
            // The top nibble of its f16 scale is that of its last byte.
            "iq1_m" => block[55] = block[55] & 0x0f | 0x20,
            name => assert!(!dtype.is_quantised(), "say where the scales of {name} lie"),
        }
    }
    bytes
}

/// The squared error relative to the squared values, as ggml's own tests measure it. NaN if either holds one.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    error / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
}

/// Also fails on NaN, and when everything expected is zero.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64) {
    let error = relative_error(actual, expected);
    assert!(error <= tolerance, "the relative squared error is {error:e}, above {tolerance:e}");
}

/// The standard error of one of this program's tests, run in a process of its own with `variables` set.
pub fn run_alone(test: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", test]).env("ALONE", "1").envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success() && output.stdout.windows(14).any(|text| text == b"running 1 test"), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Whether [`run_alone`] started this process.
pub fn is_alone() -> bool {
    env::var_os("ALONE").is_some()
}
