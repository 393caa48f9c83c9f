//! The output of a command, and the formats that it can be printed in.

use super::table::{self, TextTable};

/// An output format, as `--format` chooses it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// A text table, fitted to a terminal of this many columns if that is known.
    Table(Option<u16>),
    Csv,
    Json,
    Yaml,
    Markdown,
    Latex,
}

impl Format {
    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Table(_) | Self::Markdown | Self::Latex)
    }
}

/// The output of a command, both as data and as tables.
pub struct Document {
    /// What JSON and YAML print.
    pub data: serde_json::Value,
    /// What the other formats print. CSV joins the tables into one.
    pub(super) tables: Vec<TextTable>,
}

impl Document {
    pub(super) fn new(data: impl Into<serde_json::Value>, tables: impl IntoIterator<Item = TextTable>) -> Self {
        Self { data: data.into(), tables: tables.into_iter().collect() }
    }

    pub fn render(&self, format: Format) -> String {
        let each =
            |render: &dyn Fn(&TextTable) -> String| self.tables.iter().map(render).collect::<Vec<_>>().join("\n");
        match format {
            Format::Table(window) => each(&|table| table.to_text(window)),
            Format::Latex => each(&TextTable::to_latex),
            Format::Markdown => each(&TextTable::to_markdown),
            Format::Csv => table::to_csv(&self.tables),
            Format::Json => serde_json::to_string_pretty(&self.data).expect("a JSON value can be written") + "\n",
            Format::Yaml => crate::yaml::write(&self.data),
        }
    }
}
