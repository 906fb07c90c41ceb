//! IM2COL and IM2COL_3D.

use std::ops::Range;

use super::{Image, ensure_modest, window_words};
use crate::graph::{Node, Tensor, Unfold, Window};
use crate::kernel::{Arguments, Cost, Kernel, Shader};
use crate::ops::divisor::{divisor, ensure_divisible};
use crate::ops::{Declined, Emitter, ensure, ensure_plain, ensure_shapes};

const THREADS: u32 = 128;
const STRIP: u32 = 8;

pub fn emit(node: &Node, unfold: Unfold, out: &mut Emitter) -> Result<(), Declined> {
    let (src, dst) = (node.source(1).ok_or(Declined("a source is missing"))?, &node.dst);
    let image = Image::new(src, unfold.dimensions, unfold.volume_channels.into())?;
    let [_, x, y, z] = dst.shape;
    let positions = match unfold.dimensions {
        1 => [x, 1, 1],
        2 => [x, y, 1],
        _ => [x, y, z / image.count],
    };
    let patches = Patches { image, window: unfold.window, taps: unfold.taps.map(u64::from), positions };
    ensure_modest(window_words(unfold.window).chain(patches.taps))?;
    ensure_shapes(
        patches.taps.iter().try_fold(image.channels, |size, &taps| size.checked_mul(taps)) == Some(dst.shape[0]),
    )?;
    ensure_shapes(patches.lines() == y * z)?;
    ensure(dst.dtype.is_float() && dst.is_contiguous(), "its result is not of contiguous floats")?;
    ensure_plain(dst)?;
    patches.unfold(0..patches.lines(), dst, out)
}

/// What a window covers at each of its positions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patches {
    pub image: Image,
    pub window: Window,
    pub taps: [u64; 3],
    pub positions: [u64; 3],
}

impl Patches {
    /// The values in a patch.
    pub fn size(&self) -> u64 {
        self.taps.iter().product::<u64>() * self.image.channels
    }

    /// The lines of positions along x, in all images.
    pub fn lines(&self) -> u64 {
        self.positions[1] * self.positions[2] * self.image.count
    }

    /// Writes the patches of some lines one after another.
    pub fn unfold(&self, lines: Range<u64>, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
        let [width, height, depth] = self.positions;
        let strips = width.div_ceil(STRIP.into());
        let items = self.size() * strips * (lines.end - lines.start);
        ensure_divisible(items.max(lines.end).max(dst.rows()))?;
        let extents = [self.size()].into_iter().chain(self.taps).chain([strips, height, depth]);
        let arguments = self.image.input(Arguments::new()).writes(dst.region()).uints(window_words(self.window));
        let arguments = arguments.uints(extents.flat_map(divisor)).uints([width, lines.start, items]);
        let kernel = Kernel::new(Shader::Unfold, THREADS).with(dst.dtype as u32).with(self.image.tensor.dtype as u32);
        let cost = Cost { bytes: dst.region().bytes, flops: 0 };
        out.dispatch_costing(cost, kernel.with(STRIP), items.div_ceil(THREADS.into()), arguments)
    }
}
