//! The SVG primitives of all figures. Each shape has its colour for white paper, and a class for the dark theme.

use super::markup::{Tag, tag};

pub const INK: &str = "#1f2328";
pub const FAINT: &str = "#8c959f";
pub const RULE: &str = "#e4e7eb";
pub const PAPER: &str = "#ffffff";
/// The palette of Okabe and Ito, which all kinds of colour vision tell apart.
pub const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
/// The height of a line of text, and about the width of a letter.
pub const LINE: f64 = 15.0;
pub const LETTER: f64 = 6.8;

/// A plot or a diagram of the report.
#[derive(Clone)]
pub struct Figure {
    /// The name that `--plots` uses for the figure's file.
    pub name: String,
    pub title: String,
    pub caption: String,
    pub svg: Tag,
}

/// Makes the root element, which is also valid as an SVG file of its own.
pub fn svg([width, height]: [f64; 2], shapes: impl IntoIterator<Item = Tag>) -> Tag {
    let [width, height] = [width, height].map(f64::ceil);
    let svg = tag("svg").with("xmlns", "http://www.w3.org/2000/svg").at(["width", "height"], [width, height]);
    svg.with("viewBox", format!("0 0 {width} {height}"))
        .with("font-family", "Helvetica, Arial, sans-serif")
        .with("font-size", 12)
        .child(rectangle([0.0, 0.0, width, height]).with("fill", PAPER).class("paper"))
        .children(shapes)
}

/// Puts a `title` above a drawing that [`svg`] has made.
pub fn with_title(drawing: Tag, title: &str) -> Tag {
    const ABOVE: f64 = 24.0;
    let [wide, high] = ["width", "height"].map(|name| drawing.length(name).unwrap_or_default());
    let wide = wide.max(1.2 * width([&title.to_string()]) + LINE);
    let heading = label([wide / 2.0, 14.0], "middle", title).with("font-size", 14).with("font-weight", "bold");
    svg([wide, high + ABOVE], [heading, drawing.with("y", ABOVE)])
}

pub fn rectangle(place: [f64; 4]) -> Tag {
    tag("rect").at(["x", "y", "width", "height"], place)
}

pub fn path(points: impl IntoIterator<Item = [f64; 2]>) -> Tag {
    let points = Vec::from_iter(points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")));
    tag("path").with("d", format!("M{}", points.join("L")))
}

pub fn stroke(shape: Tag, colour: &str) -> Tag {
    let shape = shape.with("fill", "none").with("stroke", colour);
    match colour {
        INK => shape.class("line"),
        RULE => shape.class("rule"),
        _ => shape,
    }
}

/// Places a text whose letters have their middle at `y`. `anchor` is `start`, `middle` or `end`.
pub fn lettering([x, y]: [f64; 2], anchor: &str, text: &str) -> Tag {
    tag("text").at(["x", "y"], [x, y + 4.0]).with("text-anchor", anchor).text(text)
}

pub fn label(place: [f64; 2], anchor: &str, text: &str) -> Tag {
    lettering(place, anchor, text).with("fill", INK).class("ink")
}

/// Places several lines of text, centred vertically on `y`.
pub fn labels([x, y]: [f64; 2], anchor: &str, lines: &[String]) -> Vec<Tag> {
    let top = y - LINE * (lines.len() as f64 - 1.0) / 2.0;
    lines.iter().zip(0..).map(|(line, row)| label([x, top + LINE * f64::from(row)], anchor, line)).collect()
}

pub fn turned(text: Tag, [x, y]: [f64; 2], degrees: i32) -> Tag {
    text.with("transform", format!("rotate({degrees} {x:.1} {y:.1})"))
}

pub fn width<'a>(texts: impl IntoIterator<Item = &'a String>) -> f64 {
    let of_one = |text: &String| text.chars().map(|letter| if letter < '\u{2e80}' { LETTER } else { 12.0 }).sum();
    texts.into_iter().map(of_one).fold(0.0, f64::max)
}

pub fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.into() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// Wraps a text into lines of at most this many `letters`, after commas where it can.
pub fn wrapped(text: &str, letters: usize) -> Vec<String> {
    const MOST_LINES: usize = 4;
    let (mut lines, len) = (Vec::<String>::new(), |text: &str| text.trim_end().chars().count());
    let parts = text.split_inclusive(", ");
    for part in
        parts.flat_map(|part| if len(part) > letters { part.split_inclusive([' ', '(']).collect() } else { vec![part] })
    {
        let is_full = lines.len() == MOST_LINES;
        match lines.last_mut() {
            Some(last) if is_full || last.chars().count() + len(part) <= letters => last.push_str(part),
            _ => lines.push(part.into()),
        }
    }
    lines.iter().map(|line| shortened(line.trim_end(), letters)).collect()
}

/// Formats a number to this many significant `digits`, without trailing zeros.
pub fn number(value: f64, digits: i32) -> String {
    let magnitude = if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text.to_string() }
    };
    match format!("{value:.*e}", digits as usize - 1).split_once('e') {
        Some((start, exponent)) if !(-4..6).contains(&magnitude) => format!("{}e{exponent}", trimmed(start)),
        _ => trimmed(&format!("{value:.*}", (digits - 1 - magnitude).max(0) as usize)),
    }
}

/// The colour, dashes and marker of the series with this index, so that it can be told apart without colour too.
#[derive(Clone, Copy)]
pub struct Style(pub usize);

impl Style {
    pub fn colour(self) -> &'static str {
        COLOURS[self.0 % COLOURS.len()]
    }

    pub fn line(self, points: impl IntoIterator<Item = [f64; 2]>) -> Tag {
        let dashes = ["none", "7 3", "2 3", "9 3 2 3", "4 4", "12 3"][self.0 % COLOURS.len()];
        let line = stroke(path(points), self.colour()).with("stroke-width", 1.8);
        line.with("stroke-dasharray", dashes).with("stroke-linejoin", "round")
    }

    pub fn marker(self, [x, y]: [f64; 2], size: f64) -> Tag {
        let corners: &[[f64; 2]] = match self.0 % COLOURS.len() {
            0 => return tag("circle").at(["cx", "cy", "r"], [x, y, size]).with("fill", self.colour()),
            1 => &[[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
            2 => &[[0.0, -1.3], [1.2, 0.9], [-1.2, 0.9]],
            3 => &[[0.0, -1.3], [1.3, 0.0], [0.0, 1.3], [-1.3, 0.0]],
            4 => &[[0.0, 1.3], [1.2, -0.9], [-1.2, -0.9]],
            _ => &[[1.3, 0.0], [-0.9, 1.2], [-0.9, -1.2]],
        };
        path(corners.iter().map(|[right, down]| [x + size * right, y + size * down])).with("fill", self.colour())
    }
}
