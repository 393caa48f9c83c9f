//! Lexical scopes, each an immutable chain from the innermost name to the imports of the file.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::value::Term;
use crate::frontend::resolve::Definition;
use crate::frontend::syntax::Name;

/// How far the lazy evaluation of a definition has come.
#[derive(Clone)]
pub enum EvalState {
    Waiting,
    Running,
    /// The value, with the number of classes that it holds for if it read `classes`.
    Done(Term, Option<usize>),
}

/// A group of definitions that may use each other in any order, with their cached values.
pub struct ScopeFrame {
    pub definitions: Rc<[Definition]>,
    pub states: RefCell<Vec<EvalState>>,
    outer: Scope,
}

/// Owns a frame. A cached value can refer back to its frame, so dropping the owner clears the cache to end the cycle.
pub struct FrameOwner(Rc<ScopeFrame>);

impl FrameOwner {
    pub fn new(definitions: Rc<[Definition]>, outer: &Scope) -> Self {
        let states = RefCell::new(vec![EvalState::Waiting; definitions.len()]);
        Self(Rc::new(ScopeFrame { definitions, states, outer: outer.clone() }))
    }

    pub fn scope(&self) -> Scope {
        self.0.outer.push(ScopeLink::Frame(Rc::clone(&self.0), None))
    }

    /// Clears the cache, so that each value is evaluated again when it is next needed.
    pub fn forget(&self) {
        self.0.states.borrow_mut().fill(EvalState::Waiting);
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.0.definitions
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.0.definitions.len()).map(|index| Slot(Rc::clone(&self.0), index))
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        let index = self.0.definitions.iter().position(|definition| definition.is(name))?;
        Some(Slot(Rc::clone(&self.0), index))
    }
}

impl Drop for FrameOwner {
    fn drop(&mut self) {
        self.forget();
    }
}

/// One definition of a frame, given by its index.
#[derive(Clone)]
pub struct Slot(pub Rc<ScopeFrame>, pub usize);

impl Slot {
    pub fn definition(&self) -> &Definition {
        &self.0.definitions[self.1]
    }

    /// Returns what the definition's value can see, which is everything around it but itself.
    pub fn scope(&self) -> Scope {
        self.0.outer.push(ScopeLink::Frame(Rc::clone(&self.0), Some(self.1)))
    }
}

/// What a name is bound to: a value, a definition that is evaluated on demand, or a grid axis.
#[derive(Clone)]
pub enum Lookup {
    Known(Term),
    Lazy(Slot),
    /// An axis that has no value yet, because it comes later in the grid.
    LaterAxis(Name),
}

enum ScopeLink {
    Name(Arc<str>, Lookup),
    /// A frame, with the index of a definition in it that is hidden.
    Frame(Rc<ScopeFrame>, Option<usize>),
}

/// The names that an expression can see. Cloning a scope is cheap.
#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(ScopeLink, Scope)>>);

impl Scope {
    fn push(&self, link: ScopeLink) -> Self {
        Self(Some(Rc::new((link, self.clone()))))
    }

    /// Returns a number that tells this scope from all others that are alive.
    pub fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |link| Rc::as_ptr(link).addr())
    }

    pub fn bind(&self, name: &Name, lookup: Lookup) -> Self {
        self.push(ScopeLink::Name(Arc::clone(&name.text), lookup))
    }

    pub fn with(&self, name: &Name, term: Term) -> Self {
        self.bind(name, Lookup::Known(term))
    }

    /// Returns everything that `name` is bound to here, innermost first.
    pub fn candidates<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Lookup> + 'a {
        let links = std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref());
        links.filter_map(move |(link, _)| match link {
            ScopeLink::Name(known, lookup) => (**known == *name).then(|| lookup.clone()),
            ScopeLink::Frame(frame, hidden) => {
                let index = frame.definitions.iter().position(|definition| definition.is(name))?;
                (Some(index) != *hidden).then(|| Lookup::Lazy(Slot(Rc::clone(frame), index)))
            }
        })
    }
}
