//! The ops that only some kinds of model use. Each lists its sources in ggml's order.

use super::Real;

/// The result of a recurrence holds its outputs, and then its states after the last `snapshots` tokens, latest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SequenceOp {
    /// SSM_CONV. Sources: each channel's values in time, and its weights.
    SlideWindow,
    /// SSM_SCAN. Sources: states, x, dt, A, B, C, and the I32 number of each sequence's state.
    Mamba { snapshots: u32 },
    /// GATED_DELTA_NET. Sources: queries, keys, values, gates, beta, states.
    DeltaNet { snapshots: u32 },
    /// Sources: keys, values, receptance, the current token's bonus, decay, states.
    Rwkv6,
    /// Sources: receptance, decay, keys, values, a, b, states.
    Rwkv7,
    /// Sources: keys, values, queries, decay, states.
    GatedLinear { scale: Real },
    /// SOLVE_TRI. Sources: a lower triangular matrix, and right-hand sides.
    SolveTriangle,
    /// LIGHTNING_INDEXER. Sources: queries, keys, the heads' weights, F16 mask.
    ScoreCells,
    /// TOP_K_MASK. Sources: mask, picks, and optionally their scores, the cells of each, and extra cells.
    UnmaskCells,
    /// DSV4_HC_PRE. Sources: streams, and a weight for each or, if `gated`, a logit for each element.
    GatherStreams { scale: Real, gated: bool },
    /// DSV4_HC_POST. Sources: a layer's output, streams, each one's share of the output, optional mixing matrices.
    ScatterStreams,
    /// DSV4_HC_COMB. Sources: logits, their scales, their bias.
    BalanceStreams { epsilon: Real, rounds: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ImageOp {
    /// IM2COL and IM2COL_3D. Sources: none, for the weights only give their shape; images.
    Unfold(Unfold),
    /// COL2IM_1D.
    Fold {
        stride: u32,
        padding: u32,
    },
    /// Sources: weights, images.
    Convolve(Convolution, Window),
    /// Sources: weights, images.
    ConvolveTransposed {
        dimensions: u32,
        stride: u32,
    },
    Pool(Pool),
    /// UPSCALE.
    Resize {
        filter: Filter,
        align_corners: bool,
    },
}

/// How a window moves along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub stride: [u32; 3],
    pub padding: [u32; 3],
    pub dilation: [u32; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unfold {
    pub dimensions: u32,
    pub window: Window,
    pub taps: [u32; 3],
    /// In three dimensions, channels and images share an axis.
    pub volume_channels: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Convolution {
    Planar,
    /// Planar, with each channel on its own.
    Depthwise,
    Volume {
        channels: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub kind: Pooling,
    pub taps: [u32; 2],
    pub stride: [u32; 2],
    pub padding: [u32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    Maximum,
    /// Padding does not count, as in POOL_1D.
    MeanInside,
    /// Padding counts as zeros, as in POOL_2D.
    MeanWithPadding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
    Antialiased,
}

/// The first source of each `Back` op is the gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TrainingOp {
    /// The product of the first source's transpose and the second's.
    OuterProduct,
    RepeatBack,
    /// Second source: I32 row numbers.
    GetRowsBack,
    /// Second source: the norm's argument.
    RmsNormBack {
        epsilon: Real,
    },
    /// Second source: the soft-max's value.
    SoftMaxBack {
        scale: Real,
    },
    /// Sources: logits, labels.
    CrossEntropy,
    /// Further sources: logits, labels.
    CrossEntropyBack,
    CountEqual,
    /// Sources: weights, gradients, first and second moments, seven settings.
    AdamwStep,
    /// Sources: weights, gradients, two settings.
    SgdStep,
}
