//! Builds what the commands print. Each makes one `Document`, which can be rendered in every output format.

mod answers;
mod bench;
mod check;
mod data;
mod devices;
mod diff;
mod document;
mod garbage;
mod jobs;
mod log;
mod order;
pub mod page;
mod plan;
mod results;
mod show;
mod summary;
mod table;
mod topics;

pub use answers::{Printer, evaluations};
pub use bench::bench;
pub use check::check;
pub use data::{data, members};
pub use devices::devices;
pub use diff::diff;
pub use document::Format;
pub use garbage::garbage;
pub use jobs::{scripts, status, submission};
pub use log::{describe_metrics, describe_start, log};
pub use order::{is_a_key, keys, sort};
pub use plan::{dot, plan};
pub use results::{exported, history, results};
pub use show::show;
pub use table::clean;
pub use topics::{explanation, topics};
