//! Decodes the ops that only some kinds of model use. Each function gives the op and how many sources it can have.

use super::params::Params;
use crate::graph::*;

pub fn sequence(name: &str, p: &mut Params) -> Option<(Op, usize)> {
    let (op, sources) = match name {
        "SSM_CONV" => (SequenceOp::SlideWindow, 2),
        // Hosts from before snapshots leave their number zero.
        "SSM_SCAN" => (SequenceOp::Mamba { snapshots: p.count(0).max(1) }, 7),
        // Here those hosts also lay the states out in other ways, which the node does not show.
        "GATED_DELTA_NET" if p.int(0) > 0 => (SequenceOp::DeltaNet { snapshots: p.count(0) }, 6),
        "RWKV_WKV6" => (SequenceOp::Rwkv6, 6),
        "RWKV_WKV7" => (SequenceOp::Rwkv7, 7),
        "GATED_LINEAR_ATTN" => (SequenceOp::GatedLinear { scale: p.real(0) }, 5),
        "SOLVE_TRI" => (SequenceOp::SolveTriangle, 2),
        "LIGHTNING_INDEXER" => (SequenceOp::ScoreCells, 4),
        "TOP_K_MASK" => (SequenceOp::UnmaskCells, 5),
        "DSV4_HC_PRE" => {
            // Hosts from before the scale leave it zero.
            let scale = if p.int(0) == 0 { Real::new(1.0) } else { p.real(0) };
            (SequenceOp::GatherStreams { scale, gated: p.flag(1) }, 2)
        }
        "DSV4_HC_POST" => (SequenceOp::ScatterStreams, 4),
        "DSV4_HC_COMB" => (SequenceOp::BalanceStreams { epsilon: p.real(0), rounds: p.count(1) }, 3),
        _ => return None,
    };
    Some((Op::Sequence(op), sources))
}

pub fn image(name: &str, p: &mut Params) -> Option<(Op, usize)> {
    let (op, sources) = match name {
        "IM2COL" => {
            let dimensions = 1 + usize::from(p.flag(6));
            (unfold(dimensions, window(2, dimensions, p), 1, p)?, 2)
        }
        "IM2COL_3D" => (unfold(3, window(3, 3, p), p.count(9), p)?, 2),
        "COL2IM_1D" => {
            // The channels, which the shapes show.
            p.ignore(&[1]);
            (ImageOp::Fold { stride: p.count(0), padding: p.count(2) }, 1)
        }
        "CONV_2D" => (ImageOp::Convolve(Convolution::Planar, window(2, 2, p)), 2),
        "CONV_2D_DW" => (ImageOp::Convolve(Convolution::Depthwise, window(2, 2, p)), 2),
        "CONV_3D" => {
            // The images and the result's channels, which follow from the shapes.
            p.ignore(&[10, 11]);
            (ImageOp::Convolve(Convolution::Volume { channels: p.count(9) }, window(3, 3, p)), 2)
        }
        "CONV_TRANSPOSE_1D" if p.flag(2) => (ImageOp::ConvolveTransposed { dimensions: 1, stride: p.count(0) }, 2),
        "CONV_TRANSPOSE_2D" => (ImageOp::ConvolveTransposed { dimensions: 2, stride: p.count(0) }, 2),
        "POOL_1D" => {
            let kind = if p.flag(0) { Pooling::MeanInside } else { Pooling::Maximum };
            let [taps, stride, padding] = p.counts(1);
            (ImageOp::Pool(Pool { kind, taps: [taps, 1], stride: [stride, 1], padding: [padding, 0] }), 1)
        }
        "POOL_2D" => {
            let kind = if p.flag(0) { Pooling::MeanWithPadding } else { Pooling::Maximum };
            (ImageOp::Pool(Pool { kind, taps: p.counts(1), stride: p.counts(3), padding: p.counts(5) }), 1)
        }
        "UPSCALE" => (resize(p.count(0))?, 1),
        _ => return None,
    };
    Some((Op::Image(op), sources))
}

/// From strides, paddings and dilations for `stored` axes each, of which the first `used` count.
fn window(stored: usize, used: usize, p: &mut Params) -> Window {
    let mut axes = |first: usize| {
        let words: Vec<u32> = (0..stored).map(|axis| p.count(first + axis)).collect();
        std::array::from_fn(|axis| if axis < used { words[axis] } else { 0 })
    };
    Window { stride: axes(0), padding: axes(stored), dilation: axes(2 * stored) }
}

fn unfold(dimensions: usize, window: Window, volume_channels: u32, p: &mut Params) -> Option<ImageOp> {
    let shape = p.node.sources().next()??.shape();
    p.drop_source(0);
    let taps = std::array::from_fn(|axis| if axis < dimensions { shape[axis].try_into().unwrap_or(0) } else { 1 });
    Some(ImageOp::Unfold(Unfold { dimensions: dimensions as u32, window, taps, volume_channels }))
}

fn resize(mode: u32) -> Option<ImageOp> {
    const ALIGN_CORNERS: u32 = 1 << 8;
    const ANTIALIASED_BILINEAR: u32 = 1 << 9 | 1;
    let filter = match mode & !ALIGN_CORNERS {
        0 => Filter::Nearest,
        1 => Filter::Bilinear,
        2 => Filter::Bicubic,
        ANTIALIASED_BILINEAR => Filter::Antialiased,
        _ => return None,
    };
    Some(ImageOp::Resize { filter, align_corners: mode & ALIGN_CORNERS != 0 })
}

pub fn training(name: &str, p: &mut Params) -> Option<(Op, usize)> {
    let (op, sources) = match name {
        "OUT_PROD" => (TrainingOp::OuterProduct, 2),
        "REPEAT_BACK" => (TrainingOp::RepeatBack, 1),
        "GET_ROWS_BACK" => (TrainingOp::GetRowsBack, 2),
        "RMS_NORM_BACK" => (TrainingOp::RmsNormBack { epsilon: p.real(0) }, 2),
        "SOFT_MAX_BACK" => {
            // ALiBi only scales the mask, which has no part in this gradient.
            p.ignore(&[1]);
            (TrainingOp::SoftMaxBack { scale: p.real(0) }, 2)
        }
        "CROSS_ENTROPY_LOSS" => (TrainingOp::CrossEntropy, 2),
        "CROSS_ENTROPY_LOSS_BACK" => (TrainingOp::CrossEntropyBack, 3),
        "COUNT_EQUAL" => (TrainingOp::CountEqual, 2),
        "OPT_STEP_ADAMW" => (TrainingOp::AdamwStep, 5),
        "OPT_STEP_SGD" => (TrainingOp::SgdStep, 3),
        _ => return None,
    };
    Some((Op::Training(op), sources))
}
