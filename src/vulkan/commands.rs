//! Command buffers: recorded once, submitted any number of times, then recycled.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;

use super::device::Owned;
use super::{Buffer, Device, During, Pipeline, PipelineLayout, Ticket, Timeline, Timestamps};
use crate::error::Result;

pub(super) struct Pool {
    pool: Owned<vk::CommandPool>,
    /// Dropped command buffers, each with its last submission.
    spare: Mutex<VecDeque<(vk::CommandBuffer, Ticket)>>,
}

impl Pool {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let info = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(device.queue_family);
        // SAFETY: the device has a queue of this family.
        let raw = unsafe { device.raw.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        Ok(Arc::new(Self { pool: device.own(raw, ash::Device::destroy_command_pool), spare: Mutex::default() }))
    }

    /// Records `body`, and after it a barrier, so that submissions take effect in order and the host sees them.
    ///
    /// # Safety
    /// No other thread may be recording from this pool.
    pub unsafe fn record(self: &Arc<Self>, timeline: &Timeline, body: impl FnOnce(&mut Recorder)) -> Result<Commands> {
        let device = &self.pool.device.raw;
        let finished = {
            let mut spare = self.spare.lock();
            spare.iter().position(|&(_, last)| timeline.is_known_reached(last)).and_then(|index| spare.remove(index))
        };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool.raw).command_buffer_count(1);
        let raw = match finished {
            Some((raw, _)) => raw,
            // SAFETY: the caller has the pool to itself.
            None => unsafe { device.allocate_command_buffers(&info) }.during("vkAllocateCommandBuffers")?[0],
        };
        let commands = Commands { pool: self.clone(), raw, last: Ticket::default() };

        // SAFETY: the command buffer is not pending, and beginning resets it.
        unsafe { device.begin_command_buffer(raw, &vk::CommandBufferBeginInfo::default()) }
            .during("vkBeginCommandBuffer")?;
        let mut recorder = Recorder { device, raw, bound: vk::Pipeline::null() };
        body(&mut recorder);
        recorder.barrier(Barrier::Everything);
        // SAFETY: the command buffer is recording.
        unsafe { device.end_command_buffer(raw) }.during("vkEndCommandBuffer")?;
        Ok(commands)
    }
}

/// May be dropped while it is pending.
pub struct Commands {
    pool: Arc<Pool>,
    pub(super) raw: vk::CommandBuffer,
    pub(super) last: Ticket,
}

impl Commands {
    pub fn last_submission(&self) -> Ticket {
        self.last
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        self.pool.spare.lock().push_back((self.raw, self.last));
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Barrier {
    BetweenDispatches,
    BetweenTransfers,
    Everything,
}

/// A command buffer in the recording state, which is what every `unsafe` block here relies on.
pub struct Recorder<'a> {
    pub(super) device: &'a ash::Device,
    pub(super) raw: vk::CommandBuffer,
    bound: vk::Pipeline,
}

impl Recorder<'_> {
    pub fn barrier(&mut self, barrier: Barrier) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let (stages, writes, reads) = match barrier {
            Barrier::BetweenDispatches => (Stage::COMPUTE_SHADER, Access::SHADER_WRITE, Access::SHADER_READ),
            Barrier::BetweenTransfers => (Stage::TRANSFER, Access::TRANSFER_WRITE, Access::TRANSFER_READ),
            Barrier::Everything => (
                Stage::COMPUTE_SHADER | Stage::TRANSFER,
                Access::SHADER_WRITE | Access::TRANSFER_WRITE,
                Access::SHADER_READ | Access::TRANSFER_READ | Access::HOST_READ,
            ),
        };
        let later = if reads.contains(Access::HOST_READ) { stages | Stage::HOST } else { stages };
        let memory = [vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(reads | writes)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: each access belongs to one of its stages.
        unsafe { self.device.cmd_pipeline_barrier(self.raw, stages, later, flags, &memory, &[], &[]) }
    }

    pub fn dispatch(&mut self, layout: &PipelineLayout, pipeline: &Pipeline, pushed: &[u8], groups: u32) {
        self.dispatch_grid(layout, pipeline, pushed, [groups, 1, 1]);
    }

    pub(super) fn dispatch_grid(
        &mut self,
        layout: &PipelineLayout,
        pipeline: &Pipeline,
        pushed: &[u8],
        [x, y, z]: [u32; 3],
    ) {
        // SAFETY: the pipeline has this layout. The addresses in `pushed` are the caller's duty.
        unsafe {
            if std::mem::replace(&mut self.bound, pipeline.0.raw) != pipeline.0.raw {
                self.device.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline.0.raw);
            }
            if !pushed.is_empty() {
                self.device.cmd_push_constants(self.raw, layout.0.raw, vk::ShaderStageFlags::COMPUTE, 0, pushed);
            }
            self.device.cmd_dispatch(self.raw, x, y, z);
        }
    }

    /// The ranges must not be empty or overlap.
    pub fn copy(&mut self, from: &Buffer, from_offset: u64, to: &Buffer, to_offset: u64, bytes: u64) {
        assert!(
            from_offset + bytes <= from.bytes() && to_offset + bytes <= to.bytes(),
            "the ranges lie in their buffers"
        );
        let region =
            vk::BufferCopy { src_offset: from.start + from_offset, dst_offset: to.start + to_offset, size: bytes };
        // SAFETY: the ranges were just checked.
        unsafe { self.device.cmd_copy_buffer(self.raw, from.buffer.raw, to.buffer.raw, &[region]) }
    }

    /// The range must be one or more whole words.
    pub fn fill(&mut self, buffer: &Buffer, offset: u64, bytes: u64, word: u32) {
        assert!(offset + bytes <= buffer.bytes(), "the range lies in the buffer");
        // SAFETY: the range was just checked.
        unsafe { self.device.cmd_fill_buffer(self.raw, buffer.buffer.raw, buffer.start + offset, bytes, word) }
    }

    /// Makes the first `count` timestamps ready to be written again.
    pub fn reset_timestamps(&mut self, timestamps: &Timestamps, count: u32) {
        // SAFETY: the pool was made with that many.
        unsafe { self.device.cmd_reset_query_pool(self.raw, timestamps.pool.raw, 0, count) }
    }

    /// Notes the time at which all earlier work has finished.
    pub fn timestamp(&mut self, timestamps: &Timestamps, index: u32) {
        let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
        // SAFETY: a pool exists only where the queue has a clock.
        unsafe { self.device.cmd_write_timestamp(self.raw, stage, timestamps.pool.raw, index) }
    }
}
