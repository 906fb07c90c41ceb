//! Products with few columns, whose time is that of reading the weights.

use super::{Launch, Product, tiles};
use crate::graph::Region;
use crate::kernel::{Shader, Target};
use crate::ops::format::UNIT_VALUES;
use crate::ops::{Declined, Emitter};

/// The most columns that a kernel takes at once.
const MAX_WIDTH: u64 = 8;
/// Beyond this many columns, matrix units are faster.
const MAX_WIDTH_BESIDE_MATRICES: u64 = 2;

const QUANTISED_THREADS: u32 = 512;
const GROUPS_PER_CORE: u64 = 1;
/// The units of a row that an invocation keeps in flight.
const DEPTH: u64 = 2;
const FLOAT_THREADS: u32 = 128;

/// How many columns a workgroup takes, or none if tiles suit the product better.
pub fn width(product: &Product, target: &Target) -> Option<u64> {
    let quantised = product.weights.dtype.is_quantised();
    let mut most = MAX_WIDTH.min(target.subgroup_size.into());
    if quantised {
        most = most.min(product.shared_bytes(target) / shared_bytes_per_column(product));
    }
    if most == 0 || (quantised && product.exact) {
        return None;
    }
    let on_matrices = tiles::uses_fragments(product, target);
    if product.routing.is_some() {
        // Tiles gain only where several columns meet at one expert.
        let experts = product.weights.shape[2];
        return (product.columns() <= if on_matrices { experts / 2 } else { 4 * experts }.max(MAX_WIDTH)).then_some(1);
    }
    let columns = product.columns_per_matrix();
    let few = match (on_matrices, quantised) {
        (true, true) => columns <= MAX_WIDTH_BESIDE_MATRICES.min(most),
        (true, false) => columns <= most / 2,
        (false, _) => columns <= 3 * most || (!quantised && tiles::plain_tile_count(product) < target.cores.into()),
    };
    few.then(|| columns.div_ceil(columns.div_ceil(most)))
}

pub fn launch(product: &mut Product, width: u64, out: &mut Emitter) -> Result<Launch, Declined> {
    if product.weights.dtype.is_quantised() { quantised(product, width, out) } else { float(product, width, out) }
}

/// A run's codes, scale and sum, and for a norm its sum of squares.
fn shared_bytes_per_column(product: &Product) -> u64 {
    4 * product.weights.shape[0].div_ceil(UNIT_VALUES) * if product.norm.is_some() { 28 } else { 24 }
}

fn sets_and_routing(product: &Product, width: u64) -> (u64, Option<(Region, u64)>) {
    match product.routing {
        Some(routing) => (product.columns(), Some((routing.region(), routing.strides[1]))),
        None => (product.column_sets(width), None),
    }
}

fn quantised(product: &mut Product, width: u64, out: &mut Emitter) -> Result<Launch, Declined> {
    product.isolate_activations(true, out)?;
    let target = out.target;
    let threads = QUANTISED_THREADS.min(target.max_threads);
    let units = product.weights.shape[0].div_ceil(UNIT_VALUES);
    let team = team_size(units, width, target.subgroup_size.into());
    let depth = if width > 4 { 1 } else { DEPTH.min(units.div_ceil(team)) };

    // Workgroups stay until their rows are done, so products that run side by side share out the cores.
    let (sets, routing) = sets_and_routing(product, width);
    let share = product.weight_bytes() as f64 / product.stage_bytes.max(product.weight_bytes()) as f64;
    let groups = ((u64::from(target.cores) * GROUPS_PER_CORE) as f64 * share) as u64;
    let parts = (groups / sets).clamp(1, (product.pairs() * team).div_ceil(target.subgroup_size.into()));

    let shader = Shader::QuantisedVectors { format: product.weights.dtype, integer_dot: target.integer_dot };
    let kernel = product.kernel(shader, threads)?.with(product.norm.is_some());
    let kernel = [width, team, product.weights.shape[0] / 16, depth].into_iter().fold(kernel, |k, n| k.with(n as u32));
    Ok(Launch { parts, ..Launch::new(kernel, sets * parts, product.activations, routing) })
}

/// The widest team that leaves few of its members without a unit.
fn team_size(units: u64, width: u64, subgroup: u64) -> u64 {
    let least = width.next_power_of_two().max(4).min(subgroup);
    let mut team = subgroup;
    while team > least && units.next_multiple_of(team) * 7 > units * 8 {
        team /= 2;
    }
    team
}

fn float(product: &mut Product, width: u64, out: &mut Emitter) -> Result<Launch, Declined> {
    product.isolate_activations(product.weights.shape[0].is_multiple_of(4), out)?;
    let (sets, routing) = sets_and_routing(product, width);
    let subgroup = u64::from(out.target.subgroup_size);
    // An invocation takes 16 values a step. A whole workgroup takes a pair when pairs are too few to fill the device.
    let steps = product.weights.shape[0].div_ceil(16);
    let scarce = sets * product.pairs() < 16 * u64::from(out.target.cores) && steps >= FLOAT_THREADS.into();
    let team = if scarce { FLOAT_THREADS.into() } else { steps.max(width).next_power_of_two().min(subgroup) };
    let parts = (product.pairs() * team).div_ceil(FLOAT_THREADS.into());

    let kernel = product.kernel(Shader::FloatVectors { format: product.weights.dtype }, FLOAT_THREADS)?;
    let kernel = kernel.with(product.norm.is_some()).with(width as u32).with(team as u32);
    Ok(Launch { parts, ..Launch::new(kernel, sets * parts, product.activations, routing) })
}
