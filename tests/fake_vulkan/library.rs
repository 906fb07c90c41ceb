//! The fake loader as a shared library, for tests in C: `cargo build --release --example fake_vulkan`.
//!
//! Put it first on the library path as `libvulkan.so.1`, with the real one's path in `REAL_VULKAN_LOADER`.

#[path = "mod.rs"]
mod fake_vulkan;

use std::ffi::c_char;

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

/// From now on, lists this many different discrete cards that are all called "Twin".
#[unsafe(no_mangle)]
pub extern "C" fn fake_vulkan_list_twins(count: u8) {
    world().cards = (0..count).map(|uuid| Card::discrete(c"Twin", uuid)).collect();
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
