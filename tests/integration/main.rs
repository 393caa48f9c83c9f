//! Tests that drive the real binary. They are one crate, so that they are linked once.

mod architecture;
mod arrays;
mod augment;
mod cluster;
mod commands;
mod data;
mod diagnostics;
mod docs;
mod download;
mod export;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpus;
mod images;
mod library;
mod lsp;
mod objectives;
mod placement;
mod real_data;
mod resume;
mod search;
mod store;
mod support;
mod tables;
mod text;
mod training;
mod workers;
