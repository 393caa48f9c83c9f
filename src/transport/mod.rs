//! Message passing and waiting between the threads and the MPI ranks of one training. It does no arithmetic.

mod channel;
mod link;
mod monitor;
#[allow(unsafe_code)]
pub mod mpi;
mod network;
mod parcel;

pub use channel::{Channel, Session};
pub use link::{Topic, WorkerLink};
pub use monitor::{Abort, Aborted, Monitor, lock};
pub use network::{Label, Network, Transport};
pub use parcel::{Parcel, ParcelPool};
