//! Models applied to the shape of their data. A grid has many trials and few models, so each is unfolded once.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::hash::Hash;
use std::sync::Arc;

use super::eval::Evaluator;
use super::layers::{Part, Recipe};
use super::unfold::Unfolder;
use super::value::{Function, Term, Value};
use crate::diagnostic::Result;
use crate::spec::{Assembler, Description, Shape};

/// Beyond this many bytes a key costs more than it saves.
const LONGEST_KEY: usize = 4096;

pub struct Networks<A: Assembler> {
    distinct: HashSet<Arc<A::Network>>,
    /// Each keeps its recipe alive, because its key has addresses from within that.
    by_call: HashMap<String, (Part, Arc<A::Network>, Shape)>,
}

impl<A: Assembler> Default for Networks<A> {
    fn default() -> Self {
        Self { distinct: HashSet::new(), by_call: HashMap::new() }
    }
}

impl<A: Assembler<Network: Eq + Hash>> Networks<A> {
    /// The network, which is shared with all that are equal to it, and the shape of its output.
    pub fn build(
        &mut self,
        evaluator: &mut Evaluator,
        model: &Part,
        data: Description,
    ) -> Result<(Arc<A::Network>, Shape)> {
        let key = key(model, data);
        if let Some((_, network, shape)) = key.as_ref().and_then(|key| self.by_call.get(key)) {
            return Ok((Arc::clone(network), *shape));
        }
        let (mut assembler, input) = A::start(data.shape);
        let output = Unfolder::new(&mut assembler).unfold(evaluator, model, input)?;
        let (shape, network) = (assembler.shape(output), assembler.finish(output));
        let network = self.distinct.get(&network).cloned().unwrap_or_else(|| Arc::new(network));
        self.distinct.insert(Arc::clone(&network));
        self.by_call.extend(key.map(|key| (key, (model.clone(), Arc::clone(&network), shape))));
        Ok((network, shape))
    }
}

/// Only a call of a model on plain arguments has a key. Evaluation is pure, so equal keys give equal networks.
fn key(model: &Part, data: Description) -> Option<String> {
    let Recipe::Model(call, _) = &*model.recipe else { return None };
    let mut key = format!("{:?} {}", data.shape, data.classes);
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
