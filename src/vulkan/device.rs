//! A logical device, and ownership of the objects made on it.

use std::sync::{Arc, OnceLock};

use ash::{khr, vk};

use super::adapter::Physical;
use super::{Adapter, During, Handles, Requirements};
use crate::error::{Error, Result};
use crate::settings::Settings;

pub struct Device {
    pub adapter: Adapter,
    pub settings: Settings,
    pub(super) raw: ash::Device,
    pub(super) queue: vk::Queue,
    pub(super) queue_family: u32,
    pub(super) timestamp_bits: u32,
    pub(super) pipeline_cache: vk::PipelineCache,
    /// Only while profiling, since asking for statistics can bypass the driver's shader cache.
    pub(super) statistics: Option<khr::pipeline_executable_properties::Device>,
    loss: OnceLock<Error>,
}

impl Device {
    pub fn open(adapter: &Adapter, settings: &Settings) -> Result<Arc<Self>> {
        adapter.ensure_usable()?;
        let Physical { instance, raw: physical, adopted, .. } = &*adapter.0;
        // SAFETY: the device is the instance's.
        let families = unsafe { instance.raw.get_physical_device_queue_family_properties(*physical) };
        // Work on a graphics queue holds up the desktop.
        let (queue_family, family) = (0..)
            .zip(families)
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .filter(|&(index, _)| adopted.is_none_or(|adopted| adopted.queue_family == index))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS) != settings.graphics_queue)
            .ok_or_else(|| adapter.refusal("it has no compute queue"))?;
        let (raw, queue) = match adopted {
            // SAFETY: whoever made the adapter vouched for the device.
            Some(adopted) => (unsafe { ash::Device::load(instance.raw.fp_v1_0(), adopted.device) }, adopted.queue),
            None => create(adapter, queue_family)?,
        };

        let statistics = (adapter.capabilities.features.pipeline_statistics && settings.profile.is_some())
            .then(|| khr::pipeline_executable_properties::Device::new(&instance.raw, &raw));
        let mut device = Self {
            adapter: adapter.clone(),
            settings: settings.clone(),
            raw,
            queue,
            queue_family,
            timestamp_bits: family.timestamp_valid_bits,
            pipeline_cache: vk::PipelineCache::null(),
            statistics,
            loss: OnceLock::new(),
        };
        // SAFETY: an empty cache has no preconditions.
        let cache = unsafe { device.raw.create_pipeline_cache(&vk::PipelineCacheCreateInfo::default(), None) };
        device.pipeline_cache = cache.during("vkCreatePipelineCache")?;
        Ok(Arc::new(device))
    }

    pub fn handles(&self) -> Handles {
        Handles {
            instance: self.adapter.0.instance.raw.handle(),
            physical_device: self.adapter.0.raw,
            device: self.raw.handle(),
            queue: self.queue,
            queue_family: self.queue_family,
        }
    }

    /// Fails if the device has been lost.
    pub fn check(&self) -> Result<()> {
        self.loss.get().map_or(Ok(()), |loss| Err(loss.clone()))
    }

    /// Gives the device up for good. Only the first cause is kept and logged.
    pub fn lose(&self, cause: Error) -> Error {
        let first = || {
            let loss = Error::Lost { device: self.adapter.name.clone(), cause: cause.to_string() };
            log::error!("{loss}");
            loss
        };
        self.loss.get_or_init(first).clone()
    }

    /// Takes charge of a newly made object, which `destroy` frees.
    pub(super) fn own<H: Copy>(self: &Arc<Self>, raw: H, destroy: Destroy<H>) -> Owned<H> {
        Owned { device: self.clone(), raw, destroy }
    }
}

fn create(adapter: &Adapter, queue_family: u32) -> Result<(ash::Device, vk::Queue)> {
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family).queue_priorities(&[1.0])];
    let mut requirements = Requirements::default();
    let (extensions, features) = requirements.of(adapter);
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(extensions);
    let info = vk::DeviceCreateInfo { p_next: features, ..info };
    // SAFETY: `info` asks only for what the device reported, and for this queue.
    unsafe {
        let raw = adapter.0.instance.raw.create_device(adapter.0.raw, &info, None).during("vkCreateDevice")?;
        let queue = raw.get_device_queue(queue_family, 0);
        Ok((raw, queue))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object holds its device, so none is left, and the queue drained when it was dropped.
        unsafe {
            self.raw.destroy_pipeline_cache(self.pipeline_cache, None);
            if !self.adapter.is_adopted() {
                self.raw.destroy_device(None);
            }
        }
    }
}

type Destroy<H> = unsafe fn(&ash::Device, H, Option<&vk::AllocationCallbacks<'_>>);

pub(super) struct Owned<H: Copy> {
    pub device: Arc<Device>,
    pub raw: H,
    destroy: Destroy<H>,
}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and by this module's contract no pending work uses it.
        unsafe { (self.destroy)(&self.device.raw, self.raw, None) }
    }
}
