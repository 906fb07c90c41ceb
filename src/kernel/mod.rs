//! What the planner and the engine agree on: kernels, their dispatches, and the device that they are chosen for.

mod arguments;
pub mod codebooks;
mod target;

use arrayvec::ArrayVec;

pub use arguments::{Access, Arguments, HEADER_BYTES, MAX_PUSH_BYTES};
pub use target::{Matrices, Target};

use crate::graph::DType;

// `enum Shader`, with a variant for each `shaders/**/*.comp`.
include!(concat!(env!("OUT_DIR"), "/shaders.rs"));

impl Shader {
    /// False for a format that the shader was not compiled for.
    pub fn exists(self) -> bool {
        self.compiled().is_some()
    }

    pub fn name(self) -> &'static str {
        self.compiled().map_or("unknown", |(name, _)| name)
    }

    pub fn spirv(self, passing: Passing) -> Option<&'static [u8]> {
        self.compiled().map(|(_, modules)| modules[passing as usize])
    }
}

/// How a dispatch's arguments reach its shader. Every shader is compiled for both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// As push constants, after the header. Needs [`MAX_PUSH_BYTES`] of them.
    Pushed,
    /// In memory aligned to 16 bytes, whose address is pushed after the header.
    Indirect,
}

/// A pipeline's identity. Specialisation constant 0 is `threads`, 1 the subgroup size, and `constants` follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub shader: Shader,
    pub threads: u32,
    pub constants: ArrayVec<u32, 28>,
}

impl Kernel {
    pub fn new(shader: Shader, threads: u32) -> Self {
        Self { shader, threads, constants: ArrayVec::new() }
    }

    /// Appends a specialisation constant.
    pub fn with(mut self, constant: impl Into<u32>) -> Self {
        self.constants.push(constant.into());
        self
    }

    /// Appends several that the op knows to be small.
    pub fn with_all(mut self, constants: impl IntoIterator<Item = u64>) -> Self {
        constants.into_iter().for_each(|constant| self.constants.push(constant as u32));
        self
    }
}

/// The work in a dispatch, for sizing submissions and for the profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub bytes: u64,
    pub flops: u64,
}

/// A kernel run over a line of workgroups. None waits for another, so the engine may launch them in several parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    pub kernel: Kernel,
    pub groups: u32,
    pub arguments: Arguments,
    pub cost: Cost,
}
