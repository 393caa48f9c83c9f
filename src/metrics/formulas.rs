//! The metrics beyond loss and accuracy, as scikit-learn defines them. One that is undefined is NaN.

use crate::spec::{ClassScore, Metric};

/// Gathers what the classification metrics need. Of equal outputs the first counts as the largest.
#[derive(Default)]
pub struct Rankings {
    classes: Vec<Class>,
    /// How often the label's output was the largest, the second largest, and so on.
    ranks: Vec<usize>,
    surprise: f64,
    labels: Vec<usize>,
    /// For `auc` and `average_precision`: what each prediction gave each class.
    scores: Vec<f32>,
}

#[derive(Clone, Default)]
struct Class {
    labelled: usize,
    predicted: usize,
    right: usize,
}

pub fn largest(outputs: &[f32]) -> usize {
    (0..outputs.len()).fold(0, |best, class| if outputs[class] > outputs[best] { class } else { best })
}

impl Rankings {
    /// Gathers what `metrics` need, and returns whether the prediction is right. Outputs that `compete` are logits.
    pub fn add(&mut self, outputs: &[f32], label: usize, metrics: &[Metric], compete: bool) -> bool {
        self.classes.resize(outputs.len(), Class::default());
        self.ranks.resize(outputs.len(), 0);
        let predicted = largest(outputs);
        let beats_label =
            |&class: &usize| outputs[class] > outputs[label] || (outputs[class] == outputs[label] && class < label);
        self.ranks[(0..outputs.len()).filter(beats_label).count()] += 1;
        self.classes[label].labelled += 1;
        self.classes[predicted].predicted += 1;
        self.classes[label].right += usize::from(predicted == label);

        // The others' share apart from the largest, so that a confident prediction still tells itself from the next.
        let highest = f64::from(outputs[predicted]);
        let others = (0..outputs.len()).filter(|&class| class != predicted);
        let log_total =
            || libm::log1p(others.clone().map(|class| libm::exp(f64::from(outputs[class]) - highest)).sum());
        if metrics.contains(&Metric::Perplexity) {
            self.surprise += highest - f64::from(outputs[label]) + log_total();
        }
        if metrics.iter().any(|metric| metric.sorts_scores()) {
            let (shift, log_total) = if compete || outputs.len() == 2 { (highest, log_total()) } else { (0.0, 0.0) };
            self.scores.extend(outputs.iter().map(|&output| (f64::from(output) - shift - log_total) as f32));
            self.labels.push(label);
        }
        predicted == label
    }

    fn count(&self) -> f64 {
        self.ranks.iter().sum::<usize>() as f64
    }

    pub fn top(&self, count: usize) -> f64 {
        self.ranks.iter().take(count).sum::<usize>() as f64 / self.count()
    }

    pub fn perplexity(&self) -> f64 {
        libm::exp(self.surprise / self.count())
    }

    /// With two classes, this is the value of class 1 and not a mean.
    fn judged(&self) -> impl Iterator<Item = (usize, &Class)> {
        self.classes.iter().enumerate().skip(usize::from(self.classes.len() == 2))
    }

    pub fn mean_score(&self, score: ClassScore) -> f64 {
        mean(self.judged().map(|(class, _)| self.score_of(score, class)).filter(|score| !score.is_nan()))
    }

    /// A class that is neither labelled nor predicted has no score.
    pub fn score_of(&self, score: ClassScore, class: usize) -> f64 {
        let Some(&Class { labelled, predicted, right }) = self.classes.get(class) else { return f64::NAN };
        let share = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        match score {
            _ if labelled + predicted == 0 => f64::NAN,
            ClassScore::F1 | ClassScore::Dice => share(2 * right, labelled + predicted),
            ClassScore::Precision => share(right, predicted),
            ClassScore::Recall => share(right, labelled),
            ClassScore::Iou => share(right, labelled + predicted - right),
            ClassScore::AveragePrecision => {
                let (mut found, mut taken, mut sum) = (0.0, 0.0, 0.0);
                for [members, others] in self.ties(class).into_iter().rev() {
                    (found, taken) = (found + members, taken + members + others);
                    sum += members * found / taken;
                }
                sum / labelled as f64
            }
        }
    }

    pub fn balanced_accuracy(&self) -> f64 {
        mean(self.classes.iter().filter(|own| own.labelled > 0).map(|own| own.right as f64 / own.labelled as f64))
    }

    /// Counts the samples of a class, and the others, that have each score for it. The lowest score comes first.
    fn ties(&self, class: usize) -> Vec<[f64; 2]> {
        let scores = self.scores[class..].iter().step_by(self.classes.len());
        let mut samples: Vec<_> = scores.zip(self.labels.iter().map(|&label| label == class)).collect();
        samples.sort_unstable_by(|a, b| a.0.total_cmp(b.0));
        let count = |tied: &[(&f32, bool)]| {
            let members = tied.iter().filter(|(_, is_member)| *is_member).count() as f64;
            [members, tied.len() as f64 - members]
        };
        samples.chunk_by(|a, b| a.0 == b.0).map(count).collect()
    }

    /// The chance that a sample of a class gets a higher score for it than another sample does. A tie counts half.
    pub fn auc(&self) -> f64 {
        let area = |(class, &Class { labelled, .. }): (usize, &Class)| {
            let (mut below, mut wins) = (0.0, 0.0);
            for [members, others] in self.ties(class) {
                wins += members * (below + others / 2.0);
                below += others;
            }
            wins / (labelled as f64 * below)
        };
        mean(self.judged().filter(|(_, class)| class.labelled > 0).map(area))
    }
}

/// Gathers what the regression metrics need, column by column.
#[derive(Default)]
pub struct Errors(Vec<ColumnErrors>);

#[derive(Clone, Default)]
struct ColumnErrors {
    count: f64,
    squared: f64,
    absolute: f64,
    /// The targets' mean and the sum of their squared deviations, by Welford's method.
    mean: f64,
    spread: f64,
}

impl Errors {
    pub fn add(&mut self, column: usize, output: f64, target: f64) {
        self.0.resize(self.0.len().max(column + 1), ColumnErrors::default());
        let (column, error) = (&mut self.0[column], output - target);
        column.count += 1.0;
        column.squared += error * error;
        column.absolute += error.abs();
        let deviation = target - column.mean;
        column.mean += deviation / column.count;
        column.spread += deviation * (target - column.mean);
    }

    pub fn psnr(&self) -> f64 {
        -10.0 * libm::log10(mean(self.0.iter().map(|column| column.squared / column.count)))
    }

    pub fn rmse(&self) -> f64 {
        mean(self.0.iter().map(|column| (column.squared / column.count).sqrt()))
    }

    pub fn mae(&self) -> f64 {
        mean(self.0.iter().map(|column| column.absolute / column.count))
    }

    /// A constant column scores 1 if it is predicted exactly, and otherwise 0.
    pub fn r2(&self) -> f64 {
        mean(self.0.iter().map(|column| {
            if column.spread > 0.0 { 1.0 - column.squared / column.spread } else { f64::from(column.squared == 0.0) }
        }))
    }
}

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}
