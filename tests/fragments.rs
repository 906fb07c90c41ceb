//! The kernels for matrix units of known layout, against arithmetic on the CPU. A device without them emulates them.

mod support;

use ggml_vk::graph::DType;
use support::Rig;
use support::reference::{
    HALVES, INTEGERS, check_attention, check_masked_attention, check_product, check_product_with, check_routed_product,
};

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

#[test]
fn f32_weights_in_tiles_and_a_routers_unrounded() {
    for ([length, rows, columns], tolerance) in
        [([132, 514, 9], HALVES), ([133, 514, 33], HALVES), ([132, 512, 9], 1e-12)]
    {
        let mut rig = Rig::with_fragments(1);
        let weights = rig.weights(DType::F32, [length, rows, 1, 1]);
        check_product_with(&mut rig, weights, columns, true, tolerance);
    }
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
