//! Shows what a dataset holds for `exp data`: statistics, and the members of a split.

use super::normalize;
use super::prepared::PreparedData;
use super::registry::DatasetRegistry;
use crate::diagnostic::Result;
use crate::record::{ClassFacts, DataFacts, Member, TargetFacts};
use crate::spec::{Data, Dataset, SPLITS, Target, Task};

/// Gathers the statistics that `exp data` shows. An error is a whole sentence.
pub fn facts(data: &Data, prepared: &PreparedData) -> Result<DataFacts, String> {
    let target = |(head, target): (Option<&str>, &Target)| {
        let names = prepared.class_names.get(head).map_or(&[][..], Vec::as_slice);
        let is_counted = matches!(target.task, Task::Classify | Task::Segment | Task::Tag | Task::Multilabel);
        let counts = Vec::from_iter(
            prepared.splits().filter(|_| is_counted).map(|(_, split)| split.class_counts(head, target.classes)),
        );
        let class = |class: usize| ClassFacts {
            name: names.get(class).cloned().unwrap_or(class.to_string()),
            samples: prepared.splits().zip(&counts).map(|((name, _), counts)| (name, counts[class])).collect(),
        };
        let scaling = Some(prepared.target_scaling(head)).filter(|_| !is_counted).unwrap_or_default();
        TargetFacts {
            head: head.map(String::from),
            task: target.task.name(),
            width: (target.task != Task::Reconstruct).then_some(target.classes),
            classes: (0..if is_counted { target.classes } else { 0 }).map(class).collect(),
            range: target.range.filter(|_| target.task == Task::Regress),
            mean: scaling.mean,
            std: scaling.std,
        }
    };
    let (train, shape) = (&prepared.train, data.description.shape);
    let (mean, std) =
        if shape.vocabulary().is_some() { Default::default() } else { normalize::moments(train, &prepared.pool)? };
    let sides = |axis: usize| data.description.examples.iter().map(move |example| example.shape.dims()[axis]);
    let extreme =
        |pick: fn(usize, usize) -> usize| Some(vec![shape.channels(), sides(1).reduce(pick)?, sides(2).reduce(pick)?]);
    Ok(DataFacts {
        name: data.name.clone(),
        source: data.dataset.train.name(),
        samples: prepared.splits().map(|(name, split)| (name, split.len())).collect(),
        shape: extreme(usize::min).unwrap_or(shape.dims()),
        largest_shape: extreme(usize::max),
        input: None,
        inputs: data.description.inputs.iter().map(|input| (input.name.clone(), input.dims())).collect(),
        vocabulary: shape.vocabulary(),
        targets: data.description.targets.iter().map(target).collect(),
        columns: prepared.columns.clone(),
        mean,
        std,
        skipped: prepared.skipped,
        filled: prepared.filled(),
    })
}

impl DatasetRegistry<'_> {
    pub fn members(&self, dataset: &Dataset, name: &str) -> Result<Option<Vec<Member>>> {
        let opened = self.open_whole(dataset, None)?;
        let Some(index) = SPLITS.iter().position(|&own| own == name) else { return Ok(None) };
        let contents = opened.contents_of(name);
        let group = contents.table().zip(dataset.group_column()).map(|(table, name)| table.column(name)).transpose()?;
        let labels = contents.labels.first();
        let member = |&member: &u32| Member {
            index: member as usize,
            sample: contents.name(member as usize),
            label: labels.text(member as usize),
            group: group.map(|column| column.cells.get(member as usize).into()),
        };
        Ok(opened.assignment.members[index].as_ref().map(|members| members.iter().map(member).collect()))
    }
}
