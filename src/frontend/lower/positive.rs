//! Decides which of two classes is the positive one for `f1`.

use std::rc::Rc;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Data, Located, Metric, Objective, Positive, Select, Task, legend};

/// Sets the positive class of each objective that has `f1` and two classes. `select` follows, if it reads that score.
pub fn choose(
    objectives: &mut [Objective],
    mut select: Option<&mut Select>,
    written: Option<&Located<Rc<str>>>,
    Data { description, .. }: &Data,
) -> Result<()> {
    let (mut is_found, mut choices) = (false, Vec::new());
    for objective in objectives {
        let head = objective.head.as_deref();
        let has_two = description.targets.get(head).is_some_and(|target| target.classes == 2);
        if objective.task != Task::Classify || !has_two || !objective.metrics.contains(&Metric::F1) {
            continue;
        }
        let names = legend::class_names(&description.legend, head).unwrap_or_else(|| vec!["0".into(), "1".into()]);
        let asked = written.and_then(|written| names.iter().position(|name| **name == ***written));
        let class = asked.unwrap_or(if legend::is_first_rarer(&description.legend, head) { 0 } else { 1 });
        let metric = head.map_or("f1".into(), |head| format!("{head}_f1"));
        objective.positive = Some(Positive { metric, class, name: names[class].clone() });
        is_found |= asked.is_some();
        choices.extend(names.iter().map(|name| format!("`f1(positive = {name:?})`")));
        if class == 0 {
            if let Some(select) = select.as_mut().filter(|select| select.metric == objective.key("val", "f1")) {
                select.metric += Positive::CLASS_0;
            }
            for metric in objective.metrics.iter_mut().filter(|metric| **metric == Metric::F1) {
                *metric = Metric::F1OfClass0;
            }
        }
    }
    match written.filter(|_| !is_found) {
        Some(written) if choices.is_empty() => {
            let error = Diagnostic::error(Code::Metric, "`positive` is one of two classes, but this data has not two");
            Err(error.at(&written.span).help("write `f1`, which is then the mean over the classes"))
        }
        Some(written) if !description.is_only_declared => {
            let error = Diagnostic::error(Code::Metric, format!("the data has no class {:?}", &***written));
            Err(error.at(&written.span).help(format!("write {}", choices.join(" or "))))
        }
        _ => Ok(()),
    }
}
