//! What the commands print. Each builds one [`Document`], which can be written in every format.

mod bench;
mod check;
mod data;
mod devices;
mod garbage;
mod jobs;
mod plan;
mod prediction;
mod results;
mod show;
mod table;
mod topics;

pub use bench::bench;
pub use check::check;
pub use data::data;
pub use devices::devices;
pub use garbage::garbage;
pub use jobs::{scripts, status, submission};
pub use plan::{dot, plan};
pub use results::{exported, history, results, sort};
pub use show::show;
pub use table::clean;
use table::{Cell, Line, Table};
pub use topics::{explanation, topics};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Table,
    Csv,
    Json,
    Yaml,
    Markdown,
}

pub struct Document {
    /// For JSON and YAML.
    data: serde_json::Value,
    /// For the other formats. CSV joins them into one.
    tables: Vec<Table>,
}

impl Document {
    pub fn render(&self, format: Format) -> String {
        let each = |render: fn(&Table) -> String| self.tables.iter().map(render).collect::<Vec<_>>().join("\n");
        match format {
            Format::Table => each(Table::to_text),
            Format::Markdown => each(Table::to_markdown),
            Format::Csv => table::to_csv(&self.tables),
            Format::Json => serde_json::to_string_pretty(&self.data).expect("a JSON value can be written") + "\n",
            Format::Yaml => crate::yaml::write(&self.data),
        }
    }
}
