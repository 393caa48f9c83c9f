//! What a worker reports after some steps, and how such a report is sent between nodes.

use serde::{Deserialize, Serialize};

use crate::backend::error::RunResult;
use crate::metrics::accumulator::Scores;
use crate::record::BusyTime;
use crate::transport::{Channel, Parcel};

/// The scores and the times of some steps, with what a parameter server needs of them.
#[derive(Default)]
pub struct StepReport {
    pub scores: Vec<Scores<Vec<f32>>>,
    /// The time that was spent, summed over the workers.
    pub spent: BusyTime,
    /// The gradients for a parameter server, each with the number of its parameter.
    pub gradients: Vec<(usize, Parcel)>,
    pub statistics: Vec<Statistic>,
}

/// What some steps did to a running mean or variance of batch-norm.
pub struct Statistic {
    pub parameter: usize,
    pub before: Parcel,
    pub after: Parcel,
    pub steps: usize,
}

/// A report without its parcels, which follow it.
#[derive(Serialize, Deserialize)]
struct ReportHeader {
    scores: Vec<Scores<Vec<f32>>>,
    spent: BusyTime,
    gradients: Vec<usize>,
    statistics: Vec<[usize; 2]>,
}

impl StepReport {
    pub fn and(mut self, other: Self) -> Self {
        self.scores.extend(other.scores);
        self.gradients.extend(other.gradients);
        self.statistics.extend(other.statistics);
        self.spent.add(other.spent, 1.0);
        self
    }

    pub fn send(self, channel: Channel) {
        let Self { scores, spent, gradients, statistics } = self;
        channel.send_value(&ReportHeader {
            scores,
            spent,
            gradients: gradients.iter().map(|&(parameter, _)| parameter).collect(),
            statistics: statistics.iter().map(|own| [own.parameter, own.steps]).collect(),
        });
        gradients.into_iter().for_each(|(_, gradient)| channel.send(gradient));
        statistics.into_iter().flat_map(|own| [own.before, own.after]).for_each(|parcel| channel.send(parcel));
    }

    pub fn receive(channel: Channel) -> RunResult<Self> {
        let ReportHeader { scores, spent, gradients, statistics } = channel.receive_value()?;
        let mut report = Self { scores, spent, ..Self::default() };
        for parameter in gradients {
            report.gradients.push((parameter, channel.receive()?));
        }
        for [parameter, steps] in statistics {
            let (before, after) = (channel.receive()?, channel.receive()?);
            report.statistics.push(Statistic { parameter, before, after, steps });
        }
        Ok(report)
    }
}
