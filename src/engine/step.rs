//! The steps of a caller's sequence: what each touches, and its commands.

use std::sync::Arc;

use super::memory::{Slice, region_of};
use super::{Allocation, Engine};
use crate::error::{Error, Result};
use crate::graph::{Graph, Region};
use crate::plan::Unsupported;
use crate::vulkan::{Barrier, Bindings, Buffer, Descriptor, Image, Pipeline, Program, Purpose, Recorder};

/// What a step reads or writes. It keeps that alive.
#[derive(Clone)]
pub enum Operand {
    Bytes(Slice),
    Image(Arc<Image>),
}

impl PartialEq for Operand {
    fn eq(&self, other: &Self) -> bool {
        self.overlaps(other) && self.region() == other.region()
    }
}

impl Operand {
    /// The range must lie in the allocation.
    pub fn part_of(allocation: &Allocation, offset: u64, bytes: u64) -> Self {
        Self::Bytes(Slice { buffer: allocation.buffer.clone(), region: allocation.region() }.part(offset, bytes))
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Bytes(slice) => slice.region.bytes,
            Self::Image(image) => image.bytes(),
        }
    }

    /// Empty for an image.
    pub fn region(&self) -> Region {
        match self {
            Self::Bytes(slice) => slice.region,
            Self::Image(_) => Region::default(),
        }
    }

    pub fn descriptor(&self) -> Descriptor<'_> {
        match self {
            Self::Bytes(slice) => {
                Descriptor::Bytes { buffer: &slice.buffer, offset: slice.offset(), bytes: self.bytes() }
            }
            Self::Image(image) => Descriptor::Image(image),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Image(one), Self::Image(other)) => Arc::ptr_eq(one, other),
            _ => self.region().overlaps(other.region()),
        }
    }
}

fn copy(recorder: &mut Recorder, from: Descriptor, to: Descriptor) {
    use Descriptor::{Bytes, Image};
    match (from, to) {
        (Bytes { buffer, offset, bytes }, Bytes { buffer: to, offset: at, .. }) => {
            recorder.copy(buffer, offset, to, at, bytes)
        }
        (Bytes { buffer, offset, .. }, Image(to)) => recorder.copy_to_image(buffer, offset, to),
        (Image(from), Bytes { buffer, offset, .. }) => recorder.copy_from_image(from, buffer, offset),
        (Image(from), Image(to)) => recorder.copy_image(from, to),
    }
}

pub enum Step {
    /// A transfer of memory that the CPU and the device share.
    Nothing,
    /// `staged` is where the bytes wait in the sequence's staging buffer.
    Upload {
        to: Operand,
        staged: u64,
    },
    Download {
        from: Operand,
        staged: u64,
    },
    Copy {
        from: Operand,
        to: Operand,
    },
    Dispatch(Call),
    Graph {
        id: u64,
        graph: Graph,
    },
}

impl Step {
    pub fn copy(from: Operand, to: Operand) -> Result<Self> {
        use Operand::{Bytes, Image};
        let refusal = match (&from, &to) {
            _ if from.bytes() != to.bytes() => format!("cannot copy {} bytes into {}", from.bytes(), to.bytes()),
            _ if from.overlaps(&to) => "the two ranges overlap".into(),
            (Image(from), Image(to)) if from.sides() != to.sides() => {
                format!("cannot copy an image of {:?} pixels into one of {:?}", from.sides(), to.sides())
            }
            (Image(image), Bytes(slice)) | (Bytes(slice), Image(image))
                if slice.offset() % image.format.pixel_bytes() != 0 =>
            {
                format!("the offset {} is not a whole number of {} pixels", slice.offset(), image.format)
            }
            _ => return Ok(Self::Copy { from, to }),
        };
        Err(Error::Invalid(refusal))
    }

    /// `id` is as for [`Engine::compute`].
    pub fn graph(engine: &Engine, id: u64, graph: Graph) -> Result<Self> {
        graph
            .nodes
            .iter()
            .try_for_each(|node| engine.supports(node).map_err(|reason| Unsupported::new(node, reason)))?;
        Ok(Self::Graph { id, graph })
    }

    /// Each with whether it is written. The engine looks after those of a graph.
    pub(super) fn operands(&self) -> Vec<(&Operand, bool)> {
        match self {
            Self::Nothing | Self::Graph { .. } => Vec::new(),
            Self::Upload { to, .. } => vec![(to, true)],
            Self::Download { from, .. } => vec![(from, false)],
            Self::Copy { from, to } => vec![(from, false), (to, true)],
            Self::Dispatch(Call { bound, .. }) => {
                bound.arguments.iter().map(|argument| (&argument.operand, argument.is_written)).collect()
            }
        }
    }

    /// Whether it may touch more than its operands.
    pub(super) fn uses_addresses(&self) -> bool {
        matches!(self, Self::Dispatch(call) if call.bound.bindings.program.interface.uses_addresses)
    }

    pub(super) fn record(&self, recorder: &mut Recorder, staging: Option<&Buffer>) {
        let stage =
            |offset, bytes| Descriptor::Bytes { buffer: staging.expect("transfers have staging"), offset, bytes };
        match self {
            Self::Nothing | Self::Graph { .. } => {}
            Self::Upload { to, staged } => copy(recorder, stage(*staged, to.bytes()), to.descriptor()),
            Self::Download { from, staged } => copy(recorder, from.descriptor(), stage(*staged, from.bytes())),
            Self::Copy { from, to } => copy(recorder, from.descriptor(), to.descriptor()),
            Self::Dispatch(call) => call.record(recorder),
        }
    }
}

/// A dispatch of a caller's kernel, as the caller describes it.
pub struct Request<'a> {
    pub program: &'a Arc<Program>,
    pub arguments: Vec<Operand>,
    pub constants: &'a [u32],
    pub pushed: &'a [u8],
    pub groups: [u32; 3],
}

pub struct Call {
    bound: Arc<Bound>,
    pipeline: Arc<Pipeline>,
    pushed: Vec<u8>,
    groups: [u32; 3],
}

struct Bound {
    bindings: Bindings,
    arguments: Vec<Argument>,
}

struct Argument {
    operand: Operand,
    is_written: bool,
    /// A copy for the kernel to work on, if the device cannot bind the operand where it starts.
    stand_in: Option<Operand>,
}

impl Call {
    /// Shares what it can with the step that it replaces.
    pub fn new(engine: &Engine, request: Request, replaced: Option<&Step>) -> Result<Self> {
        let Request { program, arguments, constants, pushed, groups } = request;
        let pushed = program.check_launch(pushed, groups)?;
        let bound = match replaced {
            Some(Step::Dispatch(Self { bound, .. })) if bound.is_of(program, &arguments) => bound.clone(),
            _ => Arc::new(Bound::new(engine, program, &arguments)?),
        };
        Ok(Self { bound, pipeline: program.pipeline(constants)?, pushed, groups })
    }

    fn record(&self, recorder: &mut Recorder) {
        let moved = || self.bound.arguments.iter().filter_map(|argument| Some((argument, argument.stand_in.as_ref()?)));
        for (argument, stand_in) in moved() {
            copy(recorder, argument.operand.descriptor(), stand_in.descriptor());
            recorder.barrier(Barrier::Everything);
        }
        recorder.run(&self.bound.bindings, &self.pipeline, &self.pushed, self.groups);
        for (argument, stand_in) in moved().filter(|(argument, _)| argument.is_written) {
            recorder.barrier(Barrier::Everything);
            copy(recorder, stand_in.descriptor(), argument.operand.descriptor());
        }
    }
}

impl Bound {
    fn new(engine: &Engine, program: &Arc<Program>, operands: &[Operand]) -> Result<Self> {
        let is_written = |index: usize| program.interface.bindings.get(&(index as u32)).is_some_and(|it| it.is_written);
        let alignment = engine.adapter().buffer_alignment;
        let mut arguments: Vec<Argument> = Vec::new();
        for (index, operand) in operands.iter().enumerate() {
            let mut stand_in = None;
            // ggml aligns a tensor to 16 bytes and a view to one element, and devices ask for up to 256.
            if !operand.region().address.is_multiple_of(alignment) {
                let clashes =
                    |&other: &usize| (is_written(index) || is_written(other)) && operands[other].overlaps(operand);
                if let Some(other) = (0..operands.len()).filter(|&other| operands[other] != *operand).find(clashes) {
                    let message = format!(
                        "argument {index} overlaps argument {other}, so it must be aligned to {alignment} bytes"
                    );
                    return Err(Error::Invalid(message));
                }
                stand_in = match arguments.iter().find(|earlier| earlier.operand == *operand) {
                    Some(twin) => twin.stand_in.clone(),
                    None => {
                        let buffer = Arc::new(Buffer::new(&engine.device, operand.bytes(), Purpose::Device)?);
                        Some(Operand::Bytes(Slice { region: region_of(&buffer), buffer }))
                    }
                };
            }
            arguments.push(Argument { operand: operand.clone(), is_written: is_written(index), stand_in });
        }
        let descriptors =
            arguments.iter().map(|argument| argument.stand_in.as_ref().unwrap_or(&argument.operand).descriptor());
        Ok(Self { bindings: program.bind(&descriptors.collect::<Vec<_>>())?, arguments })
    }

    fn is_of(&self, program: &Arc<Program>, operands: &[Operand]) -> bool {
        Arc::ptr_eq(&self.bindings.program, program)
            && self.arguments.iter().map(|argument| &argument.operand).eq(operands)
    }
}
