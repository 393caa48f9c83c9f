//! Builds networks by applying models to an input shape. A grid has many trials and few models, so they are cached.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use crate::diagnostic::Result;
use crate::frontend::eval::{Evaluator, Function, LayerUse, LayerValue, NetworkOutput, Term, Value, elaborate};
use crate::spec::{Assembler, PerHead, Shape};

/// Beyond this many bytes a key costs more than it saves.
const LONGEST_KEY: usize = 4096;

/// A model that has been applied to an input shape.
pub struct BuiltNetwork<N> {
    /// Equal networks share one allocation.
    pub network: Arc<N>,
    pub input: Shape,
    pub outputs: Vec<NetworkOutput>,
    /// The model is kept alive, because the cache's key has addresses from within it.
    _model: LayerUse,
}

/// The networks that have been built, by their contents and by the call that made them.
pub struct NetworkCache<A: Assembler> {
    distinct: HashSet<Arc<A::Network>>,
    by_call: HashMap<String, Rc<BuiltNetwork<A::Network>>>,
}

impl<A: Assembler> Default for NetworkCache<A> {
    fn default() -> Self {
        Self { distinct: HashSet::new(), by_call: HashMap::new() }
    }
}

impl<A: Assembler<Network: Eq + Hash>> NetworkCache<A> {
    pub fn forget_calls(&mut self) {
        self.by_call.clear();
    }

    pub fn share(&mut self, network: A::Network) -> Arc<A::Network> {
        let network = self.distinct.get(&network).cloned().unwrap_or_else(|| Arc::new(network));
        self.distinct.insert(Arc::clone(&network));
        network
    }

    pub fn build(
        &mut self,
        evaluator: &mut Evaluator,
        model: &LayerUse,
        input: Shape,
        classes: &PerHead<usize>,
    ) -> Result<Rc<BuiltNetwork<A::Network>>> {
        let key = key(model, input, classes);
        if let Some(built) = key.as_ref().and_then(|key| self.by_call.get(key)) {
            return Ok(Rc::clone(built));
        }
        let (network, outputs) = elaborate::<A>(evaluator, model, input, classes)?;
        let built = Rc::new(BuiltNetwork { network: self.share(network), input, outputs, _model: model.clone() });
        self.by_call.extend(key.map(|key| (key, Rc::clone(&built))));
        Ok(built)
    }
}

/// Only a call of a model on plain arguments has a key. Evaluation is pure, so equal keys give equal networks.
fn key(model: &LayerUse, input: Shape, classes: &PerHead<usize>) -> Option<String> {
    let LayerValue::Model(call, _) = &*model.layer else { return None };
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
