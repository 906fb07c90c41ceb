//! A value for every device address, stored by ranges.

use crate::graph::Region;

/// Memory is cut at the edges of regions known beforehand, and each piece has one value, at first the default.
#[derive(Debug)]
pub struct Intervals<T> {
    edges: Vec<u64>,
    /// That of the piece before each edge, and then of the piece after the last.
    values: Vec<T>,
}

impl<T: Clone + Default> Intervals<T> {
    pub fn cut_at(regions: impl Iterator<Item = Region>) -> Self {
        let mut edges: Vec<u64> = regions.flat_map(|region| [region.address, region.end()]).collect();
        edges.sort_unstable();
        edges.dedup();
        Self { values: vec![T::default(); edges.len() + 1], edges }
    }

    /// The values of the pieces that `region` touches. They cover exactly a region at whose edges memory was cut.
    pub fn over(&mut self, region: Region) -> &mut [T] {
        let first = self.edges.partition_point(|&edge| edge <= region.address);
        let edges_within = self.edges[first..].iter().take_while(|&&edge| edge < region.end()).count();
        &mut self.values[first..first + edges_within + usize::from(region.bytes > 0)]
    }
}
