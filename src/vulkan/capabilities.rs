//! What a device can do, asked once, and the features that we turn on.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};

use super::instance::Instance;
use super::{Kind, bfloat16};

/// The width that the kernels are tuned for.
const PREFERRED_SUBGROUP_SIZE: u32 = 32;

/// Turned on wherever they are offered.
const OPTIONAL_EXTENSIONS: [&CStr; 9] = [
    bfloat16::NAME,
    ext::memory_budget::NAME,
    ext::memory_priority::NAME,
    ext::subgroup_size_control::NAME,
    khr::cooperative_matrix::NAME,
    khr::pipeline_executable_properties::NAME,
    khr::portability_subset::NAME,
    khr::shader_clock::NAME,
    khr::shader_integer_dot_product::NAME,
];

/// A subgroup's product of an `m` x `k` and a `k` x `n` matrix of 16-bit floats, summed in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// The width at which every pipeline runs.
    pub subgroup_size: u32,
    pub max_threads: u32,
    pub max_groups: u32,
    pub shared_bytes: u32,
    pub push_bytes: u32,
    pub cores: u32,
    pub integer_dot: bool,
    /// Of f16.
    pub matrix_shapes: Vec<MatrixShape>,
    pub bfloat_matrix_shapes: Vec<MatrixShape>,
    pub(super) max_allocation: u64,
    pub(super) nanoseconds_per_tick: f32,
    pub(super) pins_subgroup_size: bool,
    pub(super) extensions: Extensions,
    pub(super) features: Features,
}

#[derive(Clone, Debug, Default)]
pub struct Extensions(Vec<vk::ExtensionProperties>);

impl Extensions {
    pub fn has(&self, name: &CStr) -> bool {
        self.0.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
    }

    pub fn wanted(&self) -> impl Iterator<Item = &'static CStr> {
        OPTIONAL_EXTENSIONS.into_iter().filter(|name| self.has(name))
    }

    /// Without those that we would have turned on, unless they are `enabled`.
    pub fn narrowed_to(mut self, enabled: &[&CStr]) -> Self {
        let stays = |name| enabled.contains(&name) || !OPTIONAL_EXTENSIONS.contains(&name);
        self.0 =
            self.0.iter().filter(|extension| extension.extension_name_as_c_str().is_ok_and(stays)).copied().collect();
        self
    }
}

/// The optional features that a device has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    int16: bool,
    int8: bool,
    float16: bool,
    memory_model: bool,
    memory_model_device_scope: bool,
    integer_dot: bool,
    matrices: bool,
    bfloat16: bool,
    bfloat_matrices: bool,
    clock: bool,
    subgroup_size_control: bool,
    pub full_subgroups: bool,
    pub memory_priority: bool,
    pub pipeline_statistics: bool,
    /// These three are for callers' kernels alone.
    float64: bool,
    image_reads_without_format: bool,
    image_writes_without_format: bool,
}

/// The structs through which features are both asked for and turned on.
#[derive(Default)]
pub struct FeatureChain<'a> {
    pub core: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'a>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'a>,
    pub dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'a>,
    pub matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'a>,
    pub bfloat: bfloat16::Features,
    pub clock: vk::PhysicalDeviceShaderClockFeaturesKHR<'a>,
    pub subgroup: vk::PhysicalDeviceSubgroupSizeControlFeatures<'a>,
    pub priority: vk::PhysicalDeviceMemoryPriorityFeaturesEXT<'a>,
    pub statistics: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'a>,
}

/// Appends to `$head` each struct whose extension the device has.
macro_rules! chain {
    ($head:expr, $extensions:expr, $($name:expr => $link:expr),* $(,)?) => {{
        let mut head = $head;
        $(if $extensions.has($name) {
            head = head.push_next(&mut $link);
        })*
        head
    }};
}
pub(super) use chain;

impl FeatureChain<'_> {
    /// What the shaders need, and the optional `features`. Robust buffer access stays off: it does nothing for addresses.
    pub fn enabling(features: Features) -> Self {
        let mut chain = Self::default();
        chain.required().into_iter().for_each(|(_, feature)| *feature = vk::TRUE);
        let mut features = features;
        chain.optional(&mut features).into_iter().for_each(|(ours, feature)| *feature = (*ours).into());
        chain
    }

    pub fn link(&mut self, extensions: &Extensions) -> vk::PhysicalDeviceFeatures2<'_> {
        let head = vk::PhysicalDeviceFeatures2::default().features(self.core);
        chain!(head.push_next(&mut self.v11).push_next(&mut self.v12), extensions,
            khr::shader_integer_dot_product::NAME => self.dot,
            khr::cooperative_matrix::NAME => self.matrix,
            bfloat16::NAME => self.bfloat,
            khr::shader_clock::NAME => self.clock,
            ext::subgroup_size_control::NAME => self.subgroup,
            ext::memory_priority::NAME => self.priority,
            khr::pipeline_executable_properties::NAME => self.statistics,
        )
    }

    fn required(&mut self) -> [(&'static str, &mut vk::Bool32); 6] {
        [
            ("64-bit integers", &mut self.core.shader_int64),
            ("16-bit storage", &mut self.v11.storage_buffer16_bit_access),
            ("8-bit storage", &mut self.v12.storage_buffer8_bit_access),
            ("buffer device addresses", &mut self.v12.buffer_device_address),
            ("scalar block layout", &mut self.v12.scalar_block_layout),
            ("timeline semaphores", &mut self.v12.timeline_semaphore),
        ]
    }

    fn optional<'a>(&'a mut self, ours: &'a mut Features) -> [(&'a mut bool, &'a mut vk::Bool32); 17] {
        [
            (&mut ours.int16, &mut self.core.shader_int16),
            (&mut ours.int8, &mut self.v12.shader_int8),
            (&mut ours.float16, &mut self.v12.shader_float16),
            (&mut ours.memory_model, &mut self.v12.vulkan_memory_model),
            (&mut ours.memory_model_device_scope, &mut self.v12.vulkan_memory_model_device_scope),
            (&mut ours.integer_dot, &mut self.dot.shader_integer_dot_product),
            (&mut ours.matrices, &mut self.matrix.cooperative_matrix),
            (&mut ours.bfloat16, &mut self.bfloat.scalars),
            (&mut ours.bfloat_matrices, &mut self.bfloat.matrices),
            (&mut ours.clock, &mut self.clock.shader_device_clock),
            (&mut ours.subgroup_size_control, &mut self.subgroup.subgroup_size_control),
            (&mut ours.full_subgroups, &mut self.subgroup.compute_full_subgroups),
            (&mut ours.memory_priority, &mut self.priority.memory_priority),
            (&mut ours.pipeline_statistics, &mut self.statistics.pipeline_executable_info),
            (&mut ours.float64, &mut self.core.shader_float64),
            (&mut ours.image_reads_without_format, &mut self.core.shader_storage_image_read_without_format),
            (&mut ours.image_writes_without_format, &mut self.core.shader_storage_image_write_without_format),
        ]
    }
}

#[derive(Default)]
struct Properties<'a> {
    limits: vk::PhysicalDeviceLimits,
    v11: vk::PhysicalDeviceVulkan11Properties<'a>,
    subgroup: vk::PhysicalDeviceSubgroupSizeControlProperties<'a>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductProperties<'a>,
    buffers: vk::PhysicalDeviceMaintenance4Properties<'a>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'a>,
    amd: vk::PhysicalDeviceShaderCorePropertiesAMD<'a>,
}

impl Properties<'_> {
    fn query(instance: &Instance, device: vk::PhysicalDevice, extensions: &Extensions) -> Self {
        let mut all = Self::default();
        let mut head = chain!(vk::PhysicalDeviceProperties2::default().push_next(&mut all.v11), extensions,
            ext::subgroup_size_control::NAME => all.subgroup,
            khr::shader_integer_dot_product::NAME => all.dot,
            khr::maintenance4::NAME => all.buffers,
            nv::shader_sm_builtins::NAME => all.nvidia,
            amd::shader_core_properties::NAME => all.amd,
        );
        // SAFETY: the device has Vulkan 1.2 and every extension in the chain.
        unsafe { instance.raw.get_physical_device_properties2(device, &mut head) };
        all.limits = head.properties.limits;
        all
    }

    fn cores(&self, kind: Kind) -> u32 {
        let amd = &self.amd;
        let units = amd.shader_engine_count * amd.shader_arrays_per_engine_count * amd.compute_units_per_shader_array;
        match (self.nvidia.shader_sm_count.max(units), kind) {
            (0, Kind::Cpu) => std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            (0, Kind::Discrete) => 32,
            (0, _) => 8,
            (reported, _) => reported,
        }
    }

    fn has_subgroup_operations(&self) -> bool {
        type Operations = vk::SubgroupFeatureFlags;
        let needed = Operations::BASIC | Operations::ARITHMETIC | Operations::SHUFFLE | Operations::VOTE;
        self.v11.subgroup_supported_operations.contains(needed)
            && self.v11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
    }
}

impl Extensions {
    pub fn query(instance: &Instance, device: vk::PhysicalDevice) -> Self {
        // SAFETY: the device is the instance's.
        Self(unsafe { instance.raw.enumerate_device_extension_properties(device) }.unwrap_or_default())
    }
}

impl Capabilities {
    /// The nanoseconds in a tick of the shaders' clock. Vulkan does not say; that of timestamps is the best guess.
    pub fn shader_clock(&self) -> Option<f32> {
        (self.features.clock && self.nanoseconds_per_tick > 0.0).then_some(self.nanoseconds_per_tick)
    }

    /// Of a Vulkan 1.2 device. The error says what it lacks.
    pub(super) fn query(
        instance: &Instance,
        device: vk::PhysicalDevice,
        kind: Kind,
        extensions: Extensions,
    ) -> Result<Self, String> {
        let mut chain = FeatureChain::default();
        let mut head = chain.link(&extensions);
        // SAFETY: the device has Vulkan 1.2 and every extension in the chain.
        unsafe { instance.raw.get_physical_device_features2(device, &mut head) };
        chain.core = head.features;
        Self::with(instance, device, kind, extensions, chain)
    }

    /// The same, were the device to have only the features in `chain`.
    pub(super) fn with(
        instance: &Instance,
        device: vk::PhysicalDevice,
        kind: Kind,
        extensions: Extensions,
        mut chain: FeatureChain,
    ) -> Result<Self, String> {
        let mut features = Features::default();
        chain.optional(&mut features).into_iter().for_each(|(ours, feature)| *ours = *feature != vk::FALSE);

        let properties = Properties::query(instance, device, &extensions);
        let mut missing: Vec<_> =
            chain.required().into_iter().filter_map(|(name, has)| (*has == vk::FALSE).then_some(name)).collect();
        missing.extend((!properties.has_subgroup_operations()).then_some("subgroup arithmetic, shuffles or votes"));
        if !missing.is_empty() {
            return Err(format!("it lacks {}", missing.join(", ")));
        }

        let Properties { limits, v11, subgroup, dot, buffers, .. } = &properties;
        let pins_subgroup_size = features.subgroup_size_control
            && subgroup.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
        let mut subgroup_size = v11.subgroup_size;
        let mut max_threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        if pins_subgroup_size {
            subgroup_size = PREFERRED_SUBGROUP_SIZE.max(subgroup.min_subgroup_size).min(subgroup.max_subgroup_size);
            max_threads = max_threads.min(subgroup.max_compute_workgroup_subgroups.saturating_mul(subgroup_size));
        }
        // An emulated dot product is slower than floats on a GPU. On a CPU it lets the tests reach those kernels.
        let fast_dot = dot.integer_dot_product4x8_bit_packed_signed_accelerated != vk::FALSE || kind == Kind::Cpu;
        let has_matrices =
            features.matrices && features.float16 && features.memory_model && features.memory_model_device_scope;
        let has_bfloats = features.bfloat16 && features.bfloat_matrices && features.int16;
        let shapes = |usable, factors| if usable { matrix_shapes(instance, device, factors) } else { Vec::new() };
        let max_buffer = if buffers.max_buffer_size == 0 { u64::MAX } else { buffers.max_buffer_size };
        Ok(Self {
            subgroup_size,
            max_threads,
            max_groups: limits.max_compute_work_group_count[0],
            shared_bytes: limits.max_compute_shared_memory_size,
            push_bytes: limits.max_push_constants_size,
            cores: properties.cores(kind),
            integer_dot: features.integer_dot && fast_dot,
            matrix_shapes: shapes(has_matrices, vk::ComponentTypeKHR::FLOAT16),
            bfloat_matrix_shapes: shapes(has_matrices && has_bfloats, bfloat16::COMPONENT_TYPE),
            max_allocation: v11.max_memory_allocation_size.min(max_buffer),
            nanoseconds_per_tick: limits.timestamp_period,
            pins_subgroup_size,
            extensions,
            features,
        })
    }
}

fn matrix_shapes(instance: &Instance, device: vk::PhysicalDevice, factors: vk::ComponentTypeKHR) -> Vec<MatrixShape> {
    let functions = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: the device has the extension.
    let offered = unsafe { functions.get_physical_device_cooperative_matrix_properties(device) }.unwrap_or_default();
    let sums = vk::ComponentTypeKHR::FLOAT32;
    offered
        .iter()
        .filter(|offer| [offer.a_type, offer.b_type, offer.c_type, offer.result_type] == [factors, factors, sums, sums])
        .filter(|offer| offer.scope == vk::ScopeKHR::SUBGROUP && offer.saturating_accumulation == vk::FALSE)
        .map(|offer| MatrixShape { m: offer.m_size, n: offer.n_size, k: offer.k_size })
        .collect()
}
