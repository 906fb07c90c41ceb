//! Everything that can go wrong, each as one line for the log.

use ash::vk;

use crate::plan::Unsupported;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Vulkan is not available: {0}")]
    NoVulkan(String),
    #[error("{device} cannot be used: {reason}")]
    Unusable { device: String, reason: String },
    #[error("cannot allocate {bytes} bytes at once: the limit is {limit}")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("cannot allocate {bytes} bytes: out of {memory} memory")]
    OutOfMemory { bytes: u64, memory: &'static str },
    /// Work may have been dropped, so nothing on the device can be trusted. Every later call fails the same way.
    #[error("{device} is lost ({cause}); free everything on it and open it again")]
    Lost { device: String, cause: String },
    #[error("{call} failed with {result:?}")]
    Driver { call: &'static str, result: vk::Result },
    #[error("the driver could not compile the kernel {kernel}: {result:?}")]
    Pipeline { kernel: &'static str, result: vk::Result },
    #[error("{bytes} bytes at {address:#x} do not lie inside any buffer")]
    OutOfBounds { address: u64, bytes: u64 },
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    /// The host passed something that makes no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("a kernel waited in vain for the one before it; set GGML_VK_DISABLE_HANDOVER=1")]
    Starved,
}

impl Error {
    /// Whether asking for less might succeed.
    pub fn is_out_of_memory(&self) -> bool {
        match self {
            Self::TooLarge { .. } | Self::OutOfMemory { .. } => true,
            Self::Driver { result, .. } | Self::Pipeline { result, .. } => {
                matches!(*result, vk::Result::ERROR_OUT_OF_HOST_MEMORY | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)
            }
            _ => false,
        }
    }
}
