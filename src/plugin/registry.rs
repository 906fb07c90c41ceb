//! `ggml_backend_reg`: the list of devices.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::sync::atomic::{AtomicI32, Ordering};

use once_cell::sync::Lazy;

use super::abi::{Word, slot};
use super::device::Device;
use crate::boundary::{VERSION, guard};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::settings::Settings;
use crate::vulkan::{self, Adapter};

#[repr(C)]
pub struct Registry {
    api_version: AtomicI32,
    interface: [Word; 4],
    context: Word,
}

pub static REGISTRY: Registry = Registry {
    api_version: AtomicI32::new(0),
    interface: [slot!(get_name), slot!(get_device_count), slot!(get_device), slot!(get_proc_address)],
    context: Word::NULL,
};

impl Registry {
    pub fn for_host(&self, host: &Host) -> &Self {
        self.api_version.store(host.tables.api_version(), Ordering::Relaxed);
        self
    }
}

/// Settings are read at first use, not at load: some hosts set variables in between.
pub fn devices() -> &'static [Device] {
    static DEVICES: Lazy<Vec<Device>> = Lazy::new(|| {
        let settings = Settings::from_env();
        let adapters = Adapter::all().inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
        let visible = vulkan::visible(&adapters, &settings).into_iter().enumerate();
        visible.map(|(index, adapter)| Device::new(index, adapter, settings.clone())).collect()
    });
    &DEVICES
}

pub fn device(index: impl TryInto<usize> + Display + Copy) -> Result<&'static Device> {
    let device = index.try_into().ok().and_then(|index| devices().get(index));
    device.ok_or_else(|| Error::Invalid(format!("there is no device {index}, of {} visible", devices().len())))
}

extern "C" fn get_name(_: &Registry) -> *const c_char {
    c"Vulkan".as_ptr()
}

extern "C" fn get_device_count(_: &Registry) -> usize {
    guard("get_device_count", || Ok(devices().len())).unwrap_or(0)
}

extern "C" fn get_device(_: &Registry, index: usize) -> Option<&'static Device> {
    guard("get_device", || device(index)).ok()
}

unsafe extern "C" fn get_proc_address(_: &Registry, name: *const c_char) -> Word {
    // SAFETY: the host passes a string.
    if unsafe { CStr::from_ptr(name) } == c"ggml_backend_get_features" { slot!(get_features) } else { Word::NULL }
}

/// Names and values for llama.cpp's `system_info` line, which so shows that this is not the stock back end.
extern "C" fn get_features(_: &Registry) -> &'static [[Word; 2]; 2] {
    static FEATURES: [[Word; 2]; 2] =
        [[Word(c"GGML_VK".as_ptr().cast()), Word(VERSION.as_ptr().cast())], [Word::NULL; 2]];
    &FEATURES
}
