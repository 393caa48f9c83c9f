//! Builds HTML and SVG. Every text and attribute value passes through here and is escaped.

use std::fmt::{self, Display, Write};

/// These elements have no end tag in HTML.
const EMPTY: [&str; 4] = ["img", "input", "link", "meta"];

/// An HTML or SVG element, whose attributes and children are already rendered.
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

    /// Sets attributes that are lengths in a drawing, rounded to a tenth.
    pub fn at<const N: usize>(self, names: [&'static str; N], values: [f64; N]) -> Self {
        names.into_iter().zip(values).fold(self, |tag, (name, value)| tag.with(name, (value * 10.0).round() / 10.0))
    }

    /// Reads a length that [`Self::at`] has set.
    pub fn length(&self, name: &str) -> Option<f64> {
        self.attributes.split_once(&format!(" {name}=\""))?.1.split('"').next()?.parse().ok()
    }

    pub fn class(self, class: &str) -> Self {
        self.with("class", class)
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

    /// Adds our own style sheet or script, without escaping it.
    pub fn code(mut self, code: &'static str) -> Self {
        self.body.push_str(code);
        self
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, attributes, body } = self;
        write!(f, "<{name}{attributes}>")?;
        if EMPTY.contains(name) { Ok(()) } else { write!(f, "{body}</{name}>") }
    }
}
