//! Failing calls, tight limits and long use: no crash, no leak, and no wrong answer.

mod fake_vulkan;
mod support;

use std::io::Write;
use std::num::NonZeroU32;
use std::time::Duration;
use std::{assert_matches, thread};

use ash::vk::MemoryPropertyFlags as Flags;
use fake_vulkan::{Card, Turn, world};
use ggml_vk::engine::{Engine, Placement};
use ggml_vk::error::{Error, Result};
use ggml_vk::graph::{DType, Graph, Node, Norm, Op, Real, Tensor};
use ggml_vk::kernel::{Matrices, Passing, Shader};
use ggml_vk::plan::foresee;
use ggml_vk::settings::Settings;
use ggml_vk::vulkan::Adapter;
use support::{Rig, assert_close, node, random_bytes, with_pinned};

fn open(settings: &Settings) -> Result<Engine> {
    Engine::open(&Adapter::all_through(fake_vulkan::entry())?[0], settings)
}

fn rig() -> Rig {
    Rig::on(open(&Settings::default()).unwrap(), 1)
}

fn scale(factor: f32, dst: Tensor, source: Tensor) -> Node {
    node(Op::Scale { factor: Real::new(factor), bias: Real::new(0.0) }, dst, &[source])
}

fn graph(nodes: &[Node]) -> Result<Graph> {
    Ok(Graph { nodes: nodes.to_vec() })
}

/// What a host does from start to finish: load, compute twice, read the results and the weights, and free.
fn load_and_compute(settings: &Settings) -> Result<Vec<f32>> {
    let engine = open(settings)?;
    let memory = engine.allocate(4096, Placement::Device)?;
    let pinned = engine.allocate(32, Placement::Host)?;
    let weights = Tensor { is_weight: true, ..Tensor::contiguous(DType::Q4_0, [64, 8, 1, 1], memory.address()) };
    let [input, product, output] = [(64, 1024), (8, 2048), (8, 3072)]
        .map(|(n, at)| Tensor::contiguous(DType::F32, [n, 1, 1, 1], memory.address() + at));
    let nodes = [
        Node { observable: false, ..node(Op::MatMul { exact: false }, product, &[weights, input]) },
        scale(2.0, output, product),
    ];

    let mut random = fastrand::Rng::with_seed(1);
    let mut loaded = random_bytes(&mut random, weights.dtype, weights.elements());
    engine.write(weights.address, &loaded)?;
    let mut results = Vec::new();
    for _ in 0..2 {
        engine.write(input.address, &random_bytes(&mut random, input.dtype, input.elements()))?;
        engine.compute(Some(1), || graph(&nodes))?;
        with_pinned(&pinned, |host| {
            engine.read_async(output.address, host)?;
            engine.synchronize().map(|()| results.extend_from_slice(bytemuck::cast_slice(host)))
        })?;
    }
    let original = loaded.clone();
    engine.read(weights.address, &mut loaded)?;
    assert!(loaded == original);
    Ok(results)
}

#[test]
fn any_call_may_fail() {
    // One with arguments in memory and transfers through staging, one as the device comes.
    for (push_bytes, map_device_memory) in [(Some(128), false), (None, true)] {
        let _turn = Turn::with([Card { push_bytes, ..Card::default() }]);
        let settings = Settings { map_device_memory, ..Settings::default() };
        let expected = load_and_compute(&settings).unwrap();
        for nth in 1.. {
            world().calls_until_failure = nth;
            let outcome = load_and_compute(&settings);
            let Some(call) = world().failed_call.take() else {
                assert!(outcome.is_ok() && nth > 30);
                break;
            };
            let leaked = world().live_objects;
            assert_eq!(leaked, 0, "call {nth}, {call}");
            match outcome {
                Ok(results) => assert_close(&results, &expected, 1e-10),
                Err(error) => {
                    assert!(error.is_out_of_memory() || matches!(error, Error::Lost { .. }), "{call}: {error}")
                }
            }
        }
    }
}

#[test]
fn a_lost_device_stays_lost_and_leaves_no_stale_result() {
    let _turn = Turn::with([]);
    let mut lost = rig();
    let tensor = lost.random(DType::F32, [16, 1, 1, 1]);
    let pinned = lost.engine.allocate(64, Placement::Host).unwrap();
    let engine = &lost.engine;
    with_pinned(&pinned, |host| {
        engine.read_async(tensor.address, host).unwrap();
        world().broken_call = Some("vkGetSemaphoreCounterValue");
        let error = engine.synchronize().unwrap_err();
        world().broken_call = None;

        assert_matches!(error, Error::Lost { .. });
        assert_eq!(host, [0xff; 64]);
        assert_eq!(engine.synchronize(), Err(error.clone()));
        assert_eq!(engine.read(tensor.address, &mut [0; 4]), Err(error.clone()));
        assert_eq!(engine.compute(None, || graph(&[scale(2.0, tensor, tensor)])), Err(error.clone()));
        assert_eq!(engine.allocate(1, Placement::Device).err(), Some(error));
    });
    assert_eq!(load_and_compute(&Settings::default()).map(|results| results.len()), Ok(16));
}

#[test]
fn a_kernel_that_does_not_compile_fails_only_its_own_graphs() {
    let _turn = Turn::with([]);
    let mut rig = rig();
    let tensor = rig.tensor_of(DType::F32, [2, 1, 1, 1], &[1.0_f32, 2.0]);
    let nodes =
        [scale(2.0, tensor, tensor), node(Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, tensor, &[tensor])];
    rig.compute(&nodes[..1]);

    world().broken_call = Some("vkCreateComputePipelines");
    let error = rig.engine.compute(None, || graph(&nodes)).unwrap_err();
    assert!(error.to_string().contains("transform_rows"), "{error}");
    rig.compute(&nodes[..1]);
    assert_eq!(rig.floats(&tensor), [4.0, 8.0]);
}

#[test]
fn simpler_kernels_stand_in_for_those_that_do_not_compile() {
    let _turn = Turn::with([]);
    let expected = mixed_graph(&mut rig());
    let format = DType::Q4_0;
    let in_turn = [
        vec![Shader::FragmentTiles { format, emulated: true, bfloat: false }],
        vec![Shader::IntegerTiles { format }, Shader::QuantisedVectors { format, integer_dot: true }],
        vec![Shader::QuantisedVectors { format, integer_dot: false }],
    ];
    for shaders in in_turn {
        let both_ways = |shader: Shader| [Passing::Pushed, Passing::Indirect].map(|way| shader.spirv(way).unwrap());
        world().rejected_code.extend(shaders.into_iter().flat_map(both_ways));
        let engine = rig().engine.retargeted(|target| target.matrices = Matrices::EmulatedFragments);
        let mut rig = Rig::on(engine, 1);
        assert_close(&mixed_graph(&mut rig), &expected, 1e-3);

        // Another graph of the same kernels does not ask the driver again.
        let compiled = world().count("vkCreateComputePipelines");
        mixed_graph(&mut rig);
        assert_eq!(world().count("vkCreateComputePipelines"), compiled);
    }
}

#[test]
fn a_foreseen_kernel_that_does_not_compile_fails_nothing() {
    let _turn = Turn::with([]);
    let tiles = Shader::PlainTiles { format: DType::F32 };
    world().rejected_code.extend([Passing::Pushed, Passing::Indirect].map(|way| tiles.spirv(way).unwrap()));
    let mut rig = Rig::on(open(&Settings { compile_ahead: Some(true), ..Settings::default() }).unwrap(), 1);
    let weights = Tensor { is_weight: true, ..rig.tensor_of(DType::F32, [2, 2, 1, 1], &[1.0_f32, 2.0, 3.0, 4.0]) };
    let (input, cell) = (weights.slice(1, 0, 1), rig.tensor_of(DType::I32, [1; 4], &[0]));
    let [row, cache] = [(); 2].map(|()| rig.tensor(DType::F32, [2, 1, 1, 1]));
    let nodes = [node(Op::MatMul { exact: false }, row, &[weights, input]), node(Op::SetRows, cache, &[row, cell])];
    rig.compute(&nodes);
    assert_eq!(rig.floats(&cache), [5.0, 11.0]);
    let foreseen = foresee(&graph(&nodes).unwrap(), rig.engine.target());
    assert!(
        foreseen.iter().any(|kernel| kernel.shader == tiles) && rig.engine.statistics().pipelines >= foreseen.len()
    );
}

#[test]
fn serialised_submissions_name_the_kernels_that_lost_the_device() {
    struct ToStandardError;
    impl log::Log for ToStandardError {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            _ = writeln!(std::io::stderr(), "{}", record.args());
        }
        fn flush(&self) {}
    }
    if !support::is_alone() {
        let variables = [("GGML_VK_SERIALIZE_SUBMISSIONS", "1")];
        let logged = support::run_alone("serialised_submissions_name_the_kernels_that_lost_the_device", &variables);
        assert!(logged.matches("is lost").count() == 1 && logged.contains("running transform_rows\n"), "{logged}");
        return;
    }
    log::set_logger(&ToStandardError).map(|()| log::set_max_level(log::LevelFilter::Error)).unwrap();
    let _turn = Turn::with([]);
    let mut rig = Rig::on(open(&Settings::from_env()).unwrap(), 1);
    let tensor = rig.random(DType::F32, [4, 1, 1, 1]);
    world().broken_call = Some("vkGetSemaphoreCounterValue");
    let norm = node(Op::Norm { kind: Norm::Rms, epsilon: Real::new(0.0) }, tensor, &[tensor]);
    assert_matches!(rig.engine.compute(None, || graph(&[norm])), Err(Error::Lost { .. }));
    assert!(rig.engine.synchronize().is_err());
}

#[test]
fn an_idle_card_is_kept_alive_until_it_is_closed() {
    let _turn = Turn::with([]);
    let engine = open(&Settings { keepalive: Some(Duration::from_millis(1)), ..Settings::default() });
    let engine = engine.and_then(Engine::kept_alive).unwrap();
    let submissions = || world().count("vkQueueSubmit");
    let before = submissions();
    assert!((0..60_000).inspect(|_| thread::sleep(Duration::from_millis(1))).any(|_| submissions() > before + 20));
    drop(engine);
}

#[test]
fn a_long_wait_sleeps_and_an_idle_device_is_left_alone() {
    let _turn = Turn::with([Card::discrete(c"Card", 0)]);
    let mut rig = rig();
    let tensor = rig.random(DType::F32, [4, 1, 1, 1]);
    world().busy_until_slept = true;
    rig.compute(&[scale(2.0, tensor, tensor)]);
    assert!(!world().busy_until_slept);

    world().calls.clear();
    thread::sleep(Duration::from_millis(50));
    assert_eq!(world().calls.len(), 0);
}

#[test]
fn weights_stay_as_they_are_when_there_is_no_room_to_repack() {
    let system = Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let results = [(3, 0), (16, 1)].map(|(mib, repacked)| {
        let heaps = vec![(mib << 20, vec![Flags::DEVICE_LOCAL]), (64 << 20, vec![system])];
        let _turn = Turn::with([Card { heaps, ..Card::discrete(c"Small", 0) }]);
        let mut rig = rig();
        let sources = [rig.weights(DType::Q8_0, [512, 4096, 1, 1]), rig.random(DType::F32, [512, 1, 1, 1])];
        let product = rig.tensor(DType::F32, [4096, 1, 1, 1]);
        rig.compute(&[node(Op::MatMul { exact: false }, product, &sources)]);
        assert_eq!(rig.engine.statistics().repacked_tensors, repacked);
        rig.floats(&product)
    });
    assert_close(&results[0], &results[1], 1e-10);
}

/// Products by vectors and by tiles, a norm and a soft-max.
fn mixed_graph(rig: &mut Rig) -> Vec<f32> {
    let (mut nodes, weights) = (Vec::new(), rig.weights(DType::Q4_0, [1024, 200, 1, 1]));
    for columns in [1, 45] {
        let input = rig.random(DType::F32, [1024, columns, 1, 1]);
        let [product, shares] = [(); 2].map(|()| rig.tensor(DType::F32, [200, columns, 1, 1]));
        nodes.push(node(Op::Norm { kind: Norm::Layer, epsilon: Real::new(1e-5) }, input, &[input]));
        nodes.push(node(Op::MatMul { exact: false }, product, &[weights, input]));
        nodes.push(node(Op::SoftMax { scale: Real::new(0.1), max_bias: Real::new(0.0) }, shares, &[product]));
    }
    rig.compute(&nodes);
    nodes.iter().filter(|node| matches!(node.op, Op::SoftMax { .. })).flat_map(|node| rig.floats(&node.dst)).collect()
}

#[test]
fn the_lowest_limits_change_no_result() {
    let expected = {
        let _turn = Turn::with([]);
        mixed_graph(&mut rig())
    };
    let (max_threads, shared_bytes, push_bytes) = (Some(128), Some(16 << 10), Some(128));
    let _turn = Turn::with([Card { max_groups: Some(3), max_threads, shared_bytes, push_bytes, ..Card::default() }]);
    let settings = Settings { max_dispatches_per_submit: NonZeroU32::new(2), ..Settings::default() };
    assert_close(&mixed_graph(&mut Rig::on(open(&settings).unwrap(), 1)), &expected, 1e-4);
    let world = world();
    assert_eq!(world.most_groups, 3);
    assert!(2 * world.count("vkQueueSubmit") >= world.count("vkCmdDispatch"));
}

/// Intel's drivers otherwise choose a width of their own.
#[test]
fn pipelines_insist_on_the_width_that_they_were_planned_for() {
    let _turn = Turn::with([]);
    let mut rig = rig();
    let tensor = rig.random(DType::F32, [4, 1, 1, 1]);
    rig.compute(&[scale(2.0, tensor, tensor)]);
    assert_eq!(world().required_width, Some(rig.engine.target().subgroup_size));
}

#[test]
fn an_op_on_a_tensor_that_cannot_be_allocated_is_declined() {
    let _turn = Turn::with([Card { max_allocation: Some(64 << 20), ..Card::default() }]);
    let engine = rig().engine;
    let supported = [1 << 23, 1 << 24].map(|count| {
        let tensor = Tensor::contiguous(DType::F32, [count, 1, 1, 1], 1 << 32);
        engine.supports(&scale(2.0, tensor, tensor)).is_ok()
    });
    assert_eq!(supported, [true, false]);
}

#[test]
fn a_huge_op_is_divided_even_in_the_first_graph() {
    let _turn = Turn::with([Card { kind: Some(ash::vk::PhysicalDeviceType::CPU), ..Card::default() }]);
    let mut rig = rig();
    let tensor = rig.tensor(DType::F32, [(1 << 26) + 1, 1, 1, 1]);
    let before = world().count("vkQueueSubmit");
    rig.compute(&[node(Op::Fill(Real::new(3.0)), tensor, &[])]);
    assert!(world().count("vkQueueSubmit") - before >= 5);
    assert!(rig.bytes(&tensor).chunks(4).all(|value| value == 3.0_f32.to_le_bytes()));
}

#[test]
fn a_first_graph_of_long_ops_is_many_submissions() {
    let _turn = Turn::with([Card { kind: Some(ash::vk::PhysicalDeviceType::CPU), ..Card::default() }]);
    let mut rig = rig();
    // Each is expected to take two thirds of a submission's time.
    let sources = [(); 2].map(|()| rig.random(DType::F32, [256, 256, 1, 1]));
    let product = node(Op::MatMul { exact: false }, rig.tensor(DType::F32, [256, 256, 1, 1]), &sources);
    let before = world().count("vkQueueSubmit");
    rig.compute(&vec![product; 8]);
    assert!(world().count("vkQueueSubmit") - before >= 8);
}

#[test]
fn a_long_attention_is_divided_and_gives_the_same_bits() {
    use ash::vk::PhysicalDeviceType as Type;
    let [(whole, expected), (divided, actual)] = [Type::DISCRETE_GPU, Type::CPU].map(|kind| {
        let _turn = Turn::with([Card { kind: Some(kind), ..Card::default() }]);
        let mut rig = Rig::on(rig().engine.retargeted(|target| target.cores = 1), 1);
        let queries = rig.random(DType::F32, [32, 512, 8, 1]);
        let [keys, values] = [(); 2].map(|()| rig.random(DType::F16, [32, 256, 8, 1]));
        let result = rig.tensor(DType::F32, [32, 8, 512, 1]);
        let op = Op::Attention { scale: Real::new(0.5), max_bias: Real::new(0.0), softcap: Real::new(0.0) };
        let before = world().count("vkQueueSubmit");
        rig.compute(&[node(op, result, &[queries, keys, values])]);
        let submissions = world().count("vkQueueSubmit") - before;
        (submissions, rig.floats(&result))
    });
    assert!(whole == 1 && divided > 1, "{whole} and {divided} submissions");
    assert_close(&actual, &expected, 0.0);
}

#[test]
fn a_replayed_step_is_one_submission_and_an_idle_wait_no_call() {
    let _turn = Turn::with([]);
    let mut rig = Rig::on(open(&Settings { map_device_memory: false, ..Settings::default() }).unwrap(), 1);
    let tensor = rig.random(DType::F32, [4, 1, 1, 1]);
    rig.engine.compute(Some(7), || graph(&[scale(2.0, tensor, tensor), scale(3.0, tensor, tensor)])).unwrap();
    rig.engine.synchronize().unwrap();

    world().calls.clear();
    for index in 0..4 {
        rig.engine.synchronize().unwrap();
        rig.engine.write(tensor.address + 4 * index, &(index as f32).to_le_bytes()).unwrap();
    }
    assert_eq!(world().calls.len(), 0);
    rig.engine.compute(Some(7), || unreachable!("the graph is known")).unwrap();
    assert_eq!(["vkQueueSubmit", "vkCmdDispatch"].map(|call| world().count(call)), [1, 0]);
    assert_eq!(rig.floats(&tensor), [0.0, 6.0, 12.0, 18.0]);
}

#[test]
fn graphs_that_never_repeat_use_bounded_memory() {
    let _turn = Turn::with([Card { push_bytes: Some(128), ..Card::default() }]);
    let mut rig = rig();
    let [source, dst] = [(); 2].map(|()| rig.tensor_of(DType::F32, [1, 1, 1, 1], &[1.0_f32]));
    let held = [0..1000, 1000..2000].map(|steps| {
        steps.for_each(|step| rig.compute(&[scale(step as f32, dst, source)]));
        let world = world();
        (world.live_objects, world.count("vkAllocateCommandBuffers"), world.count("vkAllocateMemory"))
    });
    assert_eq!(held[0], held[1]);
    assert_eq!(rig.floats(&dst), [1999.0]);
}
