//! Training one trial: the training loop, the checkpointer, and the runner that stores the result.

pub mod bench;
mod checkpoint_state;
pub mod checkpointer;
mod divergence;
pub mod empty_class;
pub mod follower;
pub mod placement;
pub mod runner;
mod trainer;
pub mod training_loop;
pub mod warm_start;
