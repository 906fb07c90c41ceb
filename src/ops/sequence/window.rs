//! SSM_CONV, with what may be fused behind it.

use crate::graph::{Node, Tensor, Unary};
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::divisor::{divisor, ensure_divisible};
use crate::ops::{Declined, Emitter, ensure, ensure_f32, ensure_shapes, has_f32x4_rows, sources};

const TILE_SIDE: u64 = 32;
const THREADS: u32 = 128;

/// Each channel's weighted sum over a window of time, then those of the further steps that are present.
#[derive(Clone, Debug)]
pub struct SlidingWindow {
    pub src: Tensor,
    /// For a single token, the last step in time, which `src` then lacks.
    pub newest: Option<Tensor>,
    pub weights: Tensor,
    /// F32, with one for each channel.
    pub bias: Option<Tensor>,
    pub function: Option<Unary>,
    pub dst: Tensor,
}

impl SlidingWindow {
    pub fn of(node: &Node) -> Result<Self, Declined> {
        let ([&src, &weights], dst) = (sources(node)?, node.dst);
        let ([channels, tokens, sequences, _], taps) = (dst.shape, weights.shape[0]);
        ensure_f32([&src, &weights, &dst])?;
        ensure((1..=64).contains(&taps), "its window is empty or wider than 64")?;
        ensure_shapes(src.shape == [tokens + taps - 1, channels, sequences, 1] && dst.shape[3] == 1)?;
        ensure_shapes(weights.shape == [taps, channels, 1, 1])?;
        Ok(Self { src, newest: None, weights, bias: None, function: None, dst })
    }

    /// The same for a single token, on the two sources of the CONCAT along time that makes `src`.
    pub fn with_sources_apart(&self, concatenation: &Node) -> Option<Self> {
        let [&src, &newest] = sources(concatenation).ok()?;
        let [taps, channels, sequences, _] = self.src.shape;
        let shapes = [taps - 1, 1].map(|steps| [steps, channels, sequences, 1]);
        let fits = concatenation.dst == self.src && [src.shape, newest.shape] == shapes && taps > 1;
        (fits && self.dst.shape[1] == 1 && ensure_f32([&src, &newest]).is_ok()).then(|| Self {
            src,
            newest: Some(newest),
            ..self.clone()
        })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        [&self.src, &self.weights].into_iter().chain(&self.newest).chain(&self.bias)
    }

    pub fn emit(&self, out: &mut Emitter) -> Result<(), Declined> {
        let [channels, tokens, sequences, _] = self.dst.shape;
        let [tile_tokens, tile_channels] = if tokens == 1 { [1, THREADS.into()] } else { [TILE_SIDE; 2] };
        let tiles = [channels.div_ceil(tile_channels), tokens.div_ceil(tile_tokens)];
        let groups = tiles[0] * tiles[1] * sequences;
        ensure_divisible(groups)?;
        let awaits = self.newest.is_some_and(|newest| out.is_published(newest.region()));
        let publishes = tokens == 1 && out.publish(&self.dst);
        let kernel = Kernel::new(Shader::SlideWindow, THREADS)
            .with(self.weights.shape[0] as u32)
            .with(self.bias.is_some())
            .with(self.function.map_or(u32::MAX, |function| function as u32))
            .with_all([tile_tokens, tile_channels])
            .with_all([self.newest.is_some(), awaits, publishes].map(u64::from))
            .with(has_f32x4_rows(&self.weights))
            .with(tokens == 1 && has_f32x4_rows(&self.src));
        let arguments = Arguments::new()
            .reads(self.src.region())
            .reads(self.weights.region())
            .uints(divisor(tiles[0]))
            .uints([channels, tokens])
            .strides(&self.src, 0..3)
            .strides(&self.weights, 0..2)
            .strides(&self.bias.unwrap_or(self.dst), 0..1)
            .reads(self.bias.map(|bias| bias.region()))
            .writes(self.dst.region())
            .handed_over(publishes)
            .strides(&self.dst, 0..3)
            .uints(divisor(tiles[1]))
            .reads(self.newest.map(|newest| newest.region()))
            .handed_over(awaits)
            .strides(&self.newest.unwrap_or(self.dst), 1..3);
        out.dispatch(kernel, groups, arguments)
    }
}
