//! Tables, for a terminal, Markdown and CSV. In each of them a user's text stays text.

use comfy_table::{CellAlignment, LineStyle, TableStyle};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::diagnostic::bytes;
use crate::spec::{Axes, describe_value};

#[derive(Clone)]
pub struct Cell {
    /// In full, for CSV.
    value: Value,
    /// For people. A column with none of these appears in CSV alone.
    shown: Option<String>,
}

impl Cell {
    pub fn new(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self { shown: Some(describe_value(&value)), value }
    }

    pub fn shown_as(value: impl Into<Value>, shown: impl Into<String>) -> Self {
        Self { value: value.into(), shown: Some(shown.into()) }
    }

    pub fn csv_only(value: impl Into<Value>) -> Self {
        Self { value: value.into(), shown: None }
    }

    pub fn rounded(value: impl Into<Option<f64>>, decimals: usize) -> Self {
        match value.into() {
            Some(value) if value.abs() < 1e7 => Self::shown_as(value, format!("{value:.decimals$}")),
            Some(value) if value.is_finite() => Self::shown_as(value, format!("{value:.2e}")),
            _ => Self::shown_as(Value::Null, "-"),
        }
    }

    pub fn count(count: u64) -> Self {
        Self::shown_as(count, thousands(count))
    }

    pub fn bytes(count: u64) -> Self {
        Self::shown_as(count, bytes(count))
    }
}

pub fn thousands(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", thousands(count / 1000), count % 1000) }
}

/// Cells by the name of their column. A row may lack some.
#[derive(Default)]
pub struct Line(IndexMap<String, Cell>);

impl Line {
    pub fn with(mut self, column: &str, cell: Cell) -> Self {
        self.0.insert(column.into(), cell);
        self
    }

    /// An axis whose name another column has is headed `axes.NAME`, so this comes after that column is known.
    pub fn with_axes_at(mut self, position: usize, axes: &Axes) -> Self {
        for (offset, (name, value)) in axes.iter().enumerate() {
            let column = if self.0.contains_key(name) { format!("axes.{name}") } else { name.clone() };
            self.0.shift_insert(position + offset, column, Cell::new(value.clone()));
        }
        self
    }
}

#[derive(Default)]
pub struct Table {
    pub title: String,
    pub lines: Vec<Line>,
    pub footer: String,
    /// On a terminal, each cell then has a line of its own.
    pub is_prose: bool,
}

/// Every column that some line has. One that earlier lines lack goes after its neighbour on the left.
fn columns<'a>(lines: impl Iterator<Item = &'a Line>, wanted: fn(&Cell) -> bool) -> IndexSet<&'a str> {
    let mut columns = IndexSet::new();
    for line in lines {
        let mut next = 0;
        for (name, _) in line.0.iter().filter(|(_, cell)| wanted(cell)) {
            next =
                1 + columns.get_index_of(name.as_str()).unwrap_or_else(|| columns.insert_before(next, name.as_str()).0);
        }
    }
    columns
}

/// Control characters would move the cursor or break a row.
pub fn clean(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl Table {
    /// The header, the rows, and for each column whether it holds numbers.
    fn grid(&self, escape: fn(&str) -> String) -> (Vec<String>, Vec<Vec<String>>, Vec<bool>) {
        let columns = columns(self.lines.iter(), |cell| cell.shown.is_some());
        let shown = |line: &Line, column: &str| {
            line.0.get(column).and_then(|cell| cell.shown.as_deref()).map(escape).unwrap_or_default()
        };
        let is_numeric = |column: &&str| {
            self.lines
                .iter()
                .filter_map(|line| line.0.get(*column))
                .all(|cell| cell.value.is_number() || cell.value.is_null())
        };
        (
            columns.iter().map(|column| column.to_string()).collect(),
            self.lines.iter().map(|line| columns.iter().map(|column| shown(line, column)).collect()).collect(),
            columns.iter().map(is_numeric).collect(),
        )
    }

    fn between_title_and_footer(&self, body: String, escape: fn(&str) -> String, gap: &str) -> String {
        let parts =
            [escape(&self.title), if self.lines.is_empty() { String::new() } else { body }, escape(&self.footer)];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(gap) + "\n"
    }

    pub fn to_text(&self) -> String {
        let (header, rows, numeric) = self.grid(clean);
        if self.is_prose {
            let entries: Vec<_> = rows.iter().map(|cells| format!("  {}", cells.join("\n      "))).collect();
            return self.between_title_and_footer(entries.join("\n"), clean, "\n");
        }
        let mut table = comfy_table::Table::new();
        table
            .load_style(TableStyle::new().header_separator(LineStyle::none().fill('─')))
            .set_header(header)
            .add_rows(rows);
        for (column, _) in table.column_iter_mut().zip(numeric).filter(|(_, numeric)| *numeric) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        self.between_title_and_footer(table.trim_fmt(), clean, "\n")
    }

    pub fn to_markdown(&self) -> String {
        let (header, rows, numeric) = self.grid(escape_markdown);
        let rule = numeric.into_iter().map(|numeric| if numeric { "---:" } else { "---" }.to_string()).collect();
        let lines: Vec<_> =
            [header, rule].into_iter().chain(rows).map(|cells| format!("| {} |", cells.join(" | "))).collect();
        self.between_title_and_footer(lines.join("\n"), escape_markdown, "\n\n")
    }
}

fn escape_markdown(text: &str) -> String {
    let chars: Vec<char> = clean(text).chars().collect();
    let in_a_word = |index: usize| {
        index > 0 && chars[index - 1].is_alphanumeric() && chars.get(index + 1).is_some_and(|c| c.is_alphanumeric())
    };
    let escape = |(index, &c): (usize, &char)| match c {
        '_' if in_a_word(index) => c.to_string(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' => format!("\\{c}"),
        _ => c.to_string(),
    };
    chars.iter().enumerate().map(escape).collect()
}

pub fn to_csv(tables: &[Table]) -> String {
    let lines = || tables.iter().flat_map(|table| &table.lines);
    let columns = columns(lines(), |_| true);
    let field = |cell: Option<&Cell>| match cell.map(|cell| &cell.value) {
        None | Some(Value::Null) => String::new(),
        // A spreadsheet would run such a text as a formula.
        Some(Value::String(text)) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
        Some(other) => describe_value(other),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = columns.iter().map(|column| column.to_string()).collect::<Vec<_>>();
    let rows = lines().map(|line| columns.iter().map(|column| field(line.0.get(*column))).collect());
    for record in [header].into_iter().filter(|header| !header.is_empty()).chain(rows) {
        writer.write_record(record).expect("records of one length are written to memory");
    }
    String::from_utf8(writer.into_inner().expect("memory takes all")).expect("text was written")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Table {
        Table {
            lines: vec![Line::default().with("name", Cell::new(text)).with("x", Cell::new(-1.5))],
            ..Table::default()
        }
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(to_csv(&[table("=SUM(A1),\"b\"")]), "name,x\n\"'=SUM(A1),\"\"b\"\"\",-1.5\n");
        let markdown = table("<b>|[a](b) _x_ val_loss").to_markdown();
        assert_eq!(markdown.lines().last(), Some(r"| \<b\>\|\[a\](b) \_x\_ val_loss | -1.5 |"));
        assert!(table("\u{1b}[2J").to_text().contains(r"\u{1b}[2J"));
    }

    #[test]
    fn a_column_that_comes_late_keeps_its_place() {
        let line = |names: &[&str]| names.iter().fold(Line::default(), |line, name| line.with(name, Cell::new(1)));
        let tables = [Table { lines: vec![line(&["a", "z"]), line(&["a", "m", "z"])], ..Table::default() }];
        assert_eq!(to_csv(&tables), "a,m,z\n1,,1\n1,1,1\n");
    }
}
