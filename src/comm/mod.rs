//! How the threads of one training wait for each other and pass values on. It does no arithmetic.

mod link;
mod monitor;

pub use link::{Link, Parcel, Parcels, Topic};
pub use monitor::{Abort, Aborted, Monitor};
