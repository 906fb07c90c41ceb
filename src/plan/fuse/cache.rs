//! Lets attention write the newest keys and values into the cache itself, so that no barrier need precede it.

use super::chains::row_numbers;
use super::{Fuser, Step};
use crate::graph::{DType, Op, Tensor};
use crate::ops::attention::{Arrivals, Attention};
use crate::ops::has_f32x4_rows;

impl Fuser<'_> {
    /// Here a write moves, from each SET_ROWS to the attention, so nothing between them may touch the cache.
    pub(super) fn merge_arrivals(&mut self, index: usize) -> Option<()> {
        matches!(self.nodes[index].op, Op::Attention { .. }).then_some(())?;
        let attention = Attention::of(&self.nodes[index]).ok()?;
        let resized = self.as_if.map(|batch| batch.attention(&attention));
        resized.as_ref().unwrap_or(&attention).can_take_arrivals(self.target).then_some(())?;
        let tokens = attention.tokens();
        let (key_write, keys) = self.arrivals(index, 1, tokens)?;
        let (value_write, values) = self.arrivals(index, 2, tokens)?;
        let alike = (keys.cells.strides[0], keys.cache.shape[1]) == (values.cells.strides[0], values.cache.shape[1]);
        (alike && !keys.cache.region().overlaps(values.cache.region())).then_some(())?;

        (self.steps[key_write], self.steps[value_write]) = (Step::Merged, Step::Merged);
        self.steps[index] = Step::Attention(Attention { arrivals: Some([keys, values]), ..attention }.into());
        Some(())
    }

    /// The SET_ROWS that last wrote a source of the attention at `index`, a row for each of its tokens.
    fn arrivals(&self, index: usize, source: usize, tokens: u64) -> Option<(usize, Arrivals)> {
        let (attention, write) = (&self.nodes[index], self.flow.producer(index, source)?);
        let (node, view) = (&self.nodes[write], attention.source(source)?);
        (node.op == Op::SetRows && matches!(self.steps[write], Step::Alone)).then_some(())?;
        let ([size, cells, heads, _], rows, cache) = (view.shape, *node.source(0)?, node.dst);
        let numbers = row_numbers(node, size * heads, tokens)?;

        let by_head = (view.dtype, view.address, view.strides[1]) == (DType::F16, cache.address, cache.strides[1])
            && cache.dtype == DType::F16
            && (2..=cache.shape[1]).contains(&cells)
            && (heads == 1 || view.strides[2] == 2 * size);
        let usable =
            rows.is_contiguous() && has_f32x4_rows(&rows) && self.unchanged(&[&rows, &numbers], write, index, &[]);
        let apart = [rows, numbers].iter().all(|input| !input.region().overlaps(attention.dst.region()));
        (by_head && usable && apart).then_some(())?;

        let touches = |tensor: &&Tensor| tensor.region().overlaps(cache.region());
        let between = &self.nodes[write + 1..=index];
        let uses = between.iter().flat_map(|node| node.sources.iter().flatten().chain([&node.dst])).filter(touches);
        (uses.count() == 1).then_some((write, Arrivals { rows, cells: numbers, cache }))
    }
}
