//! Turns a plot into a PDF, with its text as text and its fonts embedded.

use std::sync::Arc;

use svg2pdf::usvg::{self, fontdb};
use svg2pdf::{ConversionOptions, PageOptions};

/// Converts plots. Their font is built in, and the machine's own fonts supply the letters that it lacks.
pub struct PdfConverter(usvg::Options<'static>);

impl PdfConverter {
    pub fn new() -> Self {
        let mut fonts = fontdb::Database::new();
        for font in [dejavu::sans::regular(), dejavu::sans::bold()] {
            fonts.load_font_source(fontdb::Source::Binary(Arc::new(font)));
        }
        fonts.load_system_fonts();
        let style_sheet = Some("text { font-family: 'DejaVu Sans' }".into());
        Self(usvg::Options { fontdb: Arc::new(fonts), style_sheet, ..Default::default() })
    }

    /// Returns the PDF, or else why there can be none.
    pub fn convert(&self, svg: &str) -> Result<Vec<u8>, String> {
        let tree = usvg::Tree::from_str(svg, &self.0).map_err(|error| error.to_string())?;
        if let Some(letter) = missing_letter(tree.root()) {
            return Err(format!("no font of this machine has the letter `{letter}`"));
        }
        // A pixel of the page is a 96th of an inch.
        svg2pdf::to_pdf(&tree, ConversionOptions::default(), PageOptions { dpi: 96.0 })
            .map_err(|error| error.to_string())
    }
}

fn missing_letter(group: &usvg::Group) -> Option<String> {
    group.children().iter().find_map(|node| match node {
        usvg::Node::Group(inner) => missing_letter(inner),
        usvg::Node::Text(text) => {
            let mut glyphs = text.layouted().iter().flat_map(|span| &span.positioned_glyphs);
            glyphs.find(|glyph| glyph.id.0 == 0).map(|glyph| glyph.text.clone())
        }
        _ => None,
    })
}
