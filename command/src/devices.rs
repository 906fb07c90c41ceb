//! `ggml-vk devices`: what Vulkan lists, and what hosts get to see of it.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use ggml_vk::engine::Engine;
use ggml_vk::kernel::{Matrices, Target};
use ggml_vk::settings::Settings;
use ggml_vk::vulkan::{self, Adapter, Kind, Memory};
use serde_json::{Value, json};

use crate::linux::GET_A_DRIVER;

pub struct Device {
    pub adapter: Adapter,
    /// Its name in hosts, or why it is left out.
    pub offered_as: Result<String, String>,
}

/// Every device, in the loader's order. There is at least one.
pub fn survey() -> Result<Vec<Device>> {
    let all = Adapter::all().map_err(|error| anyhow!("{error}. {GET_A_DRIVER}"))?;
    if all.is_empty() {
        bail!("Vulkan lists no device. {GET_A_DRIVER}");
    }
    let settings = Settings::from_env();
    let visible = vulkan::visible(&all, &settings);
    let device = |adapter: &Adapter| {
        let position = visible.iter().position(|other| other.index == adapter.index);
        let offered_as = position.map(|at| format!("Vulkan{at}")).ok_or_else(|| why_left_out(adapter, &all, &settings));
        Device { adapter: adapter.clone(), offered_as }
    };
    Ok(all.iter().map(device).collect())
}

fn why_left_out(adapter: &Adapter, all: &[Adapter], settings: &Settings) -> String {
    let index = adapter.index;
    let reason = match (&adapter.unusable, &settings.visible_devices) {
        (Some(reason), _) => return reason.clone(),
        (_, Some(named)) => match named.iter().find(|&&named| named >= all.len()) {
            Some(absent) => &format!("GGML_VK_VISIBLE_DEVICES names device {absent}, which does not exist"),
            None => "GGML_VK_VISIBLE_DEVICES does not name it",
        },
        _ if adapter.kind == Kind::Cpu => "it runs Vulkan on the CPU, slowly",
        _ if vulkan::distinct(all).iter().all(|card| card.index != index) => "another driver serves the same card",
        _ => "there is a better kind of device",
    };
    format!("{reason} (GGML_VK_VISIBLE_DEVICES={index} selects it)")
}

/// Fails if a host would find no device, and so run on the CPU without a word.
pub fn ensure_one_is_offered(devices: &[Device]) -> Result<()> {
    let reason = |device: &Device| Some(format!("{}: {}", device.adapter.name, device.offered_as.as_ref().err()?));
    let Some(reasons) = devices.iter().map(reason).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let has_gpu = devices.iter().any(|Device { adapter, .. }| adapter.kind != Kind::Cpu && adapter.unusable.is_none());
    let remedy = if has_gpu { "" } else { &format!(". {GET_A_DRIVER}") };
    bail!("there is no device to use. {}{remedy}", reasons.join(". "))
}

/// Which family of kernels does the heavy work.
pub fn tier(target: &Target) -> &'static str {
    match target.matrices {
        Matrices::Fragments => "fragments",
        Matrices::EmulatedFragments => "emulated fragments",
        Matrices::Opaque { .. } => "matrices",
        Matrices::None if target.integer_dot => "integer dot",
        Matrices::None => "plain",
    }
}

/// A device with what only opening it tells.
pub struct Opened<'a> {
    device: &'a Device,
    memory: Memory,
    pub engine: Result<Engine, String>,
}

impl Device {
    pub fn open(&self) -> Opened<'_> {
        let memory = self.adapter.memory();
        let engine = Engine::open(&self.adapter, &Settings::from_env()).map_err(|error| error.to_string());
        Opened { device: self, memory, engine }
    }

    fn kind(&self) -> &'static str {
        match self.adapter.kind {
            Kind::Discrete => "discrete",
            Kind::Integrated => "integrated",
            Kind::Virtual => "virtual",
            Kind::Other => "other",
            Kind::Cpu => "software",
        }
    }
}

impl Opened<'_> {
    fn json(&self) -> Value {
        let Device { adapter, offered_as } = self.device;
        json!({
            "index": adapter.index,
            "name": adapter.name,
            "kind": self.device.kind(),
            "driver": adapter.driver,
            "driver_version": adapter.driver_version,
            "pci_id": adapter.pci_id,
            "memory": { "free": self.memory.free, "total": self.memory.total },
            "tier": self.engine.as_ref().ok().map(|engine| tier(engine.target())),
            "error": self.engine.as_ref().err(),
            "offered_as": offered_as.as_ref().ok(),
            "left_out": offered_as.as_ref().err(),
        })
    }
}

impl fmt::Display for Opened<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Device { adapter, offered_as } = self.device;
        writeln!(f, "{}: {} ({})", adapter.index, adapter.name, self.device.kind())?;
        writeln!(f, "  driver    {} {}", adapter.driver, adapter.driver_version)?;
        writeln!(f, "  memory    {} MiB, {} MiB free", self.memory.total >> 20, self.memory.free >> 20)?;
        match &self.engine {
            Ok(engine) => writeln!(f, "  tier      {}", tier(engine.target()))?,
            Err(error) if adapter.unusable.is_none() => writeln!(f, "  error     {error}")?,
            Err(_) => {}
        }
        match offered_as {
            Ok(name) => write!(f, "  used as   {name}"),
            Err(reason) => write!(f, "  left out  {reason}"),
        }
    }
}

pub fn print(as_json: bool) -> Result<()> {
    let devices = survey()?;
    let opened = devices.iter().map(Device::open);
    if as_json {
        println!("{:#}", opened.map(|device| device.json()).collect::<Value>());
    } else {
        opened.for_each(|device| println!("{device}"));
    }
    Ok(())
}
