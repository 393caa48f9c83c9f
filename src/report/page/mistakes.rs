//! Shows where the best trial goes wrong: a confusion matrix or a plot of the fit, and its worst mistakes.

use std::cmp::Reverse;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::chart::{Chart, LegendKey};
use super::drawing::{Figure, Style, number, shortened};
use super::markup::{Tag, tag};
use super::matrix::{BLUES, MatrixCell, Side, matrix};
use super::scale::AxisScale;
use super::wording::Wording;
use crate::record::{Mistake, Mistakes};

const MOST_CLASSES: usize = 20;
const MOST_DOTS: usize = 1500;
const SAMPLE_LETTERS: usize = 300;

pub fn figure(wording: &Wording, all @ Mistakes { head, split, pairs, has_classes, .. }: &Mistakes) -> Figure {
    let (name, title) =
        if *has_classes { ("confusion", "confusion matrix") } else { ("fit", "prediction against target") };
    let (svg, remark) = if *has_classes { confusion(all) } else { fit(all, wording) };
    Figure {
        name: head.name.iter().fold(name.into(), |name, head| format!("{name}-{head}")),
        title: head.name.iter().fold(title.into(), |title, head| format!("{title} of {head}")),
        caption: format!("On the {} samples of {split}.{remark}", pairs.len()),
        svg,
    }
}

fn confusion(Mistakes { head, pairs, .. }: &Mistakes) -> (Tag, String) {
    let (mut counts, mut totals) = (HashMap::<_, usize>::new(), vec![0; head.labels.len()]);
    for pair in pairs.iter().map(|pair| pair.map(|class| class as usize)) {
        *counts.entry(pair).or_default() += 1;
        totals[pair[0]] += 1;
    }
    let (mut classes, mut remark) = (Vec::from_iter(0..totals.len()), String::new());
    if classes.len() > MOST_CLASSES {
        let mut confused = Vec::from_iter(counts.iter().filter(|([right, taken], _)| right != taken));
        confused.sort_by_key(|&(&pair, &count)| (Reverse(count), pair));
        let first = indexmap::IndexSet::<_>::from_iter(confused.into_iter().flat_map(|(&pair, _)| pair).chain(classes));
        classes = first.into_iter().take(MOST_CLASSES).collect();
        let all = totals.len();
        remark = format!(" These are the {MOST_CLASSES} of {all} classes that are most often taken for each other.");
    }
    let side = |title: &str| Side {
        title: title.into(),
        names: classes.iter().map(|&class| shortened(&head.labels[class], 24)).collect(),
    };
    let cell = |column: usize, row: usize| {
        let count = counts.get(&[classes[row], classes[column]]).copied().unwrap_or(0);
        let text = if count > 0 { count.to_string() } else { String::new() };
        Some(MatrixCell { share: count as f64 / totals[classes[row]].max(1) as f64, text, is_marked: false })
    };
    let key = ["0", "share of the true class", "1"].map(String::from);
    (matrix([&side("predicted"), &side("true")], BLUES, key, cell), remark)
}

fn fit(Mistakes { head, pairs, .. }: &Mistakes, wording: &Wording) -> (Tag, String) {
    let (all, every) = (pairs.as_flattened(), pairs.len().div_ceil(MOST_DOTS));
    let mut chart = Chart::new(AxisScale::linear("target", all), AxisScale::linear("prediction", all));
    chart.dots(pairs.iter().step_by(every).map(|&pair| (pair, None)).collect(), Style(0));
    chart.reference(&[f64::min, f64::max].map(|pick| [all.iter().copied().reduce(pick).unwrap_or(0.0); 2]));
    chart.add_legend(LegendKey::Reference, "exact");
    let remarks = [
        (every > 1).then(|| format!(" One in {every} is drawn.")),
        (head.labels.len() > 1).then(|| format!(" This is the first of its targets, {}.", head.labels[0])),
    ];
    (chart.finish(wording), remarks.into_iter().flatten().collect())
}

pub fn worst(Mistakes { head, pairs, has_classes, worst, .. }: &Mistakes) -> Tag {
    let card = |Mistake { position, sample, probability, png }: &Mistake| {
        let [right, taken] = pairs[*position]
            .map(|value| if *has_classes { head.labels[value as usize].clone() } else { number(value, 4) });
        let source = png.as_ref().map(|png| format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png)));
        let sure = probability.map_or(String::new(), |probability| format!(" ({probability:.2})"));
        tag("li")
            .children(source.map(|source| tag("img").with("src", source).with("alt", &right)))
            .child(tag("p").child(tag("b").text(&right)).text(" taken for ").child(tag("b").text(taken)).text(sure))
            .child(tag("small").text(shortened(sample, SAMPLE_LETTERS)))
    };
    let title = if worst.is_empty() { "no mistakes" } else { "worst mistakes" };
    tag("div").class("worst").child(tag("h4").text(title)).child(tag("ol").children(worst.iter().map(card)))
}
