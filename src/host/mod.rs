//! Reads a host's ggml structs, whatever their version, into a [`Graph`](crate::graph::Graph).

#![allow(unsafe_code)]

mod back_ends;
mod dialect;
mod families;
mod fingerprint;
mod library;
mod measure;
mod observable;
mod ops;
mod ops_2023;
mod params;
mod pieces;
mod raw;
mod reader;

pub use back_ends::{BackEnd, BackEnds};
pub use dialect::{Description, Dialect, HostTensor};
pub use library::{Library, is_preloaded};
pub use measure::{Host, HostError, Tables};
pub use raw::{RawGraph, RawTensor};
pub use reader::{HostGraph, Memory, Place, Unreadable};
