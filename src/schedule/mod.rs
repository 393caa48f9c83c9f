//! The schedulers. [`local`] carries out a plan on this machine and [`slurm`] as cluster jobs. Both take the order of
//! the work from the edges of the plan, and from nothing else.

pub mod local;
pub mod prediction;
pub mod ranks;
pub mod resource_pool;
pub mod slurm;

#[cfg(test)]
mod tests;
