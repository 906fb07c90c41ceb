//! Orders dispatches into stages by the memory that they touch, and packs their temporaries.

use super::intervals::Intervals;
use crate::graph::Region;
use crate::kernel::Dispatch;
use crate::ops::Temporaries;

/// The earliest stages in which some memory may next be awaited, read, and written.
#[derive(Clone, Copy, Default)]
struct FreeFrom {
    awaited: usize,
    read: usize,
    write: usize,
}

/// Puts each dispatch into the first stage after all that it conflicts with; but one that awaits a result may follow
/// its publisher within a stage. Nothing is published in the first stage, in which awaited memory is cleared.
pub fn into_stages(dispatches: Vec<Dispatch>) -> Vec<Vec<Dispatch>> {
    let mut memory = Intervals::<FreeFrom>::default();
    let mut stages: Vec<Vec<Dispatch>> = vec![Vec::new()];
    for dispatch in dispatches {
        let accesses = dispatch.arguments.accesses();
        let earliest = accesses.iter().flat_map(|access| {
            memory.over(access.region).map(|free| match (access.writes, access.handed_over) {
                (true, published) => free.write.max(published.into()),
                (false, true) => free.awaited,
                (false, false) => free.read,
            })
        });
        let stage = earliest.max().unwrap_or(0);
        for access in accesses {
            memory.update(access.region, |free| {
                free.write = free.write.max(stage + 1);
                if access.writes {
                    (free.awaited, free.read) = (stage + usize::from(!access.handed_over), stage + 1);
                }
            });
        }
        if stage == stages.len() {
            stages.push(Vec::new());
        }
        stages[stage].push(dispatch);
    }
    stages
}

/// Where temporaries lie in scratch memory.
#[derive(Debug, Default)]
pub struct Packing {
    pub offsets: Vec<u64>,
    /// Those that are awaited come first, and share their memory with no other.
    pub awaited_bytes: u64,
    pub bytes: u64,
}

/// Gives each temporary an offset, reusing that of those whose last stage is over.
pub fn pack_temporaries(stages: &[Vec<Dispatch>], temporaries: &Temporaries) -> Packing {
    let count = temporaries.regions().len();
    let (mut last_stage, mut awaited) = (vec![None; count], vec![false; count]);
    let mut first_uses = Vec::new();
    for (stage, dispatches) in stages.iter().enumerate() {
        for access in dispatches.iter().flat_map(|dispatch| dispatch.arguments.accesses()) {
            let Some(index) = temporaries.find(access.region.address) else { continue };
            awaited[index] |= access.handed_over && !access.writes;
            if last_stage[index].replace(stage).is_none() {
                first_uses.push((stage, index));
            }
        }
    }

    let size = |index: usize| temporaries.regions()[index].bytes.next_multiple_of(Temporaries::ALIGNMENT);
    let mut packing = Packing { offsets: vec![0; count], ..Packing::default() };
    for index in (0..count).filter(|&index| awaited[index]) {
        packing.offsets[index] = packing.awaited_bytes;
        packing.awaited_bytes += size(index);
    }
    packing.bytes = packing.awaited_bytes;
    // In order of offset, with the number of each temporary.
    let mut live: Vec<(Region, usize)> = Vec::new();
    for (stage, index) in first_uses.into_iter().filter(|&(_, index)| !awaited[index]) {
        live.retain(|&(_, other)| last_stage[other] >= Some(stage));
        let mut place = Region { address: packing.awaited_bytes, bytes: size(index) };
        let mut position = 0;
        while let Some((next, _)) = live.get(position).filter(|(next, _)| next.address < place.end()) {
            place.address = next.end();
            position += 1;
        }
        live.insert(position, (place, index));
        packing.offsets[index] = place.address;
        packing.bytes = place.end().max(packing.bytes);
    }
    packing
}
