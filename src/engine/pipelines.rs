//! The pipelines of an engine, compiled when first needed or foreseen.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result};
use crate::kernel::{HEADER_BYTES, Kernel, MAX_PUSH_BYTES, Passing};
use crate::parallel;
use crate::vulkan::{Device, Pipeline, PipelineLayout, PipelineSource};

/// Drivers' compilers recurse deeply, and expect a stack like the main thread's.
const COMPILER_STACK_BYTES: usize = 16 << 20;

pub struct Pipelines {
    compiled: FxHashMap<Kernel, Pipeline>,
    /// The kernels that the driver will not compile, so that it is asked only once.
    rejected: FxHashMap<Kernel, Error>,
    pub layout: PipelineLayout,
    pub passing: Passing,
    subgroup_size: u32,
}

impl Pipelines {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let capabilities = &device.adapter.capabilities;
        let (passing, push_bytes) = match capabilities.push_bytes as usize {
            MAX_PUSH_BYTES.. => (Passing::Pushed, MAX_PUSH_BYTES),
            _ => (Passing::Indirect, HEADER_BYTES + size_of::<u64>()),
        };
        let layout = PipelineLayout::new(device, push_bytes as u32)?;
        let (compiled, rejected) = Default::default();
        Ok(Self { compiled, rejected, layout, passing, subgroup_size: capabilities.subgroup_size })
    }

    pub fn count(&self) -> usize {
        self.compiled.len() + self.rejected.len()
    }

    /// No command buffer that uses any of them may run again.
    pub fn clear(&mut self) {
        self.compiled.clear();
        self.rejected.clear();
    }

    /// Of a kernel that has been prepared.
    pub fn get(&self, kernel: &Kernel) -> &Pipeline {
        &self.compiled[kernel]
    }

    /// Compiles those that are missing, on all cores. If any are, it also compiles those that are `foreseen`, whose
    /// failure is no error until they are needed.
    pub fn prepare<'a>(
        &mut self,
        kernels: impl Iterator<Item = &'a Kernel>,
        foreseen: impl FnOnce() -> FxHashSet<Kernel>,
    ) -> Result<()> {
        let missing: FxHashSet<_> = kernels.filter(|kernel| !self.compiled.contains_key(kernel)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        if let Some(error) = missing.iter().find_map(|kernel| self.rejected.get(kernel)) {
            return Err(error.clone());
        }
        let (needed, foreseen) = (missing, foreseen());
        let is_new = |kernel: &&Kernel| !self.compiled.contains_key(kernel) && !self.rejected.contains_key(kernel);
        let ahead = foreseen.iter().filter(is_new).filter(|kernel| !needed.contains(kernel));
        let mut missing = Vec::from_iter(needed.iter().copied().chain(ahead));
        // The largest first, so that no core is left alone with one at the end.
        missing.sort_by_key(|kernel| Reverse(kernel.shader.spirv(self.passing).map(<[u8]>::len)));
        if !foreseen.is_empty() {
            log::debug!(
                "compiling {} kernels for a model, {} for other lengths",
                missing.len(),
                missing.len() - needed.len()
            );
        }
        let results = parallel::map(&missing, COMPILER_STACK_BYTES, |&kernel| (kernel, self.compile(kernel)));

        let mut outcome = Ok(());
        for (kernel, result) in results {
            match result {
                Ok(pipeline) => _ = self.compiled.insert(kernel.clone(), pipeline),
                Err(error) => {
                    log::warn!("{error}");
                    // A lack of memory may pass.
                    self.rejected.extend((!error.is_out_of_memory()).then(|| (kernel.clone(), error.clone())));
                    if needed.contains(kernel) {
                        outcome = Err(error);
                    }
                }
            }
        }
        outcome
    }

    fn compile(&self, kernel: &Kernel) -> Result<Pipeline> {
        let spirv = kernel.shader.spirv(self.passing);
        let spirv = spirv.ok_or_else(|| Error::Invalid(format!("there is no shader {:?}", kernel.shader)))?;
        let constants = [&[kernel.threads, self.subgroup_size], kernel.constants.as_slice()].concat();
        let source =
            PipelineSource { name: kernel.shader.name(), spirv, threads: kernel.threads, constants: &constants };
        Pipeline::new(&self.layout, &source)
    }
}
