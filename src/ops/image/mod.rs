//! Ops on signals, images and volumes.

mod convolution;
mod resample;
mod transposed;
mod unfold;

use super::{Declined, Emitter, ensure, ensure_plain, ensure_shapes};
use crate::graph::{ImageOp, Node, Tensor, Window};
use crate::kernel::Arguments;

pub fn emit(node: &Node, op: ImageOp, out: &mut Emitter) -> Result<(), Declined> {
    match op {
        ImageOp::Unfold(unfold) => unfold::emit(node, unfold, out),
        ImageOp::Fold { stride, padding } => transposed::fold(node, stride, padding, out),
        ImageOp::Convolve(kind, window) => convolution::emit(node, kind, window, out),
        ImageOp::ConvolveTransposed { dimensions, stride } => transposed::convolve(node, dimensions, stride, out),
        ImageOp::Pool(pool) => resample::pool(node, pool, out),
        ImageOp::Resize { filter, align_corners } => resample::resize(node, filter, align_corners, out),
    }
}

/// A tensor seen as images with channels: the Rust side of `shaders/image/image.glsl`. Weights are images too, one
/// for each channel of the result.
#[derive(Clone, Copy, Debug)]
struct Image {
    tensor: Tensor,
    extent: [u64; 3],
    /// Along x, y and z, and then from channel to channel and from image to image.
    strides: [u64; 5],
    channels: u64,
    count: u64,
}

impl Image {
    /// After the spatial axes come channels, and then images. In three dimensions those share the last axis, which
    /// `volume_channels` divides.
    fn new(tensor: &Tensor, dimensions: u32, volume_channels: u64) -> Result<Self, Declined> {
        ensure(tensor.dtype.is_float(), "it has no kernel for these types")?;
        ensure_plain(tensor)?;
        ensure_shapes((1..1 << 31).contains(&tensor.elements()))?;
        let ([x, y, z, w], [a, b, c, d]) = (tensor.shape, tensor.strides);
        let (extent, strides, channels, count) = match dimensions {
            1 if w == 1 => ([x, 1, 1], [a, 0, 0, b, c], y, z),
            2 => ([x, y, 1], [a, b, 0, c, d], z, w),
            3 if w.is_multiple_of(volume_channels) => {
                ([x, y, z], [a, b, c, d, d.saturating_mul(volume_channels)], volume_channels, w / volume_channels)
            }
            _ => return Err(Declined("its shapes do not match")),
        };
        Ok(Self { tensor: *tensor, extent, strides, channels, count })
    }

    fn pixels(&self) -> u64 {
        self.extent.iter().product()
    }

    /// Appends an `Image` that the shader reads.
    fn input(&self, arguments: Arguments) -> Arguments {
        self.fields(arguments.reads(self.tensor.region()))
    }

    fn output(&self, arguments: Arguments) -> Arguments {
        self.fields(arguments.writes(self.tensor.region()))
    }

    fn fields(&self, arguments: Arguments) -> Arguments {
        let [x, y, z, channel, image] = self.strides;
        let image = if self.count > 1 { image } else { 0 };
        arguments.uints(self.extent).uints([x, y, z, self.channels, channel, self.count, image])
    }
}

/// The words of a shader's `Window`.
fn window_words(window: Window) -> impl Iterator<Item = u64> {
    [window.stride, window.padding, window.dilation].into_iter().flatten().map(u64::from)
}

/// Keeps a window's numbers so small that none is a negative one, and no arithmetic on them overflows.
fn ensure_modest(numbers: impl IntoIterator<Item = u64>) -> Result<(), Declined> {
    ensure(numbers.into_iter().all(|number| number < 1 << 24), "its window is negative or too large")
}
