//! A value for every device address, stored by ranges.

use std::collections::BTreeMap;

use crate::graph::Region;

/// Each entry holds from its address to the next entry's. Addresses before the first have the default value.
#[derive(Debug, Default)]
pub struct Intervals<T> {
    starts: BTreeMap<u64, T>,
}

impl<T: Copy + Default> Intervals<T> {
    /// The values of the ranges that `region` touches, last first.
    pub fn over(&self, region: Region) -> impl Iterator<Item = T> {
        let mut earlier = self.starts.range(..region.end()).rev();
        let mut covered = region.bytes == 0;
        std::iter::from_fn(move || {
            if covered {
                return None;
            }
            let (start, value) = earlier.next().map_or((0, T::default()), |(start, value)| (*start, *value));
            covered = start <= region.address;
            Some(value)
        })
    }

    pub fn update(&mut self, region: Region, change: impl Fn(&mut T)) {
        for boundary in [region.address, region.end()] {
            match self.starts.range(..=boundary).next_back() {
                Some((&start, _)) if start == boundary => {}
                before => _ = self.starts.insert(boundary, before.map_or_else(T::default, |(_, value)| *value)),
            }
        }
        self.starts.range_mut(region.address..region.end()).for_each(|(_, value)| change(value));
    }
}
