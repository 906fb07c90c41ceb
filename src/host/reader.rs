//! Turns a host's nodes into ours, checking that every tensor lies within its buffer.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::NonNull;

use arrayvec::ArrayVec;

use super::params::Params;
use super::pieces::Pieces;
use super::raw::{FLAG_COMPUTE, FLAG_OUTPUT, MAX_SOURCES};
use super::{Dialect, HostTensor, RawGraph, RawTensor, fingerprint, observable, ops, ops_2023};
use crate::graph::{Graph, Layout, Node, Tensor};
use crate::ops::Declined;

/// Where a tensor lies on the device.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub address: u64,
    pub is_weight: bool,
}

/// The buffers that a host's tensors lie in.
pub trait Memory {
    /// Fails unless one buffer holds all `bytes` from the start of `tensor`.
    fn locate(&self, tensor: HostTensor, bytes: u64) -> Result<Place, Declined>;

    /// Whether ggml's graph allocator placed `tensor`. Only then must a host flag it as an output to read it.
    fn is_transient(&self, _tensor: HostTensor) -> bool {
        false
    }
}

/// A node that we cannot make sense of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot run {node}: {reason}")]
pub struct Unreadable {
    node: String,
    reason: Declined,
}

impl Unreadable {
    fn new(node: HostTensor, reason: Declined) -> Self {
        let op = match node.op_name() {
            "UNARY" => Params::new(node).unary_op_name(),
            "GLU" => Params::new(node).glu_op_name(),
            name => name,
        };
        let sources: Vec<String> = node.sources().flatten().map(|source| source.to_string()).collect();
        Self { node: format!("{op} of {} into {node}", sources.join(", ")), reason }
    }
}

/// A host's `ggml_cgraph`.
pub struct HostGraph<'a> {
    dialect: &'a Dialect,
    nodes: &'a [Option<NonNull<c_void>>],
    use_counts: Option<&'a RawGraph>,
}

impl<'a> HostGraph<'a> {
    /// # Safety
    /// `graph` must be in this dialect, and stay unchanged with its tensors for `'a`.
    pub unsafe fn new(dialect: &'a Dialect, graph: *const c_void) -> Self {
        let getters = dialect.description.graph_nodes.zip(dialect.description.graph_n_nodes);
        // SAFETY: the host's own functions give its list of nodes.
        let nodes = getters.and_then(|(nodes, count)| unsafe {
            let count = usize::try_from(count(graph)).ok().filter(|&count| count > 0)?;
            Some(std::slice::from_raw_parts(nodes(graph).cast(), count))
        });
        Self { dialect, nodes: nodes.unwrap_or_default(), use_counts: None }
    }

    /// For hosts that flag each node that must run, and each result that they read.
    pub(super) fn trusting_flags_and_counts(self, graph: &'a RawGraph) -> Self {
        Self { use_counts: Some(graph), ..self }
    }

    pub fn read(&self, memory: &impl Memory) -> Result<Graph, Unreadable> {
        // An RPC server is not told what its buffers are for, and finds no transient tensors.
        let counts = self.use_counts.filter(|_| self.nodes_to_run().any(|node| memory.is_transient(node)));
        let nodes = if let Some(counts) = counts {
            let mut uses = observable::Uses::new(counts, self.nodes.len());
            let mut nodes = self.read_nodes(memory, |tensor, node| {
                // SAFETY: only measured hosts have use counts.
                uses.record(unsafe { &*tensor.as_raw() }, node.filter(|_| memory.is_transient(tensor)));
            })?;
            uses.hide_internal_results(&mut nodes);
            nodes
        } else {
            let mut nodes = self.read_nodes(memory, |_, _| {})?;
            observable::hide_overwritten_results(&mut nodes, &[]);
            nodes
        };
        Ok(Graph { nodes })
    }

    /// Equal only for graphs that read the same, for as long as no buffer is freed.
    ///
    /// # Safety
    /// The host must be a measured one.
    pub unsafe fn fingerprint(&self, memory: &impl Memory) -> u64 {
        // SAFETY: as the caller vouches.
        unsafe { fingerprint::of(self.all_nodes(), self.use_counts, memory) }
    }

    /// The graph as several that run one after another, for hosts whose graphs never come twice.
    pub fn read_in_pieces(&self, memory: &impl Memory) -> Result<Pieces, Unreadable> {
        self.read_nodes(memory, |_, _| {}).map(Pieces::new)
    }

    /// Shows each tensor to `visit`, views included, with the index of our node for it.
    fn read_nodes(
        &self,
        memory: &impl Memory,
        mut visit: impl FnMut(HostTensor, Option<usize>),
    ) -> Result<Vec<Node>, Unreadable> {
        let mut nodes = Vec::with_capacity(self.nodes.len());
        for tensor in self.nodes_to_run() {
            let node = tensor.node(memory).map_err(|reason| Unreadable::new(tensor, reason))?;
            visit(tensor, node.is_some().then_some(nodes.len()));
            nodes.extend(node);
        }
        Ok(nodes)
    }

    /// The results that the host is sure to want.
    pub fn outputs(&self) -> impl Iterator<Item = HostTensor<'a>> {
        self.nodes_to_run().filter(|node| node.flags() & FLAG_OUTPUT != 0).chain(self.nodes_to_run().last())
    }

    fn all_nodes(&self) -> impl Iterator<Item = HostTensor<'a>> {
        // SAFETY: these are the graph's nodes.
        self.nodes.iter().flatten().map(|&node| unsafe { HostTensor::new(self.dialect, node) })
    }

    fn nodes_to_run(&self) -> impl Iterator<Item = HostTensor<'a>> {
        let is_flagged = |node: &HostTensor| node.flags() & FLAG_COMPUTE != 0;
        let only_flagged = self.use_counts.is_some() || self.all_nodes().any(|node| is_flagged(&node));
        self.all_nodes().filter(move |node| !only_flagged || is_flagged(node))
    }
}

impl HostTensor<'_> {
    /// The node that computes this tensor, or `None` if that takes no work.
    pub fn node(self, memory: &impl Memory) -> Result<Option<Node>, Declined> {
        let name = self.op_name();
        if matches!(name, "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE") || self.shape().contains(&0) {
            return Ok(None);
        }
        let mut params = Params::new(self);
        let decode = if self.dialect.description.has_2023_ops { ops_2023::decode } else { ops::decode };
        let (op, source_limit) = decode(name, &mut params)?;
        if !params.are_all_understood() {
            return Err(Declined("it has an unknown parameter"));
        }

        let mut sources = Vec::with_capacity(source_limit);
        for (index, source) in self.sources().enumerate() {
            let Some(source) = source.filter(|_| !params.is_dropped(index)) else { continue };
            if index >= source_limit {
                return Err(Declined("it has an unknown source"));
            }
            sources.resize(index, None);
            sources.push(Some(source.locate(memory)?));
        }
        Ok(Some(Node { op, dst: self.locate(memory)?, sources, observable: true }))
    }

    /// The tensor as it lies on the device.
    pub fn locate(self, memory: &impl Memory) -> Result<Tensor, Declined> {
        const MALFORMED: Declined = Declined("a tensor has an impossible shape");
        let dtype = self.dtype().ok_or(Declined("a tensor has an unknown type"))?;
        if self.shape().iter().any(|&extent| extent < 0) {
            return Err(MALFORMED);
        }
        let (shape, strides) = (self.shape().map(i64::cast_unsigned), self.strides().map(|stride| stride as u64));
        let tensor = Tensor { dtype, shape, strides, address: 0, layout: Layout::Ggml, is_weight: false };
        let Place { address, is_weight } = memory.locate(self, tensor.checked_bytes().ok_or(MALFORMED)?)?;
        Ok(Tensor { address, is_weight, ..tensor })
    }
}

/// Gives each owner of memory an aligned address far from the others, and each view its offset from there.
#[derive(Default)]
pub(super) struct StandIns {
    owners: RefCell<ArrayVec<*const RawTensor, { MAX_SOURCES + 1 }>>,
}

impl Memory for StandIns {
    fn locate(&self, tensor: HostTensor, bytes: u64) -> Result<Place, Declined> {
        const SPACING: u64 = 1 << 42;
        // SAFETY: stand-ins are made only for measured hosts.
        let tensor = unsafe { &*tensor.as_raw() };
        let offset = tensor.view_offs as u64;
        if offset.saturating_add(bytes) > SPACING {
            return Err(Declined("a tensor is larger than any device"));
        }
        let owner = std::ptr::from_ref(tensor.owner());
        let mut owners = self.owners.borrow_mut();
        let index = owners.iter().position(|&other| other == owner).unwrap_or_else(|| {
            owners.push(owner);
            owners.len() - 1
        });
        Ok(Place { address: (index as u64 + 1) * SPACING + offset, is_weight: false })
    }
}
