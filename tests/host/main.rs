//! Reading the graphs of a real ggml, the one in `$GGML_VK_TEST_HOST`.

#[path = "../support/mod.rs"]
mod support;

mod fuzz;
mod observable;
mod widths;

use std::path::PathBuf;
use std::sync::LazyLock;

use ggml_vk::host::{Host, Library};

fn host_folder() -> PathBuf {
    std::env::var_os("GGML_VK_TEST_HOST")
        .expect("GGML_VK_TEST_HOST should name a llama.cpp: see docs/testing.md")
        .into()
}

static HOST: LazyLock<Host> = LazyLock::new(|| {
    // SAFETY: loading ggml has no preconditions.
    let _ggml = unsafe { libloading::Library::new(host_folder().join("host/libggml-base.so")) }.unwrap();
    Host::measure(Library::of_caller().unwrap()).unwrap()
});
