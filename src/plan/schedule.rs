//! Orders dispatches into stages by the memory that they touch, and packs their temporaries.

use super::intervals::Intervals;
use crate::graph::Region;
use crate::kernel::Dispatch;
use crate::ops::Temporaries;

/// The earliest stages in which some memory may next be read, and written.
#[derive(Clone, Copy, Default)]
struct FreeFrom {
    read: usize,
    write: usize,
}

/// Puts each dispatch into the first stage after all that it conflicts with.
pub fn into_stages(dispatches: Vec<Dispatch>) -> Vec<Vec<Dispatch>> {
    let mut memory = Intervals::<FreeFrom>::default();
    let mut stages: Vec<Vec<Dispatch>> = Vec::new();
    for dispatch in dispatches {
        let accesses = dispatch.arguments.accesses();
        let earliest = accesses.iter().flat_map(|access| {
            memory.over(access.region).map(|free| if access.writes { free.write } else { free.read })
        });
        let stage = earliest.max().unwrap_or(0);
        for access in accesses {
            memory.update(access.region, |free| {
                free.write = free.write.max(stage + 1);
                free.read = if access.writes { stage + 1 } else { free.read };
            });
        }
        if stage == stages.len() {
            stages.push(Vec::new());
        }
        stages[stage].push(dispatch);
    }
    stages
}

/// Gives each temporary an offset in scratch memory, reusing that of those whose last stage is over. Returns the
/// offsets and the bytes needed.
pub fn pack_temporaries(stages: &[Vec<Dispatch>], temporaries: &Temporaries) -> (Vec<u64>, u64) {
    let count = temporaries.regions().len();
    let mut last_stage = vec![None; count];
    let mut first_uses = Vec::new();
    for (stage, dispatches) in stages.iter().enumerate() {
        let accesses = dispatches.iter().flat_map(|dispatch| dispatch.arguments.accesses());
        for index in accesses.filter_map(|access| temporaries.find(access.region.address)) {
            if last_stage[index].replace(stage).is_none() {
                first_uses.push((stage, index));
            }
        }
    }

    let mut offsets = vec![0; count];
    let mut total = 0;
    // In order of offset, with the number of each temporary.
    let mut live: Vec<(Region, usize)> = Vec::new();
    for (stage, index) in first_uses {
        live.retain(|&(_, other)| last_stage[other] >= Some(stage));
        let bytes = temporaries.regions()[index].bytes.next_multiple_of(Temporaries::ALIGNMENT);
        let mut place = Region { address: 0, bytes };
        let mut position = 0;
        while let Some((next, _)) = live.get(position).filter(|(next, _)| next.address < place.end()) {
            place.address = next.end();
            position += 1;
        }
        live.insert(position, (place, index));
        offsets[index] = place.address;
        total = place.end().max(total);
    }
    (offsets, total)
}
