//! Reads sources of image files. A source is first listed, then scanned; after that only its index is in memory.

mod dataset;
pub mod decode;
mod folders;
mod index;
mod lists;
mod masks;
mod pairs;
pub mod pictures;
pub mod pixels;
mod scan;
mod shards;

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rayon::prelude::*;

pub use dataset::ImageDataset;
pub use decode::MAX_PIXELS;
pub use folders::{Medium, walk};
pub use index::ImageIndex;

use super::tables::EmbeddedImages;
use super::{Contents, Inputs, RawLabels, ReadContext};
use crate::data::errors::{self, SampleKind};
use crate::data::files::{self, NamedFile, archive};
use crate::data::transform::Image;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, plural};
use crate::spec::{DataFile, ListOptions, Located, PairedFiles, PerHead};
use decode::{DecodeError, WideRange};
use index::{ImageEntry, ImageFacts, ImageFlag, ImageListing, ImageLocation};

/// A glance decodes files of about this many bytes, and at most `GLANCE_FILES` of them.
const GLANCE_BYTES: u64 = 4 << 20;
const GLANCE_FILES: u64 = 1000;

/// Obtains a folder, which may be packed in an archive.
pub fn obtain_folder(reader: &ReadContext, folder: &Located<DataFile>) -> Result<NamedFile> {
    let named = reader.obtain(folder)?;
    Ok(match named.is_dir() {
        true => named,
        false => Located::new(archive::unwrapped(&archive::unpacked(&named, reader.observer)?), &named.span),
    })
}

/// Lists the files of a folder with their labels, which are in a table or are the names of its subfolders.
pub fn list(
    reader: &ReadContext,
    folder: &Located<DataFile>,
    labels: Option<&PerHead<Located<DataFile>>>,
    options: &ListOptions,
    medium: Medium,
) -> Result<ImageListing> {
    let folder = obtain_folder(reader, folder)?;
    let lists = labels.map(|labels| labels.try_map(|_, file| reader.obtain(file))).transpose()?;
    match lists.or_else(|| lists::find_imagenet_list(&folder).map(PerHead::All)) {
        Some(lists) => lists::list(reader, &folder, &lists, options, medium),
        None => folders::list(reader, &folder, medium),
    }
}

pub fn read_folder(
    reader: &ReadContext,
    folder: &Located<DataFile>,
    labels: Option<&PerHead<Located<DataFile>>>,
    options: &ListOptions,
) -> Result<Contents> {
    match options.paired.as_ref().zip(labels) {
        Some((paired, labels)) => read_pairs(reader, [folder, labels.first()], paired),
        None => build_index(reader, list(reader, folder, labels, options, Medium::Image)?, &folder.span),
    }
}

/// Reads images whose labels are the files of a second folder.
fn read_pairs(reader: &ReadContext, folders: [&Located<DataFile>; 2], paired: &PairedFiles) -> Result<Contents> {
    let [images, targets] = [obtain_folder(reader, folders[0])?, obtain_folder(reader, folders[1])?];
    let noun = if let PairedFiles::Masks { .. } = paired { "mask" } else { "target" };
    let (mut listing, others, passed_over) = pairs::list(&images, &targets, noun)?;
    // Each image has the index of its partner as its label, until that has been read.
    let partners = |listing: &ImageListing| {
        let labels = listing.labels.first();
        Vec::from_iter((0..labels.len()).filter_map(|sample| Some(others[labels.number(sample)? as usize].clone())))
    };
    let image_index = scanned(reader, &mut listing);
    let (theirs, entries) = (ImageLocation::Folder(targets.value.clone()), partners(&listing));
    let (form, unreadable) = match paired {
        PairedFiles::Masks { ignore } => masks::read(reader, &targets, &entries, &image_index, ignore.as_deref())?,
        PairedFiles::Images => pairs::read_targets(reader, &targets, &entries, &image_index)?,
    };
    listing
        .errors
        .extend(unreadable.iter().map(|(index, reason)| format!("{} {reason}", theirs.name(&entries[*index]))));
    let kept = Vec::from_iter(
        (0..entries.len()).filter(|index| unreadable.binary_search_by_key(index, |(at, _)| *at).is_err()),
    );
    let image_index = image_index.only(&kept);
    let place = Rc::new(move |sample: usize| theirs.name(&entries[kept[sample]]));
    listing.labels = PerHead::All(RawLabels { form, span: targets.span.clone(), place });
    let mut contents = contents_of(reader, listing, image_index, &images.span)?;
    contents.remarks.extend(passed_over);
    Ok(contents)
}

/// Makes a source of images of a table whose column of this `name` holds their files.
pub fn read_embedded(
    reader: &ReadContext,
    source: &Located<DataFile>,
    contents: Contents,
    name: &str,
) -> Result<Contents> {
    let Contents { inputs: Inputs::Table(table), labels, skipped, remarks, .. } = contents else { return Ok(contents) };
    let EmbeddedImages { path, extents } = EmbeddedImages::unpack(reader, source, name)?;
    let entry = |&row: &usize| {
        let (offset, len) = extents.get(row - 1).copied().unwrap_or_default();
        ImageEntry { name: Path::new(&format!("row {row}")).into(), extent: Some((0, offset, len)) }
    };
    let location = ImageLocation::Shards(vec![[table.file.value.clone(), path]]);
    let listing = ImageListing::new(location, table.lines.iter().map(entry).collect(), labels);
    let mut contents = build_index(reader, ImageListing { list: Some(table), ..listing }, &source.span)?;
    contents.skipped += skipped;
    contents.remarks.extend(remarks);
    Ok(contents)
}

/// Decodes one image for a trained model. With an `extent`, it is at that offset of the file, and of that length.
pub fn open(path: &Path, extent: Option<(u64, u64)>, pixel_range: Option<[f64; 2]>) -> Result<Image<u8>, DecodeError> {
    let entry = ImageEntry { name: path.into(), extent: extent.map(|(offset, len)| (0, offset, len)) };
    let location = match extent {
        Some(_) => ImageLocation::Shards(vec![[path.into(), path.into()]]),
        None => ImageLocation::Folder(Default::default()),
    };
    let (decoded, _) = location.decode(&entry, pixel_range)?;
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

fn build_index(reader: &ReadContext, mut listing: ImageListing, span: &Span) -> Result<Contents> {
    let glanced = glance(reader, &listing.location, &listing.entries).filter(|_| listing.errors.is_empty());
    let image_index = glanced.unwrap_or_else(|| scanned(reader, &mut listing));
    contents_of(reader, listing, image_index, span)
}

/// Indexes all images of a `listing`, which loses those that cannot be read.
fn scanned(reader: &ReadContext, listing: &mut ImageListing) -> ImageIndex {
    let (facts, unreadable) = scan::scan(reader, &listing.location, &listing.entries, listing.purpose);
    listing.drop_unreadable(&unreadable);
    let (location, entries) = (listing.location.clone(), std::mem::take(&mut listing.entries));
    ImageIndex { location, entries, facts, pixel_range: reader.options.pixel_range }
}

fn contents_of(reader: &ReadContext, listing: ImageListing, image_index: ImageIndex, span: &Span) -> Result<Contents> {
    let ImageListing { labels, errors, others, list, .. } = listing;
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
    Ok(Contents {
        skipped: errors.len(),
        remarks,
        list,
        ..Contents::new(Inputs::Images(Arc::new(image_index)), labels)
    })
}
