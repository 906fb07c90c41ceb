//! Describes an open device to the code that chooses kernels.

use super::Engine;
use crate::error::Result;
use crate::graph::Region;
use crate::kernel::{Matrices, Target};
use crate::vulkan::{Device, MatrixShape};

/// Without matrices: [`best_matrices`] needs a working engine.
pub fn describe(device: &Device, counters: Region) -> Target {
    let capabilities = &device.adapter.capabilities;
    Target {
        subgroup_size: capabilities.subgroup_size,
        max_threads: capabilities.max_threads,
        shared_bytes: capabilities.shared_bytes,
        cores: capabilities.cores,
        integer_dot: capabilities.integer_dot && device.settings.integer_dot,
        matrices: Matrices::None,
        fusion: device.settings.fusion,
        counters,
    }
}

pub fn best_matrices(engine: &Engine) -> Result<Matrices> {
    let shapes = &engine.adapter().capabilities.matrix_shapes;
    let largest = shapes.iter().max_by_key(|shape| shape.m * shape.n * shape.k).filter(|_| engine.settings().matrices);
    Ok(largest.map_or(Matrices::None, |&MatrixShape { m, n, k }| Matrices::Opaque { m, n, k }))
}
