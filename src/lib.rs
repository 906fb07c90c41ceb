//! A Vulkan back end for ggml. `docs/architecture.md` shows how the layers fit; each uses only those listed below it.

#![deny(unsafe_code)]

mod api;

/// cbindgen:ignore
mod plugin;

mod boundary;

pub mod host;

pub mod engine;

pub mod plan;

pub mod ops;

pub mod kernel;

pub mod graph;

#[allow(unsafe_code)]
pub mod vulkan;

mod parallel;

pub mod settings;

pub mod error;
