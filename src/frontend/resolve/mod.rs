//! Name resolution: imports, inheritance and flags are applied to the syntax tree, and every name is checked.
//! No expression of an experiment is evaluated here.

mod definition;
mod file;
mod imports;
pub mod names;
mod outline;
mod overrides;
pub mod schema;
pub mod version;

pub use definition::{Definition, DefinitionKind, cycle};
pub use file::ResolvedFile;
pub use imports::Module;
pub use outline::{AxisOrigin, GridAxis, Outline, unknown_experiment};
pub use version::Version;
