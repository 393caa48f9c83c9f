//! Describes a table of texts or of several inputs whose file is absent. Its vocabularies are then only guessed.

use super::description;
use crate::data::formats::SourceSummary;
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::spec::{DataSource, Dataset, Description, InputColumns, NamedInput, Shape};

const VOCABULARY: usize = 20_000;
const CONTEXT: usize = 256;
const PICTURE: Shape = Shape::Image { channels: 3, height: 224, width: 224 };

/// Returns `None` unless the dataset is of that kind, and declares its `classes` and its `count`.
pub fn describe(dataset: &Dataset) -> Option<Result<Description>> {
    let DataSource::Table { options, .. } = &*dataset.train else { return None };
    let (targets, count) = (dataset.as_declared().1?, **dataset.declared.count.as_ref()?);
    let tokens = |context: Option<usize>| Shape::Tokens { count: context.unwrap_or(CONTEXT), vocabulary: VOCABULARY };
    let input = |(name, columns): &(String, InputColumns)| {
        let shape = match columns {
            InputColumns::Ids(_) => tokens(Some(1)),
            InputColumns::Words { context, .. } => tokens(*context),
            InputColumns::Columns(names) => Shape::Vector(names.len()),
            InputColumns::Pictures { transform, .. } => transform.shape_after(PICTURE).ok()?,
        };
        Some(NamedInput { name: name.clone(), shape, is_one_id: matches!(columns, InputColumns::Ids(_)) })
    };
    let inputs = dataset.named_inputs().iter().map(input).collect::<Option<Vec<_>>>()?;
    let (shape, padding) = match &inputs[..] {
        [] if options.text.is_none() => return None,
        [] => (tokens(options.context), Some(0)),
        all => (Shape::Vector(all.iter().map(|input| input.shape.elements()).sum()), None),
    };
    let message =
        "without the file, the sizes of its vocabularies and inputs are guessed, and so are those of the model";
    let note = Diagnostic::new(Severity::Note, Code::DataMissing, message).at(&dataset.train.span);
    let described = description::describe(dataset, &SourceSummary::new(shape, count, targets, false), [None, None]);
    Some(described.map(|own| Description { padding, inputs, is_only_declared: true, remarks: vec![note], ..own }))
}
