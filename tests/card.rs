//! Tensors past 2 and 4 GiB, a full card, and the CPU's time while the card works.
//!
//! The ignored tests need a card of 16 GiB to themselves: `cargo test --release --test card -- --ignored --nocapture`.

mod fake_vulkan;
mod support;

use std::thread;
use std::time::{Duration, Instant};

use ash::vk::MemoryPropertyFlags as Flags;
use fake_vulkan::{Card, Turn};
use ggml_vk::engine::{Engine, Placement};
use ggml_vk::error::Error;
use ggml_vk::graph::{Binary, DType, Norm, Op, Real, Tensor, Unary};
use ggml_vk::kernel::Matrices;
use ggml_vk::settings::Settings;
use ggml_vk::vulkan::Adapter;
use support::{Rig, assert_close, node};

const GIB: u64 = 1 << 30;
/// Those of a very large mixture: 5.3 GiB as Q8_0.
const EXPERTS: [u64; 4] = [8192, 5120, 128, 1];

/// Gives `tensor` memory, of which only the last slice along `axis` is written. Returns it, and a copy of that slice.
fn with_random_end(rig: &mut Rig, tensor: Tensor, axis: usize) -> [Tensor; 2] {
    let allocation = rig.engine.allocate(tensor.region().bytes, Placement::Device).unwrap();
    let whole = Tensor { address: allocation.address(), ..tensor };
    rig.allocations.push(allocation);
    let end = whole.slice(axis, whole.shape[axis] - 1, 1);
    let copy = rig.random(end.dtype, end.shape);
    rig.engine.write(end.address, &rig.bytes(&copy)).unwrap();
    [whole, copy]
}

fn check_last_expert(rig: &mut Rig, experts: Tensor) {
    let [length, rows, count, _] = experts.shape;
    let [experts, last] = with_random_end(rig, experts, 2);
    // By vectors, and by tiles.
    for tokens in [1, 2 * count + 1] {
        let input = rig.random(DType::F32, [length, 1, tokens, 1]);
        let [actual, expected] = [(experts, count - 1), (last, 0)].map(|(weights, expert)| {
            let routing = rig.tensor_of(DType::I32, [1, tokens, 1, 1], &vec![expert as i32; tokens as usize]);
            let dst = rig.tensor(DType::F32, [rows, 1, tokens, 1]);
            rig.compute(&[node(Op::MatMulId { exact: false }, dst, &[weights, input, routing])]);
            rig.floats(&dst)
        });
        assert_close(&actual, &expected, 1e-4);
    }
    rig.allocations.clear();
}

fn check_last_row(rig: &mut Rig, rows: Tensor) {
    let [length, count, ..] = rows.shape;
    let [rows, last] = with_random_end(rig, rows, 1);
    let row = rig.random(DType::F32, last.shape);
    let [dst, expected] = [rows.shape, last.shape].map(|shape| rig.tensor(DType::F32, shape));
    let (one, zero) = (Real::new(1.0), Real::new(0.0));
    let cases = [
        (Op::Copy, DType::F16, length),
        (Op::Unary(Unary::Silu), DType::F32, length),
        (Op::Binary(Binary::Add), DType::F32, length),
        (Op::Norm { kind: Norm::Rms, epsilon: one }, DType::F32, length),
        (Op::SoftMax { scale: one, max_bias: zero }, DType::F32, length),
        (Op::CumulativeSum, DType::F32, length),
        (Op::SumRows, DType::F32, 1),
        (Op::MatMul { exact: true }, DType::F32, 1),
    ];
    for (op, dtype, width) in cases {
        let [actual, expected] = [(rows, dst), (last, expected)].map(|(source, dst)| {
            let dst = Tensor::contiguous(dtype, [width, source.shape[1], 1, 1], dst.address);
            let sources = match op {
                Op::Binary(_) => vec![source, row],
                Op::MatMul { .. } => vec![row, source],
                _ => vec![source],
            };
            rig.compute(&[node(op, dst, &sources)]);
            rig.floats(&dst.slice(1, source.shape[1] - 1, 1))
        });
        assert_close(&actual, &expected, 1e-9);
    }
    let number = rig.tensor_of(DType::I32, [1; 4], &[count as i32 - 1]);
    rig.compute(&[node(Op::GetRows, expected, &[rows, number])]);
    assert!(rig.bytes(&expected) == rig.bytes(&last));
    // A small view, far into its buffer.
    rig.compute(&[node(Op::Copy, row, &[rows.slice(1, count - 1, 1)])]);
    assert!(rig.bytes(&row) == rig.bytes(&last));
    rig.allocations.clear();
}

/// Few values, as far apart as the experts of [`EXPERTS`], so that little of the memory is ever touched.
#[test]
fn offsets_past_2_and_4_gib_do_not_wrap() {
    // The validation layer knows the real device's limits.
    if !support::is_alone() {
        support::run_alone("offsets_past_2_and_4_gib_do_not_wrap", &[("VK_INSTANCE_LAYERS", "")]);
        return;
    }
    let flags = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let _turn =
        Turn::with([Card { heaps: vec![(8 * GIB, vec![flags])], max_allocation: Some(8 * GIB), ..Card::default() }]);
    let open = || Engine::open(&Adapter::all_through(fake_vulkan::entry()).unwrap()[0], &Settings::default()).unwrap();
    let spread = |dtype, shape, axis: usize| {
        let mut tensor = Tensor::contiguous(dtype, shape, 0);
        tensor.strides[axis] = Tensor::contiguous(DType::Q8_0, EXPERTS, 0).strides[2];
        tensor
    };
    for engine in [open(), open().retargeted(|target| target.matrices = Matrices::EmulatedFragments)] {
        let mut rig = Rig::on(engine, 1);
        for count in [64, 128] {
            check_last_expert(&mut rig, spread(DType::Q8_0, [64, 16, count, 1], 2));
            check_last_row(&mut rig, spread(DType::F32, [256, count, 1, 1], 1));
        }
    }
}

#[test]
#[ignore = "needs a large card"]
fn huge_tensors_are_right_or_declined() {
    // As the driver's limit allows, and then with that lifted, which some drivers bear.
    for max_allocation in [None, Some(8 * GIB)] {
        let mut rig = Rig::with(1, |settings| settings.max_allocation = max_allocation, |_| {});
        let limit = rig.engine.adapter().max_allocation(rig.engine.settings());
        let [length, rows, ..] = EXPERTS;
        let experts =
            |count| Tensor { is_weight: true, ..Tensor::contiguous(DType::Q8_0, [length, rows, count, 1], 0) };
        let floats = |gib: u64| Tensor::contiguous(DType::F32, [4096, gib * GIB / 4 / 4096, 1, 1], 0);
        for tensor in [experts(96), experts(128), floats(3), floats(6)] {
            let bytes = tensor.region().bytes;
            match rig.engine.allocate(bytes, Placement::Device).map(drop) {
                Ok(()) if tensor.is_weight => check_last_expert(&mut rig, tensor),
                Ok(()) => check_last_row(&mut rig, tensor),
                Err(error) => {
                    assert!(error == Error::TooLarge { bytes, limit } || max_allocation.is_some(), "{error}");
                    println!("{tensor}: {error}");
                    continue;
                }
            }
            println!("{tensor}: right, in {bytes} bytes");
        }
    }
}

#[test]
#[ignore = "takes all of the card's memory"]
fn a_full_card_refuses_and_recovers() {
    let mut rig = Rig::new(1);
    let tensor = rig.tensor_of(DType::F32, [1; 4], &[0.0_f32]);
    let count_up = [node(Op::Scale { factor: Real::new(1.0), bias: Real::new(1.0) }, tensor, &[tensor])];
    rig.compute(&count_up);
    let free = rig.engine.adapter().memory().free;
    for round in 1..=20 {
        let mut held = Vec::new();
        let error = loop {
            match rig.engine.allocate(GIB, Placement::Device) {
                Ok(allocation) => held.push(allocation),
                Err(error) => break error,
            }
        };
        assert_eq!(error, Error::OutOfMemory { bytes: GIB, memory: "device" });
        assert!(held.len() as u64 >= free / GIB - 1, "only {} GiB of {free} bytes", held.len());
        let filled = held.len();
        drop(held);
        rig.compute(&count_up);
        println!("round {round}: {filled} GiB held, then {} bytes free", rig.engine.adapter().memory().free);
    }
    assert_eq!(rig.floats(&tensor), [21.0]);
    assert!(free.saturating_sub(rig.engine.adapter().memory().free) < 16 << 20);
}

/// The share of a core that this process uses during `work`.
fn cpu_share(work: impl FnOnce()) -> f64 {
    unsafe extern "C" {
        safe fn clock() -> std::ffi::c_long;
    }
    let (start, microseconds) = (Instant::now(), clock());
    work();
    (clock() - microseconds) as f64 * 1e-6 / start.elapsed().as_secs_f64()
}

#[test]
#[ignore = "needs a card whose shaders have a clock"]
fn waiting_and_idling_take_no_cpu() {
    let mut rig = Rig::new(1);
    let tensor = rig.random(DType::F32, [1; 4]);
    let sleep = |microseconds| node(Op::Sleep { microseconds }, tensor, &[tensor]);
    rig.compute(&[sleep(1)]);
    let waiting = cpu_share(|| rig.compute(&vec![sleep(500_000); 4]));
    let idle = cpu_share(|| thread::sleep(Duration::from_secs(10)));
    println!("{:.2}% of a core while waiting for 2 s, {:.2}% while idle", 100.0 * waiting, 100.0 * idle);
    assert!(waiting < 0.05 && idle < 0.01);
}
