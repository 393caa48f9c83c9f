//! Matches each image with its mask or its target by name, and reads targets that are images.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::folders::{self, Medium};
use super::index::{ImageEntry, ImageFlag, ImageIndex, ImageListing, ImageLocation};
use super::{ImageDataset, pixels, scan};
use crate::data::errors::{file_error, malformed, quoted, with_first_lines};
use crate::data::files::{self, NamedFile};
use crate::data::formats::tables::clean;
use crate::data::formats::{LabelForm, RawLabels, ReadContext, TargetImages};
use crate::data::transform::Picture;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::spec::{Cache, Digest, PerHead};

/// The indices of the files that cannot be used, in order, each with the reason.
pub type Unusable = Vec<(usize, String)>;

/// What is written before and after the part of a name that an image shares with its partner.
type Affixes = (String, String);

/// A file is known by its stem, or where stems repeat, by its folder too.
fn names(files: &[Box<Path>], with_folders: bool) -> Vec<(String, String)> {
    let text = |part: Option<&std::ffi::OsStr>| clean(&part.unwrap_or_default().to_string_lossy()).to_lowercase();
    let name =
        |file: &Path| (text(file.parent().filter(|_| with_folders).map(Path::as_os_str)), text(file.file_stem()));
    files.iter().map(|file| name(file)).collect()
}

/// Yields the places where a stem may be cut, which are not within a number.
fn cuts(stem: &str) -> impl DoubleEndedIterator<Item = usize> {
    let is_digit = |at: usize| stem.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    (0..=stem.len()).filter(move |&at| stem.is_char_boundary(at) && !(at > 0 && is_digit(at - 1) && is_digit(at)))
}

/// Finds the affixes that all `names` have.
fn shared_affixes(names: &[(String, String)]) -> Affixes {
    let (first, stems) = (&names[0].1, || names.iter().map(|(_, stem)| stem));
    let starts = |&at: &usize| stems().all(|stem| stem.starts_with(&first[..at]) && cuts(stem).any(|own| own == at));
    let start = cuts(first).rev().find(starts).unwrap_or(0);
    let ends = |&at: &usize| {
        let len = first.len() - at;
        stems().all(|stem| {
            stem.len() >= start + len && stem.ends_with(&first[at..]) && cuts(stem).any(|own| own == stem.len() - len)
        })
    };
    (first[..start].into(), first[cuts(first).find(ends).unwrap_or(first.len())..].into())
}

/// Lists the ways in which partners may be named, each as the affixes of the images and those of the partners.
fn namings(images: &[(String, String)], others: &[(String, String)]) -> Vec<[Affixes; 2]> {
    let mut all = Vec::new();
    for (shorter, longer, is_swapped) in [(images, others, false), (others, images, true)] {
        let known =
            std::collections::HashSet::<_>::from_iter(shorter.iter().map(|(folder, stem)| (&**folder, &**stem)));
        let mut votes = HashMap::<_, usize>::new();
        for (folder, stem) in longer {
            for (before, after) in
                cuts(stem).map(|at| stem.split_at(at)).filter(|(before, after)| !before.is_empty() && !after.is_empty())
            {
                for (rest, affixes) in [(before, ("", after)), (after, (before, ""))] {
                    *votes.entry(affixes).or_default() += usize::from(known.contains(&(folder, rest)));
                }
            }
        }
        let most = votes.values().copied().max().unwrap_or(0).max(1);
        let mut best =
            Vec::from_iter(votes.into_iter().filter(|&(_, count)| count == most).map(|(affixes, _)| affixes));
        best.sort_unstable();
        for (prefix, suffix) in best.into_iter().take(2) {
            let own = (prefix.into(), suffix.into());
            all.push(if is_swapped { [own, Affixes::default()] } else { [Affixes::default(), own] });
        }
    }
    all
}

/// Finds each image's partner under one naming.
fn partners(
    images: &[(String, String)],
    others: &[(String, String)],
    [ours, theirs]: &[Affixes; 2],
) -> Vec<Option<usize>> {
    fn bare<'n>((folder, stem): &'n (String, String), (prefix, suffix): &Affixes) -> Option<(&'n str, &'n str)> {
        Some((folder, stem.strip_prefix(prefix)?.strip_suffix(suffix)?))
    }
    let known: HashMap<_, _> =
        others.iter().zip(0..).filter_map(|(name, index)| Some((bare(name, theirs)?, index))).collect();
    images.iter().map(|name| known.get(&bare(name, ours)?).copied()).collect()
}

fn first_repeat(names: &[(String, String)]) -> Option<[usize; 2]> {
    let mut seen = HashMap::new();
    names.iter().enumerate().find_map(|(index, name)| Some([seen.insert(name, index)?, index]))
}

/// Lists the images that have a partner, with the index of that as their label. Also returns the partners, and a note
/// on those that no image has. `noun` is what a partner is called.
pub fn list(
    images: &NamedFile,
    others: &NamedFile,
    noun: &str,
) -> Result<(ImageListing, Vec<ImageEntry>, Option<Diagnostic>)> {
    let ([ours, theirs], is_one_folder) = (
        [folders::walk(images, Medium::Image)?, folders::walk(others, Medium::Image)?],
        files::location(images) == files::location(others),
    );
    let sides = [(images, &ours.images), (others, &theirs.images)];
    let with_folders = sides.iter().any(|(_, files)| first_repeat(&names(files, false)).is_some());
    let [own_names, their_names] = sides.map(|(_, files)| names(files, with_folders));
    for ((folder, files), names) in sides.into_iter().zip([&own_names, &their_names]) {
        if files.is_empty() {
            return Err(malformed(folder, "has no images"));
        } else if let Some(twins) = first_repeat(names) {
            let [first, second] = twins.map(|index| files[index].display());
            return Err(malformed(
                folder,
                format!("has {first} and {second}, so their name does not say which is meant"),
            ));
        }
    }

    let mut ways = namings(&own_names, &their_names);
    if is_one_folder {
        ways.retain(|[ours, _]| *ours == Affixes::default());
    } else {
        ways.insert(0, Default::default());
        ways.extend((own_names.len() > 1).then(|| [shared_affixes(&own_names), shared_affixes(&their_names)]));
    }
    let found = Vec::from_iter(ways.iter().map(|way| partners(&own_names, &their_names, way)));
    let count = |partners: &[Option<usize>]| partners.iter().flatten().count();
    let most = found.iter().map(|own| count(own)).max().unwrap_or(0);
    let mut best = found.iter().filter(|own| most > 0 && count(own) == most);
    let Some(chosen) = best.next() else {
        let [image, other] = sides.map(|(_, files)| quoted(&files[0].to_string_lossy()));
        return Err(malformed(others, format!("has no {noun} with the name of an image in {}", images.display()))
            .note(format!("the first image is {image}, and the first {noun} is {other}"))
            .help("the names may differ in their ending, and in a prefix or a suffix such as `_mask`"));
    };
    if let Some((image, [Some(one), Some(other)])) = best.find_map(|other| {
        (0..other.len())
            .map(|image| (image, [chosen[image], other[image]]))
            .find(|(_, [a, b])| a.zip(*b).is_some_and(|(a, b)| a != b))
    }) {
        let (image, [one, other]) =
            (ours.images[image].display(), [one, other].map(|index| theirs.images[index].display()));
        let message = format!("both {one} and {other} in {} could be the {noun} of {image}", others.display());
        return Err(Diagnostic::error(Code::DataAmbiguous, message)
            .at(&others.span)
            .help(format!("keep one kind of {noun} in a folder of its own")));
    }

    let mut is_used = vec![false; their_names.len()];
    chosen.iter().flatten().for_each(|&index| is_used[index] = true);
    let entry = |name: &Path| ImageEntry { name: name.into(), extent: None };
    let (mut entries, mut ids, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (index, image) in ours.images.iter().enumerate().filter(|&(index, _)| !(is_one_folder && is_used[index])) {
        match chosen[index] {
            Some(partner) => {
                entries.push(entry(image));
                ids.push(partner as u32);
            }
            None => errors.push(format!("{} has no {noun} in {}", images.join(image).display(), others.display())),
        }
    }
    let unused = theirs.images.iter().zip(is_used).filter(|(_, is_used)| !is_used && !is_one_folder);
    let unused = Vec::from_iter(unused.map(|(name, _)| others.join(name).display().to_string()));
    let note = (!unused.is_empty()).then(|| {
        let message = format!("a {noun} without an image is passed over: {}", plural(unused.len(), "file"));
        with_first_lines(Diagnostic::new(Severity::Note, Code::PassedOver, message).at(&others.span), &unused)
    });
    let labels = PerHead::All(RawLabels::at_indices(LabelForm::numbered(ids), others.display(), &others.span));
    let listing = ImageListing::new(ImageLocation::Folder(images.value.clone()), entries, labels);
    let passed_over = ours.others.iter().map(|other| images.join(other).display().to_string()).collect();
    let listing = ImageListing { errors, others: passed_over, purpose: Some(files::location(others)), ..listing };
    Ok((listing, theirs.images.iter().map(|name| entry(name)).collect(), note))
}

/// Reads the targets of the `images`, one entry of the `folder` for each.
pub fn read_targets(
    reader: &ReadContext,
    folder: &NamedFile,
    entries: &[ImageEntry],
    images: &ImageIndex,
) -> Result<(LabelForm, Unusable)> {
    let location = ImageLocation::Folder(folder.value.clone());
    let (facts, unreadable) = scan::scan(reader, &location, entries, Some(images.location.location()));
    let mut unusable = Vec::from_iter(unreadable.into_iter().map(|(index, reason)| (index, reason.to_string())));
    let readable =
        Vec::from_iter((0..entries.len()).filter(|index| unusable.binary_search_by_key(index, |(at, _)| *at).is_err()));
    let entries = readable.iter().map(|&index| entries[index].clone()).collect();
    let all = ImageIndex { location, entries, facts, pixel_range: reader.options.pixel_range };
    let scale_of = |at: usize| TargetImages::scale_between(images.size(readable[at]), all.size(at));
    let scale = (0..all.len()).find_map(scale_of).unwrap_or(1);
    let (kept, misfits): (Vec<_>, Vec<_>) = (0..all.len()).partition(|&at| scale_of(at) == Some(scale));
    unusable.extend(misfits.into_iter().map(|at| {
        let ([height, width], [rows, columns]) = (all.size(at), images.size(readable[at]).map(|side| side * scale));
        (readable[at], format!("is {height}×{width}, but the size of its image calls for {rows}×{columns}"))
    }));
    unusable.sort_by_key(|&(index, _)| index);
    if kept.is_empty() {
        return Ok((LabelForm::numbered(Vec::new()), unusable));
    }
    let targets = Arc::new(all.only(&kept));
    let is_wide = |index: &ImageIndex| index.flagged(ImageFlag::Wide).next().is_some();
    let as_arrays = "save both as arrays, and write `npy(\"inputs.npy\", labels = npy(\"targets.npy\"))`";
    if is_wide(&targets) == is_wide(images) {
        pixels::check_range(&targets, true, &folder.span)?;
    } else if reader.options.pixel_range.is_some() {
        let reason = "has images of another bit depth than the inputs, so one `pixel_range` cannot suit both";
        return Err(file_error(Code::DataMismatch, folder, reason).help(as_arrays));
    } else {
        pixels::check_range(&targets, true, &folder.span).map_err(|error| error.help(as_arrays))?;
    }
    let channels = pixels::channels(&targets);
    let digest = Digest::of(&(targets.digest(), channels));
    let dataset = ImageDataset::new(targets, channels, Vec::new(), Cache::Auto, digest).expect("memory can be written");
    let read = Arc::new(move |sample| dataset.image(sample).map(Picture::Bytes));
    Ok((
        LabelForm::Images(TargetImages { read, len: kept.len(), channels, scale, range: [0.0, 1.0], digest }),
        unusable,
    ))
}
