//! Shows predicted masks and images beside the true ones, and forecasts beside what has happened.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::chart::{Chart, LegendKey};
use super::drawing::{Figure, Style, shortened};
use super::markup::{Tag, tag};
use super::scale::AxisScale;
use super::wording::Wording;
use crate::record::{Comparison, Comparisons, Shown};

const SAMPLE_LETTERS: usize = 120;

pub fn forecasts(
    wording: &Wording,
    Comparisons { head, split, samples }: &Comparisons,
) -> impl Iterator<Item = Figure> {
    samples.iter().zip(1..).filter_map(move |(Comparison { sample, score, shown }, rank)| {
        let Shown::Forecast([past, happened, forecast]) = shown else { return None };
        let steps = [1.0 - past.len() as f64, happened.len() as f64];
        let values = [&past[..], happened, forecast].concat();
        let mut chart = Chart::new(AxisScale::whole("steps ahead", &steps), AxisScale::linear("target", &values));
        let last = &past[past.len() - 1..];
        let lines =
            [(steps[0], [&past[..], happened].concat(), "what happened"), (0.0, [last, forecast].concat(), "forecast")];
        for (style, (first, line, name)) in (0..).map(Style).zip(lines) {
            chart.line(
                &Vec::from_iter(line.into_iter().zip(0..).map(|(value, at)| [first + f64::from(at), value])),
                style,
            );
            chart.add_legend(LegendKey::Line(style), name);
        }
        let name = head.iter().fold(format!("forecast-{rank}"), |name, head| format!("{name}-{head}"));
        let (count, sample) = (samples.len(), shortened(sample, SAMPLE_LETTERS));
        let title = format!("forecast {rank} of {count}, from the worst to the best");
        Some(Figure {
            name,
            title,
            caption: format!("Of {split}, from {sample}; {score}."),
            svg: chart.finish(wording),
        })
    })
}

pub fn pictures(Comparisons { head, split, samples }: &Comparisons) -> Option<Tag> {
    let card = |Comparison { sample, score, shown }: &Comparison| {
        let Shown::Picture(png) = shown else { return None };
        let image = tag("img").with("src", format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png)));
        let parts = [image.with("alt", "the input, the truth and the prediction"), tag("p").text(score)];
        Some(tag("li").children(parts).child(tag("small").text(shortened(sample, SAMPLE_LETTERS))))
    };
    let cards = Vec::from_iter(samples.iter().filter_map(card));
    let of = head.as_ref().map_or(String::new(), |head| format!(" of {head}"));
    let title = format!("input, truth and prediction{of} on {split}, from the worst to the best");
    (!cards.is_empty())
        .then(|| tag("div").class("worst compared").child(tag("h4").text(title)).child(tag("ol").children(cards)))
}
