//! CONV_2D, CONV_3D and CONV_2D_DW. Small ones run directly; the rest on matrix units, or else unfolded into products.

use super::unfold::Patches;
use super::{Image, ensure_modest, window_words};
use crate::graph::{Convolution, DType, Node, Region, Tensor, Window};
use crate::kernel::{Arguments, Cost, Kernel, Shader};
use crate::ops::divisor::{divisor, ensure_divisible};
use crate::ops::indexed::moves::sum_repeats;
use crate::ops::map::arithmetic::fill;
use crate::ops::product::multiply;
use crate::ops::{Declined, Emitter, contiguous, ensure, ensure_f32, ensure_shapes, sources};

const THREADS: u32 = 128;
/// The results that an invocation of the direct kernel computes.
const STRIP: u64 = 4;
/// The direct kernel's code grows with its taps.
const MAX_DIRECT_TAPS: u64 = 1024;
/// Up to this many values in a patch, the direct kernel is the fastest.
const SMALL_PATCH: u64 = 32;
const SLICE_CHANNELS: u64 = 32;
const SLICE_BYTES: u64 = 64;
/// The most scratch memory for unfolded patches, unless one line of them needs more.
const UNFOLDED_BYTES: u64 = 1 << 27;

struct Operands {
    patches: Patches,
    weights: Image,
    dst: Image,
}

pub fn emit(node: &Node, kind: Convolution, window: Window, out: &mut Emitter) -> Result<(), Declined> {
    let [weights, image] = sources(node)?;
    ensure_f32([image, &node.dst])?;
    if weights.elements() == 0 {
        return fill(&node.dst, 0.0, out);
    }
    let (dimensions, channels) =
        if let Convolution::Volume { channels } = kind { (3, channels.into()) } else { (2, 1) };
    let (weights, image) = (Image::new(weights, dimensions, channels)?, Image::new(image, dimensions, channels)?);
    let dst = Image::new(&node.dst, dimensions, weights.count)?;
    let depthwise = kind == Convolution::Depthwise;
    ensure_modest(window_words(window))?;
    ensure_shapes(weights.channels == if depthwise { 1 } else { image.channels })?;
    ensure_shapes(dst.channels == weights.count && dst.count == image.count)?;
    ensure_shapes(!depthwise || dst.channels == image.channels)?;

    let patches = Patches { image, window, taps: weights.extent, positions: dst.extent };
    let operands = Operands { patches, weights, dst };
    if depthwise || (dimensions == 2 && patches.size() <= SMALL_PATCH) {
        return operands.directly(depthwise, out);
    }
    ensure(node.dst.is_contiguous(), "its result has gaps")?;
    match operands.padded_extent().filter(|_| out.target.has_fragments()) {
        Some(padded) => operands.on_matrices(padded, out),
        None => operands.unfolded(out),
    }
}

impl Operands {
    fn cost(&self) -> Cost {
        let bytes = [self.patches.image, self.weights, self.dst].iter().map(|image| image.tensor.region().bytes).sum();
        Cost { bytes, flops: 2 * self.weights.pixels() * self.weights.channels * self.dst.tensor.elements() }
    }

    fn directly(&self, depthwise: bool, out: &mut Emitter) -> Result<(), Declined> {
        let Self { patches: Patches { image, window, taps, .. }, weights, dst } = *self;
        ensure(weights.pixels() <= MAX_DIRECT_TAPS, "its window has more than 1024 taps")?;
        let fills_device = dst.tensor.elements() >= 2048 * u64::from(out.target.cores);
        let strip = if weights.pixels() <= 49 && fills_device { STRIP } else { 1 };
        let mut extents = [dst.extent[0], dst.extent[1].div_ceil(strip), dst.channels];
        let channels_first = dst.strides[3] < dst.strides[0];
        extents.rotate_right(channels_first.into());
        let items = extents.iter().product::<u64>() * dst.count;
        let kernel = Kernel::new(Shader::DirectConvolution, THREADS)
            .with(weights.tensor.dtype as u32)
            .with(taps[0] as u32)
            .with(taps[1] as u32)
            .with(depthwise)
            .with(channels_first)
            .with(strip as u32)
            .with(window.stride[1])
            .with(window.dilation[1]);
        let arguments = dst.output(weights.input(image.input(Arguments::new()))).uints(window_words(window));
        let arguments = arguments.uints(extents.into_iter().flat_map(divisor)).uint(items);
        out.dispatch_costing(self.cost(), kernel, items.div_ceil(THREADS.into()), arguments)
    }

    /// The patches stand where a product has its weights, so that its result lies as that of a convolution does.
    fn unfolded(&self, out: &mut Emitter) -> Result<(), Declined> {
        let Self { patches, weights, dst } = *self;
        let (size, width, image_lines) = (patches.size(), dst.extent[0], dst.extent[1] * dst.extent[2]);
        let dtype = if weights.tensor.dtype == DType::F16 { DType::F16 } else { DType::F32 };
        let fitting_lines = (UNFOLDED_BYTES / dtype.bytes_for(size * width)).max(1);
        let (lines_each, images_each) =
            (fitting_lines.min(image_lines), (fitting_lines / image_lines).clamp(1, dst.count));
        let scratch = out.temporary(dtype, [size, width * lines_each, images_each, 1]);
        let address = contiguous(&weights.tensor, out)?.address;
        let mut filters = Tensor::contiguous(weights.tensor.dtype, [size, weights.count, 1, 1], address);
        filters.strides[2] = 0;
        let results = Tensor::contiguous(DType::F32, [dst.pixels(), dst.channels, dst.count, 1], dst.tensor.address);

        for image in (0..dst.count).step_by(images_each as usize) {
            for line in (0..image_lines).step_by(lines_each as usize) {
                let (lines, images) = (lines_each.min(image_lines - line), images_each.min(dst.count - image));
                let rows = Tensor::contiguous(dtype, [size, width * lines, images, 1], scratch.address);
                let first = image * image_lines + line;
                patches.unfold(first..first + lines * images, &rows, out)?;
                filters.shape[2] = images;
                multiply(&rows, &filters, &results.slice(0, width * line, width * lines).slice(2, image, images), out)?;
            }
        }
        Ok(())
    }

    fn slices(&self) -> u64 {
        self.weights.channels.div_ceil(SLICE_CHANNELS)
    }

    /// How many neighbours along x share a slice, which few channels would leave mostly empty.
    fn slice_pixels(&self) -> u64 {
        let fitting = SLICE_CHANNELS / self.weights.channels.next_power_of_two().clamp(8, SLICE_CHANNELS);
        if self.patches.window.dilation[0] == 1 { fitting } else { 1 }
    }

    /// With as many more taps, of weight zero, as fill a slice.
    fn padded_taps(&self) -> [u64; 3] {
        let [x, y, z] = self.patches.taps;
        [x.next_multiple_of(self.slice_pixels()), y, z]
    }

    /// All that the window ever covers, padding included, unless offsets into that would not fit a word.
    fn padded_extent(&self) -> Option<[u64; 3]> {
        let (Patches { image, window, positions, .. }, taps) = (self.patches, self.padded_taps());
        let mut padded = [0, 1, 2].map(|axis| {
            (positions[axis] - 1) * u64::from(window.stride[axis])
                + (taps[axis] - 1) * u64::from(window.dilation[axis])
                + 1
        });
        padded[0] = padded[0].next_multiple_of(self.slice_pixels());
        let pixel_bytes = SLICE_BYTES / self.slice_pixels() * self.slices();
        let bytes = padded.iter().try_fold(pixel_bytes * image.count, |bytes, &n| bytes.checked_mul(n))?;
        (bytes <= u32::MAX.into() && self.dst.pixels() < 1 << 30).then_some(padded)
    }

    fn on_matrices(&self, padded: [u64; 3], out: &mut Emitter) -> Result<(), Declined> {
        let Self { patches: Patches { image, window, positions, .. }, weights, dst } = *self;
        let (slices, slice_pixels, taps) = (self.slices(), self.slice_pixels(), self.padded_taps());
        // The slices that 32 channels of an image take, and of a window.
        let [plane, patch] = [padded, taps].map(|extent| extent.iter().product::<u64>() / slice_pixels);
        let (steps, tiling) = (slices * patch, Tiling::choose(&dst, out));
        let packed_image = out.temporaries.reserve(SLICE_BYTES * plane * slices * image.count);
        let packed_weights = out.temporaries.reserve(SLICE_BYTES * (steps * weights.count + tiling.channels()));
        pack(&image, window.padding, padded, slice_pixels, [1, plane, plane * slices], packed_image, out)?;
        pack(&weights, [0; 3], taps, slice_pixels, [weights.count, weights.count * patch, 1], packed_weights, out)?;

        let tiles = tiling.count(&dst);
        let part_steps = steps.div_ceil((2 * u64::from(out.target.cores) / tiles).clamp(1, steps.div_ceil(16)));
        let parts = steps.div_ceil(part_steps);
        let results = Tensor::contiguous(DType::F32, [dst.tensor.elements(), 1, 1, 1], dst.tensor.address);
        let sums = if parts > 1 { out.temporary(DType::F32, [results.shape[0], parts, 1, 1]) } else { results };
        let strides = |[x, y, z]: [u64; 3], outer_slices: u64| {
            let pixels = [x, y * padded[0], z * padded[0] * padded[1], outer_slices * slice_pixels];
            // One that overflows belongs to an axis with a single place.
            pixels.map(|pixels| pixels * (SLICE_BYTES / slice_pixels) % (1 << 32))
        };
        let (mut step_extents, mut step_pixels) = (taps, window.dilation.map(u64::from));
        (step_extents[0], step_pixels[0]) = (taps[0] / slice_pixels, step_pixels[0] * slice_pixels);
        let arguments = Arguments::new()
            .reads(packed_image)
            .reads(packed_weights)
            .writes(sums.region())
            .uints(positions.into_iter().chain(step_extents).flat_map(divisor))
            .uints(strides(window.stride.map(u64::from), plane * slices))
            .uints(strides(step_pixels, plane))
            .uints([dst.pixels(), dst.count, dst.channels, steps, part_steps]);
        let emulated = out.target.emulates();
        let kernel = Kernel::new(Shader::FragmentConvolution { emulated }, THREADS);
        let kernel = kernel.with(tiling.position_blocks).with(tiling.channel_blocks).with(tiling.channel_warps);
        out.dispatch_costing(self.cost(), kernel, tiles * parts, arguments)?;
        if parts > 1 { sum_repeats(&sums, &results, out) } else { Ok(()) }
    }
}

/// The constants of `fragment_convolution.comp`.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    position_blocks: u32,
    channel_blocks: u32,
    channel_warps: u32,
}

impl Tiling {
    /// Large tiles load the least for each product, if there are enough of them to fill the device.
    fn choose(dst: &Image, out: &Emitter) -> Self {
        let channel_blocks = dst.channels.div_ceil(8).next_power_of_two().min(8) as u32;
        let large = Self { position_blocks: 4, channel_blocks, channel_warps: if dst.channels > 64 { 2 } else { 1 } };
        if large.count(dst) >= out.target.cores.into() {
            return large;
        }
        let channel_warps = if dst.channels > 32 { 2 } else { 1 };
        Self { position_blocks: 2, channel_blocks: channel_blocks.min(4), channel_warps }
    }

    fn channels(self) -> u64 {
        (8 * self.channel_blocks * self.channel_warps).into()
    }

    fn count(self, dst: &Image) -> u64 {
        let positions = 16 * self.position_blocks * (THREADS / 32 / self.channel_warps);
        dst.channels.div_ceil(self.channels()) * (dst.pixels() * dst.count).div_ceil(positions.into())
    }
}

/// Runs `pack_channels.comp`, which says what the arguments mean.
fn pack(
    image: &Image,
    padding: [u32; 3],
    padded: [u64; 3],
    slice_pixels: u64,
    dst_strides: [u64; 3],
    dst: Region,
    out: &mut Emitter,
) -> Result<(), Declined> {
    let slices = image.channels.div_ceil(SLICE_CHANNELS);
    let items = padded.iter().product::<u64>() * slices * image.count;
    ensure_divisible(items)?;
    let arguments = image.input(Arguments::new()).writes(dst).uints(padding.map(u64::from));
    let arguments =
        arguments.uints(padded.into_iter().chain([slices]).flat_map(divisor)).uints(dst_strides).uint(items);
    let kernel =
        Kernel::new(Shader::PackChannels, THREADS).with_all([image.tensor.dtype as u64, SLICE_CHANNELS / slice_pixels]);
    out.dispatch(kernel, items.div_ceil(THREADS.into()), arguments)
}
