//! Stands between the library and the real Vulkan loader: fakes cards, counts objects and makes calls fail.
//!
//! Rust tests pass [`entry`] to `Adapter::all_through`. C tests load `library.rs` as if it were the loader.

// Each test program uses only part of this.
#![allow(dead_code)]

mod calls;
mod card;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ash::vk;
use parking_lot::{Mutex, MutexGuard};

pub use calls::get_instance_proc_addr;
pub use card::Card;

/// What is faked, and what has been seen. There is one for the process.
#[derive(Default)]
pub struct World {
    /// Each is the first real device in disguise. With none, that one is listed as it is.
    pub cards: Vec<Card>,
    /// Counts down with every call that can fail. The call that takes it to zero fails.
    pub calls_until_failure: u64,
    /// Every call of this name fails.
    pub broken_call: Option<&'static str>,
    /// Polls see no progress until somebody makes a blocking wait.
    pub busy_until_slept: bool,
    /// The SPIR-V from which no pipeline can be made.
    pub rejected_code: Vec<&'static [u8]>,
    /// The last call that was made to fail.
    pub failed_call: Option<&'static str>,

    pub live_objects: i64,
    /// How often each wrapped function has been called.
    pub calls: BTreeMap<&'static str, u64>,
    /// The most workgroups in one launch.
    pub most_groups: u32,
    /// The subgroup size that the last pipeline insisted on.
    pub required_width: Option<u32>,
    /// The memory type and size of each live allocation.
    pub memory: BTreeMap<vk::DeviceMemory, (u32, u64)>,

    /// The real device and the card behind each handle that was given out.
    handles: Vec<(vk::PhysicalDevice, Card)>,
    /// That of the device that was opened last.
    open_card: Card,
    /// A real memory type that can stand for any fake one.
    real_memory_type: u32,
    /// Those that were made of `rejected_code`.
    rejected_modules: Vec<vk::ShaderModule>,
    /// The sizes of new buffers that are larger than lavapipe allows.
    oversized: BTreeMap<u64, u64>,
    /// Whether the timeline has been polled since the last submission.
    polled: bool,
}

impl World {
    pub fn count(&self, call: &str) -> u64 {
        self.calls.get(call).copied().unwrap_or(0)
    }
}

pub fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(Mutex::default);
    WORLD.lock()
}

pub fn entry() -> ash::Entry {
    // SAFETY: the function behaves as the loader's does.
    unsafe { ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }) }
}

/// A test's turn with the world. When it ends, every Vulkan object must have been freed.
pub struct Turn(MutexGuard<'static, ()>);

impl Turn {
    pub fn with(cards: impl IntoIterator<Item = Card>) -> Self {
        static TURNS: Mutex<()> = Mutex::new(());
        let turn = Self(TURNS.lock());
        *world() = World { cards: cards.into_iter().collect(), ..World::default() };
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let World { live_objects, failed_call, .. } = *world();
        assert!(live_objects == 0 || std::thread::panicking(), "{live_objects} leaked; failed call: {failed_call:?}");
    }
}
