//! The environment variables, under the names that ggml's own Vulkan back end uses. See `docs/settings.md`.

use std::num::NonZeroU32;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Positions in the loader's list, in the order in which hosts see them.
    pub visible_devices: Option<Vec<usize>>,

    /// Replaces the driver's limit on one allocation.
    pub max_allocation: Option<u64>,
    /// The size at which hosts should start another buffer.
    pub block_size: u64,
    pub prefer_host_memory: bool,
    pub map_device_memory: bool,
    pub host_memory_fallback: bool,
    pub memory_priority: bool,
    /// How often an idle device is touched.
    pub keepalive: Option<Duration>,

    pub graphics_queue: bool,
    pub max_dispatches_per_submit: Option<NonZeroU32>,
    /// Whether a graph may still be running when `compute` returns.
    pub asynchronous: bool,
    /// Whether each submission of a graph is waited for, so that a loss of the device can be put down to its kernels.
    pub serialize_submissions: bool,
    /// The smallest batch for which it pays to bring weights over from host memory.
    pub offload_min_batch: u32,

    pub matrices: bool,
    /// Whether kernels may rely on the layout of matrices, where a trial confirms it.
    pub fragments: bool,
    pub bfloat_matrices: bool,
    /// Run the kernels for matrix units on plain arithmetic, to test them where there are none.
    pub emulate_matrices: bool,
    pub integer_dot: bool,
    pub fusion: bool,
    pub handover: bool,
    pub repack: bool,
    pub replay: bool,
    /// Whether a language model's first graph compiles the kernels for all lengths. By default, on any real GPU.
    pub compile_ahead: Option<bool>,

    pub profile: Option<Profile>,
}

/// How GPU time is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Time whole stages as they really run, not each dispatch alone.
    pub concurrent: bool,
    /// How many graphs go into one report.
    pub graphs: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_variables(|_| None)
    }
}

impl Settings {
    /// Some hosts set the variables after loading us, so call this at first use.
    pub fn from_env() -> Self {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// A value that makes no sense is ignored, with a warning.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variables = Variables(&lookup);
        let flag = |name| variables.flag(name);
        let size = |name| variables.parse(name, "a size such as 1073741824 or 1G", parse_size);
        let count = |name| variables.parse(name, "a positive number", |text| text.parse::<NonZeroU32>().ok());
        let limits = ["GGML_VK_FORCE_MAX_ALLOCATION_SIZE", "GGML_VK_FORCE_MAX_BUFFER_SIZE"];
        Self {
            visible_devices: variables.get("GGML_VK_VISIBLE_DEVICES").as_deref().map(parse_devices),
            max_allocation: limits.into_iter().filter_map(size).min(),
            block_size: size("GGML_VK_SUBALLOCATION_BLOCK_SIZE").unwrap_or(1 << 30),
            prefer_host_memory: flag("GGML_VK_PREFER_HOST_MEMORY"),
            map_device_memory: !flag("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM"),
            host_memory_fallback: flag("GGML_VK_ALLOW_SYSMEM_FALLBACK"),
            memory_priority: flag("GGML_VK_ENABLE_MEMORY_PRIORITY"),
            keepalive: variables
                .parse("GGML_VK_KEEPALIVE", "a whole number of seconds", |text| text.parse::<i32>().ok())
                .filter(|&seconds| seconds > 0)
                .map(|seconds| Duration::from_secs(seconds as u64)),
            graphics_queue: flag("GGML_VK_ALLOW_GRAPHICS_QUEUE"),
            max_dispatches_per_submit: count("GGML_VK_MAX_NODES_PER_SUBMIT"),
            asynchronous: !flag("GGML_VK_DISABLE_ASYNC"),
            serialize_submissions: flag("GGML_VK_SERIALIZE_SUBMISSIONS"),
            offload_min_batch: variables
                .parse("GGML_OP_OFFLOAD_MIN_BATCH", "a number", |text| text.parse().ok())
                .unwrap_or(32),
            // Matrix kernels are the only ones that compute in f16.
            matrices: !flag("GGML_VK_DISABLE_COOPMAT") && !flag("GGML_VK_DISABLE_F16"),
            fragments: !flag("GGML_VK_DISABLE_FRAGMENTS"),
            bfloat_matrices: !flag("GGML_VK_DISABLE_BFLOAT16"),
            emulate_matrices: flag("GGML_VK_EMULATE_MATRICES"),
            integer_dot: !flag("GGML_VK_DISABLE_INTEGER_DOT_PRODUCT"),
            fusion: !flag("GGML_VK_DISABLE_FUSION"),
            handover: !flag("GGML_VK_DISABLE_HANDOVER"),
            repack: !flag("GGML_VK_DISABLE_REPACK"),
            replay: !flag("GGML_VK_DISABLE_REPLAY"),
            compile_ahead: variables.get("GGML_VK_COMPILE_AHEAD").map(|_| flag("GGML_VK_COMPILE_AHEAD")),
            profile: flag("GGML_VK_PERF_LOGGER").then(|| Profile {
                concurrent: flag("GGML_VK_PERF_LOGGER_CONCURRENT"),
                graphs: count("GGML_VK_PERF_LOGGER_FREQUENCY").unwrap_or(NonZeroU32::MIN),
            }),
        }
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn get(&self, name: &str) -> Option<String> {
        Some(self.0(name)?.trim().to_ascii_lowercase())
    }

    fn flag(&self, name: &str) -> bool {
        self.get(name).is_some_and(|text| !["0", "false", "off", "no"].contains(&text.as_str()))
    }

    fn parse<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = self.get(name)?;
        parse(&text).or_else(|| {
            log::warn!("ignoring {name}={text}: it should be {expected}");
            None
        })
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|&bytes| bytes > 0)
}

/// The list ends at the first word that is no index, so `-1` hides every device, as launchers expect.
fn parse_devices(text: &str) -> Vec<usize> {
    let words = text.split([',', ' ', '\t']).filter(|word| !word.is_empty());
    let index = |word: &str| {
        let index = word.parse().ok();
        if index.is_none() && word != "-1" {
            log::warn!("GGML_VK_VISIBLE_DEVICES should list device numbers: ignoring it from \"{word}\" on");
        }
        index
    };
    words.map_while(index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Settings {
        Settings::from_variables(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn flags_are_on_unless_they_say_no() {
        for (value, on) in [("1", true), ("", true), (" Yes", true), ("0", false), (" OFF ", false)] {
            assert_eq!(with("GGML_VK_DISABLE_FUSION", value).fusion, !on, "{value:?}");
        }
    }

    #[test]
    fn sizes_take_units_and_nonsense_is_ignored() {
        let cases = [("4096", Some(4096)), (" 4 GiB", Some(4 << 30)), ("64m", Some(64 << 20))];
        let nonsense = ["", "0", "-1", "1.5G", "lots", "99999999999999G"].map(|value| (value, None));
        for (value, bytes) in cases.into_iter().chain(nonsense) {
            assert_eq!(with("GGML_VK_FORCE_MAX_ALLOCATION_SIZE", value).max_allocation, bytes, "{value:?}");
        }
    }

    #[test]
    fn only_a_positive_interval_keeps_a_card_alive() {
        for (value, seconds) in [(" 30 ", Some(30)), ("0", None), ("-1", None), ("often", None)] {
            assert_eq!(with("GGML_VK_KEEPALIVE", value).keepalive, seconds.map(Duration::from_secs), "{value:?}");
        }
    }

    #[test]
    fn device_lists_keep_their_order_and_end_at_the_first_non_number() {
        let cases: [(&str, &[usize]); 5] =
            [("1,0", &[1, 0]), (" 2 , 0 1", &[2, 0, 1]), ("", &[]), ("-1", &[]), ("1,x,0", &[1])];
        for (value, indices) in cases {
            assert_eq!(with("GGML_VK_VISIBLE_DEVICES", value).visible_devices.as_deref(), Some(indices), "{value:?}");
        }
    }
}
