//! Records the expressions whose values came from outside the spec, which are paths and environment variables.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::{Result, Span};
use crate::frontend::{Insight, World, syntax};
use crate::spec::{Dataset, Description, Pretrained, Published, Start};

/// Identifies a span by the address of its source, its start and its end.
pub type SpanId = (usize, usize, usize);

pub fn span_id(span: &Span) -> SpanId {
    (Arc::as_ptr(&span.source).addr(), span.range.start, span.range.end)
}

/// A world that records each path and variable that is read, with the literal to write in its place.
pub struct Pinning<'w> {
    pub world: &'w dyn World,
    pub absolute: &'w dyn Fn(&Path) -> String,
    pub pins: RefCell<HashMap<SpanId, String>>,
}

impl World for Pinning<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        self.world.read(path)
    }

    fn exists(&self, path: &Path) -> bool {
        self.world.exists(path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.world.variable(name)
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.world.describe(dataset)
    }

    fn pretrained(&self, start: &Start) -> Result<Option<Pretrained>> {
        self.world.pretrained(start)
    }

    fn published(&self, source: &Start) -> Result<Arc<Published>> {
        self.world.published(source)
    }

    fn observe(&self, insight: Insight) {
        self.pins.borrow_mut().extend(match insight {
            Insight::Path { at, path } => Some((span_id(at), syntax::quoted(&(self.absolute)(path)))),
            // A negative number needs parentheses, or an operator after it could bind tighter than its sign.
            Insight::Variable { at, literal } => {
                literal().map(|text| (span_id(at), if text.starts_with('-') { format!("({text})") } else { text }))
            }
            Insight::Link { .. } | Insight::Shape { .. } | Insight::Tensor { .. } => None,
        });
    }
}
