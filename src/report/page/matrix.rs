//! Draws a heat map: a grid of coloured cells with a colour bar.

use super::drawing::{INK, LINE, PAPER, label, labels, lettering, rectangle, shortened, svg, turned, width, wrapped};
use super::markup::{Tag, tag};

/// Points of matplotlib's colour map of this name, which grows lighter evenly for all kinds of colour vision.
pub const VIRIDIS: &[[u8; 3]] = &[[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
pub const BLUES: &[[u8; 3]] = &[[247, 251, 255], [158, 202, 225], [33, 113, 181], [8, 48, 107]];
const LETTERS: usize = 28;

/// The title and the labels of a heat map's rows or columns.
pub struct Side {
    pub title: String,
    pub names: Vec<String>,
}

/// One cell of a heat map.
pub struct MatrixCell {
    /// The cell's position on the colour map, from 0 to 1.
    pub share: f64,
    pub text: String,
    pub is_marked: bool,
}

/// Returns the colour at `share` of a colour map, and the colour of a text that is legible on it.
fn colour(colours: &[[u8; 3]], share: f64) -> (String, &'static str) {
    let place = share.clamp(0.0, 1.0) * (colours.len() - 1) as f64;
    let first = (place as usize).min(colours.len() - 2);
    let mixed = |channel: usize| {
        let [from, to] = [first, first + 1].map(|at| f64::from(colours[at][channel]));
        from + (place - first as f64) * (to - from)
    };
    let [red, green, blue] = [0, 1, 2].map(mixed);
    let is_light = 0.299 * red + 0.587 * green + 0.114 * blue > 130.0;
    (format!("#{:02x}{:02x}{:02x}", red as u8, green as u8, blue as u8), if is_light { INK } else { PAPER })
}

/// Draws a heat map. `key` labels the colour bar: its lower end, the whole of it, and its upper end.
pub fn matrix(
    [columns, rows]: [&Side; 2],
    colours: &[[u8; 3]],
    key: [String; 3],
    cell: impl Fn(usize, usize) -> Option<MatrixCell>,
) -> Tag {
    let mut cells = Vec::new();
    for row in 0..rows.names.len() {
        for column in 0..columns.names.len() {
            cells.extend(cell(column, row).map(|cell| (column as f64, row as f64, cell)));
        }
    }
    let (across, down) = (columns.names.len() as f64, rows.names.len() as f64);
    let row_names = Vec::from_iter(rows.names.iter().map(|name| wrapped(name, LETTERS)));
    let column_names = Vec::from_iter(columns.names.iter().map(|name| shortened(name, 2 * LETTERS)));
    let wide = (width(cells.iter().map(|(.., cell)| &cell.text)) + 8.0).max((340.0 / across).min(80.0)).max(22.0);
    let high =
        (LINE * row_names.iter().map(Vec::len).max().unwrap_or(1) as f64 + 4.0).max((260.0 / down).min(44.0)).max(22.0);
    let slant = if width(&column_names) + 4.0 > wide { 0.72 * width(&column_names) } else { 0.0 };
    let (left, top) = ((width(row_names.iter().flatten()) + 36.0).max(slant - wide / 2.0 + 8.0), 8.0);
    let (right, bottom) = (left + across * wide, top + down * high);

    let mut shapes = Vec::new();
    for (column, row, MatrixCell { share, text, is_marked }) in cells {
        let ([x, y], (fill, ink)) = ([left + column * wide, top + row * high], colour(colours, share));
        shapes.push(rectangle([x + 0.5, y + 0.5, wide - 1.0, high - 1.0]).with("fill", fill));
        if is_marked {
            let frame = rectangle([x + 3.0, y + 3.0, wide - 6.0, high - 6.0]);
            shapes.push(frame.with("fill", "none").with("stroke", ink));
        }
        if !text.is_empty() {
            shapes.push(lettering([x + wide / 2.0, y + high / 2.0], "middle", &text).with("fill", ink));
        }
    }
    for (lines, row) in row_names.iter().zip(0..) {
        shapes.extend(labels([left - 6.0, top + (f64::from(row) + 0.5) * high], "end", lines));
    }
    for (name, column) in column_names.iter().zip(0..) {
        let place = [left + (f64::from(column) + 0.5) * wide, bottom + 11.0];
        let text = label(place, if slant > 0.0 { "end" } else { "middle" }, name);
        shapes.push(if slant > 0.0 { turned(text, place, -45) } else { text });
    }
    let (side, bar) = ([12.0, f64::midpoint(top, bottom)], (bottom - top).max(width([&key[1]])));
    shapes.push(turned(label(side, "middle", &rows.title), side, -90));
    shapes.push(label([f64::midpoint(left, right), bottom + slant + 31.0], "middle", &columns.title));

    const STEPS: u8 = 32;
    let step = |at: u8| {
        let place = [right + 12.0, top + bar * f64::from(at) / f64::from(STEPS), 12.0, bar / f64::from(STEPS) + 0.3];
        rectangle(place).with("fill", colour(colours, 1.0 - f64::from(at) / f64::from(STEPS - 1)).0)
    };
    shapes.push(tag("g").with("shape-rendering", "crispEdges").children((0..STEPS).map(step)));
    let middle = [right + 38.0 + width([&key[0], &key[2]]), top + bar / 2.0];
    shapes.extend([
        label([right + 28.0, top + bar - 6.0], "start", &key[0]),
        turned(label(middle, "middle", &key[1]), middle, -90),
        label([right + 28.0, top + 6.0], "start", &key[2]),
    ]);
    svg([middle[0] + 14.0, (bottom + slant + 44.0).max(top + bar + 8.0)], shapes)
}
