//! Renders tables for a terminal, Markdown, LaTeX and CSV. Each format escapes the texts that come from users.

use comfy_table::ColumnConstraint::{ContentWidth, LowerBoundary};
use comfy_table::{CellAlignment, ContentArrangement, LineStyle, TableStyle, Width};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::diagnostic::bytes;
use crate::spec::{Axes, describe_value};

/// A column of no more letters than this is not wrapped.
const SHORT: u16 = 16;

/// One value of a table.
#[derive(Clone)]
pub struct Cell {
    /// The exact value, which CSV prints.
    pub value: Value,
    /// The text that people see. A column in which no cell has one appears only in CSV.
    pub shown: Option<String>,
    /// A narrow terminal drops the columns with the highest priority first. Those with 0 are never dropped.
    drop_priority: u8,
}

impl Cell {
    pub fn new(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self { shown: Some(describe_value(&value)), value, drop_priority: 0 }
    }

    pub fn shown_as(value: impl Into<Value>, shown: impl Into<String>) -> Self {
        Self { value: value.into(), shown: Some(shown.into()), drop_priority: 0 }
    }

    pub fn csv_only(value: impl Into<Value>) -> Self {
        Self { value: value.into(), shown: None, drop_priority: 0 }
    }

    pub fn drop_priority(self, drop_priority: u8) -> Self {
        Self { drop_priority, ..self }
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

    pub fn yes_or_no(value: bool) -> Self {
        Self::shown_as(value, if value { "yes" } else { "no" })
    }
}

pub fn thousands(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", thousands(count / 1000), count % 1000) }
}

/// Formats a time to about two digits, which is already more than an estimate can promise.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = [(3600.0, "h"), (60.0, "min")]
        .into_iter()
        .find(|(length, _)| seconds >= 2.0 * length)
        .map_or((seconds, "s"), |(length, unit)| (seconds / length, unit));
    format!("{value:.*} {unit}", usize::from(value < 10.0))
}

/// The cells of one row, by the name of their column. A row may lack some of the table's columns.
#[derive(Default)]
pub struct TableRow(IndexMap<String, Cell>);

impl TableRow {
    pub fn with(mut self, column: &str, cell: Cell) -> Self {
        self.0.insert(column.into(), cell);
        self
    }

    pub fn with_optional(self, column: &str, cell: Option<Cell>) -> Self {
        if let Some(cell) = cell { self.with(column, cell) } else { self }
    }

    pub fn get(&self, column: &str) -> Option<&Cell> {
        self.0.get(column)
    }

    /// Inserts a column for each axis. Call it last: an axis whose name is taken is headed `axes.NAME`.
    pub fn with_axes_at(self, position: usize, axes: &Axes) -> Self {
        self.with_some_axes_at(position, axes, |_| true)
    }

    /// Inserts a column for each axis, of which those that are not `shown` appear only in CSV.
    pub fn with_some_axes_at(mut self, position: usize, axes: &Axes, shown: impl Fn(&str) -> bool) -> Self {
        for (offset, (name, value)) in axes.iter().enumerate() {
            let column = if self.0.contains_key(name) { format!("axes.{name}") } else { name.clone() };
            let cell = if shown(name) { Cell::new(value.clone()) } else { Cell::csv_only(value.clone()) };
            self.0.shift_insert(position + offset, column, cell);
        }
        self
    }
}

/// A table with a title and a footer, any of which may be empty.
#[derive(Default)]
pub struct TextTable {
    pub title: String,
    pub rows: Vec<TableRow>,
    pub footer: String,
    /// Whether the cells are long texts, each of which gets a line of its own on a terminal.
    pub is_prose: bool,
}

/// Lists every column that some row has. One that earlier rows lack goes after its neighbour on the left.
fn columns<'a>(lines: impl Iterator<Item = &'a TableRow>, wanted: fn(&Cell) -> bool) -> IndexSet<&'a str> {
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

/// Escapes control characters, which would move the cursor or break a row.
pub fn clean(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl TextTable {
    pub fn new(rows: impl IntoIterator<Item = TableRow>) -> Self {
        Self { rows: rows.into_iter().collect(), ..Self::default() }
    }

    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    pub fn with_footer(self, footer: impl Into<String>) -> Self {
        Self { footer: footer.into(), ..self }
    }

    /// Lists the columns that people see, without those that only CSV has.
    pub fn columns(&self) -> IndexSet<&str> {
        columns(self.rows.iter(), |cell| cell.shown.is_some())
    }

    fn cells<'t>(&'t self, column: &'t str) -> impl Iterator<Item = &'t Cell> {
        self.rows.iter().filter_map(move |line| line.get(column))
    }

    pub fn is_numeric(&self, column: &str) -> bool {
        self.cells(column).all(|cell| cell.value.is_number() || cell.value.is_null())
    }

    /// Returns the escaped texts of the header and of each row.
    fn grid(&self, columns: &IndexSet<&str>, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let shown = |line: &TableRow, column| line.get(column).and_then(|cell| cell.shown.as_deref()).map(escape);
        let row = |line| columns.iter().map(|column| shown(line, column).unwrap_or_default()).collect();
        [columns.iter().map(|column| escape(column)).collect()].into_iter().chain(self.rows.iter().map(row)).collect()
    }

    fn between_title_and_footer(&self, body: String, escape: impl Fn(&str) -> String, gap: &str) -> String {
        let body = if self.rows.is_empty() { String::new() } else { body };
        let [title, footer] =
            [&self.title, &self.footer].map(|text| if text.is_empty() { String::new() } else { escape(text) });
        [title, body, footer].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(gap) + "\n"
    }

    fn laid_out(&self, columns: &IndexSet<&str>) -> comfy_table::Table {
        let (mut rows, mut table) = (self.grid(columns, clean), comfy_table::Table::new());
        let style = TableStyle::new().header_separator(LineStyle::none().fill('─'));
        table.load_style(style).set_header(rows.remove(0)).add_rows(rows);
        for (column, _) in table.column_iter_mut().zip(columns).filter(|(_, name)| self.is_numeric(name)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }

    /// To fit a `window`, droppable columns are left out, and then texts are wrapped. Numbers never are.
    pub fn to_text(&self, window: Option<u16>) -> String {
        let mut columns = self.columns();
        if self.is_prose {
            let entries =
                self.grid(&columns, clean).into_iter().skip(1).map(|cells| format!("  {}", cells.join("\n      ")));
            return self.between_title_and_footer(Vec::from_iter(entries).join("\n"), clean, "\n");
        }
        let (mut table, mut left_out) = (self.laid_out(&columns), Vec::new());
        let is_too_wide = |table: &comfy_table::Table, window: u16| {
            table.column_max_content_widths().iter().map(|&width| usize::from(width) + 2).sum::<usize>() > window.into()
        };
        while let Some(window) = window.filter(|&window| is_too_wide(&table, window)) {
            let drop_priority = |&column: &&str| self.cells(column).map(|cell| cell.drop_priority).max().unwrap_or(0);
            let Some(column) =
                columns.iter().copied().filter(|column| drop_priority(column) > 0).max_by_key(drop_priority)
            else {
                let widths = table.column_max_content_widths();
                table.set_width(window).set_content_arrangement(ContentArrangement::Dynamic);
                for ((column, name), width) in table.column_iter_mut().zip(&columns).zip(widths) {
                    let stays = self.is_numeric(name) || width <= SHORT;
                    column.set_constraint(if stays { ContentWidth } else { LowerBoundary(Width::Fixed(SHORT)) });
                }
                break;
            };
            columns.shift_remove(column);
            left_out.insert(0, column);
            table = self.laid_out(&columns);
        }
        let text = self.between_title_and_footer(table.trim_fmt(), clean, "\n");
        if left_out.is_empty() { text } else { format!("{text}a wider window also shows {}\n", left_out.join(", ")) }
    }

    pub fn to_markdown(&self) -> String {
        let columns = self.columns();
        let mut rows = self.grid(&columns, escape_markdown);
        let alignment = |column: &&str| String::from(if self.is_numeric(column) { "---:" } else { "---" });
        rows.insert(1, columns.iter().map(alignment).collect());
        let lines = Vec::from_iter(rows.iter().map(|cells| format!("| {} |", cells.join(" | "))));
        self.between_title_and_footer(lines.join("\n"), escape_markdown, "\n\n")
    }

    /// Renders a `tabular` that needs the package `booktabs`. The title and the footer become comments.
    pub fn to_latex(&self) -> String {
        let columns = self.columns();
        let alignments =
            String::from_iter(columns.iter().map(|column| if self.is_numeric(column) { 'r' } else { 'l' }));
        let mut lines =
            Vec::from_iter(self.grid(&columns, escape_latex).iter().map(|cells| cells.join(" & ") + r" \\"));
        lines.insert(1, r"\midrule".into());
        let body = format!(
            "\\begin{{tabular}}{{{alignments}}}\n\\toprule\n{}\n\\bottomrule\n\\end{{tabular}}",
            lines.join("\n")
        );
        self.between_title_and_footer(body, |text| format!("% {}", clean(text)), "\n")
    }
}

fn escape_latex(text: &str) -> String {
    let escape = |c: char| match c {
        '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".into(),
        '^' => r"\textasciicircum{}".into(),
        '~' => r"\textasciitilde{}".into(),
        '<' => r"\textless{}".into(),
        '>' => r"\textgreater{}".into(),
        '|' => r"\textbar{}".into(),
        '±' => r"$\pm$".into(),
        // At the start of a row, LaTeX would take these as arguments of the `\\` before them.
        '[' | '*' => format!("{{{c}}}"),
        _ => c.into(),
    };
    String::from_iter(clean(text).chars().map(escape)).replace("--", "-{}-")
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

/// Escapes control characters, except line breaks, for which the CSV writer quotes the field.
fn escape_csv(text: &str) -> String {
    let cleaned = Vec::from_iter(text.split('\n').map(clean)).join("\n");
    // A spreadsheet would run such a text as a formula.
    if text.starts_with(['=', '+', '-', '@']) { format!("'{cleaned}") } else { cleaned }
}

pub fn to_csv(tables: &[TextTable]) -> String {
    let lines = || tables.iter().flat_map(|table| &table.rows);
    let columns = columns(lines(), |_| true);
    let field = |cell: Option<&Cell>| match cell.map(|cell| &cell.value) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => escape_csv(text),
        Some(other) => clean(&describe_value(other)),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = columns.iter().map(|column| escape_csv(column)).collect::<Vec<_>>();
    let rows = lines().map(|line| columns.iter().map(|column| field(line.0.get(*column))).collect());
    for record in [header].into_iter().filter(|header| !header.is_empty()).chain(rows) {
        writer.write_record(record).expect("records of one length are written to memory");
    }
    String::from_utf8(writer.into_inner().expect("memory takes all")).expect("text was written")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> TextTable {
        TextTable::new([TableRow::default().with("name", Cell::new(text)).with("x", Cell::new(-1.5))])
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(to_csv(&[table("=SUM(A1),\"b\"")]), "name,x\n\"'=SUM(A1),\"\"b\"\"\",-1.5\n");
        let markdown = table("<b>|[a](b) _x_ val_loss").to_markdown();
        assert_eq!(markdown.lines().last(), Some(r"| \<b\>\|\[a\](b) \_x\_ val_loss | -1.5 |"));
        assert!(table("\u{1b}[2J").to_text(None).contains(r"\u{1b}[2J"));
        let latex = table(r"[<b>\input{x}$_%&#^~--").to_latex();
        let expected = r"{[}\textless{}b\textgreater{}\textbackslash{}input\{x\}\$\_\%\&\#\textasciicircum{}\textasciitilde{}-{}- & -1.5 \\";
        assert_eq!(latex.lines().nth(4), Some(expected));
    }

    #[test]
    fn csv_has_no_control_character_but_the_line_break() {
        let line = TableRow::default()
            .with("p_\u{1b}[2J", Cell::new("\ta\u{7}\r\nb\u{9b}"))
            .with("list", Cell::new(vec!["\u{7f}"]));
        let csv = to_csv(&[TextTable::new([line])]);
        assert!(csv.starts_with("p_\\u{1b}[2J,list\n\"\\ta\\u{7}\\r\nb\\u{9b}\","), "{csv}");
        assert!(!csv.contains(|c: char| c.is_control() && c != '\n'), "{csv}");
    }

    #[test]
    fn a_column_that_comes_late_keeps_its_place() {
        let line = |names: &[&str]| names.iter().fold(TableRow::default(), |line, name| line.with(name, Cell::new(1)));
        let tables = [TextTable::new([line(&["a", "z"]), line(&["a", "m", "z"])])];
        assert_eq!(to_csv(&tables), "a,m,z\n1,,1\n1,1,1\n");
    }
}
