//! The built-in metrics: their keys, and the tasks that each suits.

use serde::{Deserialize, Serialize};

use super::{SPLITS, Task};

/// A metric that a spec asks for, besides the loss and the accuracy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Top(usize),
    /// The mean over the classes. With two classes, it is the score of class 1.
    OfClasses(ClassScore),
    OfClass0(ClassScore),
    Auc,
    BalancedAccuracy,
    Perplexity,
    Rmse,
    Mae,
    R2,
    Psnr,
}

/// A score of one class against all others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassScore {
    F1,
    Precision,
    Recall,
    AveragePrecision,
    Iou,
    Dice,
}

impl ClassScore {
    fn key(self) -> &'static str {
        match self {
            Self::F1 => "f1",
            Self::Precision => "precision_score",
            Self::Recall => "recall",
            Self::AveragePrecision => "average_precision",
            Self::Iou => "iou",
            Self::Dice => "dice",
        }
    }
}

impl Metric {
    pub const F1: Metric = Metric::OfClasses(ClassScore::F1);
    pub const IOU: Metric = Metric::OfClasses(ClassScore::Iou);

    /// The metrics that need no argument.
    pub const PLAIN: [Metric; 13] = [
        Metric::F1,
        Metric::OfClasses(ClassScore::Precision),
        Metric::OfClasses(ClassScore::Recall),
        Metric::OfClasses(ClassScore::AveragePrecision),
        Metric::Auc,
        Metric::BalancedAccuracy,
        Metric::IOU,
        Metric::OfClasses(ClassScore::Dice),
        Metric::Perplexity,
        Metric::Rmse,
        Metric::Mae,
        Metric::R2,
        Metric::Psnr,
    ];

    /// Returns the last part of the metric's key in a result.
    pub fn key(self) -> String {
        match self {
            Metric::Top(count) => return format!("top{count}"),
            Metric::OfClasses(score) => score.key(),
            Metric::OfClass0(score) => return format!("{}{}", score.key(), Positive::CLASS_0),
            Metric::Auc => "auc",
            Metric::BalancedAccuracy => "balanced_accuracy",
            Metric::Perplexity => "perplexity",
            Metric::Rmse => "rmse",
            Metric::Mae => "mae",
            Metric::R2 => "r2",
            Metric::Psnr => "psnr",
        }
        .into()
    }

    /// Whether it orders all predictions by their scores, and so must keep those.
    pub fn sorts_scores(self) -> bool {
        use ClassScore::AveragePrecision;
        matches!(self, Metric::Auc | Metric::OfClasses(AveragePrecision) | Metric::OfClass0(AveragePrecision))
    }

    pub fn suits(self, task: Task) -> bool {
        match self {
            _ if self.sorts_scores() => matches!(task, Task::Classify | Task::Multilabel),
            Metric::OfClasses(ClassScore::Iou | ClassScore::Dice) => task == Task::Segment,
            Metric::OfClasses(_) | Metric::OfClass0(_) | Metric::Auc => task.has_classes() || task == Task::Multilabel,
            Metric::Top(_) | Metric::BalancedAccuracy | Metric::Perplexity => task.has_classes(),
            Metric::Rmse | Metric::Mae | Metric::Psnr => matches!(task, Task::Regress | Task::Reconstruct),
            Metric::R2 => task == Task::Regress,
        }
    }

    /// Whether a name begins as the key of any metric does.
    pub fn has_a_split(key: &str) -> bool {
        key.split_once('_').is_some_and(|(split, _)| SPLITS.contains(&split))
    }

    /// Whether higher is better for a key such as `val_loss` or `test_policy_top5`. `None` means no such key exists.
    pub fn is_better_higher(key: &str) -> Option<bool> {
        let (_, end) = key.rsplit_once('_').filter(|_| Self::has_a_split(key))?;
        match end {
            "accuracy" | "f1" | "recall" | "auc" | "iou" | "dice" | "r2" | "psnr" => Some(true),
            _ if key.ends_with("_precision_score") || key.ends_with("_average_precision") => Some(true),
            "loss" | "perplexity" | "rmse" | "mae" => Some(false),
            _ => end.strip_prefix("top")?.parse::<usize>().ok().map(|_| true),
        }
    }
}

/// The positive class of a binary `f1`, or of another [`ClassScore`]. Trials that differ in it alone share a result,
/// which keeps both classes' scores under separate keys. Users see the one that they have asked for, as `f1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Positive {
    /// The metric's name: `f1`, or `policy_f1` for the head `policy`.
    pub metric: String,
    pub class: usize,
    pub name: String,
}

impl Positive {
    /// The suffix on the key of the score of class 0.
    pub const CLASS_0: &str = "_of_class_0";
}
