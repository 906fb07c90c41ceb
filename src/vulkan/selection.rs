//! Which adapters hosts get to see.

use ash::vk::DriverId;

use super::{Adapter, Facts, Kind};
use crate::settings::Settings;

/// The usable adapters, each card once through its best driver: discrete cards first, software last, and otherwise
/// in the loader's order.
pub fn distinct(all: &[Adapter]) -> Vec<Adapter> {
    let mut usable: Vec<&Adapter> = all.iter().filter(|adapter| adapter.unusable.is_none()).collect();
    usable.sort_by_key(|adapter| driver_rank(adapter.driver_id));
    let mut cards: Vec<Adapter> = Vec::new();
    for adapter in usable {
        if !cards.iter().any(|card| is_same_card(card, adapter)) {
            cards.push(adapter.clone());
        }
    }
    cards.sort_by_key(|card| (card.kind, card.index));
    cards
}

/// The plug-in's devices: those that the settings name, or else the GPUs. Says why any is left out.
pub fn visible(all: &[Adapter], settings: &Settings) -> Vec<Adapter> {
    let is_usable = |adapter: &&Adapter| {
        adapter.unusable.as_ref().inspect(|reason| log::warn!("{} cannot be used: {reason}", adapter.name)).is_none()
    };
    if let Some(indices) = &settings.visible_devices {
        if let Some(index) = indices.iter().find(|&&index| index >= all.len()) {
            log::error!("GGML_VK_VISIBLE_DEVICES names device {index}, but Vulkan lists {}, from 0", all.len());
            return Vec::new();
        }
        return indices.iter().map(|&index| &all[index]).filter(is_usable).cloned().collect();
    }
    let hardware: Vec<_> = all.iter().filter(|adapter| adapter.kind != Kind::Cpu).filter(is_usable).cloned().collect();
    let mut cards = distinct(&hardware);
    let gpus = cards.iter().filter(|card| card.kind <= Kind::Integrated).count();
    cards.truncate(gpus.max(1));
    cards
}

fn is_same_card(a: &Facts, b: &Facts) -> bool {
    // MoltenVK gives separate GPUs one UUID.
    let both_molten = a.driver_id == DriverId::MOLTENVK && b.driver_id == DriverId::MOLTENVK;
    !both_molten && (a.uuid == b.uuid || (a.luid.is_some() && a.luid == b.luid))
}

/// Lower is better, among the drivers for one card.
fn driver_rank(driver: DriverId) -> u8 {
    match driver {
        DriverId::AMD_OPEN_SOURCE
        | DriverId::INTEL_PROPRIETARY_WINDOWS
        | DriverId::MESA_NVK
        | DriverId::MESA_TURNIP => 1,
        DriverId::AMD_PROPRIETARY => 2,
        DriverId::MESA_DOZEN => 3,
        _ => 0,
    }
}
