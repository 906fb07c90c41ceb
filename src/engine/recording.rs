//! Turns stages of dispatches into command buffers that can be submitted again and again.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rustc_hash::FxHashSet;

use super::pace::{self, Launch, Limits, Speed};
use super::pipelines::Pipelines;
use super::profile::{Profiler, Stopwatch};
use super::stream::Stream;
use crate::error::Result;
use crate::kernel::{Cost, Dispatch, Kernel, MAX_PUSH_BYTES, Passing};
use crate::vulkan::{Barrier, Buffer, Commands, Device, Purpose, Recorder, Ticket};

const MAX_SPARE_ARGUMENTS: usize = 16;

/// Give it back to [`Launcher::discard`]: unlike its command buffers, its arguments must not be dropped while in use.
pub struct Recording {
    submissions: Vec<Submission>,
    /// Where arguments are not pushed.
    arguments: Option<Buffer>,
    stopwatch: Option<Stopwatch>,
    cost: Cost,
    speed: Speed,
}

struct Submission {
    commands: Commands,
    cost: Cost,
    /// The names of its kernels, where submissions are serialised.
    kernels: Option<String>,
}

impl Recording {
    /// Whether its submissions were sized for a speed that has proved far off.
    pub fn is_outdated(&self, speed: Speed) -> bool {
        speed.outdates(self.speed, self.cost)
    }
}

/// Makes and plays recordings.
pub struct Launcher {
    device: Arc<Device>,
    pub pipelines: Pipelines,
    profiler: Option<Profiler>,
    /// Of discarded recordings, with their last use. Hosts that never repeat a graph would otherwise allocate for each.
    spare_arguments: Vec<(Buffer, Ticket)>,
}

impl Launcher {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let profiler = device.settings.profile.map(Profiler::new);
        Ok(Self { device: device.clone(), pipelines: Pipelines::new(device)?, profiler, spare_arguments: Vec::new() })
    }

    pub fn record(
        &mut self,
        stream: &mut Stream,
        stages: &[Vec<Dispatch>],
        foreseen: impl FnOnce() -> FxHashSet<Kernel>,
    ) -> Result<Recording> {
        self.pipelines.prepare(stages.iter().flatten().map(|dispatch| &dispatch.kernel), foreseen)?;
        let capabilities = &self.device.adapter.capabilities;
        let limits = Limits {
            speed: stream.progress().speed(),
            min_groups: capabilities.cores,
            max_groups: capabilities.max_groups,
            max_launches: self.device.settings.max_dispatches_per_submit.map_or(usize::MAX, |most| most.get() as usize),
        };
        let divided = pace::divide(stages, &limits);
        let arguments = self.store_arguments(stream, &divided)?;
        let stopwatch = self.profiler.as_ref().map(|profiler| profiler.stopwatch(&self.device, &divided));
        let mut draft = Draft {
            pipelines: &self.pipelines,
            alarm: stream.progress().alarm_address(),
            next_arguments: arguments.as_ref().map(Buffer::address),
            stopwatch: stopwatch.transpose()?.flatten(),
        };

        let mut submissions = Vec::with_capacity(divided.len());
        for launches in &divided {
            let cost = launches.iter().map(|launch| launch.cost).fold(Cost::default(), pace::sum);
            let commands = stream.record(|recorder| draft.submission(recorder, launches))?;
            let kernels = self.device.settings.serialize_submissions.then(|| kernel_names(launches));
            submissions.push(Submission { commands, cost, kernels });
        }
        let cost = submissions.iter().map(|submission| submission.cost).fold(Cost::default(), pace::sum);
        Ok(Recording { submissions, arguments, stopwatch: draft.stopwatch, cost, speed: limits.speed })
    }

    pub fn play(&mut self, stream: &mut Stream, recording: &mut Recording) -> Result<Ticket> {
        let mut ticket = Ticket::default();
        for Submission { commands, cost, kernels } in &mut recording.submissions {
            ticket = stream.submit(commands, *cost)?;
            if let Some(kernels) = kernels {
                stream.progress().wait(ticket).inspect_err(|_| log::error!("it was running {kernels}"))?;
            }
        }
        if let (Some(profiler), Some(stopwatch)) = (&mut self.profiler, &recording.stopwatch) {
            stream.finish()?;
            profiler.collect(stopwatch, &self.pipelines);
        }
        Ok(ticket)
    }

    pub fn discard(&mut self, stream: &mut Stream, recording: Recording) {
        let last_use = recording.submissions.iter().map(|submission| submission.commands.last_submission()).max();
        self.spare_arguments.extend(recording.arguments.zip(last_use));
        let displaced = (self.spare_arguments.len() > MAX_SPARE_ARGUMENTS).then(|| self.spare_arguments.remove(0));
        let in_use = displaced.as_ref().map_or(Ticket::default(), |(_, last_use)| *last_use);
        // This also fails on a lost device, where the stopwatch may still be running.
        if stream.progress().wait(in_use).is_err() {
            stream.drain();
        }
    }

    fn store_arguments(&mut self, stream: &Stream, divided: &[Vec<Launch>]) -> Result<Option<Buffer>> {
        if self.pipelines.passing == Passing::Pushed || divided.is_empty() {
            return Ok(None);
        }
        let mut all = Vec::new();
        for launch in divided.iter().flatten() {
            let end = all.len() + stored_bytes(launch.dispatch);
            all.extend_from_slice(launch.dispatch.arguments.bytes());
            all.resize(end, 0);
        }
        let bytes = all.len().next_power_of_two() as u64;
        let suits = |(spare, last_use): &(Buffer, Ticket)| {
            spare.bytes() == bytes && stream.progress().is_reached(*last_use) == Ok(true)
        };
        let buffer = match self.spare_arguments.iter().position(suits) {
            Some(index) => self.spare_arguments.remove(index).0,
            None => Buffer::new(&self.device, bytes, Purpose::Upload)?,
        };
        buffer.write(0, &all);
        Ok(Some(buffer))
    }
}

fn kernel_names(launches: &[Launch]) -> String {
    let names: BTreeSet<_> = launches.iter().map(|launch| launch.dispatch.kernel.shader.name()).collect();
    Vec::from_iter(names).join(", ")
}

fn stored_bytes(dispatch: &Dispatch) -> usize {
    dispatch.arguments.bytes().len().next_multiple_of(16)
}

/// A recording in the making.
struct Draft<'a> {
    pipelines: &'a Pipelines,
    alarm: u64,
    next_arguments: Option<u64>,
    stopwatch: Option<Stopwatch>,
}

impl Draft<'_> {
    fn submission(&mut self, recorder: &mut Recorder, launches: &[Launch]) {
        let one_by_one = self.stopwatch.as_ref().is_some_and(Stopwatch::times_each_launch);
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.start(recorder);
        }
        for (index, together) in launches.chunk_by(|a, b| a.stage == b.stage && !one_by_one).enumerate() {
            if index > 0 {
                recorder.barrier(Barrier::BetweenDispatches);
            }
            together.iter().for_each(|launch| self.launch(recorder, launch));
            if let Some(stopwatch) = &mut self.stopwatch {
                stopwatch.lap(recorder, together);
            }
        }
    }

    fn launch(&mut self, recorder: &mut Recorder, launch: &Launch) {
        let Launch { dispatch, groups, .. } = launch;
        let mut pushed = ArrayVec::<u8, MAX_PUSH_BYTES>::new();
        let mut push = |bytes: &[u8]| pushed.try_extend_from_slice(bytes).expect("arguments leave room for the header");
        push(bytemuck::bytes_of(&[groups.start.into(), self.alarm]));
        match &mut self.next_arguments {
            Some(address) => {
                push(&address.to_ne_bytes());
                *address += stored_bytes(dispatch) as u64;
            }
            None => push(dispatch.arguments.bytes()),
        }
        recorder.dispatch(&self.pipelines.layout, self.pipelines.get(&dispatch.kernel), &pushed, groups.len() as u32);
    }
}
