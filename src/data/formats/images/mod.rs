//! Reads sources of image files. A source is first listed, then scanned; after that only its index is in memory.

mod dataset;
pub mod decode;
mod folders;
mod index;
mod lists;
pub mod pixels;
mod scan;
mod shards;

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

pub use dataset::ImageDataset;
pub use decode::MAX_PIXELS;
pub use folders::walk;
pub use index::ImageIndex;

use super::{Contents, Inputs, ReadContext};
use crate::data::errors::{self, SampleKind};
use crate::data::files::{self, archive};
use crate::data::transform::Image;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, plural};
use crate::spec::{DataFile, ListOptions, Located, PerHead};
use decode::{DecodeError, WideRange};
use index::{ImageEntry, ImageFacts, ImageFlag, ImageListing, ImageLocation};

/// A glance decodes files of about this many bytes, and at most `GLANCE_FILES` of them.
const GLANCE_BYTES: u64 = 4 << 20;
const GLANCE_FILES: u64 = 1000;

pub fn read_folder(
    reader: &ReadContext,
    folder: &Located<DataFile>,
    labels: Option<&PerHead<Located<DataFile>>>,
    options: &ListOptions,
) -> Result<Contents> {
    let named = reader.obtain(folder)?;
    let folder = match named.is_dir() {
        true => named,
        false => Located::new(archive::unwrapped(&archive::unpacked(&named, reader.observer)?), &named.span),
    };
    let lists = labels.map(|labels| labels.try_map(|_, file| reader.obtain(file))).transpose()?;
    let listing = match lists.or_else(|| lists::find_imagenet_list(&folder).map(PerHead::All)) {
        Some(lists) => lists::list(reader, &folder, &lists, options)?,
        None => folders::list(reader, &folder)?,
    };
    build_index(reader, listing, &folder.span)
}

/// Decodes one image file for a trained model.
pub fn open(path: &Path, pixel_range: Option<[f64; 2]>) -> Result<Image<u8>, DecodeError> {
    let entry = ImageEntry { name: path.into(), extent: None };
    let (decoded, _) = ImageLocation::Folder(Default::default()).decode(&entry, pixel_range)?;
    match decoded.wide.filter(|wide| pixel_range.is_none() && (wide.least < 0.0 || wide.most > wide.white)) {
        Some(WideRange { least, most, white }) => {
            Err(format!("has values from {least} to {most}, but the model's images had 0 to {white}").into())
        }
        None => Ok(decoded.image),
    }
}

pub fn read_shards(
    reader: &ReadContext,
    patterns: &[Located<DataFile>],
    label: &PerHead<Option<String>>,
) -> Result<Contents> {
    let mut shards = Vec::new();
    for pattern in patterns {
        shards.extend(files::obtain_all(pattern, reader.observer)?);
    }
    build_index(reader, shards::list(reader, &shards, label)?, &patterns[0].span)
}

/// Indexes a few entries from all over, if there are many, and those few are sound and settle the channels.
fn glance(reader: &ReadContext, location: &ImageLocation, entries: &[ImageEntry]) -> Option<ImageIndex> {
    let (_, len) = location.stamp(entries.first().filter(|_| reader.may_glance)?).ok()?;
    let count =
        Some((GLANCE_BYTES / len.max(1)).clamp(4, GLANCE_FILES) as usize).filter(|&count| count < entries.len())?;
    let entries: Vec<_> = (0..count).map(|index| entries[index * entries.len() / count].clone()).collect();
    let pixel_range = reader.options.pixel_range;
    let facts = (reader.pool)().install(|| {
        entries.par_iter().map(|entry| ImageFacts::of(location, entry, pixel_range).ok()).collect::<Option<_>>()
    })?;
    let image_index = ImageIndex { location: location.clone(), entries, facts, pixel_range };
    // Whether transparency is kept, and what range wide values have, depends on all of them.
    let is_special = |facts: &ImageFacts| facts.is(ImageFlag::Transparent) || facts.is(ImageFlag::Wide);
    if image_index.facts.iter().any(is_special) {
        return None;
    }
    // One image in colour among the others would give them all three channels.
    (reader.options.shape.is_some() || image_index.facts.iter().any(|facts| facts.is(ImageFlag::Colored)))
        .then_some(image_index)
}

fn build_index(reader: &ReadContext, listing: ImageListing, span: &Span) -> Result<Contents> {
    let ImageListing { location, mut entries, mut labels, mut errors, others, purpose, mut list } = listing;
    let image_index = glance(reader, &location, &entries).filter(|_| errors.is_empty()).unwrap_or_else(|| {
        let (facts, unreadable) = scan::scan(reader, &location, &entries, purpose);
        errors.extend(unreadable.iter().map(|(index, reason)| format!("{} {reason}", location.name(&entries[*index]))));
        if !unreadable.is_empty() {
            let kept: Vec<_> = (0..entries.len())
                .filter(|index| unreadable.binary_search_by_key(index, |(at, _)| *at).is_err())
                .collect();
            entries = kept.iter().map(|&index| entries[index].clone()).collect();
            labels = labels.map(|_, written| written.only(&kept));
            if let Some(list) = &mut list {
                list.keep_rows(&Vec::from_iter((0..list.len()).map(|row| kept.binary_search(&row).is_ok())));
            }
        }
        ImageIndex { location, entries, facts, pixel_range: reader.options.pixel_range }
    });

    let (count, skip) = (labels.first().len(), reader.options.skip);
    let mut remarks = Vec::from_iter(errors::report_unreadable(&errors, SampleKind::Image, count, skip, span)?);

    let mut remark = |severity, names: &[String], message: &str| {
        let at_least = if image_index.len() < count && severity == Severity::Warning { "at least " } else { "" };
        let message = format!("{message}: {at_least}{}", plural(names.len(), "file"));
        let remark = Diagnostic::new(severity, Code::PassedOver, message).at(span);
        remarks.extend((!names.is_empty()).then(|| errors::with_first_lines(remark, names)));
    };
    remark(Severity::Note, &others, "what is no image is passed over");
    let flawed = image_index.names_with(ImageFlag::Flawed);
    remark(Severity::Warning, &flawed, "a JPEG with flaws is decoded as far as it makes sense");
    Ok(Contents { skipped: errors.len(), inputs: Inputs::Images(Arc::new(image_index)), labels, remarks, list })
}
