//! Answers an editor's questions about a spec that is being typed. Positions are byte offsets into its source.

mod complete;
mod declaration;
mod hover;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

pub use complete::Completion;

use crate::check;
use crate::data::DatasetRegistry;
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Severity, Source, Span};
use crate::frontend::{Insight, Request, World};
use crate::host::text;
use crate::ir::model::describe_dims;
use crate::spec::{Dataset, Description, Pretrained, Published, Start};
use crate::workspace::Workspace;
use crate::workspace::published::ModelFolder;

/// How many distinct shapes a hover shows for one layer. One more is kept, to tell that there are others.
const SHAPES_SHOWN: usize = 4;

/// The result of checking one open file: its diagnostics, its name links and the shapes of its layers.
pub struct Analysis {
    pub source: Arc<Source>,
    pub diagnostics: Vec<Diagnostic>,
    insights: Insights,
}

#[derive(Default)]
struct Insights {
    /// Maps each use of a name in this file to its declaration.
    links: HashMap<Range<usize>, Span>,
    /// The input and output shapes of each layer, over all trials.
    shapes: HashMap<Range<usize>, IndexSet<(String, String)>>,
    /// The types that the tensor of each `let` has had.
    tensors: HashMap<Range<usize>, IndexSet<String>>,
}

/// The workspace, with the texts of open files in place of the saved ones, and without downloads.
struct EditorWorld<'a> {
    workspace: &'a Workspace<'a>,
    open: &'a HashMap<PathBuf, String>,
    file: Origin,
    insights: RefCell<Insights>,
}

impl Analysis {
    /// Checks the file at `path`, which must be one of the `open` files.
    pub fn new(workspace: &Workspace, open: &HashMap<PathBuf, String>, path: &Path) -> Self {
        let world = EditorWorld { workspace, open, file: Origin::File(path.to_owned()), insights: RefCell::default() };
        let request = Request { file: path.to_owned(), ..Request::default() };
        let diagnostics = check::check(&world, &request, &workspace.machine, false).diagnostics;
        Self {
            source: Source::new(path.display().to_string(), &open[path], world.file),
            diagnostics: diagnostics.into_iter().map(|diagnostic| workspace.graded(diagnostic)).collect(),
            insights: world.insights.into_inner(),
        }
    }

    /// Returns the range to underline in this file. A diagnostic of another file is shown at that file's import.
    pub fn range_of(&self, diagnostic: &Diagnostic) -> Range<usize> {
        let Some(span) = diagnostic.span() else { return 0..0 };
        if span.source.origin == self.source.origin {
            return span.range.clone();
        }
        let tokens = crate::frontend::syntax::tokens(&self.source.text);
        let names_it = |path: &str| span.source.name.ends_with(path.trim_matches('"').trim_start_matches('~'));
        let import = tokens.windows(2).find(|pair| pair[0].text == "use" && names_it(pair[1].text));
        import.map_or(0..0, |pair| pair[1].range())
    }
}

impl World for EditorWorld<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let identity = crate::workspace::absolute(path);
        match self.open.iter().find(|(open, _)| crate::workspace::absolute(open) == identity) {
            Some((_, unsaved)) => text::check_length(path, unsaved.len()).map(|()| (unsaved.clone(), identity)),
            None => self.workspace.read(path),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        self.workspace.exists(path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.workspace.variable(name)
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        if DatasetRegistry::must_fetch(dataset) {
            let note =
                Diagnostic::new(Severity::Note, Code::Download, "no shapes are checked until this data is downloaded");
            return Err(note.help("`exp check` downloads it; or declare the dataset's `shape`, `classes` and `count`"));
        }
        self.workspace.describe(dataset)
    }

    fn pretrained(&self, start: &Start) -> Result<Option<Pretrained>> {
        self.workspace.pretrained(start)
    }

    fn published(&self, source: &Start) -> Result<std::sync::Arc<Published>> {
        if let ModelFolder::Hub(model, _) = ModelFolder::of(source, self.workspace.observer)
            && model.cached(crate::data::hub::DESCRIPTIONS[0]).is_none()
        {
            let message = "no shapes are checked until the configuration of this model is downloaded";
            return Err(Diagnostic::new(Severity::Note, Code::Download, message).help("`exp check` downloads it"));
        }
        self.workspace.published(source)
    }

    fn observe(&self, insight: Insight) {
        let mut insights = self.insights.borrow_mut();
        match insight {
            Insight::Link { from, to } if from.source.origin == self.file => {
                _ = insights.links.insert(from.range.clone(), to.clone())
            }
            Insight::Shape { layer, input, output } if layer.source.origin == self.file => {
                let shapes = insights.shapes.entry(layer.range.clone()).or_default();
                if shapes.len() <= SHAPES_SHOWN {
                    shapes.insert((describe_dims(input), describe_dims(output)));
                }
            }
            Insight::Tensor { name, tensor } if name.source.origin == self.file => {
                let types = insights.tensors.entry(name.range.clone()).or_default();
                if types.len() <= SHAPES_SHOWN {
                    types.insert(tensor.to_string());
                }
            }
            _ => {}
        }
    }
}
