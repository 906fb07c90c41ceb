//! SLEEP, with which tests of schedulers hold a tensor back.

use super::{Declined, Emitter, ensure};
use crate::graph::Node;
use crate::kernel::{Arguments, Kernel, Shader};

/// A sleep cannot be divided among submissions, so it must end well before a watchdog would.
const MAX_MICROSECONDS: u32 = 500_000;

pub fn emit(node: &Node, microseconds: u32, out: &mut Emitter) -> Result<(), Declined> {
    let tick = out.target.clock_nanoseconds.ok_or(Declined("the device's shaders have no clock"))?;
    ensure(microseconds <= MAX_MICROSECONDS, "it would outlast the GPU's watchdog")?;
    ensure(node.source(0).is_some_and(|source| source.region() == node.dst.region()), "it is not in place")?;
    let ticks = (f64::from(microseconds) * 1e3 / f64::from(tick)).ceil() as u64;
    let arguments = Arguments::new().writes(node.dst.region()).uint(ticks);
    out.dispatch(Kernel::new(Shader::Sleep, out.target.subgroup_size), 1, arguments)
}
