//! What an editor asks about a spec that is being typed. Places are byte offsets into the [`Analysis::source`].

mod complete;
mod declaration;
mod hover;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

pub use complete::{Completion, Kind};

use crate::check;
use crate::data::Library;
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Severity, Source, Span};
use crate::driver::{Driver, text};
use crate::lang::{Insight, Request, World};
use crate::spec::{Dataset, Description, Pretrained, Shape, Start};

/// Distinct shapes that are kept for one layer. One more says that there are others.
const SHAPES_SHOWN: usize = 4;

pub struct Analysis {
    pub source: Arc<Source>,
    pub diagnostics: Vec<Diagnostic>,
    insights: Insights,
}

#[derive(Default)]
struct Insights {
    /// From each use of a name in this file to its declaration.
    links: HashMap<Range<usize>, Span>,
    /// What each layer gets and gives.
    shapes: HashMap<Range<usize>, IndexSet<(Shape, Shape)>>,
}

/// The driver's world, with the texts of open files in place of the saved ones, and without downloads.
struct Unsaved<'a> {
    driver: &'a Driver<'a>,
    open: &'a HashMap<PathBuf, String>,
    file: Origin,
    insights: RefCell<Insights>,
}

impl Analysis {
    /// `path` is one of the `open` files.
    pub fn new(driver: &Driver, open: &HashMap<PathBuf, String>, path: &Path) -> Self {
        let world = Unsaved { driver, open, file: Origin::File(path.to_owned()), insights: RefCell::default() };
        let request = Request { file: path.to_owned(), ..Request::default() };
        let diagnostics = check::check(&world, &request, driver.machine(), false).diagnostics;
        Self {
            source: Source::new(path.display().to_string(), &open[path], world.file),
            diagnostics: diagnostics.into_iter().map(|diagnostic| driver.graded(diagnostic)).collect(),
            insights: world.insights.into_inner(),
        }
    }

    /// Where a diagnostic is shown in this file: at its own place, or at the import of the file that it is in.
    pub fn place_of(&self, diagnostic: &Diagnostic) -> Range<usize> {
        let Some(span) = diagnostic.span() else { return 0..0 };
        if span.source.origin == self.source.origin {
            return span.range.clone();
        }
        let tokens = crate::syntax::tokens(&self.source.text);
        let names_it = |path: &str| span.source.name.ends_with(path.trim_matches('"').trim_start_matches('~'));
        let import = tokens.windows(2).find(|pair| pair[0].text == "use" && names_it(pair[1].text));
        import.map_or(0..0, |pair| pair[1].range())
    }
}

impl World for Unsaved<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let identity = crate::driver::absolute(path);
        match self.open.iter().find(|(open, _)| crate::driver::absolute(open) == identity) {
            Some((_, unsaved)) => text::check_length(path, unsaved.len()).map(|()| (unsaved.clone(), identity)),
            None => self.driver.read(path),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        self.driver.exists(path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.driver.variable(name)
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        if Library::must_fetch(dataset) {
            let note =
                Diagnostic::new(Severity::Note, Code::Download, "no shapes are checked until this data is downloaded");
            return Err(note.help("`exp check` downloads it; or declare the dataset's `shape`, `classes` and `count`"));
        }
        self.driver.describe(dataset)
    }

    fn pretrained(&self, start: &Start) -> Result<Option<Pretrained>> {
        self.driver.pretrained(start)
    }

    fn observe(&self, insight: Insight) {
        let mut insights = self.insights.borrow_mut();
        match insight {
            Insight::Link { from, to } if from.source.origin == self.file => {
                _ = insights.links.insert(from.range.clone(), to.clone())
            }
            Insight::Shape { layer, input, output } if layer.source.origin == self.file => {
                let shapes = insights.shapes.entry(layer.range.clone()).or_default();
                shapes.extend((shapes.len() <= SHAPES_SHOWN).then_some((input, output)));
            }
            _ => {}
        }
    }
}
