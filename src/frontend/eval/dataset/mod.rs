//! Evaluates `dataset` blocks. A dataset's value is a list of named fields, which a call can replace.

mod samples;
mod settings;
mod stand_in;

use std::rc::Rc;

use super::{DatasetValue, Evaluator, FrameOwner, Scope, Setting, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::resolve::schema::{self, DATASET};
use crate::frontend::resolve::{Definition, DefinitionKind};
use crate::frontend::syntax::{Argument, Binding, Name};

impl Evaluator<'_> {
    pub fn dataset(&mut self, name: &Name, bindings: &[Binding], scope: &Scope) -> Result<Value> {
        let frame = FrameOwner::new(Definition::all(bindings).into(), scope);
        let mut dataset = DatasetValue { name: name.clone(), fields: Vec::new() };
        for slot in frame.slots().filter(|slot| slot.definition().kind != DefinitionKind::Let) {
            let name = &slot.definition().name;
            let term = self.force(&slot, &name.span)?;
            dataset = dataset.with(name, self.call_if_bare(term)?)?;
        }
        Ok(Value::Dataset(Rc::new(dataset)))
    }

    pub fn call_dataset(&mut self, dataset: &DatasetValue, arguments: &[Argument], scope: &mut Scope) -> Result<Value> {
        let mut copy = dataset.clone();
        for (index, Argument { name, value }) in arguments.iter().enumerate() {
            let Some(name) = name else {
                return Err(Diagnostic::error(Code::Argument, "a dataset takes only named arguments")
                    .at(&value.span)
                    .help(format!("name the field, as in `{}(val = 0.1)`", dataset.name)));
            };
            if arguments[..index].iter().flat_map(|earlier| &earlier.name).any(|earlier| earlier.text == name.text) {
                return Err(Diagnostic::error(Code::Argument, format!("`{name}` is given twice")).at(&name.span));
            }
            let term = self.eval(value, scope)?;
            copy = copy.with(name, self.call_if_bare(term)?)?;
        }
        Ok(Value::Dataset(Rc::new(copy)))
    }
}

impl DatasetValue {
    pub fn with(&self, name: &Name, term: Term) -> Result<Self> {
        let field = schema::find(DATASET, &name.text).ok_or_else(|| schema::unknown(DATASET, "a dataset", name))?;
        let mut copy = self.clone();
        copy.fields.retain(|(known, _)| *known != field.name);
        copy.fields.push((field.name, term));
        Ok(copy)
    }

    pub fn get(&self, name: &str) -> Option<Setting<'_>> {
        self.fields.iter().find(|(known, _)| *known == name).map(|(known, term)| Setting::new(known, term))
    }

    pub fn field(&self, name: &Name) -> Result<Term> {
        self.get(&name.text).map(|setting| setting.term.clone()).ok_or_else(|| {
            Diagnostic::error(Code::Field, format!("the dataset `{}` does not set `{name}`", self.name))
                .at(&name.span)
                .suggest(&name.text, self.fields.iter().map(|(known, _)| *known))
        })
    }
}
