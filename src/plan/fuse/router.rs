//! Finds a mixture's router: an ARGSORT, a GET_ROWS of the best experts' scores, and the small ops around the two.

use super::chains::is_all_of;
use super::{Fuser, Step};
use crate::graph::{Binary, DType, Node, Op, Real, Tensor};
use crate::ops::experts::Choice;
use crate::plan::flow::Flow;

/// F32 weights with more rows are taken for a router's only where the sort is in sight.
const MOST_EXPERTS: u64 = 1024;

/// A choice in the making, and the nodes besides the sort that it stands for.
struct Router {
    choice: Choice,
    before: Vec<usize>,
    /// From the GET_ROWS on. The last one's result is the shares.
    behind: Vec<usize>,
}

impl Router {
    fn last(&self) -> usize {
        self.behind[self.behind.len() - 1]
    }
}

fn is_plain_soft_max(node: &Node) -> bool {
    node.op == Op::SoftMax { scale: Real::new(1.0), max_bias: Real::new(0.0) } && node.sources.len() == 1
}

fn is_dense(tensor: &Tensor, shape: [u64; 4]) -> bool {
    (tensor.dtype, tensor.shape) == (DType::F32, shape) && tensor.is_contiguous() && tensor.has_rows_aligned_to(4)
}

/// Rounds no F32 weights whose product may be sorted before it meets another: a near tie turns on their last bits.
pub fn keep_scores_exact(steps: &mut [Step], nodes: &[Node], flow: &Flow) {
    // For each node, up to how many rows a product that feeds it counts as scores.
    let mut most_scores = vec![0; nodes.len()];
    for (index, (step, node)) in steps.iter_mut().zip(nodes).enumerate().rev() {
        let most = match (node.op, flow.readers(index)) {
            (Op::Argsort { .. } | Op::TopK, _) => u64::MAX,
            // The host may have split the graph ahead of the sort.
            (_, []) if node.dst.dtype == DType::F32 => MOST_EXPERTS,
            (_, readers) => readers.iter().map(|&reader| most_scores[reader]).max().unwrap_or(0),
        };
        match step {
            Step::Product(product) => {
                product.exact |= product.weights.dtype == DType::F32 && product.weights.shape[1] <= most;
            }
            _ => most_scores[index] = most,
        }
    }
}

impl Fuser<'_> {
    /// Here alone a write moves: the step stands at the sort, whose result may be read before the chain ends, so the
    /// shares need memory of their own.
    pub(super) fn merge_router(&mut self, sort: usize) -> Option<()> {
        (self.nodes[sort].op == Op::Argsort { descending: true }).then_some(())?;
        let mut router = self.flow.readers(sort).iter().find_map(|&gather| self.sort_and_gather(sort, gather))?;
        self.take_soft_max_of_all(&mut router, sort)
            .or_else(|| self.take_soft_max_of_best(&mut router))
            .or_else(|| self.take_bias(&mut router, sort));
        self.take_division_by_sum(&mut router);
        self.take_factor(&mut router);

        let last = router.last();
        let Router { choice, before, behind } = router;
        let inputs = Vec::from_iter(choice.inputs());
        let readable = inputs.iter().all(|input| !input.region().overlaps(choice.order.region()))
            && before.iter().all(|&from| self.unchanged(&inputs, from, sort, &[]));
        (readable && self.flow.is_moved(last)).then_some(())?;
        before.into_iter().chain(behind).for_each(|index| self.steps[index] = Step::Merged);
        self.steps[sort] = Step::Choice(Choice { shares: self.nodes[last].dst, ..choice }.into());
        Some(())
    }

    fn sort_and_gather(&self, sort: usize, gather: usize) -> Option<Router> {
        let (sorting, gathering) = (&self.nodes[sort], &self.nodes[gather]);
        let (keys, order, scores, best) =
            (*sorting.source(0)?, sorting.dst, *gathering.source(0)?, gathering.source(1)?);
        let ([experts, tokens, ..], chosen) = (order.shape, best.shape[0]);
        let sorts = is_dense(&keys, order.shape)
            && order == Tensor::contiguous(DType::I32, [experts, tokens, 1, 1], order.address);
        let gathers = gathering.op == Op::GetRows
            && is_dense(&scores, [1, experts, tokens, 1])
            && self.flow.producer(gather, 1) == Some(sort)
            && (best.address, best.shape[1], &best.strides[..2]) == (order.address, tokens, &order.strides[..2])
            && is_dense(&gathering.dst, [1, chosen, tokens, 1]);
        let fits = (1..=experts).contains(&chosen)
            && tokens > 0
            && experts <= self.target.max_threads.min(Choice::MOST_THREADS).into();
        (sorts && gathers && fits && self.unchanged(&[&scores], sort, gather, &[])).then_some(())?;
        let (scores, shares, factor) = (Some(scores), gathering.dst, Real::new(1.0));
        let choice = Choice { keys, bias: None, scores, order, shares, least_sum: None, factor };
        Some(Router { choice, before: Vec::new(), behind: vec![gather] })
    }

    /// A SOFT_MAX that gives both the keys and the scores. Its logits sort alike.
    fn take_soft_max_of_all(&self, router: &mut Router, sort: usize) -> Option<()> {
        let (soft_max, choice) = (self.flow.producer(sort, 0)?, &mut router.choice);
        let (node, readers) = (&self.nodes[soft_max], self.flow.only_readers(soft_max)?);
        let logits = *node.source(0)?;
        let matches = is_plain_soft_max(node)
            && matches!(self.steps[soft_max], Step::Alone)
            && readers == [sort, router.behind[0]]
            && [choice.keys, choice.scores?].iter().all(|view| is_all_of(view, &node.dst))
            && is_dense(&logits, choice.keys.shape);
        matches.then_some(())?;
        (choice.keys, choice.scores) = (logits, None);
        router.before.push(soft_max);
        Some(())
    }

    /// A SOFT_MAX of the best keys, which is that of all keys divided by the sum of the best.
    fn take_soft_max_of_best(&self, router: &mut Router) -> Option<()> {
        let (soft_max, node) = self.next_in_chain(router)?;
        (is_plain_soft_max(node) && is_all_of(&router.choice.scores?, &router.choice.keys)).then_some(())?;
        (node.dst.shape[0] == router.choice.shares.shape[1]).then_some(())?;
        (router.choice.scores, router.choice.least_sum) = (None, Some(Real::new(0.0)));
        router.behind.push(soft_max);
        Some(())
    }

    /// An ADD that favours some experts, but leaves their shares alone.
    fn take_bias(&self, router: &mut Router, sort: usize) -> Option<()> {
        let (add, choice) = (self.own_producer(sort, 0)?, &mut router.choice);
        let node = &self.nodes[add];
        let (keys, bias) = (*node.source(0)?, *node.source(1)?);
        let matches = node.op == Op::Binary(Binary::Add)
            && matches!(self.steps[add], Step::Alone)
            && node.dst == choice.keys
            && is_dense(&keys, node.dst.shape)
            && is_dense(&bias, [keys.shape[0], 1, 1, 1]);
        matches.then_some(())?;
        (choice.keys, choice.bias) = (keys, Some(bias));
        router.before.push(add);
        Some(())
    }

    /// The SUM_ROWS, optional CLAMP and DIV that divide the shares by their sum.
    fn take_division_by_sum(&self, router: &mut Router) -> Option<()> {
        let &[sum, division] = self.flow.only_readers(router.last())? else { return None };
        let [_, chosen, tokens, _] = router.choice.shares.shape;
        let (mut chain, mut least) = (vec![sum], Real::new(0.0));
        let next = self.flow.only_reader(sum)?;
        if let Op::Clamp { min, max } = self.nodes[next].op {
            (max.get() == f32::INFINITY && min.get() >= 0.0).then_some(())?;
            is_all_of(self.nodes[next].source(0)?, &self.nodes[sum].dst).then_some(())?;
            least = min;
            chain.push(next);
        }
        let (summing, dividing, divisor) = (&self.nodes[sum], &self.nodes[division], *chain.last()?);
        let shares = Tensor::contiguous(DType::F32, [chosen, tokens, 1, 1], self.nodes[router.last()].dst.address);
        let matches = (summing.op, dividing.op) == (Op::SumRows, Op::Binary(Binary::Div))
            && [summing.source(0)?, dividing.source(0)?] == [&shares; 2]
            && self.flow.only_reader(divisor) == Some(division)
            && is_all_of(dividing.source(1)?, &self.nodes[divisor].dst)
            && dividing.source(1)?.shape == [1, tokens, 1, 1]
            && is_dense(&dividing.dst, shares.shape);
        (matches && router.choice.least_sum.is_none()).then_some(())?;
        router.choice.least_sum = Some(least);
        router.behind.extend(chain.into_iter().chain([division]));
        Some(())
    }

    fn take_factor(&self, router: &mut Router) -> Option<()> {
        let (scaling, &Node { op: Op::Scale { factor, bias }, .. }) = self.next_in_chain(router)? else { return None };
        (bias.get() == 0.0).then_some(())?;
        router.choice.factor = factor;
        router.behind.push(scaling);
        Some(())
    }

    /// The one node that reads the shares so far, if it takes them all and gives as many.
    fn next_in_chain(&self, router: &Router) -> Option<(usize, &Node)> {
        let next = self.flow.only_reader(router.last())?;
        let (node, shares) = (&self.nodes[next], self.nodes[next].source(0)?);
        (is_all_of(shares, &self.nodes[router.last()].dst) && is_dense(&node.dst, shares.shape)).then_some((next, node))
    }
}
