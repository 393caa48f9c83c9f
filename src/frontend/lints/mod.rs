//! Lints: checks that go beyond what evaluation needs. Lowering runs them on what it has built.

pub mod data;
pub mod precheck;
pub mod ranking;
pub mod unused_axes;
