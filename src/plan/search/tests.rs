//! Compares our TPE with Optuna's, whose results `tests/fixtures/search.py` has written down.

use std::f64::consts::{E, PI, TAU};

use serde_json::Value;

use super::*;
use crate::spec::Choices;

const HARTMANN: [(f64, [f64; 6], [f64; 6]); 4] = [
    (1.0, [10.0, 3.0, 17.0, 3.5, 1.7, 8.0], [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886]),
    (1.2, [0.05, 10.0, 17.0, 0.1, 8.0, 14.0], [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991]),
    (3.0, [3.0, 3.5, 1.7, 10.0, 17.0, 8.0], [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650]),
    (3.2, [17.0, 8.0, 0.05, 10.0, 0.1, 14.0], [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381]),
];
/// The default size of a round of `tpe`.
const ROUND: usize = 4;

fn function(name: &str, shares: &[f64]) -> f64 {
    let between = |low: f64, high: f64| shares.iter().map(move |share| low + share * (high - low));
    match name {
        "branin" => {
            let (x, y) = (15.0 * shares[0] - 5.0, 15.0 * shares[1]);
            let valley = y - 5.1 / (4.0 * PI * PI) * x * x + 5.0 / PI * x - 6.0;
            valley.powi(2) + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * x.cos() + 10.0 - 0.397887
        }
        "rosenbrock" => between(-5.0, 10.0)
            .zip(between(-5.0, 10.0).skip(1))
            .map(|(x, next)| 100.0 * (next - x * x).powi(2) + (1.0 - x).powi(2))
            .sum(),
        "ackley" => {
            let mean = |of: fn(f64) -> f64| between(-15.0, 30.0).map(of).sum::<f64>() / shares.len() as f64;
            20.0 + E - 20.0 * (-0.2 * mean(|x| x * x).sqrt()).exp() - mean(|x| (TAU * x).cos()).exp()
        }
        "rastrigin" => between(-4.0, 6.0).map(|x| 10.0 + x * x - 10.0 * (TAU * x).cos()).sum(),
        "styblinski_tang" => between(-5.0, 5.0).map(|x| (x.powi(4) - 16.0 * x * x + 5.0 * x) / 2.0 + 39.16617).sum(),
        _ => HARTMANN.iter().fold(3.32237, |sum, (depth, scales, centre)| {
            sum - depth * (-(0..6).map(|i| scales[i] * (shares[i] - centre[i]).powi(2)).sum::<f64>()).exp()
        }),
    }
}

fn queries(axes: &str) -> Vec<AxisQuery> {
    let choices = |kind| match kind {
        's' => Choices::Steps(10),
        'l' => Choices::List(5),
        _ => Choices::Range,
    };
    let query =
        |(at, kind): (usize, char)| AxisQuery { axis: at.to_string(), stream: at.to_string(), choices: choices(kind) };
    axes.chars().enumerate().map(query).collect()
}

/// Runs a search, and returns the function's value at each point that it tries.
fn search(name: &str, axes: &str, seed: u64, points: usize, startup: usize) -> Vec<f64> {
    let (queries, mut searcher, mut values) = (queries(axes), Searcher::new(seed), Vec::<f64>::new());
    let walk: Walk = &mut |choose| Some(format!("{:?}", Vec::from_iter(queries.iter().map(choose))));
    for number in 0..points {
        let mut ranking = Vec::from_iter(0..number - number.saturating_sub(startup) % ROUND);
        ranking.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        let point = if number < startup { searcher.random(walk) } else { searcher.tpe(&ranking, walk) }.unwrap();
        values.push(function(name, &Vec::from_iter(queries.iter().map(|query| point.share(query).unwrap()))));
    }
    values
}

/// How often one of `ours` is lower than one of `theirs`, which is Mann and Whitney's statistic.
fn wins(ours: &[f64], theirs: &[f64]) -> f64 {
    let pairs = ours.iter().flat_map(|our| theirs.iter().map(move |their| f64::from(our < their)));
    pairs.sum::<f64>() / (ours.len() * theirs.len()) as f64
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// With 20 seeds a side, equal searches win 0.5 ± 0.09 of the pairs on one function. `--nocapture` shows the figures.
#[test]
fn tpe_beats_random_and_is_level_with_optuna() {
    let fixture: Value = serde_json::from_str(include_str!("../../../tests/fixtures/optuna.json")).unwrap();
    let (counts, mut shares): ([usize; 2], _) =
        (serde_json::from_value(fixture["trials"].clone()).unwrap(), Vec::new());
    for (name, theirs) in fixture["functions"].as_object().unwrap() {
        let axes = theirs["axes"].as_str().unwrap();
        assert!((function(name, &vec![0.3; axes.len()]) - theirs["at_0.3"].as_f64().unwrap()).abs() < 1e-9, "{name}");
        let theirs: Vec<[f64; 2]> = serde_json::from_value(theirs["lowest"].clone()).unwrap();
        let runs = |startup| Vec::from_iter((0..20).map(|seed| search(name, axes, seed, counts[1], startup)));
        let runs = [runs(STARTUP), runs(usize::MAX)];
        for (at, count) in counts.into_iter().enumerate() {
            let lowest = |values: &Vec<f64>| values[..count].iter().copied().fold(f64::INFINITY, f64::min);
            let [tpe, random] = runs.each_ref().map(|runs| Vec::from_iter(runs.iter().map(lowest)));
            let optuna = Vec::from_iter(theirs.iter().map(|lowest| lowest[at]));
            let (medians, won) =
                ([&tpe, &optuna, &random].map(|all| median(all)), [wins(&tpe, &optuna), wins(&tpe, &random)]);
            println!("{name}, {count} trials: tpe, Optuna and random reach {medians:.3?}; tpe wins {won:.2?}");
            assert!(medians[0] < medians[2] && won[0] > 0.32, "{name} after {count}");
            shares.push(won);
        }
    }
    let [optuna, random] = [0, 1].map(|peer| shares.iter().map(|won| won[peer]).sum::<f64>() / shares.len() as f64);
    println!("in all, tpe wins {optuna:.2} of the pairs with Optuna, and {random:.2} of those with random");
    assert!(optuna > 0.47 && random > 0.8);
}

#[test]
fn a_finite_grid_is_drawn_without_repeats_until_it_is_used_up() {
    let (queries, mut searcher, mut seen) = (queries("sl"), Searcher::new(0), HashSet::new());
    let walk: Walk = &mut |choose| {
        let shares = Vec::from_iter(queries.iter().map(choose));
        (shares[0] > 0.2).then(|| format!("{shares:?}"))
    };
    while let Some(point) = if seen.len() < 5 { searcher.random(walk) } else { searcher.tpe(&[3, 1, 2], walk) } {
        assert!(seen.insert(format!("{:?}", point.0)));
    }
    assert_eq!(seen.len(), 8 * 5);
}

#[test]
fn the_best_one_in_factor_is_promoted() {
    let scores = [Some(0.5), None, Some(0.9), Some(0.5), Some(0.1), Some(0.2), Some(0.3)];
    let chosen =
        |scores: &[_], factor| Vec::from_iter((0..scores.len()).filter(|&own| is_promoted(scores, own, factor)));
    assert_eq!([chosen(&scores, 3), chosen(&scores, 2), chosen(&scores, 9)], [vec![0, 2], vec![0, 2, 3], vec![2]]);
    assert!(chosen(&[None, None], 2).is_empty());
}
