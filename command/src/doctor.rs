//! `ggml-vk doctor`: all that a bug report needs. Each part runs even if one before it failed.

use std::env;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ggml_vk::engine::Engine;

use crate::host::{self, Linkage};
use crate::{VERSION, devices, linux, probe, self_test};

/// The starts of the names of the variables that bear on what a host does.
const VARIABLES: [&str; 4] = ["GGML_", "VK_", "LD_LIBRARY_PATH", "LD_PRELOAD"];

pub fn examine(program: Option<&Path>) -> Result<()> {
    println!("ggml-vk {VERSION} on {}", linux::system());
    for (name, value) in env::vars_os() {
        if VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            println!("  {}={}", name.display(), value.display());
        }
    }
    let results = [test_devices(), program.map_or(Ok(()), examine_program)];
    let problems: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(problems.is_empty(), problems.join("\nggml-vk: "));
    println!("\nNo problem found.");
    Ok(())
}

fn test_devices() -> Result<()> {
    let devices = devices::survey()?;
    let mut failed = Vec::new();
    for device in &devices {
        let opened = device.open();
        println!("\n{opened}");
        if device.offered_as.is_ok() && !opened.engine.as_ref().is_ok_and(passes) {
            failed.push(device.adapter.name.as_str());
        }
    }
    if !failed.is_empty() {
        bail!(
            "the self-test failed on {}. Please report all of the above. Meanwhile, try a newer driver, or \
             GGML_VK_DISABLE_HANDOVER=1, GGML_VK_DISABLE_COOPMAT=1 and GGML_VK_DISABLE_INTEGER_DOT_PRODUCT=1 in turn",
            failed.join(" and ")
        );
    }
    devices::ensure_one_is_offered(&devices)
}

fn passes(engine: &Engine) -> bool {
    let target = engine.target();
    println!(
        "  limits    subgroups of {}, {} threads, {} shared bytes, {} cores; matrices {:?}, integer dot {}, handover {}",
        target.subgroup_size,
        target.max_threads,
        target.shared_bytes,
        target.cores,
        target.matrices,
        target.integer_dot,
        target.handover
    );
    let checks = self_test::run(engine).unwrap_or_else(|error| vec![("all checks".into(), Err(error))]);
    for (name, result) in &checks {
        match result {
            Ok(error) => println!("  ok        {name} (error {error:.0e})"),
            Err(error) => println!("  FAILED    {name}: {error:#}"),
        }
    }
    checks.iter().all(|(_, result)| result.is_ok())
}

fn examine_program(program: &Path) -> Result<()> {
    println!("\n{}", program.display());
    match host::linkage_at(program)? {
        Linkage::Shared(host) => {
            println!("  ggml      {}", host.ggml.display());
            probe::describe(&host)?;
        }
        Linkage::Exported => {
            println!("  It has ggml built in, and exports it. It can use ggml-vk if it loads plug-ins.")
        }
        Linkage::Unseen => return Err(host::links_no_ggml(program)),
    }
    Ok(())
}
