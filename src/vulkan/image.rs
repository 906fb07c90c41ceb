//! Two-dimensional storage images, for callers' kernels. Once initialised, each stays in the general layout.

use std::fmt;
use std::sync::Arc;

use ash::vk::{self, Format as F};

use super::buffer::Memory;
use super::device::Owned;
use super::{Buffer, Device, During, Purpose, Recorder};
use crate::error::{Error, Result};

/// In GLSL's spelling, as are the elements.
const CHANNELS: [&str; 3] = ["r", "rg", "rgba"];
/// Each with its bytes, and its format for each of [`CHANNELS`].
const ELEMENTS: [(&str, u64, [F; 3]); 12] = [
    ("8", 1, [F::R8_UNORM, F::R8G8_UNORM, F::R8G8B8A8_UNORM]),
    ("8_snorm", 1, [F::R8_SNORM, F::R8G8_SNORM, F::R8G8B8A8_SNORM]),
    ("8ui", 1, [F::R8_UINT, F::R8G8_UINT, F::R8G8B8A8_UINT]),
    ("8i", 1, [F::R8_SINT, F::R8G8_SINT, F::R8G8B8A8_SINT]),
    ("16", 2, [F::R16_UNORM, F::R16G16_UNORM, F::R16G16B16A16_UNORM]),
    ("16_snorm", 2, [F::R16_SNORM, F::R16G16_SNORM, F::R16G16B16A16_SNORM]),
    ("16ui", 2, [F::R16_UINT, F::R16G16_UINT, F::R16G16B16A16_UINT]),
    ("16i", 2, [F::R16_SINT, F::R16G16_SINT, F::R16G16B16A16_SINT]),
    ("16f", 2, [F::R16_SFLOAT, F::R16G16_SFLOAT, F::R16G16B16A16_SFLOAT]),
    ("32ui", 4, [F::R32_UINT, F::R32G32_UINT, F::R32G32B32A32_UINT]),
    ("32i", 4, [F::R32_SINT, F::R32G32_SINT, F::R32G32B32A32_SINT]),
    ("32f", 4, [F::R32_SFLOAT, F::R32G32_SFLOAT, F::R32G32B32A32_SFLOAT]),
];

const COLOUR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;
const LAYER: vk::ImageSubresourceLayers =
    vk::ImageSubresourceLayers { aspect_mask: COLOUR, mip_level: 0, base_array_layer: 0, layer_count: 1 };
const WHOLE: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: COLOUR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};
pub(super) const LAYOUT: vk::ImageLayout = vk::ImageLayout::GENERAL;

/// Positions in [`CHANNELS`] and [`ELEMENTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    channels: usize,
    element: usize,
}

impl Format {
    /// By its name in GLSL or in SPIR-V.
    pub fn named(name: &str) -> Result<Self> {
        let plain = |name: &str| name.trim().replace('_', "").to_lowercase();
        let mut all =
            (0..CHANNELS.len()).flat_map(|channels| (0..ELEMENTS.len()).map(move |element| Self { channels, element }));
        all.find(|format| plain(&format.to_string()) == plain(name)).ok_or_else(|| {
            let (channels, elements) = (CHANNELS.join(", "), ELEMENTS.map(|(name, ..)| name).join(", "));
            Error::Invalid(format!("the image format {name:?} is not one of {channels} followed by one of {elements}"))
        })
    }

    pub fn pixel_bytes(self) -> u64 {
        ELEMENTS[self.element].1 * CHANNELS[self.channels].len() as u64
    }

    fn raw(self) -> F {
        ELEMENTS[self.element].2[self.channels]
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", CHANNELS[self.channels], ELEMENTS[self.element].0)
    }
}

pub struct Image {
    view: Owned<vk::ImageView>,
    image: Owned<vk::Image>,
    _memory: Memory,
    extent: vk::Extent3D,
    pub format: Format,
}

impl Image {
    /// [`Recorder::initialise`] must run before any other use.
    pub fn new(device: &Arc<Device>, width: u32, height: u32, format: Format) -> Result<Self> {
        let (adapter, most) = (&device.adapter, device.adapter.limits.max_image_dimension2_d);
        if ![width, height].iter().all(|side| (1..=most).contains(side)) {
            return Err(Error::Invalid(format!("an image's sides must be 1 to {most}, not {width} and {height}")));
        }
        let bytes = u64::from(width) * u64::from(height) * format.pixel_bytes();
        let limit = adapter.max_allocation(&device.settings);
        if bytes > limit {
            return Err(Error::TooLarge { bytes, limit });
        }
        // SAFETY: the device is the instance's.
        let support =
            unsafe { adapter.0.instance.raw.get_physical_device_format_properties(adapter.0.raw, format.raw()) };
        if !support.optimal_tiling_features.contains(vk::FormatFeatureFlags::STORAGE_IMAGE) {
            return Err(Error::Invalid(format!("{} has no storage images of format {format}", adapter.name)));
        }

        type Usage = vk::ImageUsageFlags;
        let mut usage = Usage::STORAGE | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        // For a renderer that shows the result.
        if support.optimal_tiling_features.contains(vk::FormatFeatureFlags::SAMPLED_IMAGE) {
            usage |= Usage::SAMPLED;
        }
        let extent = vk::Extent3D { width, height, depth: 1 };
        let info = vk::ImageCreateInfo::default().image_type(vk::ImageType::TYPE_2D).format(format.raw());
        let info = info.extent(extent).mip_levels(1).array_layers(1).samples(vk::SampleCountFlags::TYPE_1).usage(usage);
        // SAFETY: the device has this format at this size.
        let raw = unsafe { device.raw.create_image(&info, None) }.during("vkCreateImage")?;
        let image = device.own(raw, ash::Device::destroy_image);

        // SAFETY: the image is alive.
        let needs = unsafe { device.raw.get_image_memory_requirements(raw) };
        let memory = Memory::allocate(device, needs, Purpose::Device)?;
        let memory = memory.ok_or(Error::OutOfMemory { bytes, memory: "device" })?;
        // SAFETY: the memory meets the image's requirements, and neither is bound yet.
        unsafe { device.raw.bind_image_memory(raw, memory.owned.raw, 0) }.during("vkBindImageMemory")?;

        let info = vk::ImageViewCreateInfo::default().image(raw).view_type(vk::ImageViewType::TYPE_2D);
        // SAFETY: the view is of the whole image, as it is.
        let view = unsafe { device.raw.create_image_view(&info.format(format.raw()).subresource_range(WHOLE), None) };
        let view = device.own(view.during("vkCreateImageView")?, ash::Device::destroy_image_view);
        Ok(Self { view, image, _memory: memory, extent, format })
    }

    pub fn sides(&self) -> [u32; 2] {
        [self.extent.width, self.extent.height]
    }

    /// Of its pixels, row after row without gaps.
    pub fn bytes(&self) -> u64 {
        u64::from(self.extent.width) * u64::from(self.extent.height) * self.format.pixel_bytes()
    }

    pub fn handles(&self) -> (vk::Image, vk::ImageView) {
        (self.image.raw, self.view.raw)
    }

    fn packed_in(&self, buffer: &Buffer, offset: u64) -> [vk::BufferImageCopy; 1] {
        assert!(offset + self.bytes() <= buffer.bytes(), "the pixels lie in the buffer");
        let region = vk::BufferImageCopy::default().buffer_offset(buffer.start + offset);
        [region.image_subresource(LAYER).image_extent(self.extent)]
    }
}

/// An offset into a buffer must be a whole number of pixels.
impl Recorder<'_> {
    pub fn initialise(&mut self, image: &Image) {
        let change = vk::ImageMemoryBarrier::default()
            .image(image.image.raw)
            .subresource_range(WHOLE)
            .new_layout(LAYOUT)
            .dst_access_mask(vk::AccessFlags::TRANSFER_WRITE);
        let (before, after) = (vk::PipelineStageFlags::TOP_OF_PIPE, vk::PipelineStageFlags::TRANSFER);
        // SAFETY: nothing has used the image yet.
        unsafe {
            self.device.cmd_pipeline_barrier(self.raw, before, after, Default::default(), &[], &[], &[change]);
            self.device.cmd_clear_color_image(self.raw, image.image.raw, LAYOUT, &Default::default(), &[WHOLE]);
        }
    }

    pub fn copy_to_image(&mut self, from: &Buffer, offset: u64, to: &Image) {
        let region = to.packed_in(from, offset);
        // SAFETY: the range was just checked.
        unsafe { self.device.cmd_copy_buffer_to_image(self.raw, from.buffer.raw, to.image.raw, LAYOUT, &region) }
    }

    pub fn copy_from_image(&mut self, from: &Image, to: &Buffer, offset: u64) {
        let region = from.packed_in(to, offset);
        // SAFETY: the range was just checked.
        unsafe { self.device.cmd_copy_image_to_buffer(self.raw, from.image.raw, LAYOUT, to.buffer.raw, &region) }
    }

    pub fn copy_image(&mut self, from: &Image, to: &Image) {
        assert!(from.extent == to.extent && from.bytes() == to.bytes(), "the images have one shape");
        let region = vk::ImageCopy::default().src_subresource(LAYER).dst_subresource(LAYER).extent(to.extent);
        // SAFETY: the shapes were just checked.
        unsafe { self.device.cmd_copy_image(self.raw, from.image.raw, LAYOUT, to.image.raw, LAYOUT, &[region]) }
    }
}
