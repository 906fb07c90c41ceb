//! The fake loader as a shared library, for tests in C: `cargo build --release --example fake_vulkan`.
//!
//! Put it first on the library path as `libvulkan.so.1`, with the real one's path in `REAL_VULKAN_LOADER`.

#[path = "mod.rs"]
mod fake_vulkan;

use std::ffi::{CStr, c_char};

use ash::vk;
use fake_vulkan::{Card, world};

/// # Safety
/// As the Vulkan specification says.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vkGetInstanceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: as the caller vouches.
    unsafe { fake_vulkan::get_instance_proc_addr(instance, name) }
}

/// From now on, lists one more card, of a `VkPhysicalDeviceType`. The first hides the real device.
///
/// # Safety
/// `name` must be a string literal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fake_vulkan_add_card(name: *const c_char, kind: i32, vendor_id: u32, memory_bytes: u64) {
    use vk::MemoryPropertyFlags as Flags;
    let cards = &mut world().cards;
    let cached = Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    cards.push(Card {
        kind: Some(vk::PhysicalDeviceType::from_raw(kind)),
        vendor_id: Some(vendor_id),
        heaps: vec![(memory_bytes, vec![Flags::DEVICE_LOCAL]), (1 << 30, vec![cached])],
        // SAFETY: as the caller vouches.
        ..Card::discrete(unsafe { CStr::from_ptr(name) }, cards.len() as u8)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn fake_vulkan_live_objects() -> i64 {
    world().live_objects
}

/// Of the calls that can fail, makes the nth from now do so; or none, for 0.
#[unsafe(no_mangle)]
pub extern "C" fn fake_vulkan_fail_call(nth: u64) {
    let mut world = world();
    (world.calls_until_failure, world.failed_call) = (nth, None);
}

/// Whether that call has come.
#[unsafe(no_mangle)]
pub extern "C" fn fake_vulkan_has_failed() -> bool {
    world().failed_call.is_some()
}
