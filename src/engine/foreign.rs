//! What an engine does for work that it did not plan: a caller's kernels, and a caller's own Vulkan commands.

use std::sync::Arc;

use super::Engine;
use crate::error::Result;
use crate::graph::Region;
use crate::kernel::Cost;
use crate::vulkan::{Commands, Device, Format, Image, Ticket};

impl Engine {
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// All zeros. Unlike an allocation, it must not be dropped while work on it is pending.
    pub fn allocate_image(&self, width: u32, height: u32, format: Format) -> Result<Arc<Image>> {
        let image = Image::new(&self.device, width, height, format)?;
        let mut commands = self.lock()?.stream.record(|recorder| recorder.initialise(&image))?;
        self.wait(self.submit(&mut commands, &[])?)?;
        Ok(Arc::new(image))
    }

    /// Puts `region` in ggml's layout until it is freed, and finishes all work, so that others may use it directly.
    pub fn share(&self, region: Region) -> Result<()> {
        self.finish(|executor| {
            executor.restore(region)?;
            executor.weights.pin(region);
            executor.stream.flush()
        })
    }

    /// `commands` find the `touched` regions in ggml's layout.
    pub(super) fn submit(&self, commands: &mut Commands, touched: &[Region]) -> Result<Ticket> {
        let mut executor = self.lock()?;
        touched.iter().try_for_each(|&region| executor.restore(region))?;
        executor.stream.submit(commands, Cost::default()).inspect(|_| self.progress.note_unknown_cost())
    }
}
