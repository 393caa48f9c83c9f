//! The report of `exp report`: one self-contained HTML page with SVG figures. Its script only sorts, filters and saves.

mod chart;
mod comparisons;
mod diagram;
mod drawing;
mod effects;
mod learning;
mod markup;
mod matrix;
mod mistakes;
mod places;
mod scale;
mod structure;
mod wording;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::json;

pub use drawing::Figure;
pub use structure::plan;
pub use wording::Wording;

use super::document::Document;
use super::summary::Summary;
use super::table::TextTable;
use super::{describe_metrics, results};
use crate::diagnostic::plural;
use crate::ir::model::Graph;
use crate::record::{Comparisons, Listing, Mistakes, REPEATS, Row, TrialResult};
use crate::spec::{Axes, describe_axes};
use markup::{Tag, tag};

/// The content security policy. Even a text that got past the escaping could not load or send anything.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
/// A table with more rows than this gets a field to filter them.
const FEW_LINES: usize = 12;
const RELOAD_SECONDS: u32 = 5;

/// What is known of a listing besides its results.
#[derive(Default)]
pub struct Findings {
    /// The model of the [leader], and the mistakes that it makes.
    pub model: Option<Arc<Graph>>,
    pub mistakes: Vec<Mistakes>,
    pub comparisons: Vec<Comparisons>,
    /// The text of the spec and the figure of its plan, if the spec still gives these trials.
    pub source: Option<Arc<(String, Figure)>>,
    /// The reasons why any of the above are missing.
    pub gaps: Vec<String>,
}

/// A finished report.
pub struct Page {
    pub html: String,
    /// The file name and the SVG text of each figure.
    pub plots: Vec<(String, String)>,
}

/// Returns the best trial, or if none is best, the first that has weights.
pub fn leader(listing: &Listing) -> Option<&Row> {
    listing.rows.iter().find(|row| row.best).or(listing.rows.iter().find(|row| row.result.has_weights()))
}

fn table(table: &TextTable) -> Tag {
    let columns = Vec::from_iter(table.columns().into_iter().map(|name| (name, table.is_numeric(name))));
    let aligned = |cell: Tag, is_numeric: bool| if is_numeric { cell.class("number") } else { cell };
    let header =
        columns.iter().map(|&(name, is_numeric)| aligned(tag("th"), is_numeric).child(tag("button").text(name)));
    let rows = table.rows.iter().map(|line| {
        let cells = columns.iter().map(|&(name, is_numeric)| {
            let (mut td, cell) = (aligned(tag("td"), is_numeric), line.get(name));
            if let Some(value) = cell.and_then(|cell| cell.value.as_f64()) {
                td = td.with("data-value", value);
            }
            td.text(cell.and_then(|cell| cell.shown.as_deref()).unwrap_or_default())
        });
        let is_best =
            line.get(columns[0].0).and_then(|cell| cell.shown.as_ref()).is_some_and(|first| first.ends_with(" *"));
        if is_best { tag("tr").class("best") } else { tag("tr") }.children(cells)
    });
    let grid = tag("table").child(tag("thead").child(tag("tr").children(header))).child(tag("tbody").children(rows));
    let filter = tag("input").with("type", "search").with("placeholder", "only rows with these words");
    let filter = (table.rows.len() > FEW_LINES).then(|| filter.with("aria-label", "filter"));
    let (grid, footer) = (tag("div").class("window").child(grid), tag("p").class("remark").text(&table.footer));
    tag("div").class("results").children(filter).children([grid, footer])
}

fn collapsible(title: &str, content: Tag) -> Tag {
    tag("details").child(tag("summary").text(title)).child(content)
}

fn machine(Listing { run, rows }: &Listing) -> Tag {
    let distinct = |of: fn(&TrialResult) -> Option<&String>| {
        Vec::from_iter(IndexSet::<_>::from_iter(rows.iter().filter_map(|row| of(&row.result).cloned())))
    };
    let facts = [
        ("file", vec![run.file.clone()]),
        ("flags", run.flags.clone()),
        ("tag", Vec::from_iter(run.stamp.tag.clone())),
        ("date", Vec::from_iter(run.stamp.date())),
        ("commit", Vec::from_iter(run.stamp.commit.clone())),
        ("devices", distinct(|result| Some(&result.device).filter(|device| !device.is_empty()))),
        ("exp", distinct(|result| Some(&result.version))),
        ("data hash", distinct(|result| Some(&result.provenance.as_ref()?.data_hash))),
    ];
    let fact = |(name, values): (&str, Vec<String>)| [tag("dt").text(name), tag("dd").text(values.join("\n"))];
    tag("dl").children(facts.into_iter().filter(|(_, values)| !values.is_empty()).flat_map(fact))
}

/// Returns the sentence that sums up a run. If the `leader` has repeats, it gives their mean, since one says little.
fn outcome(summary: &Summary, leader: &Row, which: &str) -> String {
    let within = |axes: &Axes| if axes.is_empty() { String::new() } else { format!(" ({})", describe_axes(axes)) };
    let group = summary.groups.iter().find(|group| group.rows.iter().any(|&row| std::ptr::eq(row, leader)));
    let TrialResult { trial, metrics, .. } = &leader.result;
    let Some(group) = group.filter(|group| group.rows.len() > 1) else {
        return format!(" {which}, {trial}{}, has {}.", within(&leader.axes), describe_metrics(metrics));
    };
    let each = metrics.keys().filter_map(|key| Some(format!("{key} {}", results::spread(group.metric(key), 4).shown?)));
    let setting = match summary.groups.len() {
        1 => "It",
        _ if leader.best => "The best setting",
        _ => "The first setting",
    };
    let repeats = Vec::from_iter(REPEATS.into_iter().filter(|name| summary.varying.contains(name))).join("s and ");
    let (axes, means, count) = (within(&group.axes), Vec::from_iter(each).join(", "), group.rows.len());
    format!(" {setting}{axes} has {means}, as the mean ± the standard deviation over {count} {repeats}s.")
}

/// One listing's part of the page.
struct Chapter<'a> {
    /// The id of its element, which is unique on the page.
    id: String,
    plots: &'a mut Vec<(String, String)>,
    wording: &'a Wording,
}

impl Chapter<'_> {
    fn figure(&mut self, Figure { name, title, caption, svg }: &Figure) -> Tag {
        let plain = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
        let stem = String::from_iter(format!("{}-{name}", self.id).chars().map(plain));
        let (given, file) = (self.wording.title([&stem, name]), format!("{stem}.svg"));
        let svg =
            given.into_iter().fold(svg.clone(), drawing::with_title).with("role", "img").with("aria-label", title);
        self.plots.push((file.clone(), format!("{svg}\n")));
        let head =
            tag("header").child(tag("h4").text(title)).child(tag("button").with("data-file", file).text("save SVG"));
        let drawing = tag("div").class("drawing").child(svg);
        tag("figure").children([head, drawing, tag("figcaption").text(caption)])
    }

    /// Returns a heading with its figures and `more` elements, or nothing if there are none.
    fn part(&mut self, title: &str, figures: &[Figure], more: Vec<Tag>) -> Vec<Tag> {
        let all = Vec::from_iter(figures.iter().map(|figure| self.figure(figure)).chain(more));
        if all.is_empty() { all } else { vec![tag("h3").text(title), tag("div").class("figures").children(all)] }
    }

    fn write(
        &mut self,
        title: &str,
        listing: &Listing,
        Findings { model, mistakes, comparisons, source, gaps }: &Findings,
    ) -> Tag {
        let (summary, leader, wording) = (&Summary::of(listing), leader(listing), self.wording);
        let count = match [listing.rows.len(), listing.run.trials.len()] {
            [some, all] if some < all => format!("{some} of {}.", plural(all, "trial")),
            [_, all] => format!("{}.", plural(all, "trial")),
        };
        let count = match listing.rows.iter().filter(|row| !row.result.has_weights()).count() {
            0 => count,
            some => format!("{count} The plots of axes leave out the {some} that did not finish."),
        };
        let which = if leader.is_some_and(|row| row.best) { "The best trial" } else { "The first trial" };
        let outcome = leader.map_or(String::new(), |row| outcome(summary, row, which));
        let warnings = results::warnings(&listing.rows).into_iter().map(|line| tag("p").class("warning").text(line));
        let each = summary.has_repeats().then(|| collapsible("Each trial", table(&results::table(summary, false))));
        let own_spec = leader.and_then(|row| row.result.provenance.as_ref()?.spec.as_ref());
        let file = source.as_ref().map(|source| collapsible("The file", tag("pre").text(&source.0)));
        let own_spec =
            own_spec.map(|spec| collapsible(&format!("{which} as a spec of its own"), tag("pre").text(spec)));
        let learning = Vec::from_iter(
            learning::curves(summary, wording).into_iter().chain(learning::score_against_time(summary, wording)),
        );
        let forecasts = comparisons.iter().flat_map(|all| comparisons::forecasts(wording, all));
        let confusions = Vec::from_iter(mistakes.iter().map(|all| mistakes::figure(wording, all)).chain(forecasts));
        let cards = mistakes.iter().map(mistakes::worst).chain(comparisons.iter().filter_map(comparisons::pictures));
        let plan = source.as_ref().map(|source| source.1.clone());
        let diagrams = Vec::from_iter(model.as_deref().map(structure::model).into_iter().chain(plan));

        tag("section")
            .with("id", &self.id)
            .children([tag("h2").text(title), tag("p").text(count + &outcome), table(&results::table(summary, true))])
            .children(warnings)
            .children(each)
            .children(self.part("Learning", &learning, Vec::new()))
            .children(self.part("Axes", &effects::all(summary, wording), Vec::new()))
            .children(self.part("Placement", &places::all(summary, wording), Vec::new()))
            .children(self.part(which, &confusions, cards.collect()))
            .children(self.part("Model and plan", &diagrams, Vec::new()))
            .children([tag("h3").text("Spec and machine"), machine(listing)])
            .children(file.into_iter().chain(own_spec))
            .children(gaps.iter().map(|gap| tag("p").class("remark").text(gap)))
    }
}

/// Builds the report, with a section for each of the `listings` and its `findings`. One that `reloads` itself is watched.
pub fn page(listings: &[Listing], findings: &[Findings], wording: &Wording, reloads: bool) -> Page {
    let (mut plots, mut links, mut chapters) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (listing, findings)) in listings.iter().zip(findings).enumerate() {
        let (name, title) = (&listing.run.experiment, results::title(&listing.run, listings));
        let id = match listings[..index].iter().filter(|earlier| earlier.run.experiment == *name).count() {
            0 => name.clone(),
            earlier => format!("{name}-{}", earlier + 1),
        };
        links.push(tag("a").with("href", format!("#{id}")).text(&title));
        chapters.push(Chapter { id, plots: &mut plots, wording }.write(&title, listing, findings));
    }
    let names = listings.iter().filter_map(|listing| Path::new(&listing.run.file).file_name());
    let title = Vec::from_iter(IndexSet::<_>::from_iter(names.map(|name| name.to_string_lossy()))).join(", ");
    let head = tag("head").children([
        tag("meta").with("charset", "utf-8"),
        tag("meta").with("http-equiv", "Content-Security-Policy").with("content", POLICY),
        tag("meta").with("name", "viewport").with("content", "width=device-width, initial-scale=1"),
        tag("link").with("rel", "icon").with("href", "data:,"),
        tag("title").text(&title),
        tag("style").code(include_str!("page.css")),
    ]);
    let head =
        head.children(reloads.then(|| tag("meta").with("http-equiv", "refresh").with("content", RELOAD_SECONDS)));
    let body = tag("body").child(tag("h1").text(title)).children((links.len() > 1).then(|| tag("nav").children(links)));
    let body = body.children(chapters).child(tag("script").code(include_str!("page.js")));
    Page { html: format!("<!doctype html>\n{}\n", tag("html").with("lang", "en").child(head).child(body)), plots }
}

/// Returns what `exp report` prints once it has written the page and the plots.
pub fn written(file: &Path, plots: &[PathBuf]) -> Document {
    let (file, plots) =
        (file.display().to_string(), Vec::from_iter(plots.iter().map(|plot| plot.display().to_string())));
    let more = if plots.is_empty() { String::new() } else { format!(" and {}", plural(plots.len(), "plot")) };
    let table = TextTable::default().with_footer(format!("wrote {file}{more}"));
    Document::new(json!({ "file": file, "plots": plots }), [table])
}
