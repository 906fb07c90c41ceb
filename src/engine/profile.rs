//! `GGML_VK_PERF_LOGGER`: where the device's time goes.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pace::{self, Launch};
use super::pipelines::Pipelines;
use crate::error::Result;
use crate::kernel::{Cost, Kernel};
use crate::settings::Profile;
use crate::vulkan::{Device, Recorder, Timestamps};

/// Kernels that were timed together, each with its number of workgroups.
type Subject = Vec<(Kernel, u32)>;

/// The timestamps in one recording.
pub struct Stopwatch {
    timestamps: Timestamps,
    capacity: u32,
    concurrent: bool,
    /// What ran up to each timestamp. None at the start of a submission.
    laps: Vec<Option<(Subject, Cost)>>,
}

impl Stopwatch {
    pub fn times_each_launch(&self) -> bool {
        !self.concurrent
    }

    pub fn start(&mut self, recorder: &mut Recorder) {
        if self.laps.is_empty() {
            recorder.reset_timestamps(&self.timestamps, self.capacity);
        }
        self.mark(recorder, None);
    }

    pub fn lap(&mut self, recorder: &mut Recorder, launches: &[Launch]) {
        let subject = launches.iter().map(|launch| (launch.dispatch.kernel.clone(), launch.groups.len() as u32));
        let cost = launches.iter().map(|launch| launch.cost).fold(Cost::default(), pace::sum);
        self.mark(recorder, Some((subject.collect(), cost)));
    }

    fn mark(&mut self, recorder: &mut Recorder, lap: Option<(Subject, Cost)>) {
        recorder.timestamp(&self.timestamps, self.laps.len() as u32);
        self.laps.push(lap);
    }
}

#[derive(Default)]
struct Total {
    description: String,
    count: u32,
    seconds: f64,
    cost: Cost,
}

pub struct Profiler {
    settings: Profile,
    graphs: u32,
    totals: FxHashMap<Subject, Total>,
}

impl Profiler {
    pub fn new(settings: Profile) -> Self {
        Self { settings, graphs: 0, totals: FxHashMap::default() }
    }

    /// None if there is nothing to time, or no clock.
    pub fn stopwatch(&self, device: &Arc<Device>, submissions: &[Vec<Launch>]) -> Result<Option<Stopwatch>> {
        let capacity = submissions.iter().map(|launches| launches.len() as u32 + 1).sum();
        let timestamps = if capacity > 0 { Timestamps::new(device, capacity)? } else { None };
        let concurrent = self.settings.concurrent;
        Ok(timestamps.map(|timestamps| Stopwatch { timestamps, capacity, concurrent, laps: Vec::new() }))
    }

    /// Adds a finished run, and prints the report when it is due.
    pub fn collect(&mut self, stopwatch: &Stopwatch, pipelines: &Pipelines) {
        let intervals = stopwatch.timestamps.intervals(stopwatch.laps.len() as u32);
        let intervals = intervals.inspect_err(|error| log::warn!("a graph is missing from the profile: {error}"));
        for (lap, seconds) in stopwatch.laps[1..].iter().zip(intervals.unwrap_or_default()) {
            let Some((subject, cost)) = lap else { continue };
            let first = || Total { description: describe(subject, pipelines), ..Total::default() };
            let total = self.totals.entry(subject.clone()).or_insert_with(first);
            total.count += 1;
            total.seconds += seconds;
            total.cost = pace::sum(total.cost, *cost);
        }
        self.graphs += 1;
        if self.graphs == self.settings.graphs.get() {
            // Not through the log, which benchmarks silence.
            _ = std::io::stderr().write_all(self.take_report().as_bytes());
        }
    }

    fn take_report(&mut self) -> String {
        let graphs = f64::from(std::mem::take(&mut self.graphs));
        let mut totals: Vec<Total> = self.totals.drain().map(|(_, total)| total).collect();
        totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let all: f64 = totals.iter().map(|total| total.seconds).sum();
        let laps = totals.iter().map(|total| f64::from(total.count)).sum::<f64>() / graphs;
        let unit = if self.settings.concurrent { "stages" } else { "dispatches" };
        let mut report =
            format!("ggml_vulkan: {:.1} us a graph in {laps:.0} {unit}, mean of {graphs}\n", all / graphs * 1e6);
        report += " share  count   mean us    GB/s TFLOP/s  kernel[constants] groups x threads\n";
        for Total { description, count, seconds, cost } in totals {
            report += &format!(
                "{:5.1}% {:6.1} {:9.2} {:7.1} {:7.2}  {description}\n",
                100.0 * seconds / all,
                f64::from(count) / graphs,
                seconds / f64::from(count) * 1e6,
                cost.bytes as f64 / seconds * 1e-9,
                cost.flops as f64 / seconds * 1e-12,
            );
        }
        report
    }
}

fn describe(subject: &Subject, pipelines: &Pipelines) -> String {
    let describe_one = |(kernel, groups): &(Kernel, u32)| {
        let constants = format!("{:?}", kernel.constants).replace(' ', "");
        let statistics: String = pipelines.get(kernel).statistics().into_iter().filter_map(abbreviate).collect();
        format!("{}{constants} {groups}x{}{statistics}", kernel.shader.name(), kernel.threads)
    };
    subject.iter().map(describe_one).collect::<Vec<_>>().join(" + ")
}

/// The statistics that limit occupancy or betray spills, as NVIDIA's, AMD's and Intel's drivers name them.
fn abbreviate((name, value): (String, u64)) -> Option<String> {
    let short = match name.to_lowercase().as_str() {
        "register count" | "vgprs" | "numusedvgprs" => "regs",
        "spilled vgprs" | "spill count" => "spills",
        "local memory size" | "scratch size" => "local",
        "stack size" => "stack",
        "shared memory size" | "lds size" => "shared",
        _ => return None,
    };
    // NVIDIA's driver leaves rubbish in the upper half of some.
    let value = value as u32;
    (value > 0).then(|| format!(" {short}={value}"))
}
