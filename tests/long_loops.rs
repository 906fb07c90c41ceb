//! Lavapipe cuts a shader's loops short after 65,535 rounds. Ops divide longer work, or decline it.

mod support;

use ggml_vk::graph::*;
use ggml_vk::ops;
use support::{Rig, assert_close, node};

const LONG: u64 = 70_001;

fn filled(rig: &mut Rig, shape: [u64; 4], value: f32) -> Tensor {
    rig.tensor_of(DType::F32, shape, &vec![value; shape.iter().product::<u64>() as usize])
}

fn result(rig: &mut Rig, op: Op, sources: &[Tensor], shape: [u64; 4]) -> Vec<f32> {
    let dst = rig.tensor(DType::F32, shape);
    rig.compute(&[node(op, dst, sources)]);
    rig.floats(&dst)
}

#[test]
fn a_recurrence_reaches_its_last_token() {
    // With no decay and steps of 32, each token adds 1 to a state of four columns, whose mean is its output.
    let rig = &mut Rig::new(1);
    let states = rig.tensor_of(DType::F32, [4, 1, 1, 2], &[[9.0_f32; 4], [0.0; 4]]);
    let [values, steps, rates, keys, queries] = [
        ([1, 1, LONG, 1], 1.0 / 32.0),
        ([1, LONG, 1, 1], 32.0),
        ([1; 4], 0.0),
        ([4, 1, LONG, 1], 1.0),
        ([4, 1, LONG, 1], 0.25),
    ]
    .map(|(shape, value)| filled(rig, shape, value));
    let sources = [states, values, steps, rates, keys, queries, rig.tensor_of(DType::I32, [1; 4], &[1])];
    let actual = result(rig, Op::Sequence(SequenceOp::Mamba { snapshots: 2 }), &sources, [LONG + 8, 1, 1, 1]);
    assert!(actual.into_iter().eq((1..=LONG).chain([LONG; 4]).chain([LONG - 1; 4]).map(|count| count as f32)));
}

#[test]
fn a_recurrence_that_sums_across_invocations_reaches_its_last_token() {
    // With a key of unit length, a token replaces what the state answers to it: the outputs are the values.
    let rig = &mut Rig::new(1);
    let [unit, gates, strengths, states] =
        [([4, 1, LONG, 1], 0.5), ([1, 1, LONG, 1], 0.0), ([1, 1, LONG, 1], 1.0), ([4, 4, 1, 1], 0.0)]
            .map(|(shape, value)| filled(rig, shape, value));
    let values = rig.random(DType::F32, unit.shape);
    let op = Op::Sequence(SequenceOp::DeltaNet { snapshots: 1 });
    let actual = result(rig, op, &[unit, unit, values, gates, strengths, states], [4, LONG + 4, 1, 1]);
    assert_close(&Vec::from_iter(actual[..4 * LONG as usize].iter().map(|x| 2.0 * x)), &rig.floats(&values), 1e-10);
}

#[test]
fn gradients_sum_every_row() {
    let rig = &mut Rig::new(1);
    for shape in [[2 * LONG, 1, 1, 1], [2, LONG, 1, 1], [6, 40, 30, 20]] {
        let ones = filled(rig, shape, 1.0);
        let sums = result(rig, Op::Training(TrainingOp::RepeatBack), &[ones], [2, 1, 1, 1]);
        assert_eq!(sums, [ones.elements() as f32 / 2.0; 2]);
    }
    let numbers = rig.tensor_of(DType::I32, [LONG, 1, 1, 1], &Vec::from_iter((0..LONG as i32).map(|row| row % 2)));
    let sources = [filled(rig, [1, LONG, 1, 1], 1.0), numbers];
    assert_eq!(result(rig, Op::Training(TrainingOp::GetRowsBack), &sources, [1, 3, 1, 1]), [35_001.0, 35_000.0, 0.0]);
}

#[test]
fn pooling_covers_a_large_window() {
    let rig = &mut Rig::new(1);
    let pixels = Vec::from_iter((1..=300 * 300).map(|number| number as f32));
    let image = rig.tensor_of(DType::F32, [300, 300, 1, 1], &pixels);
    for (kind, padding, expected) in [
        (Pooling::Maximum, 0, 90_000.0),
        (Pooling::MeanInside, 50, 45_000.5),
        (Pooling::MeanWithPadding, 150, 45_000.5 / 4.0),
    ] {
        let pool = Pool { kind, taps: [300 + 2 * padding; 2], stride: [1; 2], padding: [padding; 2] };
        assert_close(&result(rig, Op::Image(ImageOp::Pool(pool)), &[image], [1; 4]), &[expected], 1e-10);
    }
}

/// Raises a size until the op is declined, and checks every size before that.
fn assert_right_until_declined(first: u64, last: u64, case: impl Fn(&mut Rig, u64) -> (Node, Vec<f32>)) {
    let rig = &mut Rig::new(1);
    for size in std::iter::successors(Some(first), |size| Some(size + size / 2)).take_while(|&size| size <= last) {
        let (node, expected) = case(rig, size);
        if let Err(reason) = ops::check(&node, rig.engine.target()) {
            return assert!(size > first && reason.to_string().contains("too long"), "{reason} at {size}");
        }
        rig.compute(std::slice::from_ref(&node));
        assert_close(&rig.floats(&node.dst), &expected, 1e-8);
    }
}

#[test]
fn shrinking_an_image_weighs_all_of_it_or_is_declined() {
    assert_right_until_declined(34, 400, |rig, side| {
        let rows = Vec::from_iter((0..side * side).map(|at| (at / side) as f32));
        let image = rig.tensor_of(DType::F32, [side, side, 1, 1], &rows);
        let op = Op::Image(ImageOp::Resize { filter: Filter::Antialiased, align_corners: false });
        (node(op, rig.tensor(DType::F32, [1; 4]), &[image]), vec![(side - 1) as f32 / 2.0])
    });
}

#[test]
fn overlapping_patches_all_count_or_are_declined() {
    assert_right_until_declined(2600, 6000, |rig, taps| {
        // The same row serves every position.
        let mut patches = Tensor { shape: [taps, taps, 1, 1], ..filled(rig, [taps, 1, 1, 1], 1.0) };
        patches.strides[1] = 0;
        let op = Op::Image(ImageOp::Fold { stride: 1, padding: taps as u32 - 1 });
        (node(op, rig.tensor(DType::F32, [1; 4]), &[patches]), vec![taps as f32])
    });
}

#[test]
fn a_large_triangle_is_solved_to_its_last_row_or_declined() {
    assert_right_until_declined(3500, 8000, |rig, size| {
        let mut ones = Tensor { shape: [size, size, 1, 1], ..filled(rig, [size, 1, 1, 1], 1.0) };
        ones.strides[1] = 0;
        let counts = rig.tensor_of(DType::F32, [1, size, 1, 1], &Vec::from_iter((1..=size).map(|row| row as f32)));
        let op = Op::Sequence(SequenceOp::SolveTriangle);
        (node(op, rig.tensor(DType::F32, counts.shape), &[ones, counts]), vec![1.0; size as usize])
    });
}
