//! Boxes from the top down, with an arrow from each to those that need it.

use std::collections::HashSet;

use super::drawing::{COLOURS, FAINT, INK, label, path, rectangle, shortened, stroke, svg, width};
use super::markup::{Tag, tag};

const MOST_BOXES: usize = 70;
/// The longest run of boxes that is looked for again.
const LONGEST_RUN: usize = 24;
const HIGH: f64 = 38.0;
const ROW: f64 = 58.0;
const GAP: f64 = 24.0;
const MARGIN: f64 = 44.0;

#[derive(Clone, PartialEq)]
pub struct Step {
    pub lines: [String; 2],
    /// How many places before it those are that it needs.
    pub needs: Vec<usize>,
    pub colour: usize,
}

/// Each run of steps that follows itself stands once. With them, the first and the last of each such run, and its number.
fn folded(steps: &[Step]) -> (Vec<&Step>, Vec<[usize; 3]>) {
    // No arrow passes over a step that ends a run.
    let (mut ends_a_run, mut reach) = (vec![false; steps.len()], usize::MAX);
    for (at, step) in steps.iter().enumerate().rev() {
        ends_a_run[at] = reach >= at;
        reach = step.needs.iter().map(|back| at - back).fold(reach, usize::min);
    }
    let (mut kept, mut runs, mut at) = (Vec::new(), Vec::new(), 0);
    while at < steps.len() {
        let times = |len: usize| {
            let all = steps[at..].chunks_exact(len).zip(1..);
            all.take_while(|&(next, count)| *next == steps[at..at + len] && ends_a_run[at + count * len - 1]).count()
        };
        let lens = (1..=LONGEST_RUN).filter(|_| at > 0 && ends_a_run[at - 1]);
        let (len, times) = lens.map(|len| (len, times(len))).find(|&(_, times)| times > 1).unwrap_or((1, 1));
        runs.extend((times > 1).then(|| [kept.len(), kept.len() + len - 1, times]));
        kept.extend(&steps[at..at + len]);
        at += len * times;
    }
    (kept, runs)
}

/// With how many steps it leaves out at the end.
pub fn diagram(steps: &[Step]) -> (Tag, usize) {
    let (mut steps, runs) = folded(steps);
    let left_out = steps.drain(steps.len().min(MOST_BOXES)..).count();
    let (mut places, mut taken) = (Vec::<[usize; 2]>::new(), HashSet::new());
    for (at, step) in steps.iter().enumerate() {
        let needed = || step.needs.iter().map(|back| places[at - back]);
        let row = needed().map(|[_, row]| row + 1).max().unwrap_or(0);
        let first = needed().map(|[lane, _]| lane).min().unwrap_or(0);
        let lane = (first..).find(|&lane| taken.insert([lane, row])).expect("there are lanes without end");
        places.push([lane, row]);
    }
    let texts = Vec::from_iter(steps.iter().map(|step| step.lines.each_ref().map(|line| shortened(line, 52))));
    let wide = width(texts.iter().flatten()) + 12.0;
    let corner = |[lane, row]: [usize; 2]| [MARGIN + lane as f64 * (wide + GAP), 8.0 + row as f64 * ROW];

    let mut shapes = Vec::new();
    let tip = |corners: [[f64; 2]; 3]| path(corners).with("fill", INK).with("class", "ink");
    for (at, from) in steps.iter().enumerate().flat_map(|(at, step)| step.needs.iter().map(move |back| (at, at - back)))
    {
        let ([from_x, from_y], [x, y], [lane, row]) = (corner(places[from]), corner(places[at]), places[from]);
        let is_blocked = (row + 1..places[at][1]).any(|row| taken.contains(&[lane, row]));
        let way = if is_blocked {
            let (side, start, end) =
                (x.min(from_x) - GAP / 2.0 - 2.0 * (at % 2) as f64, from_y + HIGH + 5.0, y + HIGH / 2.0);
            shapes.push(tip([[x, end], [x - 6.0, end - 3.5], [x - 6.0, end + 3.5]]));
            vec![
                [from_x + wide / 2.0, from_y + HIGH],
                [from_x + wide / 2.0, start],
                [side, start],
                [side, end],
                [x, end],
            ]
        } else {
            let (start, end) = (from_x + wide / 2.0, x + wide / 2.0);
            shapes.push(tip([[end, y], [end - 3.5, y - 6.0], [end + 3.5, y - 6.0]]));
            vec![[start, from_y + HIGH], [start, y - 11.0], [end, y - 11.0], [end, y]]
        };
        shapes.push(stroke(path(way), INK));
    }
    for ((step, [first, second]), [x, y]) in steps.iter().zip(&texts).zip(places.iter().copied().map(corner)) {
        let (outline, colour) = (rectangle([x, y, wide, HIGH]).with("rx", 5), COLOURS[step.colour]);
        shapes.push(outline.clone().with("fill", super::drawing::PAPER).with("class", "paper"));
        shapes.push(
            outline
                .with("fill", colour)
                .with("fill-opacity", 0.13)
                .with("stroke", colour)
                .child(tag("title").text(step.lines.join("\n"))),
        );
        shapes.push(label([x + wide / 2.0, y + 11.5], "middle", first));
        shapes.push(label([x + wide / 2.0, y + 27.0], "middle", second).with("font-size", 11).with("opacity", 0.75));
    }
    let ends =
        |places: &[[usize; 2]]| corner([0, 1].map(|axis| places.iter().map(|place| place[axis]).max().unwrap_or(0)));
    for [first, last, times] in runs.into_iter().filter(|&[_, last, _]| last < places.len()) {
        let ([x, bottom], top) = (ends(&places[first..=last]), corner(places[first])[1]);
        let (x, bottom) = (x + wide + 6.0, bottom + HIGH);
        shapes.push(stroke(path([[x, top], [x + 6.0, top], [x + 6.0, bottom], [x, bottom]]), FAINT));
        shapes.push(label([x + 11.0, f64::midpoint(top, bottom)], "start", &format!("× {times}")));
    }
    let [right, bottom] = ends(&places);
    (svg([right + wide + MARGIN + 12.0, bottom + HIGH + 8.0], shapes), left_out)
}
