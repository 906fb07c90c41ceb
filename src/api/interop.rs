//! Working beside the caller's own Vulkan code: on its device, or on our handles.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::ptr::{self, NonNull};

use ash::vk::{self, Handle};

use super::range::RangeInfo;
use super::{State, call, invalid, not_null};
use crate::error::Result;
use crate::vulkan::{Adapter, Descriptor, Handles, Requirements};

pub enum VkBuffer {}
pub enum VkDevice {}
pub enum VkDeviceCreateInfo {}
pub enum VkImage {}
pub enum VkImageView {}
pub enum VkInstance {}
pub enum VkPhysicalDevice {}
pub enum VkQueue {}

thread_local! {
    static REQUIREMENTS: RefCell<Requirements> = RefCell::default();
}

/// A Vulkan device, and the queue of it that the library uses.
#[repr(C)]
pub struct HandlesInfo {
    pub instance: *mut VkInstance,
    pub physical_device: *mut VkPhysicalDevice,
    pub device: *mut VkDevice,
    pub queue: *mut VkQueue,
    pub queue_family: u32,
}

/// What to put in a `VkDeviceCreateInfo`, for all the speed that the library can get from the device.
#[repr(C)]
pub struct RequirementsInfo {
    /// For `ppEnabledExtensionNames`.
    pub extensions: *const *const c_char,
    pub extension_count: u32,
    /// For `pNext`: a `VkPhysicalDeviceFeatures2` and its chain, in which the caller may turn on more.
    pub features: *mut c_void,
}

/// The Vulkan objects behind a range. Those of a buffer are zero for an image, and the other way round.
#[repr(C)]
pub struct ObjectsInfo {
    /// For storage, transfers and addresses.
    pub buffer: *mut VkBuffer,
    /// Of the range, in `buffer`.
    pub offset: u64,
    /// Of the range, for shaders.
    pub address: u64,
    /// For storage, transfers and, if its format allows, sampling. It must be left in `VK_IMAGE_LAYOUT_GENERAL`.
    pub image: *mut VkImage,
    pub view: *mut VkImageView,
}

fn handle<H: Handle, T>(name: &str, pointer: *mut T) -> Result<H> {
    Ok(H::from_raw(not_null(name, NonNull::new(pointer))?.as_ptr().expose_provenance() as u64))
}

fn pointer<T>(handle: impl Handle) -> *mut T {
    ptr::with_exposed_provenance_mut(handle.as_raw() as usize)
}

/// Runs the body of the function `name`, and stores its result through the argument of that name.
unsafe fn give<T>(name: &str, (argument, out): (&str, *mut T), body: impl FnOnce(&State) -> Result<T>) -> bool {
    let store = |state: &mut State| {
        let out = not_null(argument, NonNull::new(out))?;
        // SAFETY: the caller passes null or room for the result.
        body(state).map(|result| unsafe { out.write(result) })
    };
    call(name, store).is_some()
}

/// Says what to create a device with, for `ggml_vk_adopt_device`. Fails if the library cannot use the physical device.
/// The instance must have an `apiVersion` of 1.2 or later.
///
/// The library owns what `*requirements` points to, which is valid until this thread calls this again or ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_get_requirements(
    instance: *mut VkInstance,
    physical_device: *mut VkPhysicalDevice,
    requirements: *mut RequirementsInfo,
) -> bool {
    let describe = |_: &State| {
        // SAFETY: the caller passes null or live handles.
        let adapter =
            unsafe { Adapter::borrowed(handle("instance", instance)?, handle("physical_device", physical_device)?) }?;
        Ok(REQUIREMENTS.with_borrow_mut(|kept| {
            let (extensions, features) = kept.of(&adapter);
            RequirementsInfo { extensions: extensions.as_ptr(), extension_count: extensions.len() as u32, features }
        }))
    };
    // SAFETY: the caller passes null or room for the struct.
    unsafe { give("ggml_vk_get_requirements", ("requirements", requirements), describe) }
}

/// Like `ggml_vk_init_device`, on the caller's own device. `created_with` is what `vkCreateDevice` was given: the
/// library uses only what that turned on, and fails if something that it needs is off. The instance must have an
/// `apiVersion` of 1.2 or later, and the queue must be able to compute.
///
/// The library never destroys these handles, which must stay valid until `ggml_vk_free_device`. It submits to the
/// queue only during calls, so no other thread may use the queue while any call is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_adopt_device(
    handles: *const HandlesInfo,
    created_with: *const VkDeviceCreateInfo,
) -> bool {
    let adopt = |state: &mut State| {
        // SAFETY: the caller passes null or these structs.
        let (given, info) = unsafe { (handles.as_ref(), created_with.cast::<vk::DeviceCreateInfo>().as_ref()) };
        let (given, info) = (not_null("handles", given)?, not_null("created_with", info)?);
        let handles = Handles {
            instance: handle("instance", given.instance)?,
            physical_device: handle("physical_device", given.physical_device)?,
            device: handle("device", given.device)?,
            queue: handle("queue", given.queue)?,
            queue_family: given.queue_family,
        };
        let made = state.device.as_ref().map(|open| open.engine.device()).filter(|open| !open.adapter.is_adopted());
        if made.is_some_and(|made| made.handles().instance == handles.instance) {
            return Err(invalid("the instance is the library's own, and goes with the open device"));
        }
        // SAFETY: the caller vouches for the handles, and keeps them until the device is closed.
        state.adopt(&unsafe { Adapter::adopted(handles, info) }?)
    };
    call("ggml_vk_adopt_device", adopt).is_some()
}

/// Gives the handles of the open device, which are valid until it is closed. No other thread may use the queue while
/// any call is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_get_handles(handles: *mut HandlesInfo) -> bool {
    let describe = |state: &State| {
        let Handles { instance, physical_device, device, queue, queue_family } =
            state.device()?.engine.device().handles();
        let (instance, physical_device) = (pointer(instance), pointer(physical_device));
        Ok(HandlesInfo { instance, physical_device, device: pointer(device), queue: pointer(queue), queue_family })
    };
    // SAFETY: the caller passes null or room for the struct.
    unsafe { give("ggml_vk_get_handles", ("handles", handles), describe) }
}

/// Gives the objects behind `range`, which are valid until its memory or the device is freed, and waits for all work
/// on the device. From now on, weights that overlap the range stay in ggml's layout, which may be slower.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_vk_get_objects(range: RangeInfo, objects: *mut ObjectsInfo) -> bool {
    let describe = |state: &State| {
        let operand = state.operand(range)?;
        state.device()?.engine.share(operand.region())?;
        let ((buffer, offset), (image, view)) = match operand.descriptor() {
            Descriptor::Bytes { buffer, offset, .. } => (buffer.handle_at(offset), Default::default()),
            Descriptor::Image(image) => (Default::default(), image.handles()),
        };
        let (buffer, image, view) = (pointer(buffer), pointer(image), pointer(view));
        Ok(ObjectsInfo { buffer, offset, address: operand.region().address, image, view })
    };
    // SAFETY: the caller passes null or room for the struct.
    unsafe { give("ggml_vk_get_objects", ("objects", objects), describe) }
}
