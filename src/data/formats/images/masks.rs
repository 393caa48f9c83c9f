//! Reads the masks of a segmentation, and settles which of their values are classes.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::decode::mask::{self, MaskKind, colour};
use super::index::{ImageEntry, ImageIndex, ImageLocation};
use super::pairs::Unusable;
use crate::data::errors::file_error;
use crate::data::files::{NamedFile, cache};
use crate::data::formats::{LabelForm, LabelGrids, ReadContext};
use crate::diagnostic::{Code, Result};
use crate::record::Event;
use crate::spec::{Digest, Task};

const KINDS: [MaskKind; 3] = [MaskKind::Colours, MaskKind::Palette, MaskKind::Numbers];
/// Progress is reported after so many masks.
const CHUNK: usize = 256;
/// Masks with more colours than this have been blended. So have those with more than `FEW_VALUES`, if the least and the
/// greatest value cover `ENDS_SHARE` of them.
const MOST_COLOURS: usize = 256;
const FEW_VALUES: usize = 16;
const ENDS_SHARE: f64 = 0.9;
const COLOUR_BITS: u32 = 0xff_ffff;

/// A decoded mask, as runs of a value and a length.
#[derive(Clone)]
struct Mask {
    stamp: u64,
    kind: MaskKind,
    size: [usize; 2],
    runs: Vec<[u32; 2]>,
}

impl Mask {
    fn read(location: &ImageLocation, entry: &ImageEntry) -> Result<Self, String> {
        let (bytes, stamp) = location.read(entry).map_err(|reason| reason.to_string())?;
        let (image, kind) = mask::decode(&bytes).map_err(|reason| reason.to_string())?;
        let runs = image.values.chunk_by(|a, b| a == b).map(|run| [run[0], run.len() as u32]).collect();
        Ok(Self { stamp, kind, size: image.size(), runs })
    }

    /// Writes pairs for the cache: the stamp, the size, the kind with the number of runs, and the runs.
    fn to_pairs(&self) -> impl Iterator<Item = [u32; 2]> {
        let head =
            [bytemuck::cast(self.stamp), self.size.map(|side| side as u32), [self.kind as u32, self.runs.len() as u32]];
        head.into_iter().chain(self.runs.iter().copied())
    }

    fn take_from(pairs: &mut &[[u32; 2]]) -> Option<Self> {
        let &[stamp, size, [kind, count]] = pairs.split_off(..3)? else { return None };
        let runs = pairs.split_off(..count as usize)?.to_vec();
        Some(Self {
            stamp: bytemuck::cast(stamp),
            kind: *KINDS.get(kind as usize)?,
            size: size.map(|side| side as usize),
            runs,
        })
    }
}

/// Decodes the masks that the cache does not know.
fn decode_all(
    reader: &ReadContext,
    location: &ImageLocation,
    entries: &[ImageEntry],
    key: Digest,
) -> Vec<Result<Mask, String>> {
    let pairs: Vec<[u32; 2]> = bytemuck::pod_collect_to_vec(&cache::recall("masks", key).unwrap_or_default());
    let mut rest = &pairs[..];
    let known: HashMap<_, _> =
        std::iter::from_fn(|| Mask::take_from(&mut rest)).map(|mask| (mask.stamp, mask)).collect();
    let look_up = |entry| known.get(&location.stamp(entry).ok()?.0).cloned();
    let mut all = Vec::new();
    for chunk in entries.chunks(CHUNK) {
        let read = |entry| look_up(entry).map_or_else(|| Mask::read(location, entry), Ok);
        all.extend((reader.pool)().install(|| chunk.par_iter().map(read).collect::<Vec<_>>()));
        let (done, total) = (all.len() as u64, Some(entries.len() as u64));
        (reader.observer)(Event::Working { what: "reading masks", done, total, counts_bytes: false });
    }
    if all.iter().flatten().any(|mask| !known.contains_key(&mask.stamp)) {
        cache::remember(
            "masks",
            key,
            bytemuck::cast_slice(&Vec::from_iter(all.iter().flatten().flat_map(Mask::to_pairs))),
        );
    }
    all
}

/// What a pixel's value means.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum MaskValue {
    Number(u32),
    Colour(u32),
}

impl MaskValue {
    fn name(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Colour(colour) => format!("#{colour:06x}"),
        }
    }
}

fn grey_level(value: u32) -> Option<u32> {
    Some(value & 0xff).filter(|&level| colour([level as u8; 3]) == value & COLOUR_BITS)
}

/// Reads the masks of the `images`, one entry of the `folder` for each. `ignore` is that of the spec.
pub fn read(
    reader: &ReadContext,
    folder: &NamedFile,
    entries: &[ImageEntry],
    images: &ImageIndex,
    ignore: Option<&[String]>,
) -> Result<(LabelForm, Unusable)> {
    let location = ImageLocation::Folder(folder.value.clone());
    let (key, mut masks, mut unusable) = (location.location().then(images.location.location()), Vec::new(), Vec::new());
    for (index, mask) in decode_all(reader, &location, entries, key).into_iter().enumerate() {
        match (mask, images.size(index)) {
            (Ok(Mask { size: [height, width], .. }), own @ [rows, columns]) if [height, width] != own => {
                unusable.push((index, format!("is {height}×{width}, but its image is {rows}×{columns}")))
            }
            (Ok(mask), _) => masks.push(mask),
            (Err(reason), _) => unusable.push((index, reason)),
        }
    }

    // The indices of palettes count only if all masks agree on them. Programs that shrink files number colours anew.
    let values = || masks.iter().flat_map(|mask| mask.runs.iter().map(|&[value, len]| (mask.kind, value, len)));
    let mut palette = [None; 256];
    let has_indices = values().all(|(kind, value, _)| {
        kind == MaskKind::Palette && *palette[value as usize >> 24].get_or_insert(value) == value
    });
    let is_grey = values().all(|(kind, value, _)| kind == MaskKind::Numbers || grey_level(value).is_some());
    let meaning = |kind, value: u32| match kind {
        MaskKind::Numbers => MaskValue::Number(value),
        _ if has_indices => MaskValue::Number(value >> 24),
        _ if is_grey => MaskValue::Number(value & 0xff),
        _ => MaskValue::Colour(value & COLOUR_BITS),
    };
    let is_ignored = |kind, value: u32| {
        let colour = (kind != MaskKind::Numbers).then_some(MaskValue::Colour(value & COLOUR_BITS));
        let level = colour.and(grey_level(value)).filter(|_| !has_indices).map(MaskValue::Number);
        [Some(meaning(kind, value)), colour, level]
            .into_iter()
            .flatten()
            .any(|own| ignore.unwrap_or_default().contains(&own.name()))
    };
    let (mut meanings, mut counts) = (HashMap::new(), BTreeMap::<_, u64>::new());
    for (kind, value, len) in values() {
        let own = meanings
            .entry((kind as u8, value))
            .or_insert_with(|| Some(meaning(kind, value)).filter(|_| !is_ignored(kind, value)));
        own.iter().for_each(|&own| *counts.entry(own).or_default() += u64::from(len));
    }
    check_values(folder, &counts, ignore.is_some(), masks.is_empty())?;

    let (classes, mut grids) = (Vec::from_iter(counts.into_keys()), LabelGrids::default());
    for Mask { kind, size, runs, .. } in &masks {
        let class = |value| {
            meanings[&(*kind as u8, value)].and_then(|own| classes.binary_search(&own).ok()).map(|class| class as u32)
        };
        grids.push(*size, runs.iter().map(|&[value, len]| (class(value), len as usize)));
    }
    let classes = LabelForm::of_texts(classes.into_iter().map(MaskValue::name).collect()).into();
    Ok((LabelForm::Dense { grids: grids.into(), classes, task: Task::Segment }, unusable))
}

/// Refuses values that cannot all be classes. `counts` has the pixels of each.
fn check_values(
    folder: &NamedFile,
    counts: &BTreeMap<MaskValue, u64>,
    sets_ignore: bool,
    is_empty: bool,
) -> Result<()> {
    let refuse = |reason: String, help: &str| Err(file_error(Code::DataAmbiguous, folder, reason).help(help));
    let (values, pixels) =
        (Vec::from_iter(counts.keys().copied()), Vec::from_iter(counts.values().map(|&count| count as f64)));
    let has_colours = matches!(values.last(), Some(MaskValue::Colour(_)));
    let is_two_toned = || pixels[0] + pixels[pixels.len() - 1] > ENDS_SHARE * pixels.iter().sum::<f64>();
    match values[..] {
        [] if !is_empty => {
            refuse("has no pixel that is not ignored".into(), "`ignore` lists the values that have no class")
        }
        [.., MaskValue::Number(last), MaskValue::Number(255)]
            if !sets_ignore && last > 0 && (last as usize) < (2 * values.len()).min(254) =>
        {
            refuse(
                format!("has the values up to {last}, and 255, which may be a class or may mark pixels that have none"),
                "give `masks` the argument `ignore = 255`, or `ignore = []` if it is a class",
            )
        }
        [.., last]
            if (has_colours && values.len() > MOST_COLOURS)
                || (values.len() > FEW_VALUES && last >= MaskValue::Number(254) && is_two_toned()) =>
        {
            refuse(
                format!("has masks with {} values, so their edges have been blended", values.len()),
                "resize masks by the nearest pixel, and save them as PNG",
            )
        }
        _ => Ok(()),
    }
}
