//! Collects the dispatches that ops turn into, and lends them temporary memory.

use rustc_hash::FxHashSet;

use super::rehearsal::Guesses;
use super::{Declined, ensure};
use crate::graph::{DType, Region, Tensor};
use crate::kernel::{Arguments, Cost, Dispatch, Kernel, Target};

/// Temporaries have addresses of their own, which no device uses, until the planner packs them into scratch memory.
#[derive(Debug, Default)]
pub struct Temporaries {
    regions: Vec<Region>,
}

impl Temporaries {
    pub const BASE: u64 = 0x4000 << 48;
    pub const ALIGNMENT: u64 = 256;

    pub fn reserve(&mut self, bytes: u64) -> Region {
        let after_last = self.regions.last().map_or(Self::BASE, |last| last.end() + 1);
        let region = Region { address: after_last.next_multiple_of(Self::ALIGNMENT), bytes };
        self.regions.push(region);
        region
    }

    /// The number of the temporary that holds `address`.
    pub fn find(&self, address: u64) -> Option<usize> {
        let index = self.regions.partition_point(|region| region.address <= address).checked_sub(1)?;
        (address <= self.regions[index].end()).then_some(index)
    }

    fn holder(&self, address: u64) -> Option<Region> {
        self.find(address).map(|index| self.regions[index])
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }
}

/// Kernels with larger results run long enough not to notice a barrier.
const MOST_PUBLISHED_BYTES: u64 = 2 << 20;
/// How many results [`Emitter::derive`] remembers.
const REMEMBERED: usize = 8;
/// Ops that work in parts would otherwise plan an absurd shape until memory ran out.
const MOST_DISPATCHES_AN_OP: usize = 1 << 16;

pub struct Emitter<'a> {
    pub target: &'a Target,
    pub temporaries: Temporaries,
    pub dispatches: Vec<Dispatch>,
    /// In a rehearsal, which sees one op alone.
    pub(super) guesses: Option<Guesses>,
    dispatches_before_op: usize,
    next_counter: u64,
    /// The addresses of the temporaries that their writers publish.
    published: FxHashSet<u64>,
    /// Results whose inputs are unchanged since, the most recently used last.
    derived: Vec<(Kernel, Arguments, Region)>,
}

impl<'a> Emitter<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            temporaries: Temporaries::default(),
            dispatches: Vec::new(),
            guesses: None,
            dispatches_before_op: 0,
            next_counter: 0,
            published: FxHashSet::default(),
            derived: Vec::new(),
        }
    }

    pub fn start_op(&mut self) {
        self.dispatches_before_op = self.dispatches.len();
    }

    /// Adds a dispatch whose cost is moving the memory that it names.
    pub fn dispatch(&mut self, kernel: Kernel, groups: u64, arguments: Arguments) -> Result<(), Declined> {
        let bytes = arguments.accesses().iter().map(|access| access.region.bytes).sum();
        self.dispatch_costing(Cost { bytes, flops: 0 }, kernel, groups, arguments)
    }

    pub fn dispatch_costing(
        &mut self,
        cost: Cost,
        kernel: Kernel,
        groups: u64,
        arguments: Arguments,
    ) -> Result<(), Declined> {
        ensure(self.dispatches.len() - self.dispatches_before_op < MOST_DISPATCHES_AN_OP, "it has too many parts")?;
        ensure(kernel.shader.exists(), "no kernel reads this type")?;
        ensure(arguments.fit(), "a size or stride is 2^32 or more")?;
        ensure(groups * u64::from(kernel.threads) <= u32::MAX.into(), "it needs 2^32 or more threads")?;
        for written in arguments.accesses().iter().filter(|access| access.writes) {
            self.derived
                .retain(|(_, inputs, _)| !inputs.accesses().iter().any(|read| read.region.overlaps(written.region)));
        }
        if groups > 0 {
            self.dispatches.push(Dispatch { kernel, groups: groups as u32, arguments, cost });
        }
        Ok(())
    }

    /// Declines work in which an invocation goes round its loops up to `rounds` times, if the driver would not.
    pub fn ensure_rounds(&self, rounds: u64) -> Result<(), Declined> {
        ensure(rounds <= self.target.max_rounds, "it is too long for this driver's loops")
    }

    /// Runs a kernel whose last argument, after `inputs`, is the address of a result of `bytes`; or finds that the
    /// same has run already. So a graph's layers share one RoPE table, and sibling products their packed columns.
    pub fn derive(&mut self, kernel: Kernel, groups: u64, inputs: Arguments, bytes: u64) -> Result<Region, Declined> {
        self.derive_handed_over(kernel, groups, inputs, bytes, false)
    }

    /// The same for a kernel that `publishes` its result, having asked [`Self::may_publish`].
    pub fn derive_handed_over(
        &mut self,
        kernel: Kernel,
        groups: u64,
        inputs: Arguments,
        bytes: u64,
        publishes: bool,
    ) -> Result<Region, Declined> {
        let result = match self.derived.iter().position(|known| known.0 == kernel && known.1 == inputs) {
            Some(index) => self.derived.remove(index).2,
            None => {
                let result = self.temporaries.reserve(bytes);
                self.dispatch(kernel.clone(), groups, inputs.clone().writes(result).handed_over(publishes))?;
                self.published.extend(publishes.then_some(result.address));
                result
            }
        };
        if self.derived.len() == REMEMBERED {
            self.derived.remove(0);
        }
        self.derived.push((kernel, inputs, result));
        Ok(result)
    }

    /// A `fact` that chooses a kernel, and may not hold for another number of tokens. A rehearsal tries both.
    pub fn at_this_size(&self, fact: bool) -> bool {
        self.guesses.as_ref().map_or(fact, Guesses::holds_at_size)
    }

    pub fn may_publish(&self, bytes: u64) -> bool {
        let guess = self.guesses.as_ref().and_then(Guesses::is_small);
        self.target.handover && guess.unwrap_or(bytes <= MOST_PUBLISHED_BYTES)
    }

    /// Whether the kernel that alone writes `result`, all of it and once, is to publish it.
    pub fn publish(&mut self, result: &Tensor) -> bool {
        let region = result.region();
        let is_temporary = self.temporaries.holder(region.address) == Some(region)
            || self.guesses.as_ref().is_some_and(|guesses| guesses.is_result(region));
        let words = matches!(result.dtype, DType::F32 | DType::I32) && result.is_contiguous();
        self.may_publish(region.bytes) && is_temporary && words && self.published.insert(region.address)
    }

    /// Whether a kernel may await `region`, and so start without a barrier.
    pub fn is_published(&self, region: Region) -> bool {
        let guess = self.guesses.as_ref().filter(|_| self.target.handover).and_then(|all| all.is_published(region));
        let known = || self.temporaries.holder(region.address).is_some_and(|all| self.published.contains(&all.address));
        guess.unwrap_or_else(known)
    }

    /// A contiguous tensor that lasts from the first dispatch that names it to the last.
    pub fn temporary(&mut self, dtype: DType, shape: [u64; 4]) -> Tensor {
        let tensor = Tensor::contiguous(dtype, shape, 0);
        Tensor { address: self.temporaries.reserve(tensor.region().bytes).address, ..tensor }
    }

    /// `count` zeroed words, handed out in turn so that neighbouring dispatches need not wait for one another.
    pub fn counters(&mut self, count: u64) -> Option<Region> {
        let bytes = count * 4;
        if self.next_counter + bytes > self.target.counters.bytes {
            self.next_counter = 0;
        }
        let region = Region { address: self.target.counters.address + self.next_counter, bytes };
        self.next_counter += bytes;
        self.target.counters.contains(region).then_some(region)
    }
}
