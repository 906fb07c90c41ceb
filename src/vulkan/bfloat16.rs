//! `VK_KHR_shader_bfloat16`, which is newer than ash.

use std::ffi::{CStr, c_void};

use ash::vk;

pub const NAME: &CStr = c"VK_KHR_shader_bfloat16";
pub const COMPONENT_TYPE: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    pub scalars: vk::Bool32,
    dot_products: vk::Bool32,
    pub matrices: vk::Bool32,
}

impl Default for Features {
    fn default() -> Self {
        let s_type = <Self as vk::TaggedStructure>::STRUCTURE_TYPE;
        Self { s_type, p_next: std::ptr::null_mut(), scalars: vk::FALSE, dot_products: vk::FALSE, matrices: vk::FALSE }
    }
}

// SAFETY: it starts with this type and the next link, like any struct of a chain.
unsafe impl vk::TaggedStructure for Features {
    const STRUCTURE_TYPE: vk::StructureType = vk::StructureType::from_raw(1_000_141_000);
}

// SAFETY: the extension says so.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}

// SAFETY: like ash's own structs, it holds a link that only Vulkan's calls follow.
unsafe impl Send for Features {}
