//! Works out `balanced` class weights from the counts of the training split.

use crate::spec::{Data, Loss, Task};

/// Returns the `loss` of a head whose output is so wide, with numbers in place of `balanced`. A class without samples,
/// as any is before the data has been read, weighs 1.
pub fn resolved(loss: &Loss, data: &Data, head: Option<&str>, width: usize) -> Loss {
    let description = &data.description;
    let counts = description.class_counts.as_ref().and_then(|all| all.get(head)).map_or(&[][..], Vec::as_slice);
    let is_multilabel = description.targets.get(head).is_some_and(|target| target.task == Task::Multilabel);
    let total = if is_multilabel { description.train } else { counts.iter().sum() } as f64;
    let weights = |classes: std::ops::Range<usize>, weight: &dyn Fn(f64) -> f64| {
        let of_class = |class| counts.get(class).map(|&count| weight(count as f64));
        classes.map(|class| of_class(class).filter(|own| own.is_normal()).unwrap_or(1.0)).collect()
    };
    match *loss {
        _ if loss.class_weights() != Some(&[]) => loss.clone(),
        Loss::CrossEntropy { smoothing, .. } => {
            let present = counts.iter().filter(|&&count| count > 0).count() as f64;
            Loss::CrossEntropy { smoothing, weights: Some(weights(0..width, &|count| total / (present * count))) }
        }
        // A single logit is that of class 1.
        _ => {
            let classes = if width == 1 && !is_multilabel { 1..2 } else { 0..width };
            Loss::WeightedBce(weights(classes, &|count| (total - count) / count))
        }
    }
}
