//! The expressions whose values came from outside the spec: paths, and environment variables.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::{Result, Span};
use crate::lang::{Insight, World};
use crate::spec::{Dataset, Description, Pretrained, Start};
use crate::syntax;

/// Tells a span from all others.
pub type Spot = (usize, usize, usize);

pub fn spot(span: &Span) -> Spot {
    (Arc::as_ptr(&span.source).addr(), span.range.start, span.range.end)
}

/// A world that notes them, each with the literal to write in its place.
pub struct Pinning<'w> {
    world: &'w dyn World,
    absolute: &'w dyn Fn(&Path) -> String,
    pins: RefCell<HashMap<Spot, String>>,
}

impl<'w> Pinning<'w> {
    pub fn new(world: &'w dyn World, absolute: &'w dyn Fn(&Path) -> String) -> Self {
        Self { world, absolute, pins: RefCell::default() }
    }

    pub fn pins(&self) -> HashMap<Spot, String> {
        self.pins.take()
    }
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

    fn observe(&self, insight: Insight) {
        self.pins.borrow_mut().extend(match insight {
            Insight::Path { at, path } => Some((spot(at), syntax::quoted(&(self.absolute)(path)))),
            // An operator after it must not come before its sign.
            Insight::Variable { at, literal } => {
                literal().map(|text| (spot(at), if text.starts_with('-') { format!("({text})") } else { text }))
            }
            Insight::Link { .. } | Insight::Shape { .. } => None,
        });
    }
}
