//! A logical device, and ownership of the objects made on it.

use std::sync::{Arc, OnceLock};

use ash::{khr, vk};

use super::adapter::Physical;
use super::capabilities::FeatureChain;
use super::{Adapter, During};
use crate::error::{Error, Result};
use crate::settings::Settings;

pub struct Device {
    pub adapter: Adapter,
    pub settings: Settings,
    pub(super) raw: ash::Device,
    pub(super) queue_family: u32,
    pub(super) timestamp_bits: u32,
    /// Only while profiling, since asking for statistics can bypass the driver's shader cache.
    pub(super) statistics: Option<khr::pipeline_executable_properties::Device>,
    loss: OnceLock<Error>,
}

impl Device {
    pub fn open(adapter: &Adapter, settings: &Settings) -> Result<Arc<Self>> {
        let unusable = |reason: &str| Error::Unusable { device: adapter.name.clone(), reason: reason.into() };
        if let Some(reason) = &adapter.unusable {
            return Err(unusable(reason));
        }
        let Physical { instance, raw: physical, .. } = &*adapter.0;
        // SAFETY: the device is the instance's.
        let families = unsafe { instance.raw.get_physical_device_queue_family_properties(*physical) };
        // Work on a graphics queue holds up the desktop.
        let (queue_family, family) = (0..)
            .zip(families)
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS) != settings.graphics_queue)
            .ok_or_else(|| unusable("it has no compute queue"))?;

        let capabilities = &adapter.capabilities;
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family).queue_priorities(&[1.0])];
        let extensions: Vec<_> = capabilities.extensions.wanted().map(|name| name.as_ptr()).collect();
        let mut chain = FeatureChain::enabling(capabilities.features);
        let mut features = chain.link(&capabilities.extensions);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut features);
        // SAFETY: `info` asks only for what the device reported.
        let raw = unsafe { instance.raw.create_device(*physical, &info, None) }.during("vkCreateDevice")?;

        let statistics = (capabilities.features.pipeline_statistics && settings.profile.is_some())
            .then(|| khr::pipeline_executable_properties::Device::new(&instance.raw, &raw));
        Ok(Arc::new(Self {
            adapter: adapter.clone(),
            settings: settings.clone(),
            raw,
            queue_family,
            timestamp_bits: family.timestamp_valid_bits,
            statistics,
            loss: OnceLock::new(),
        }))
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

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object holds its device, so none is left, and the queue drained when it was dropped.
        unsafe { self.raw.destroy_device(None) }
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
