//! Devices that the caller made: what they should turn on, and what they did.

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use ash::vk;

use super::Adapter;
use super::capabilities::FeatureChain;
use super::instance::Instance;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Handles {
    pub instance: vk::Instance,
    pub physical_device: vk::PhysicalDevice,
    pub device: vk::Device,
    pub queue: vk::Queue,
    pub queue_family: u32,
}

/// Room for the extensions and the features that a device is best made with.
#[derive(Default)]
pub struct Requirements {
    extensions: Vec<*const c_char>,
    head: vk::PhysicalDeviceFeatures2<'static>,
    chain: FeatureChain<'static>,
}

impl Requirements {
    /// The extensions' names, and a `pNext` chain that is valid until `self` moves or is used again.
    pub fn of(&mut self, adapter: &Adapter) -> (&[*const c_char], *mut c_void) {
        let capabilities = &adapter.capabilities;
        self.extensions = capabilities.extensions.wanted().map(CStr::as_ptr).collect();
        self.chain = FeatureChain::enabling(capabilities.features);
        let vk::PhysicalDeviceFeatures2 { p_next, features, .. } = self.chain.link(&capabilities.extensions);
        self.head = vk::PhysicalDeviceFeatures2 { p_next, features, ..Default::default() };
        (&self.extensions, ptr::from_mut(&mut self.head).cast())
    }
}

/// A caller's device, and what it has turned on.
pub(super) struct Lent<'a> {
    pub handles: Handles,
    pub extensions: Vec<&'a CStr>,
    pub features: FeatureChain<'a>,
}

impl Adapter {
    /// A usable physical device of the caller's instance.
    ///
    /// # Safety
    /// The instance must be of Vulkan 1.2 or later, from the system's loader, and outlive the result.
    pub unsafe fn borrowed(instance: vk::Instance, physical: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: as the caller vouches.
        unsafe { Self::among(instance, physical, None) }
    }

    /// An adapter that opens as the caller's device, and has only the capabilities that this was created with.
    ///
    /// # Safety
    /// As for [`Self::borrowed`]. The handles must belong together, and `info` must be what made the device.
    pub unsafe fn adopted(handles: Handles, info: &vk::DeviceCreateInfo) -> Result<Self> {
        // SAFETY: the driver has accepted `info`, so its pointers are sound.
        unsafe {
            let queues = list(info.p_queue_create_infos, info.queue_create_info_count);
            if !queues.iter().any(|queue| queue.queue_family_index == handles.queue_family) {
                return Err(Error::Invalid(format!("the device has no queue of family {}", handles.queue_family)));
            }
            let names = list(info.pp_enabled_extension_names, info.enabled_extension_count);
            let extensions = names.iter().map(|&name| CStr::from_ptr(name)).collect();
            let lent = Lent { handles, extensions, features: enabled_features(info) };
            Self::among(handles.instance, handles.physical_device, Some(lent))
        }
    }

    unsafe fn among(instance: vk::Instance, physical: vk::PhysicalDevice, lent: Option<Lent>) -> Result<Self> {
        // SAFETY: as the caller vouches.
        let instance = unsafe { Instance::borrowed(instance) }?;
        let index = instance.physical_devices()?.iter().position(|&listed| listed == physical);
        let index = index.ok_or_else(|| Error::Invalid("the physical device is not one of the instance's".into()))?;
        let adapter = Self::new(instance, index, physical, lent);
        adapter.ensure_usable().map(|()| adapter)
    }
}

unsafe fn list<'a, T>(first: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller passes a list as Vulkan does.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count as usize) } }
}

/// Most features can be turned on through their own struct, or through that of the version that took them in.
unsafe fn enabled_features<'a>(info: &vk::DeviceCreateInfo) -> FeatureChain<'a> {
    // SAFETY: the caller passes a sound `info`.
    let core = unsafe { info.p_enabled_features.as_ref() }.copied().unwrap_or_default();
    let mut on = FeatureChain { core, ..FeatureChain::default() };
    macro_rules! take {
        ($($type:ident { $($from:ident => $($to:ident).+),+ })*) => {
            // SAFETY: as above.
            $(if let Some(found) = unsafe { find::<vk::$type>(info) } {
                $(on.$($to).+ = found.$from;)+
            })*
        };
    }
    take! {
        PhysicalDeviceFeatures2 { features => core }
        PhysicalDevice16BitStorageFeatures { storage_buffer16_bit_access => v11.storage_buffer16_bit_access }
        PhysicalDevice8BitStorageFeatures { storage_buffer8_bit_access => v12.storage_buffer8_bit_access }
        PhysicalDeviceBufferDeviceAddressFeatures { buffer_device_address => v12.buffer_device_address }
        PhysicalDeviceScalarBlockLayoutFeatures { scalar_block_layout => v12.scalar_block_layout }
        PhysicalDeviceTimelineSemaphoreFeatures { timeline_semaphore => v12.timeline_semaphore }
        PhysicalDeviceShaderFloat16Int8Features { shader_float16 => v12.shader_float16, shader_int8 => v12.shader_int8 }
        PhysicalDeviceVulkanMemoryModelFeatures {
            vulkan_memory_model => v12.vulkan_memory_model,
            vulkan_memory_model_device_scope => v12.vulkan_memory_model_device_scope
        }
        PhysicalDeviceVulkan13Features {
            shader_integer_dot_product => dot.shader_integer_dot_product,
            subgroup_size_control => subgroup.subgroup_size_control,
            compute_full_subgroups => subgroup.compute_full_subgroups
        }
    }
    // SAFETY: as above.
    unsafe {
        FeatureChain {
            core: on.core,
            v11: find(info).unwrap_or(on.v11),
            v12: find(info).unwrap_or(on.v12),
            dot: find(info).unwrap_or(on.dot),
            subgroup: find(info).unwrap_or(on.subgroup),
            matrix: find(info).unwrap_or_default(),
            bfloat: find(info).unwrap_or_default(),
            clock: find(info).unwrap_or_default(),
            priority: find(info).unwrap_or_default(),
            statistics: find(info).unwrap_or_default(),
        }
    }
}

/// A copy of the struct of this type in the chain of `info`.
unsafe fn find<T: vk::TaggedStructure + Copy>(info: &vk::DeviceCreateInfo) -> Option<T> {
    let mut link = info.p_next.cast::<vk::BaseInStructure>();
    // SAFETY: each link starts with its type and the next link.
    unsafe {
        while link.as_ref()?.s_type != T::STRUCTURE_TYPE {
            link = (*link).p_next;
        }
        Some(link.cast::<T>().read())
    }
}
