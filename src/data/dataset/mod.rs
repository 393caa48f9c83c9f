//! Makes a dataset that is ready to train on from the contents of its sources. Start reading at [`registry`].

mod absent;
mod description;
pub mod expected;
pub mod inputs;
pub mod inspect;
mod label_scheme;
pub mod normalize;
mod opened;
pub mod output_files;
mod overlap;
mod paged;
pub mod prepared;
pub mod probe;
pub mod registry;
pub mod sheet;
mod sources;
mod storage;
