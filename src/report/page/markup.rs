//! HTML and SVG. A text or a value gets into either only through here, and so stays text.

use std::fmt::{self, Display, Write};

/// They have no end tag in HTML.
const EMPTY: [&str; 4] = ["img", "input", "link", "meta"];

#[derive(Clone)]
pub struct Tag {
    name: &'static str,
    attributes: String,
    body: String,
}

pub fn tag(name: &'static str) -> Tag {
    Tag { name, attributes: String::new(), body: String::new() }
}

fn escape(text: &str, to: &mut String) {
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' => _ = write!(to, "&#{};", u32::from(letter)),
            '\n' | '\t' => to.push(letter),
            // XML has no way to write these.
            _ if letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}') => to.extend(letter.escape_default()),
            _ => to.push(letter),
        }
    }
}

impl Tag {
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        _ = write!(self.attributes, " {name}=\"");
        escape(&value.to_string(), &mut self.attributes);
        self.attributes.push('"');
        self
    }

    /// Lengths in a drawing.
    pub fn at<const N: usize>(self, names: [&'static str; N], values: [f64; N]) -> Self {
        names.into_iter().zip(values).fold(self, |tag, (name, value)| tag.with(name, (value * 10.0).round() / 10.0))
    }

    pub fn text(mut self, text: impl Display) -> Self {
        escape(&text.to_string(), &mut self.body);
        self
    }

    pub fn child(self, child: Tag) -> Self {
        self.children([child])
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Tag>) -> Self {
        children.into_iter().for_each(|child| _ = write!(self.body, "{child}"));
        self
    }

    /// Our own style or script.
    pub fn code(mut self, code: &'static str) -> Self {
        self.body.push_str(code);
        self
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, attributes, body } = self;
        if EMPTY.contains(name) {
            write!(f, "<{name}{attributes}>")
        } else {
            write!(f, "<{name}{attributes}>{body}</{name}>")
        }
    }
}
