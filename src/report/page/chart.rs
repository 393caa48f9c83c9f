//! Draws a plot with two axes and a legend, as SVG.

use super::drawing::{
    FAINT, INK, LINE, RULE, Style, label, labels, path, rectangle, stroke, svg, turned, width, wrapped,
};
use super::markup::{Tag, tag};
use super::scale::AxisScale;
use super::wording::Wording;

/// The width and the height of the area within the axes.
const SIZE: [f64; 2] = [400.0, 240.0];
const TOP: f64 = 12.0;
const RIGHT: f64 = 20.0;
const BELOW: f64 = 46.0;
/// The width of a series' symbol in the legend.
const KEY: f64 = 36.0;
const LEGEND_LETTERS: usize = 56;

/// The symbol of one entry in the legend.
pub enum LegendKey {
    Line(Style),
    Marker(Style),
    Patch(Style),
    Faint,
    Reference,
}

/// A plot under construction. Its methods take points in the coordinates of the data.
pub struct Chart {
    x: AxisScale,
    y: AxisScale,
    size: [f64; 2],
    shapes: Vec<Tag>,
    legend: Vec<(LegendKey, String)>,
}

fn dashed(points: impl IntoIterator<Item = [f64; 2]>) -> Tag {
    stroke(path(points), INK).with("stroke-dasharray", "4 3")
}

fn faint(points: impl IntoIterator<Item = [f64; 2]>) -> Tag {
    stroke(path(points), FAINT).with("stroke-opacity", 0.45)
}

impl Chart {
    /// Starts an empty plot. A categorical `y` axis lists its names from the top down.
    pub fn new(x: AxisScale, y: AxisScale) -> Self {
        let lines = y.ticks.iter().map(|(_, lines)| lines.len()).max().unwrap_or(1) as f64;
        let height =
            if y.is_named { (y.ticks.len() as f64 * (LINE * lines + 12.0)).max(SIZE[1] / 2.0) } else { SIZE[1] };
        Self { x, y, size: [SIZE[0], height], shapes: Vec::new(), legend: Vec::new() }
    }

    fn place(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let down = if self.y.is_named { self.y.share(y) } else { 1.0 - self.y.share(y) };
        [self.x.share(x) * self.size[0], down * self.size[1]]
    }

    fn places(&self, points: &[[f64; 2]]) -> Vec<[f64; 2]> {
        points.iter().map(|&point| self.place(point)).collect()
    }

    /// Draws a line, with a marker at each point if they are few, and otherwise at some.
    pub fn line(&mut self, points: &[[f64; 2]], style: Style) {
        let places = self.places(points);
        let markers = places.iter().rev().step_by(places.len().div_ceil(12).max(1));
        self.shapes.extend(markers.map(|&place| style.marker(place, 3.2)));
        self.shapes.extend((places.len() > 1).then(|| style.line(places)));
    }

    pub fn faint_line(&mut self, points: &[[f64; 2]]) {
        self.shapes.extend((points.len() > 1).then(|| faint(self.places(points))));
    }

    pub fn reference(&mut self, points: &[[f64; 2]]) {
        self.shapes.push(dashed(self.places(points)));
    }

    /// Draws a shaded band, from each `x` and the band's lower and upper ends there.
    pub fn band(&mut self, points: &[(f64, [f64; 2])], style: Style) {
        let lower = points.iter().map(|&(x, [low, _])| [x, low]);
        let upper = points.iter().rev().map(|&(x, [_, high])| [x, high]);
        let outline = self.places(&Vec::from_iter(lower.chain(upper)));
        self.shapes.push(path(outline).with("fill", style.colour()).with("fill-opacity", 0.16));
    }

    /// Draws a scatter plot, in which a point may have a tooltip. The more points there are, the lighter they get.
    pub fn dots(&mut self, points: Vec<([f64; 2], Option<String>)>, style: Style) {
        let (size, opacity) = if points.len() > 150 { (2.0, 0.3) } else { (3.2, 0.55) };
        let dot = |(point, title): (_, Option<String>)| {
            style.marker(self.place(point), size).children(title.map(|title| tag("title").text(title)))
        };
        self.shapes.push(tag("g").with("fill-opacity", opacity).children(points.into_iter().map(dot)));
    }

    pub fn marker(&mut self, point: [f64; 2], style: Style) {
        self.shapes.push(style.marker(self.place(point), 4.5));
    }

    pub fn whisker(&mut self, ends: [[f64; 2]; 2], style: Style) {
        self.shapes.push(stroke(path(self.places(&ends)), style.colour()).with("stroke-width", 1.6));
    }

    /// Draws a horizontal bar in one `row` of a categorical axis.
    pub fn bar(&mut self, row: usize, [from, to]: [f64; 2], style: Style) {
        let ([left, middle], [right, _]) = (self.place([from, row as f64]), self.place([to, row as f64]));
        self.shapes
            .push(rectangle([left, middle - 8.0, (right - left - 1.0).max(0.0), 16.0]).with("fill", style.colour()));
    }

    pub fn add_legend(&mut self, key: LegendKey, text: &str) {
        self.legend.push((key, text.into()));
    }

    pub fn finish(mut self, wording: &Wording) -> Tag {
        for axis in [&mut self.x, &mut self.y] {
            axis.label = wording.label(&axis.label);
            let names = axis.ticks.iter_mut().flat_map(|(_, lines)| lines).filter(|_| axis.is_named);
            names.for_each(|line| *line = wording.label(line));
        }
        let legend = std::mem::take(&mut self.legend).into_iter();
        let legend = Vec::from_iter(legend.map(|(key, text)| (key, wrapped(&wording.label(&text), LEGEND_LETTERS))));
        let [wide, high] = self.size;
        let left =
            width(self.y.ticks.iter().flat_map(|(_, lines)| lines)) + if self.y.label.is_empty() { 14.0 } else { 36.0 };
        let mut shapes = Vec::new();
        for (tick, lines) in &self.x.ticks {
            let x = left + self.x.share(*tick) * wide;
            shapes.extend((!self.x.is_named).then(|| stroke(path([[x, TOP], [x, TOP + high]]), RULE)));
            shapes.push(stroke(path([[x, TOP + high], [x, TOP + high + 4.0]]), INK));
            shapes.push(label([x, TOP + high + 14.0], "middle", &lines.join(" ")));
        }
        for (tick, lines) in &self.y.ticks {
            let y = TOP + self.place([0.0, *tick])[1];
            shapes.extend((!self.y.is_named).then(|| stroke(path([[left, y], [left + wide, y]]), RULE)));
            shapes.push(stroke(path([[left - 4.0, y], [left, y]]), INK));
            shapes.extend(labels([left - 7.0, y], "end", lines));
        }
        let side = [12.0, TOP + high / 2.0];
        shapes.extend([
            // A nested `svg` clips what lies outside the axes.
            tag("svg").at(["x", "y", "width", "height"], [left, TOP, wide, high]).children(self.shapes),
            stroke(path([[left, TOP], [left, TOP + high], [left + wide, TOP + high]]), INK),
            label([left + wide / 2.0, TOP + high + 33.0], "middle", &self.x.label),
            turned(label(side, "middle", &self.y.label), side, -90),
        ]);

        let each = KEY + 14.0 + width(legend.iter().flat_map(|(_, lines)| lines));
        let mut top = TOP + high + BELOW;
        for row in legend.chunks((((wide + RIGHT) / each) as usize).max(1)) {
            let height = 2.0 + LINE * row.iter().map(|(_, lines)| lines.len()).max().unwrap_or(1) as f64;
            for ((key, lines), column) in row.iter().zip(0..) {
                let [x, y] = [left + each * f64::from(column), top + height / 2.0];
                let (line, middle) = ([[x, y], [x + KEY - 6.0, y]], [x + KEY / 2.0 - 3.0, y]);
                shapes.extend(match *key {
                    LegendKey::Line(style) => vec![style.line(line), style.marker(middle, 3.2)],
                    LegendKey::Marker(style) => vec![style.marker(middle, 4.0)],
                    LegendKey::Patch(style) => {
                        vec![rectangle([x + 12.0, y - 6.0, 18.0, 12.0]).with("fill", style.colour())]
                    }
                    LegendKey::Faint => vec![faint(line)],
                    LegendKey::Reference => vec![dashed(line)],
                });
                shapes.extend(labels([x + KEY, y], "start", lines));
            }
            top += height;
        }
        svg([left + (wide + RIGHT).max(each), top + 4.0], shapes)
    }
}
