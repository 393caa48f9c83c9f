//! Decides which of two classes is the positive one, for `f1` and the other scores of a single class.

use std::rc::Rc;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Data, Located, Metric, Objective, Positive, Select, Task, legend};

/// Sets the positive class of each objective that has such a score and two classes. The class that is `written` for one
/// score holds for all. `select` follows, if it reads one of them.
pub fn choose(
    objectives: &mut [Objective],
    mut select: Option<&mut Select>,
    written: Option<&Located<Rc<str>>>,
    Data { description, .. }: &Data,
) -> Result<()> {
    let (mut is_found, mut choices) = (false, indexmap::IndexSet::new());
    for objective in objectives
        .iter_mut()
        .filter(|own| matches!(own.task, Task::Classify | Task::Segment) && own.target.classes == 2)
    {
        let head = objective.head.clone();
        let names = legend::class_names(&description.legend, head.as_deref());
        let names = names.unwrap_or_else(|| vec!["0".into(), "1".into()]);
        let asked = written.and_then(|written| names.iter().position(|name| **name == ***written));
        let class = asked.unwrap_or(if legend::is_first_rarer(&description.legend, head.as_deref()) { 0 } else { 1 });
        for at in 0..objective.metrics.len() {
            let Metric::OfClasses(score) = objective.metrics[at] else { continue };
            let key = objective.metrics[at].key();
            is_found |= asked.is_some();
            choices.extend(names.iter().map(|name| format!("`{key}(positive = {name:?})`")));
            if class == 0 {
                if let Some(select) = select.as_mut().filter(|select| select.metric == objective.key("val", &key)) {
                    select.metric += Positive::CLASS_0;
                }
                objective.metrics[at] = Metric::OfClass0(score);
            }
            let metric = head.as_ref().map_or(key.clone(), |head| format!("{head}_{key}"));
            objective.positives.push(Positive { metric, class, name: names[class].clone() });
        }
    }
    match written.filter(|_| !is_found) {
        Some(written) if choices.is_empty() => {
            let error = Diagnostic::error(Code::Metric, "`positive` is one of two classes, but this data has not two");
            Err(error.at(&written.span).help("write `f1`, which is then the mean over the classes"))
        }
        Some(written) if !description.is_only_declared => {
            let error = Diagnostic::error(Code::Metric, format!("the data has no class {:?}", &***written));
            Err(error.at(&written.span).help(format!("write {}", Vec::from_iter(choices).join(" or "))))
        }
        _ => Ok(()),
    }
}
