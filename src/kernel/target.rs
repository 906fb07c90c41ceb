//! The facts about a device that decide which kernels run on it.

use super::codebooks;
use crate::graph::{DType, Region};

/// The matrix units that kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrices {
    None,
    /// Cooperative f16 matrices with f32 sums, of this shape, whose elements lie we know not where.
    Opaque {
        m: u32,
        n: u32,
        k: u32,
    },
    /// Cooperative 16 x 8 x 16 matrices that lie in a subgroup's registers as `shaders/lib/fragments.glsl` says, so
    /// that operands can be decoded straight into them.
    Fragments,
    /// The same kernels on slow plain arithmetic, so that tests can run them on any device.
    EmulatedFragments,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The width at which every pipeline runs.
    pub subgroup_size: u32,
    pub max_threads: u32,
    pub shared_bytes: u32,
    /// Streaming multiprocessors or their like: how many large workgroups run at once.
    pub cores: u32,
    /// How often an invocation may go round its loops, all together.
    pub max_rounds: u64,
    pub integer_dot: bool,
    pub matrices: Matrices,
    /// Whether fragments may hold bf16 as well as f16.
    pub bfloat_fragments: bool,
    /// The length of a tick, if shaders can read a clock.
    pub clock_nanoseconds: Option<f32>,
    /// Whether neighbouring ops may share a kernel.
    pub fusion: bool,
    /// Whether every workgroup of a dispatch starts before any of a later one, so that the later may wait for it.
    pub handover: bool,
    /// Zeroed words with which workgroups count their arrivals. Every kernel leaves them zero again.
    pub counters: Region,
    /// Holds [`codebooks::bytes`].
    pub codebooks: Region,
}

impl Target {
    pub const COUNTER_BYTES: u64 = 1 << 18;

    pub fn codebook(&self, dtype: DType) -> Option<Region> {
        codebooks::region_for(dtype, self.codebooks)
    }

    /// Aligned to its size.
    pub fn zeros(&self) -> Region {
        Region { bytes: codebooks::ZERO_BYTES, ..self.codebooks }
    }

    /// Whether its fragments are plain arithmetic.
    pub fn emulates(&self) -> bool {
        self.matrices == Matrices::EmulatedFragments
    }

    pub fn has_fragments(&self) -> bool {
        matches!(self.matrices, Matrices::Fragments | Matrices::EmulatedFragments)
    }
}
