//! Names a graph that its host does not, in a fraction of the time that reading it takes.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;

use super::{HostTensor, Memory, RawGraph};

/// Set in no `uid`, for hosts count those up from one.
const MARK: u64 = 1 << 63;

/// A hash of all that [`HostGraph::read`](super::HostGraph::read) looks at.
///
/// # Safety
/// The nodes must be those of a measured host.
pub(super) unsafe fn of<'a>(
    nodes: impl Iterator<Item = HostTensor<'a>>,
    use_counts: Option<&RawGraph>,
    memory: &impl Memory,
) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    let mut add = |words: [u64; 4]| words.into_iter().for_each(|word| hasher.write_u64(word));
    for node in nodes {
        // SAFETY: as the caller vouches.
        let raw = unsafe { &*node.as_raw() };
        let uses = use_counts.and_then(|counts| counts.use_count(raw)).unwrap_or(0);
        let owner = raw.view_src.addr() as u64;
        add([pair(raw.op, raw.flags), uses.cast_unsigned().into(), memory.is_transient(node).into(), owner]);
        bytemuck::cast::<_, [_; 2]>(raw.op_params).into_iter().for_each(&mut add);
        for (slot, tensor) in (0..).zip([Some(node)].into_iter().chain(node.sources())) {
            let Some(tensor) = tensor else { continue };
            // SAFETY: a node's sources are tensors of the same host.
            let raw = unsafe { &*tensor.as_raw() };
            let place = memory.locate(tensor, 0).ok();
            let kind = place.map_or_default(|place| 1 + u64::from(place.is_weight));
            let identity = tensor.as_raw().addr() as u64;
            add([pair(slot, raw.dtype), identity, kind, place.map_or_default(|place| place.address)]);
            add(raw.ne.map(i64::cast_unsigned));
            add(raw.nb.map(|stride| stride as u64));
        }
    }
    hasher.finish() | MARK
}

fn pair(low: i32, high: i32) -> u64 {
    bytemuck::cast([low, high])
}
