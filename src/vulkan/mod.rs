//! The driver, behind types that free what they own. Nothing here knows of ggml.
//!
//! Shaders reach memory by raw address, so two duties stay with the caller: to dispatch only on memory that is
//! alive, and to keep every object alive until the submissions that use it have finished.

mod adapter;
mod adopt;
mod bfloat16;
mod buffer;
mod capabilities;
mod commands;
mod device;
mod heaps;
mod image;
mod instance;
mod interface;
mod leaving;
mod pipeline;
mod program;
mod queue;
mod selection;
mod timestamps;

use ash::prelude::VkResult;

pub use adapter::{Adapter, Facts, Kind, Memory};
pub use adopt::{Handles, Requirements};
pub use buffer::Buffer;
pub use capabilities::{Capabilities, MatrixShape};
pub use commands::{Barrier, Commands, Recorder};
pub use device::Device;
pub use heaps::Purpose;
pub use image::{Format, Image};
pub use instance::load;
pub use interface::{Binding, Interface};
pub use pipeline::{Pipeline, PipelineLayout, PipelineSource};
pub use program::{Bindings, Descriptor, Program};
pub use queue::{Queue, Ticket, Timeline};
pub use selection::{distinct, visible};
pub use timestamps::Timestamps;

use crate::error::{Error, Result};

trait During<T> {
    /// Names the call that a failure came from.
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for VkResult<T> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|result| Error::Driver { call, result })
    }
}

/// A fixed-size string that the driver filled.
fn text(characters: &[std::ffi::c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(characters);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
