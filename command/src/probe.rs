//! Loads a host's ggml to ask it questions. That happens in a process of its own: the ggml may crash, and may bring
//! another C++ library than the driver in this one did.

use std::env;
use std::mem::ManuallyDrop;
use std::path::{self, Path};
use std::process::{Command, Output};

use anyhow::{Context, Result, bail};
use ggml_vk::host::{self, BackEnd, BackEnds, Library};

use crate::host::Host;
use crate::install::is_ours;
use crate::linux;

pub const SUBCOMMAND: &str = "probe";
/// The exit status for a ggml that the library would refuse. The last line of output says why.
const REFUSED: i32 = 3;

/// Fails only if the library would refuse this ggml. One that cannot be loaded alone may still work in its program.
pub fn ensure_supported(host: &Host) -> Result<()> {
    ask(host, &[]).map(drop)
}

/// Prints the ggml's version, layout and back ends.
pub fn describe(host: &Host) -> Result<()> {
    let output = ask(host, &["--list"])?;
    print!("{}", String::from_utf8_lossy(&output.stdout));
    if !output.status.success() {
        bail!(
            "loading {:?} failed ({}):\n{}",
            host.ggml,
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(())
}

fn ask(host: &Host, options: &[&str]) -> Result<Output> {
    let mut command = Command::new(env::current_exe()?);
    // ggml looks for plug-ins in the current folder as it does beside the program.
    command.arg(SUBCOMMAND).arg(&host.ggml).args(options).current_dir(&host.programs);
    command.envs(
        env::var_os("GGML_BACKEND_PATH").and_then(|file| Some(("GGML_BACKEND_PATH", path::absolute(file).ok()?))),
    );
    linux::search_for_libraries(&mut command, host.libraries());
    let output = command.output().context("cannot start a process to examine the program's ggml")?;
    if output.status.code() == Some(REFUSED) {
        bail!("{:?}: {}", host.ggml, String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default());
    }
    Ok(output)
}

/// The other process's side. Gives its exit status.
pub fn answer(ggml: &Path, lists: bool) -> Result<i32> {
    // SAFETY: this process is there to load it, as the user's program would.
    let host = match host::Host::measure(unsafe { Library::open(ggml) }?) {
        // Programs never unload their ggml, and its back ends are not made for that.
        Ok(host) => ManuallyDrop::new(host),
        Err(refusal) => {
            println!("{refusal}");
            return Ok(REFUSED);
        }
    };
    println!("  version   {}, back-end interface {}", host.library.version(), host.tables.api_version());
    println!("  layout    {:?}", host.tables);
    if lists {
        list(&BackEnds(&host.library))?;
    }
    Ok(0)
}

fn list(back_ends: &BackEnds) -> Result<()> {
    let built_in = back_ends.list()?.len();
    back_ends.load_all()?;
    let all = back_ends.list()?;
    for (position, BackEnd { name, devices, file, .. }) in all.iter().enumerate() {
        let way = if position < built_in { "linked" } else { "plug-in" };
        println!("  {way:9} {name}, {devices} device{}: {file}", if *devices == 1 { "" } else { "s" });
    }

    let is_gpu = |back_end: &BackEnd| back_end.devices > 0 && !["CPU", "BLAS", "RPC"].contains(&back_end.name.as_str());
    let first = all.iter().position(is_gpu);
    let mut by_itself = match first.map(|position| &all[position]) {
        None => "the CPU".into(),
        Some(back_end) if is_ours(back_end.file.as_ref()) => "ggml-vk".into(),
        Some(back_end) if back_end.is_vulkan() => "the stock Vulkan back end".into(),
        Some(back_end) => format!("its {} back end", back_end.name),
    };
    if built_in > 0 && first.is_some_and(|position| position >= built_in) {
        by_itself += ", if it loads plug-ins (a llama.cpp of 2026 does when given --device Vulkan0)";
    }
    let under_run = match all.iter().find(|back_end| is_gpu(back_end) && !back_end.is_vulkan()) {
        Some(other) => format!("ggml-vk, but it may prefer {} (give llama.cpp --device Vulkan0)", other.name),
        None => "ggml-vk".into(),
    };
    println!("  By itself it will use {by_itself}.\n  Under `ggml-vk run` it will use {under_run}.");
    Ok(())
}
