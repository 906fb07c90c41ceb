//! Describes an open device to the code that chooses kernels.

use super::{Engine, Placement};
use crate::error::{Error, Result};
use crate::graph::Region;
use crate::kernel::{Arguments, Kernel, Matrices, Shader, Target};
use crate::ops::Emitter;
use crate::plan::Plan;
use crate::vulkan::{Device, MatrixShape};

/// What the fragment kernels are sized for.
const FRAGMENT_SHARED_BYTES: u32 = 48 << 10;
const FRAGMENT_SHAPE: MatrixShape = MatrixShape { m: 16, n: 8, k: 16 };

/// Without matrices and codebooks, which need a working engine.
pub fn describe(device: &Device, counters: Region) -> Target {
    let capabilities = &device.adapter.capabilities;
    Target {
        subgroup_size: capabilities.subgroup_size,
        max_threads: capabilities.max_threads,
        shared_bytes: capabilities.shared_bytes,
        cores: capabilities.cores,
        // Waits and short loops take their share.
        max_rounds: device.adapter.max_rounds().map_or(u64::MAX, |rounds| u64::from(rounds) * 3 / 4),
        integer_dot: capabilities.integer_dot && device.settings.integer_dot,
        matrices: Matrices::None,
        bfloat_fragments: false,
        clock_nanoseconds: capabilities.shader_clock(),
        fusion: device.settings.fusion,
        handover: device.adapter.starts_dispatches_in_order() && device.settings.handover,
        counters,
        codebooks: Region::default(),
    }
}

pub fn best_matrices(engine: &Engine) -> Result<Matrices> {
    if engine.settings().emulate_matrices {
        return Ok(Matrices::EmulatedFragments);
    }
    let shapes = &engine.adapter().capabilities.matrix_shapes;
    let width = engine.target().subgroup_size;
    let usable = shapes.iter().filter(|shape| engine.settings().matrices && divides_evenly(shape, width));
    let largest = usable.max_by_key(|shape| shape.m * shape.n * shape.k);
    let Some(&MatrixShape { m, n, k }) = largest else { return Ok(Matrices::None) };
    let suits = width == 32 && engine.target().shared_bytes >= FRAGMENT_SHARED_BYTES;
    let candidate = engine.settings().fragments && suits && shapes.contains(&FRAGMENT_SHAPE);
    Ok(if candidate && has_known_layout(engine, false)? { Matrices::Fragments } else { Matrices::Opaque { m, n, k } })
}

/// Of an engine whose matrices are chosen.
pub fn has_bfloat_fragments(engine: &Engine) -> Result<bool> {
    // Drivers offer these 16 columns wide only.
    let offered = engine.adapter().capabilities.bfloat_matrix_shapes.contains(&MatrixShape { n: 16, ..FRAGMENT_SHAPE });
    let wanted = engine.settings().bfloat_matrices && engine.target().has_fragments();
    Ok(wanted && (engine.target().emulates() || offered && has_known_layout(engine, true)?))
}

/// Kernels move matrices in pieces of eight halves, and give a subgroup's invocations equal shares of a result's rows,
/// or at least two elements each of its columns.
fn divides_evenly(&MatrixShape { m, n, k }: &MatrixShape, subgroup_size: u32) -> bool {
    [m, n, k].iter().all(|size| [8, 16, 32].contains(size)) && (m.max(n)..=m * n / 2).contains(&subgroup_size)
}

/// Whether a product laid out as `shaders/lib/fragments.glsl` assumes comes out right.
fn has_known_layout(engine: &Engine, bfloat: bool) -> Result<bool> {
    let verdict = engine.allocate(4, Placement::Host)?;
    let mut emitter = Emitter::new(engine.target());
    let kernel = Kernel::new(Shader::FragmentsProbe { bfloat }, 32);
    let probe = emitter.dispatch(kernel, 1, Arguments::new().writes(verdict.region()));
    probe.map_err(|reason| Error::Invalid(format!("cannot try the matrix units: {reason}")))?;
    match engine.run(Plan::schedule(emitter)) {
        Err(Error::Pipeline { .. }) => return Ok(false),
        tried => tried?,
    }
    let mut word = [0; 4];
    engine.read(verdict.address(), &mut word)?;
    Ok(u32::from_ne_bytes(word) == 1)
}
