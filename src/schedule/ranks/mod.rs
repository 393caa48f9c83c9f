//! How the ranks of an MPI run join the schedule of rank 0.

pub mod follower;
pub mod handshake;
