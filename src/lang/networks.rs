//! Models applied to the shape of their data. A grid has many trials and few models, so each is unfolded once.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use super::eval::Evaluator;
use super::layers::{Part, Recipe};
use super::unfold::Unfolder;
use super::value::{Function, Term, Value};
use crate::diagnostic::{Result, Span};
use crate::spec::{Assembler, PerHead, Shape};

/// Beyond this many bytes a key costs more than it saves.
const LONGEST_KEY: usize = 4096;

pub struct Built<N> {
    /// It is shared with all that are equal to it.
    pub network: Arc<N>,
    pub input: Shape,
    pub outputs: Rc<[Output]>,
}

impl<N> Clone for Built<N> {
    fn clone(&self) -> Self {
        Self { network: Arc::clone(&self.network), input: self.input, outputs: Rc::clone(&self.outputs) }
    }
}

pub struct Output {
    pub head: Option<String>,
    pub shape: Shape,
    pub span: Span,
}

pub struct Networks<A: Assembler> {
    distinct: HashSet<Arc<A::Network>>,
    /// Each keeps its recipe alive, because its key has addresses from within that.
    by_call: HashMap<String, (Part, Built<A::Network>)>,
}

impl<A: Assembler> Default for Networks<A> {
    fn default() -> Self {
        Self { distinct: HashSet::new(), by_call: HashMap::new() }
    }
}

impl<A: Assembler<Network: Eq + Hash>> Networks<A> {
    pub fn forget_calls(&mut self) {
        self.by_call.clear();
    }

    pub fn share(&mut self, network: A::Network) -> Arc<A::Network> {
        let network = self.distinct.get(&network).cloned().unwrap_or_else(|| Arc::new(network));
        self.distinct.insert(Arc::clone(&network));
        network
    }

    /// `classes` is the width that each target needs.
    pub fn build(
        &mut self,
        evaluator: &mut Evaluator,
        model: &Part,
        input: Shape,
        classes: &PerHead<usize>,
    ) -> Result<Built<A::Network>> {
        let key = key(model, input, classes);
        if let Some((_, built)) = key.as_ref().and_then(|key| self.by_call.get(key)) {
            return Ok(built.clone());
        }
        let (mut assembler, wire) = A::start(input);
        let (outputs, wires): (Vec<_>, Vec<_>) =
            Unfolder::new(&mut assembler, classes).outputs(evaluator, model, wire)?.into_iter().unzip();
        let network = assembler.finish(outputs.iter().map(|output| output.head.clone()).zip(wires).collect());
        let built = Built { network: self.share(network), input, outputs: outputs.into() };
        self.by_call.extend(key.map(|key| (key, (model.clone(), built.clone()))));
        Ok(built)
    }
}

/// Only a call of a model on plain arguments has a key. Evaluation is pure, so equal keys give equal networks.
fn key(model: &Part, input: Shape, classes: &PerHead<usize>) -> Option<String> {
    let Recipe::Model(call, _) = &*model.recipe else { return None };
    let mut key = format!("{input:?} {classes:?}");
    write_function(&mut key, &call.function)?;
    for argument in &call.arguments {
        key.push(';');
        argument.iter().try_for_each(|term| write_term(&mut key, term))?;
    }
    Some(key)
}

fn write_function(key: &mut String, function: &Function) -> Option<()> {
    match function {
        Function::Builtin(builtin) => write!(key, " {}", builtin.name).ok(),
        Function::Model(model, scope) => write!(key, " {:p}/{:x}", *model, scope.address()).ok(),
    }
}

fn write_term(key: &mut String, term: &Term) -> Option<()> {
    match &term.value {
        _ if key.len() > LONGEST_KEY => None,
        Value::None | Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Text(..) => {
            write!(key, " {}", term.value.describe()).ok()
        }
        Value::Function(function) => write_function(key, function),
        Value::List(items) | Value::Tuple(items) => {
            write!(key, " {}:", term.value.describe()).ok()?;
            items.iter().try_for_each(|item| write_term(key, item))
        }
        _ => None,
    }
}
