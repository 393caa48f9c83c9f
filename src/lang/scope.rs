//! Where names are looked up: an immutable chain from the innermost name to the imports of the file.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::value::Term;
use crate::syntax::{Binding, Expr, ExprKind, Name};

/// A name whose value is worked out when it is first needed.
#[derive(Clone)]
pub struct Definition {
    pub name: Name,
    pub value: Expr,
    pub kind: Kind,
    /// From `--set name.path=value`: arguments to replace in the value, in order.
    pub patches: Vec<(Vec<Name>, Expr)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Let,
    /// A field, a model or a dataset.
    Written,
    /// A field that was left out. Its value sees only the built-ins.
    Default,
}

impl Definition {
    pub fn new(name: &Name, value: &Expr, kind: Kind) -> Self {
        Self { name: name.clone(), value: value.clone(), kind, patches: Vec::new() }
    }

    /// For a name whose value is lost to a fault that has been reported.
    pub fn damaged(name: &Name) -> Self {
        Self::new(name, &Expr::new(ExprKind::Damaged, name.span.clone()), Kind::Written)
    }

    pub fn all(bindings: &[Binding]) -> Vec<Self> {
        let kind = |binding: &Binding| if binding.is_let { Kind::Let } else { Kind::Written };
        bindings.iter().map(|binding| Self::new(&binding.name, &binding.value, kind(binding))).collect()
    }

    /// All that was written for it.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        (self.kind != Kind::Default)
            .then_some(&self.value)
            .into_iter()
            .chain(self.patches.iter().map(|(_, value)| value))
    }

    pub fn is_damaged(&self) -> bool {
        matches!(*self.value.kind, ExprKind::Damaged)
    }

    pub fn is(&self, name: &str) -> bool {
        *self.name.text == *name
    }
}

#[derive(Clone, Default)]
pub enum State {
    #[default]
    Waiting,
    Running,
    /// With the number of classes that it holds for, if it asked for that.
    Done(Term, Option<usize>),
}

/// Definitions that may use each other in any order.
pub struct Frame {
    pub definitions: Rc<[Definition]>,
    pub states: RefCell<Vec<State>>,
    outer: Scope,
}

/// Owns a frame. A value can refer back to the frame that remembers it, so the owner forgets the values when it goes.
pub struct Owner(Rc<Frame>);

impl Owner {
    pub fn new(definitions: Rc<[Definition]>, outer: &Scope) -> Self {
        let states = RefCell::new(vec![State::Waiting; definitions.len()]);
        Self(Rc::new(Frame { definitions, states, outer: outer.clone() }))
    }

    pub fn scope(&self) -> Scope {
        self.0.outer.push(Link::Frame(Rc::clone(&self.0), None))
    }

    /// Each value is worked out again when it is next needed.
    pub fn forget(&self) {
        self.0.states.borrow_mut().fill(State::Waiting);
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.0.definitions
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.0.definitions.len()).map(|index| Slot(Rc::clone(&self.0), index))
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.0
            .definitions
            .iter()
            .position(|definition| definition.is(name))
            .map(|index| Slot(Rc::clone(&self.0), index))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.forget();
    }
}

/// One definition of a frame.
#[derive(Clone)]
pub struct Slot(pub Rc<Frame>, pub usize);

impl Slot {
    pub fn definition(&self) -> &Definition {
        &self.0.definitions[self.1]
    }

    /// What the definition's value can see: everything around it but itself.
    pub fn scope(&self) -> Scope {
        self.0.outer.push(Link::Frame(Rc::clone(&self.0), Some(self.1)))
    }
}

pub enum Meaning {
    Known(Term),
    Lazy(Slot),
    /// An axis that has no value yet, because it comes later in the grid.
    LaterAxis(Name),
}

enum Link {
    Known(Arc<str>, Term),
    Imported(Arc<str>, Slot),
    LaterAxis(Name),
    /// With the index of a definition that is hidden.
    Frame(Rc<Frame>, Option<usize>),
}

#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(Link, Scope)>>);

impl Scope {
    fn push(&self, link: Link) -> Self {
        Self(Some(Rc::new((link, self.clone()))))
    }

    /// Tells this scope from all others that are alive.
    pub fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |link| Rc::as_ptr(link).addr())
    }

    pub fn with(&self, name: &Name, term: Term) -> Self {
        self.push(Link::Known(Arc::clone(&name.text), term))
    }

    pub fn with_import(&self, name: &Name, slot: Slot) -> Self {
        self.push(Link::Imported(Arc::clone(&name.text), slot))
    }

    pub fn with_later_axis(&self, name: &Name) -> Self {
        self.push(Link::LaterAxis(name.clone()))
    }

    /// Everything that `name` means here, innermost first.
    pub fn meanings<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Meaning> + 'a {
        let links = std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref());
        links.filter_map(move |(link, _)| match link {
            Link::Known(known, term) => (**known == *name).then(|| Meaning::Known(term.clone())),
            Link::Imported(known, slot) => (**known == *name).then(|| Meaning::Lazy(slot.clone())),
            Link::LaterAxis(axis) => (*axis.text == *name).then(|| Meaning::LaterAxis(axis.clone())),
            Link::Frame(frame, hidden) => {
                let index = frame.definitions.iter().position(|definition| definition.is(name))?;
                (Some(index) != *hidden).then(|| Meaning::Lazy(Slot(Rc::clone(frame), index)))
            }
        })
    }
}
