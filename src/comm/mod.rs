//! How the threads and the nodes of one training wait for each other and pass values on. It does no arithmetic.

mod line;
mod link;
mod monitor;
mod network;
mod parcel;

pub use line::{Line, Session};
pub use link::{Link, Topic};
pub use monitor::{Abort, Aborted, Monitor};
pub use network::{Label, Network, Wire};
pub use parcel::{Parcel, Parcels};
