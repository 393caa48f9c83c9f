//! Distributed training: data parallel, pipeline (model) parallel and parameter server, on threads, GPUs and MPI ranks.

mod actor;
mod all_reduce;
mod exchange;
mod first_weights;
#[cfg(feature = "cuda")]
pub mod nccl;
pub mod nodes;
pub mod parameter_server;
pub mod ranks;
mod reducer;
pub mod report;
mod shards;
pub mod worker;
pub mod worker_group;
