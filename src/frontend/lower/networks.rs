//! Builds networks by applying models to an input shape. A grid has many trials and few models, so they are cached.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;

use crate::diagnostic::Result;
use crate::frontend::eval::{
    Call, EarlierModels, Elaborated, Evaluator, Function, LayerUse, LayerValue, ModelInput, NetworkOutput, Term, Value,
};
use crate::ir::model::Graph;
use crate::spec::{Located, Lora, PerHead, Shape};

/// Beyond this many bytes a key costs more than it saves.
const LONGEST_KEY: usize = 4096;

/// A model that has been applied to an input shape.
pub struct BuiltNetwork {
    /// Equal networks share one allocation.
    pub network: Arc<Graph>,
    pub input: Shape,
    pub outputs: Vec<NetworkOutput>,
    /// What its loss gets, if it ends with `outputs`.
    pub record: Option<Value>,
    /// The model is kept alive, because the cache's key has addresses from within it.
    _model: LayerUse,
}

/// The networks that have been built, by their contents and by the call that made them.
#[derive(Default)]
pub struct NetworkCache {
    distinct: HashSet<Arc<Graph>>,
    by_call: HashMap<String, Rc<BuiltNetwork>>,
    pub earlier: Rc<EarlierModels>,
}

impl NetworkCache {
    pub fn forget_calls(&mut self) {
        self.by_call.clear();
    }

    pub fn share(&mut self, network: Graph) -> Arc<Graph> {
        let network = self.distinct.get(&network).cloned().unwrap_or_else(|| Arc::new(network));
        self.distinct.insert(Arc::clone(&network));
        network
    }

    pub fn build(
        &mut self,
        evaluator: &mut Evaluator,
        model: &LayerUse,
        input: ModelInput,
        classes: &PerHead<usize>,
        adapters: Option<&Located<Lora>>,
    ) -> Result<Rc<BuiltNetwork>> {
        let call = match &*model.layer {
            LayerValue::Model(call, _) => call_key(call, ""),
            LayerValue::Published(own) => Some(format!(" {:p} {}", own.model, own.call.text)),
            _ => None,
        };
        let key = call.map(|call| format!("{input:?} {classes:?} {adapters:?}{call}"));
        if let Some(built) = key.as_ref().and_then(|key| self.by_call.get(key)) {
            return Ok(Rc::clone(built));
        }
        let mut elaborate = |plan| evaluator.elaborate_model(model, input, classes, Rc::clone(&self.earlier), plan);
        let plain = elaborate(None)?;
        let Elaborated { graph, outputs, record } = match adapters {
            Some(lora) => elaborate(Some(plain.graph.plan_adapters(lora)?))?,
            None => plain,
        };
        let (network, input) = (self.share(graph), input.shape);
        let built = Rc::new(BuiltNetwork { network, input, outputs, record, _model: model.clone() });
        self.by_call.extend(key.map(|key| (key, Rc::clone(&built))));
        Ok(built)
    }
}

/// Only a call on plain arguments has a key, of which one may be `left_out`. Evaluation is pure, so equal keys give equal
/// results.
pub fn call_key(call: &Call, left_out: &str) -> Option<String> {
    let mut key = String::new();
    write_function(&mut key, &call.function)?;
    for (parameter, argument) in call.function.parameters().iter().zip(&call.arguments) {
        key.push(';');
        argument
            .iter()
            .filter(|_| *parameter.name.text != *left_out)
            .try_for_each(|term| write_term(&mut key, term))?;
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
