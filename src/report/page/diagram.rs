//! Lays out and draws a directed graph: boxes from the top down, with an arrow from each to those that need it.

use std::collections::HashSet;

use super::drawing::{COLOURS, FAINT, INK, PAPER, label, path, rectangle, shortened, stroke, svg, width};
use super::markup::{Tag, tag};

const MOST_BOXES: usize = 70;
/// A repeated block is recognized if it has at most this many boxes.
const LONGEST_RUN: usize = 24;
const HIGH: f64 = 38.0;
const ROW: f64 = 58.0;
const GAP: f64 = 24.0;
const MARGIN: f64 = 44.0;

/// One box of a diagram, with two lines of text.
#[derive(Clone, PartialEq)]
pub struct DiagramBox {
    pub lines: [String; 2],
    /// The boxes that it needs, each as the number of places by which it comes earlier.
    pub needs: Vec<usize>,
    pub colour: usize,
}

/// Collapses each run of boxes that repeats itself into one copy. It returns the boxes that are kept, and for each such
/// run its first box, its last box and its number of repeats.
fn collapse_repeats(boxes: &[DiagramBox]) -> (Vec<&DiagramBox>, Vec<[usize; 3]>) {
    // A run can end only at a box that no arrow passes over.
    let (mut ends_a_run, mut reach) = (vec![false; boxes.len()], usize::MAX);
    for (at, item) in boxes.iter().enumerate().rev() {
        ends_a_run[at] = reach >= at;
        reach = item.needs.iter().map(|back| at - back).fold(reach, usize::min);
    }
    let (mut kept, mut runs, mut at) = (Vec::new(), Vec::new(), 0);
    while at < boxes.len() {
        let times = |len: usize| {
            let all = boxes[at..].chunks_exact(len).zip(1..);
            all.take_while(|&(next, count)| *next == boxes[at..at + len] && ends_a_run[at + count * len - 1]).count()
        };
        let lens = (1..=LONGEST_RUN).filter(|_| at > 0 && ends_a_run[at - 1]);
        let (len, times) = lens.map(|len| (len, times(len))).find(|&(_, times)| times > 1).unwrap_or((1, 1));
        runs.extend((times > 1).then(|| [kept.len(), kept.len() + len - 1, times]));
        kept.extend(&boxes[at..at + len]);
        at += len * times;
    }
    (kept, runs)
}

/// Draws the diagram, and also returns how many boxes at its end were left out.
pub fn diagram(boxes: &[DiagramBox]) -> (Tag, usize) {
    let (mut boxes, runs) = collapse_repeats(boxes);
    let left_out = boxes.drain(boxes.len().min(MOST_BOXES)..).count();
    let (mut places, mut taken) = (Vec::<[usize; 2]>::new(), HashSet::new());
    for (at, item) in boxes.iter().enumerate() {
        let needed = || item.needs.iter().map(|back| places[at - back]);
        let row = needed().map(|[_, row]| row + 1).max().unwrap_or(0);
        let first = needed().map(|[lane, _]| lane).min().unwrap_or(0);
        let lane = (first..).find(|&lane| taken.insert([lane, row])).expect("there are lanes without end");
        places.push([lane, row]);
    }
    let texts = Vec::from_iter(boxes.iter().map(|item| item.lines.each_ref().map(|line| shortened(line, 52))));
    let wide = width(texts.iter().flatten()) + 12.0;
    let corner = |[lane, row]: [usize; 2]| [MARGIN + lane as f64 * (wide + GAP), 8.0 + row as f64 * ROW];

    let mut shapes = Vec::new();
    let tip = |corners: [[f64; 2]; 3]| path(corners).with("fill", INK).class("ink");
    for (at, from) in boxes.iter().enumerate().flat_map(|(at, item)| item.needs.iter().map(move |back| (at, at - back)))
    {
        let ([from_x, from_y], [x, y], [lane, row]) = (corner(places[from]), corner(places[at]), places[from]);
        let is_blocked = (row + 1..places[at][1]).any(|row| taken.contains(&[lane, row]));
        let (start, bottom) = (from_x + wide / 2.0, from_y + HIGH);
        let way = if is_blocked {
            let (side, end) = (x.min(from_x) - GAP / 2.0 - 2.0 * (at % 2) as f64, y + HIGH / 2.0);
            shapes.push(tip([[x, end], [x - 6.0, end - 3.5], [x - 6.0, end + 3.5]]));
            vec![[start, bottom], [start, bottom + 5.0], [side, bottom + 5.0], [side, end], [x, end]]
        } else {
            let end = x + wide / 2.0;
            shapes.push(tip([[end, y], [end - 3.5, y - 6.0], [end + 3.5, y - 6.0]]));
            vec![[start, bottom], [start, y - 11.0], [end, y - 11.0], [end, y]]
        };
        shapes.push(stroke(path(way), INK));
    }
    for ((item, [first, second]), [x, y]) in boxes.iter().zip(&texts).zip(places.iter().copied().map(corner)) {
        let (outline, colour) = (rectangle([x, y, wide, HIGH]).with("rx", 5), COLOURS[item.colour]);
        shapes.push(outline.clone().with("fill", PAPER).class("paper"));
        let tinted = outline.with("fill", colour).with("fill-opacity", 0.13).with("stroke", colour);
        shapes.push(tinted.child(tag("title").text(item.lines.join("\n"))));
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
