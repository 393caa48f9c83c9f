//! Picks the masks, images and forecasts that `exp report` shows beside the truth.

use super::examination::Examination;
use crate::data::{self, Batch};
use crate::diagnostic::Result;
use crate::record::{Answer, Comparison, Comparisons, Shown};
use crate::spec::{Objective, Task};

/// So many samples are shown, of at most `MOST_JUDGED` that are spread over the split.
const SHOWN: usize = 6;
const MOST_JUDGED: usize = 500;

pub fn comparisons(examination: &Examination) -> Result<Vec<Comparisons>> {
    let is_compared = |(_, own): &(usize, &Objective)| {
        own.predicts && (own.task == Task::Segment || own.target.scale.is_some() || own.target.steps.is_some())
    };
    let objectives = examination.model.trial.training.objectives.iter().enumerate();
    objectives.filter(is_compared).map(|(output, objective)| of_output(examination, output, objective)).collect()
}

fn of_output(examination: &Examination, output: usize, objective: &Objective) -> Result<Comparisons> {
    let (recipe, head, data) = (examination.preprocessing(), objective.head.as_deref(), &examination.model.trial.data);
    let (split, mut errors) = (recipe.split, Vec::new());
    let judged = Vec::from_iter((0..split.len()).step_by(split.len().div_ceil(MOST_JUDGED)));
    examination.answer(&judged, |position, answers| {
        let batch = Batch::new(&recipe, vec![position], 0);
        let error = match &answers[output] {
            Answer::Grid(classes) => {
                let labelled = batch
                    .labels(head, 0, classes.len())
                    .into_iter()
                    .zip(classes)
                    .filter_map(|(label, own)| Some((label?, own.0)));
                mean(labelled.map(|(label, class)| f64::from(label as usize != class)))
            }
            Answer::Values(values) if objective.target.scale.is_some() => {
                rmse(values, batch.target_image(head, 0)?.into_iter().map(f64::from))
            }
            Answer::Values(values) => rmse(values, split.numbers(head, position).iter().copied()),
            _ => 0.0,
        };
        errors.push((position, error));
        Ok(())
    })?;

    errors.sort_by(|a, b| b.1.total_cmp(&a.1));
    let count = SHOWN.min(errors.len());
    let picked = Vec::from_iter((0..count).map(|rank| errors[rank * (errors.len() - 1) / (count - 1).max(1)]));
    let (positions, mut samples) = (Vec::from_iter(picked.iter().map(|&(position, _)| position)), Vec::new());
    let mut scores = picked.iter().map(|&(_, error)| match objective.task {
        Task::Segment => format!("{:.1}% of its pixels are wrong", 100.0 * error),
        _ => format!("its RMSE is {error:.4}"),
    });
    examination.answer(&positions, |position, answers| {
        let first_column = |values: &[f64]| Vec::from_iter(values.iter().step_by(objective.target.columns()).copied());
        let shown = match (&answers[output], data.dataset.window.as_deref()) {
            (Answer::Values(values), Some(window)) => Some(Shown::Forecast(
                [split.numbers_before(head, position, window.past), split.numbers(head, position), values]
                    .map(first_column),
            )),
            (Answer::Values(values), None) => {
                data::comparison(data, &recipe, position, &[], values).map(Shown::Picture)
            }
            (Answer::Grid(classes), _) => {
                data::comparison(data, &recipe, position, &Vec::from_iter(classes.iter().map(|own| own.0)), &[])
                    .map(Shown::Picture)
            }
            _ => None,
        };
        samples.extend(shown.zip(scores.next()).map(|(shown, score)| Comparison {
            sample: (examination.probe.name)(position),
            score,
            shown,
        }));
        Ok(())
    })?;
    Ok(Comparisons { head: objective.head.clone(), split: examination.name, samples })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

fn rmse(values: &[f64], targets: impl Iterator<Item = f64>) -> f64 {
    mean(values.iter().zip(targets).map(|(value, target)| (value - target).powi(2))).sqrt()
}
