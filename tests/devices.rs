//! Which devices are listed, and how their memory is counted and used, on fake cards.

mod fake_vulkan;

use ash::vk::{self, DriverId, MemoryPropertyFlags as Flags, PhysicalDeviceType};
use fake_vulkan::{Card, Turn, world};
use ggml_vk::engine::{Engine, Placement};
use ggml_vk::error::Error;
use ggml_vk::settings::Settings;
use ggml_vk::vulkan::{self, Adapter, Kind, Memory};

const MIB: u64 = 1 << 20;
const LOCAL: Flags = Flags::DEVICE_LOCAL;
const SYSTEM: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());
const CACHED: Flags = Flags::from_raw(SYSTEM.as_raw() | Flags::HOST_CACHED.as_raw());

fn adapters() -> Vec<Adapter> {
    Adapter::all_through(fake_vulkan::entry()).unwrap()
}

/// The positions in `cards` of those that a host sees.
fn visible(cards: &[Card], named: Option<&[usize]>) -> Vec<usize> {
    let _turn = Turn::with(cards.to_vec());
    let settings = Settings { visible_devices: named.map(Vec::from), ..Settings::default() };
    vulkan::visible(&adapters(), &settings).iter().map(|adapter| adapter.index).collect()
}

fn of_kind(kind: PhysicalDeviceType, uuid: u8) -> Card {
    Card { kind: Some(kind), pci_bus: Some(uuid.into()), ..Card::discrete(c"Card", uuid) }
}

fn through(driver: DriverId, uuid: u8) -> Card {
    Card { driver: Some(driver), ..Card::discrete(c"Card", uuid) }
}

fn with_heaps(kind: PhysicalDeviceType, heaps: &[(u64, &[Flags])]) -> Card {
    Card { heaps: heaps.iter().map(|(mib, types)| (mib * MIB, types.to_vec())).collect(), ..of_kind(kind, 0) }
}

/// The memory type that a new allocation gets.
fn type_of(engine: &Engine, placement: Placement) -> u32 {
    let before = world().memory.clone();
    let _allocation = engine.allocate(MIB, placement).unwrap();
    world().memory.iter().find(|(memory, _)| !before.contains_key(memory)).unwrap().1.0
}

#[test]
fn a_card_with_two_drivers_is_listed_once_through_the_better() {
    let same_uuid = [through(DriverId::AMD_PROPRIETARY, 1), through(DriverId::MESA_RADV, 1)];
    assert_eq!(visible(&same_uuid, None), [1]);
    assert_eq!(visible(&same_uuid, Some(&[0])), [0]);
    let drivers = [through(DriverId::MESA_DOZEN, 1), through(DriverId::NVIDIA_PROPRIETARY, 2)];
    assert_eq!(visible(&drivers.map(|card| Card { luid: Some(9), ..card }), None), [1]);
}

#[test]
fn identical_cards_are_kept_apart() {
    assert_eq!(visible(&[Card::discrete(c"Twin", 1), Card::discrete(c"Twin", 2)], None), [0, 1]);
    assert_eq!(visible(&[through(DriverId::MOLTENVK, 1), through(DriverId::MOLTENVK, 1)], None), [0, 1]);
}

#[test]
fn discrete_cards_come_first_and_software_only_when_named() {
    let [integrated, software, discrete, other] = [
        of_kind(PhysicalDeviceType::INTEGRATED_GPU, 1),
        of_kind(PhysicalDeviceType::CPU, 2),
        of_kind(PhysicalDeviceType::DISCRETE_GPU, 0xc6),
        of_kind(PhysicalDeviceType::VIRTUAL_GPU, 4),
    ];
    let cards = [integrated, software, discrete, other];
    assert_eq!(visible(&cards, None), [2, 0]);
    assert_eq!(visible(&cards, Some(&[1, 0])), [1, 0]);
    assert_eq!(visible(&cards, Some(&[0, 4])), []);
    assert_eq!(visible(&cards[1..2], None), []);
    assert_eq!(visible(&[cards[1].clone(), cards[3].clone()], None), [1]);

    let _turn = Turn::with(cards);
    let best = &vulkan::distinct(&adapters())[0];
    assert_eq!((best.kind, &best.pci_id.as_ref().unwrap()[4..8]), (Kind::Discrete, ":c6:"));
}

#[test]
fn a_card_keeps_its_own_properties_in_any_order() {
    use PhysicalDeviceType as Type;
    let card = |name, kind, mib: u64| Card {
        name: Some(name),
        uuid: Some(mib as u8),
        pci_bus: Some(mib as u32),
        ..with_heaps(kind, &[(mib, &[LOCAL])])
    };
    let cards = [
        card(c"Laptop", Type::INTEGRATED_GPU, 0x32),
        card(c"Card", Type::DISCRETE_GPU, 0x12),
        card(c"Emulator", Type::CPU, 0x64),
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let _turn = Turn::with(order.map(|index| cards[index].clone()));
        let describe = |adapter: &Adapter| {
            let (bus, mib) = (&adapter.pci_id.as_ref().unwrap()[5..7], adapter.memory().total / MIB);
            format!("{} {} {:?} {bus} {mib:x}", order[adapter.index], adapter.name, adapter.kind)
        };
        let listed = Vec::from_iter(vulkan::visible(&adapters(), &Settings::default()).iter().map(describe));
        assert_eq!(listed, ["1 Card Discrete 12 12", "0 Laptop Integrated 32 32"]);
    }
}

#[test]
fn an_unusable_card_is_hidden_and_says_why() {
    let cards = [
        Card { lacks_16_bit_storage: true, ..Card::discrete(c"Narrow", 1) },
        Card { api_version: Some(vk::API_VERSION_1_1), ..Card::discrete(c"Old", 2) },
    ];
    assert_eq!(visible(&cards, None), []);
    assert_eq!(visible(&cards, Some(&[0, 1])), []);

    let _turn = Turn::with(cards);
    let errors =
        adapters().into_iter().map(|adapter| Engine::open(&adapter, &Settings::default()).err().unwrap().to_string());
    let expected =
        ["Narrow cannot be used: it lacks 16-bit storage", "Old cannot be used: its driver is older than Vulkan 1.2"];
    assert_eq!(Vec::from_iter(errors), expected);
}

#[test]
fn listing_opens_no_device() {
    let _turn = Turn::with([]);
    assert!(adapters()[0].memory().total > 0);
    assert_eq!(world().count("vkCreateDevice"), 0);
}

#[test]
fn free_memory_stays_between_nothing_and_the_total() {
    let card = with_heaps(PhysicalDeviceType::DISCRETE_GPU, &[(100, &[LOCAL]), (900, &[CACHED])]);
    for (budget, free) in [(Some((500, 10)), 90), (Some((50, 70)), 0), (Some((80, 30)), 50), (None, 100)] {
        let _turn =
            Turn::with([Card { budget: budget.map(|(budget, usage)| (budget * MIB, usage * MIB)), ..card.clone() }]);
        assert_eq!(adapters()[0].memory(), Memory { free: free * MIB, total: 100 * MIB });
    }
}

#[test]
fn an_integrated_gpu_counts_and_fills_all_its_heaps() {
    let _turn = Turn::with([with_heaps(PhysicalDeviceType::INTEGRATED_GPU, &[(64, &[LOCAL]), (128, &[CACHED])])]);
    let adapter = &adapters()[0];
    let engine = Engine::open(adapter, &Settings::default()).unwrap();
    let before = adapter.memory();
    assert_eq!(before.total, 192 * MIB);

    let pieces = Vec::from_iter(std::iter::from_fn(|| engine.allocate(4 * MIB, Placement::Device).ok()));
    // Each heap may be left with less than a piece.
    assert!(adapter.memory().free < 2 * 5 * MIB && pieces.len() as u64 >= before.free / (4 * MIB) - 2);
    let error = engine.allocate(4 * MIB, Placement::Device).err().unwrap();
    assert_eq!(error, Error::OutOfMemory { bytes: 4 * MIB, memory: "device" });
    drop(pieces);
    assert_eq!(adapter.memory(), before);
}

#[test]
fn tensors_go_to_mappable_video_memory_only_when_all_of_it_is() {
    let system: (u64, &[Flags]) = (64, &[SYSTEM, CACHED]);
    let small_bar = with_heaps(PhysicalDeviceType::DISCRETE_GPU, &[system, (512, &[LOCAL]), (256, &[LOCAL | SYSTEM])]);
    let full_bar = with_heaps(PhysicalDeviceType::DISCRETE_GPU, &[system, (512, &[LOCAL, LOCAL | SYSTEM])]);
    for (card, map_device_memory, expected) in [(&small_bar, true, 2), (&full_bar, true, 3), (&full_bar, false, 2)] {
        let _turn = Turn::with([card.clone()]);
        let engine = Engine::open(&adapters()[0], &Settings { map_device_memory, ..Settings::default() }).unwrap();
        assert_eq!([Placement::Device, Placement::Host].map(|placement| type_of(&engine, placement)), [expected, 1]);
        assert_eq!(engine.adapter().memory().total, 512 * MIB);
    }
}

#[test]
fn a_full_card_spills_to_host_memory_only_when_allowed() {
    for host_memory_fallback in [false, true] {
        let _turn = Turn::with([with_heaps(PhysicalDeviceType::DISCRETE_GPU, &[(8, &[LOCAL]), (64, &[CACHED])])]);
        let engine = Engine::open(&adapters()[0], &Settings { host_memory_fallback, ..Settings::default() }).unwrap();
        assert_eq!(engine.allocate(16 * MIB, Placement::Device).is_ok(), host_memory_fallback);
        assert_eq!(type_of(&engine, Placement::Device), 0);
    }
}

#[test]
fn an_allocation_past_the_limit_is_refused_with_both_sizes() {
    let _turn = Turn::with([Card { max_allocation: Some(64 * MIB), ..Card::default() }]);
    let (adapter, settings) = (&adapters()[0], Settings::default());
    let engine = Engine::open(adapter, &settings).unwrap();
    let limit = adapter.block_size(&settings);
    let _block = engine.allocate(limit, Placement::Device).unwrap();
    assert!(limit > 63 * MIB && world().memory.values().all(|&(_, bytes)| bytes <= 64 * MIB));
    for bytes in [limit + 1, u64::MAX] {
        assert_eq!(engine.allocate(bytes, Placement::Device).err(), Some(Error::TooLarge { bytes, limit }));
    }
}
