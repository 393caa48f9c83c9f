//! Parses, formats and checks any text as `exp check` does, and renders what is found. No file is read.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the modules also serve stages that are not here")]

#[path = "../../src/check/mod.rs"]
mod check;
#[path = "../../src/diagnostic/mod.rs"]
mod diagnostic;
#[path = "../../src/frontend/mod.rs"]
mod frontend;
#[path = "../../src/ir/mod.rs"]
mod ir;
#[path = "../../src/plan/mod.rs"]
mod plan;
#[path = "../../src/random.rs"]
mod random;
#[path = "../../src/record/mod.rs"]
mod record;
#[path = "../../src/spec/mod.rs"]
mod spec;

use std::path::{Path, PathBuf};

use diagnostic::{Origin, Result, Source};
use frontend::syntax;
use spec::{DataSource, Dataset, Description, Isa, Machine, Shape, Target, Task};

/// As much as the command line's thread has.
const STACK_BYTES: usize = 128 << 20;

/// Every file has the one text, and every dataset is what it says it is.
struct Text<'a>(&'a str);

impl frontend::World for Text<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        Ok((self.0.into(), path.into()))
    }

    fn exists(&self, _: &Path) -> bool {
        false
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        let declared = &dataset.declared;
        let (shape, train) = match *dataset.train {
            DataSource::Noise { shape, count, .. } => (shape, count),
            _ => (
                declared.shape.as_deref().copied().unwrap_or(Shape::Image { channels: 1, height: 28, width: 28 }),
                declared.count.as_deref().copied().unwrap_or(100),
            ),
        };
        let targets = dataset.tasks.map(|head, task| {
            let classes =
                if let DataSource::Noise { classes, .. } = &*dataset.train { classes.get(head) } else { None };
            let task = task.as_deref().copied().unwrap_or(Task::Classify);
            Target::new(task, classes.copied().unwrap_or(10))
        });
        Ok(Description::new(shape, targets, train))
    }
}

fn examine(text: &str) {
    let format = |text: &str| syntax::format(&Source::new("a.exp", text, Origin::Library)).ok();
    if let Some(formatted) = format(text) {
        assert_eq!(format(&formatted).as_ref(), Some(&formatted));
    }
    let machine = Machine { memory: Some(16 << 30), ..Machine::new(String::new(), 2, Isa::Avx2) };
    let checked =
        check::check(&Text(text), &frontend::Request { file: "a.exp".into(), ..Default::default() }, &machine, false);
    for diagnostic in checked.diagnostics {
        assert!(!diagnostic.render(false).is_empty() && serde_json::to_string(&diagnostic).is_ok());
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    std::thread::scope(|scope| thread.spawn_scoped(scope, || examine(text)).unwrap().join().unwrap());
});
