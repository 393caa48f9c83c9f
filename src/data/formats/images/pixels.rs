//! Chooses the channels of images, and checks that those and 8 bits keep what the images show.

use super::index::{ImageFlag, ImageIndex};
use crate::data::errors::with_first_lines;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, plural};

/// Transparency is kept if one image in so many has any.
const TRANSPARENT_ONE_IN: usize = 10;
/// Wide values lose their signal in 8 bits if all images together span less of their format's range than the first
/// share, or if most images span less than the second.
const LEAST_SPANS: [f32; 2] = [1.0 / 4.0, 1.0 / 32.0];

/// Infers the channels of training images: grey unless one is in colour, and alpha if enough have transparency.
pub fn channels(image_index: &ImageIndex) -> usize {
    let colours = if image_index.facts.iter().any(|facts| facts.is(ImageFlag::Colored)) { 3 } else { 1 };
    colours + usize::from(TRANSPARENT_ONE_IN * image_index.flagged(ImageFlag::Transparent).count() >= image_index.len())
}

/// Remarks on what becomes of transparency with so many `channels`, which are inferred unless they `are_given`.
pub fn lint_transparency(
    image_index: &ImageIndex,
    channels: usize,
    are_given: bool,
    span: &Span,
) -> Option<Diagnostic> {
    let names = image_index.names_with(ImageFlag::Transparent);
    let files = plural(names.len(), "file");
    let remark = match channels.is_multiple_of(2) {
        _ if names.is_empty() => return None,
        true if are_given => return None,
        true => {
            let message = format!("the transparency of {files} is kept, as the last of {channels} channels");
            Diagnostic::new(Severity::Note, Code::PassedOver, message)
        }
        false => with_first_lines(
            Diagnostic::warning(Code::PassedOver, format!("transparency is dropped, so hidden colours show: {files}")),
            &names,
        )
        .help(format!("a dataset with `shape = [{}, …]` keeps it", channels + 1)),
    };
    Some(remark.at(span))
}

/// Refuses wide values that would be clipped, or that would keep few levels in a source that `is_learned_from`.
pub fn check_range(image_index: &ImageIndex, is_learned_from: bool, span: &Span) -> Result<()> {
    let wide = Vec::from_iter(image_index.flagged(ImageFlag::Wide));
    let (Some(&first), None) = (wide.first(), image_index.pixel_range) else { return Ok(()) };
    let facts = || wide.iter().map(|&index| &image_index.facts[index]);
    let least = facts().map(|facts| facts.range[0]).fold(f32::MAX, f32::min);
    let most = facts().map(|facts| facts.range[1]).fold(f32::MIN, f32::max);
    let white = image_index.facts[first].white;
    let narrow = facts().filter(|facts| facts.range[1] - facts.range[0] < LEAST_SPANS[1] * facts.white).count();
    let is_dim = least < most && (most - least < LEAST_SPANS[0] * white || 2 * narrow > wide.len());
    let fate = if facts().any(|facts| facts.range[0] < 0.0 || facts.range[1] > facts.white) {
        "would be clipped"
    } else if is_dim && is_learned_from {
        "would lose most of what they show"
    } else {
        return Ok(());
    };
    let images = plural(wide.len(), "image");
    let message = format!("{images} with values from {least} to {most} {fate} if 0 to {white} became 256 levels");
    Err(Diagnostic::error(Code::DataAmbiguous, message).at(span).note(format!("the first is {}", image_index.name(first))).help(format!(
        "give the dataset the values that are black and white, as in `pixel_range = ({least}, {})`; an array in `npy` keeps every level",
        if least < most { most } else { least + 1.0 }
    )))
}
