//! Learns how fast the device is, and cuts work into submissions that end long before any watchdog fires.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Result;
use crate::kernel::{Cost, Dispatch};
use crate::vulkan::{Kind, Ticket, Timeline};

/// The expected length of a full submission. Watchdogs allow 2 s, so a kernel may be 20 times slower than the best.
const BUDGET_SECONDS: f64 = 0.1;
const LAUNCH_SECONDS: f64 = 2e-6;

pub fn sum(a: Cost, b: Cost) -> Cost {
    Cost { bytes: a.bytes.saturating_add(b.bytes), flops: a.flops.saturating_add(b.flops) }
}

/// Per second.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    bytes: f64,
    flops: f64,
}

impl Speed {
    /// That of a slow device of its kind.
    fn cautious(kind: Kind) -> Self {
        match kind {
            Kind::Discrete => Self { bytes: 50e9, flops: 300e9 },
            Kind::Cpu => Self { bytes: 0.5e9, flops: 0.5e9 },
            _ => Self { bytes: 5e9, flops: 20e9 },
        }
    }

    fn seconds(self, cost: Cost) -> f64 {
        (cost.bytes as f64 / self.bytes).max(cost.flops as f64 / self.flops)
    }

    /// Rises to the best rates seen, and falls only when long work took far longer than expected.
    fn learn(&mut self, cost: Cost, seconds: f64) {
        let expected = self.seconds(cost);
        if seconds > BUDGET_SECONDS && seconds > 4.0 * expected {
            // One stall, such as a driver compiling late, must not shred all later work.
            let factor = (expected / seconds).max(1.0 / 8.0);
            *self = Self { bytes: (self.bytes * factor).max(1e7), flops: (self.flops * factor).max(1e7) };
        } else if seconds > BUDGET_SECONDS / 200.0 {
            // Shorter work runs from caches, or names more memory than it touches.
            self.bytes = self.bytes.max(cost.bytes as f64 / seconds);
            self.flops = self.flops.max(cost.flops as f64 / seconds);
        }
    }

    /// Whether work that was divided for `earlier` should be divided afresh.
    pub fn outdates(self, earlier: Self, cost: Cost) -> bool {
        let (now, then) = (self.seconds(cost), earlier.seconds(cost));
        now.max(then) > BUDGET_SECONDS && now.max(then) > 2.0 * now.min(then)
    }
}

/// The timeline, and what waiting on it has taught us.
pub struct Progress {
    timeline: Arc<Timeline>,
    pace: Mutex<Pace>,
}

struct Pace {
    speed: Speed,
    /// The dispatches submitted since the queue was last idle.
    busy: Option<Busy>,
}

struct Busy {
    since: Instant,
    until: Ticket,
    cost: Cost,
    /// Whether a caller's own work, whose cost we cannot know, takes some of the time.
    has_unknown_cost: bool,
}

impl Progress {
    pub fn new(timeline: Arc<Timeline>, kind: Kind) -> Self {
        Self { timeline, pace: Mutex::new(Pace { speed: Speed::cautious(kind), busy: None }) }
    }

    pub fn speed(&self) -> Speed {
        self.pace.lock().speed
    }

    pub fn alarm_address(&self) -> u64 {
        self.timeline.alarm_address()
    }

    pub fn last_submitted(&self) -> Ticket {
        self.timeline.last_submitted()
    }

    pub fn is_reached(&self, ticket: Ticket) -> Result<bool> {
        self.timeline.is_reached(ticket)
    }

    /// Call `submit` through this, to have its work timed.
    pub fn timing(&self, cost: Cost, submit: impl FnOnce() -> Result<Ticket>) -> Result<Ticket> {
        let earlier = self.pace.lock().busy.take();
        let (since, cost, has_unknown_cost) = match earlier {
            Some(busy) if !self.is_reached(busy.until)? => (busy.since, sum(busy.cost, cost), busy.has_unknown_cost),
            _ => (Instant::now(), cost, false),
        };
        let until = submit()?;
        self.pace.lock().busy = Some(Busy { since, until, cost, has_unknown_cost });
        Ok(until)
    }

    /// Of the last submission. However long it takes, it does not make the device seem slow.
    pub fn note_unknown_cost(&self) {
        if let Some(busy) = &mut self.pace.lock().busy {
            busy.has_unknown_cost = true;
        }
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_for(ticket, Duration::MAX).map(drop)
    }

    /// Whether `ticket` was reached in time.
    pub fn wait_for(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        // Work that ended unobserved says nothing of how long it took.
        if self.is_reached(ticket)? {
            return Ok(true);
        }
        if !self.timeline.wait_for(ticket, timeout)? {
            return Ok(false);
        }
        let mut pace = self.pace.lock();
        if let Some(busy) = pace.busy.take_if(|busy| busy.until <= ticket) {
            let seconds = busy.since.elapsed().as_secs_f64();
            if !busy.has_unknown_cost || seconds < pace.speed.seconds(busy.cost) {
                pace.speed.learn(busy.cost, seconds);
            }
        }
        Ok(true)
    }
}

/// Some of a dispatch's workgroups.
pub struct Launch<'a> {
    pub dispatch: &'a Dispatch,
    pub groups: Range<u32>,
    pub stage: usize,
    pub cost: Cost,
}

pub struct Limits {
    pub speed: Speed,
    /// Fewer workgroups than this would finish no sooner.
    pub min_groups: u32,
    pub max_groups: u32,
    pub max_launches: usize,
}

/// The launches of each submission.
pub fn divide<'a>(stages: &'a [Vec<Dispatch>], limits: &Limits) -> Vec<Vec<Launch<'a>>> {
    let mut submissions: Vec<Vec<Launch>> = Vec::new();
    let mut spent = 0.0;
    for (stage, dispatches) in stages.iter().enumerate() {
        for launch in dispatches.iter().flat_map(|dispatch| launches(dispatch, stage, limits)) {
            let seconds = limits.speed.seconds(launch.cost) + LAUNCH_SECONDS;
            spent += seconds;
            match submissions.last_mut() {
                Some(open) if spent <= BUDGET_SECONDS && open.len() < limits.max_launches => open.push(launch),
                _ => {
                    submissions.push(vec![launch]);
                    spent = seconds;
                }
            }
        }
    }
    submissions
}

fn launches<'a>(dispatch: &'a Dispatch, stage: usize, limits: &Limits) -> impl Iterator<Item = Launch<'a>> {
    let total = dispatch.groups;
    let affordable = (f64::from(total) * BUDGET_SECONDS / limits.speed.seconds(dispatch.cost)) as u32;
    let step = if affordable >= total { total } else { (affordable / limits.min_groups).max(1) * limits.min_groups };
    let step = step.min(limits.max_groups).max(1);
    (0..total).step_by(step as usize).map(move |first| {
        let count = step.min(total - first);
        let share = |whole: u64| (whole as f64 * f64::from(count) / f64::from(total)) as u64;
        let cost = Cost { bytes: share(dispatch.cost.bytes), flops: share(dispatch.cost.flops) };
        Launch { dispatch, groups: first..first + count, stage, cost }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{Arguments, Kernel, Shader};

    const TERA: u64 = 1_000_000_000_000;

    fn dispatch(groups: u32, flops: u64) -> Dispatch {
        let cost = Cost { bytes: 0, flops };
        Dispatch { kernel: Kernel::new(Shader::Repack, 1), groups, arguments: Arguments::new(), cost }
    }

    fn limits(speed: Speed) -> Limits {
        Limits { speed, min_groups: 10, max_groups: u32::MAX, max_launches: usize::MAX }
    }

    #[test]
    fn long_chains_and_huge_dispatches_keep_to_the_budget() {
        let speed = Speed::cautious(Kind::Integrated);
        let mut stages = vec![vec![dispatch(64, TERA / 1000)]; 200];
        stages.push(vec![dispatch(100_001, TERA)]);
        let submissions = divide(&stages, &limits(speed));

        for launches in &submissions {
            assert!(launches.iter().map(|launch| speed.seconds(launch.cost)).sum::<f64>() <= BUDGET_SECONDS);
        }
        let of_last = submissions.iter().flatten().filter(|launch| launch.stage == 200);
        assert!(of_last.flat_map(|launch| launch.groups.clone()).eq(0..100_001));
    }

    #[test]
    fn a_graph_that_proved_short_becomes_one_submission() {
        let (stages, cost) = (vec![vec![dispatch(1000, TERA / 32)]; 224], Cost { bytes: 0, flops: 7 * TERA });
        let cautious = Speed::cautious(Kind::Discrete);
        let mut measured = cautious;
        measured.learn(cost, 0.03);

        assert!(divide(&stages, &limits(cautious)).len() > 100);
        assert!(measured.outdates(cautious, cost) && !measured.outdates(measured, cost));
        assert_eq!(divide(&stages, &limits(measured)).len(), 1);
    }

    #[test]
    fn only_long_work_lowers_the_speed() {
        let (cost, fast) = (Cost { bytes: 0, flops: TERA }, Speed { bytes: 1e12, flops: 1e14 });
        let [short, long] = [0.09, 1.0].map(|seconds| {
            let mut speed = fast;
            speed.learn(cost, seconds);
            speed.flops
        });
        assert!(short == fast.flops && long < fast.flops / 4.0);
    }
}
