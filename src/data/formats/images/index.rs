//! The listing of a source of images, and the index made of it, which is all that is kept of them in memory.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use super::decode::{self, DecodeError, Decoded, MAX_FILE_BYTES};
use crate::data::files;
use crate::data::fingerprints::key_of;
use crate::data::formats::RawLabels;
use crate::data::formats::tables::Table;
use crate::diagnostic::bytes;
use crate::random::Key;
use crate::spec::{Digest, PerHead};

/// An entry names one image file in a folder or a shard.
#[derive(Clone)]
pub struct ImageEntry {
    /// The path is below the folder, or within the shard.
    pub name: Box<Path>,
    /// An image in a shard has the shard's number, and its offset and length in it.
    pub extent: Option<(u32, u64, u64)>,
}

/// The images of a source lie in one folder, or in tar shards.
#[derive(Clone)]
pub enum ImageLocation {
    Folder(PathBuf),
    /// Each shard has its own path, and that of the uncompressed file to read.
    Shards(Vec<[PathBuf; 2]>),
}

impl ImageLocation {
    pub fn name(&self, entry: &ImageEntry) -> String {
        match (self, entry.extent) {
            (ImageLocation::Shards(shards), Some((shard, ..))) => {
                format!("{} in {}", entry.name.display(), shards[shard as usize][0].display())
            }
            _ => self.path(entry).display().to_string(),
        }
    }

    pub fn path(&self, entry: &ImageEntry) -> PathBuf {
        match self {
            ImageLocation::Folder(folder) => folder.join(&entry.name),
            ImageLocation::Shards(shards) => shards[entry.extent.map_or(0, |(shard, ..)| shard as usize)][1].clone(),
        }
    }

    pub fn location(&self) -> Digest {
        match self {
            ImageLocation::Folder(folder) => files::location(folder),
            ImageLocation::Shards(shards) => {
                Digest::of(&shards.iter().map(|[path, _]| files::location(path)).collect::<Vec<_>>())
            }
        }
    }

    /// Returns a stamp that changes when the entry's bytes do, and the number of those bytes.
    pub fn stamp(&self, entry: &ImageEntry) -> io::Result<(u64, u64)> {
        fs::metadata(self.path(entry)).map(|metadata| stamp(entry, &metadata))
    }

    /// Reads and decodes an entry, and also returns its stamp.
    pub fn decode(&self, entry: &ImageEntry, pixel_range: Option<[f64; 2]>) -> Result<(Decoded, u64), DecodeError> {
        let (bytes, stamp) = self.read(entry)?;
        Ok((decode::decode(&bytes, pixel_range)?, stamp))
    }

    /// Returns an entry's bytes and its stamp.
    pub fn read(&self, entry: &ImageEntry) -> Result<(Vec<u8>, u64), DecodeError> {
        let read = || {
            let mut file = fs::File::open(self.path(entry))?;
            let (stamp, len) = stamp(entry, &file.metadata()?);
            if len > MAX_FILE_BYTES {
                return Err(io::Error::other(format!("an image file may have {} at most", bytes(MAX_FILE_BYTES))));
            }
            entry.extent.map(|(_, offset, _)| file.seek(SeekFrom::Start(offset))).transpose()?;
            let mut bytes = Vec::with_capacity(len as usize);
            file.take(len).read_to_end(&mut bytes).map(|_| (bytes, stamp))
        };
        read().map_err(DecodeError::Io)
    }
}

fn stamp(entry: &ImageEntry, metadata: &fs::Metadata) -> (u64, u64) {
    let (_, offset, len) = entry.extent.unwrap_or((0, 0, metadata.len()));
    (Key::new(files::stamp(metadata), &entry.name.to_string_lossy()).bits(offset), len)
}

/// A listing has the image files of a source and their labels, before any file is opened.
pub struct ImageListing {
    pub location: ImageLocation,
    pub entries: Vec<ImageEntry>,
    pub labels: PerHead<RawLabels>,
    /// These say what is wrong with each sample that has no entry.
    pub errors: Vec<String>,
    /// These files are no samples.
    pub others: Vec<String>,
    /// This tells the listing from others of the same location.
    pub purpose: Option<Digest>,
    /// A table that lists the images has a row for each entry.
    pub list: Option<Box<Table>>,
}

impl ImageListing {
    pub fn new(location: ImageLocation, entries: Vec<ImageEntry>, labels: PerHead<RawLabels>) -> Self {
        Self { location, entries, labels, errors: Vec::new(), others: Vec::new(), purpose: None, list: None }
    }

    /// Drops the entries at these indices, which are sorted, and adds why to the errors.
    pub fn drop_unreadable(&mut self, unreadable: &[(usize, impl std::fmt::Display)]) {
        if unreadable.is_empty() {
            return;
        }
        let (location, entries) = (&self.location, &self.entries);
        self.errors
            .extend(unreadable.iter().map(|(index, reason)| format!("{} {reason}", location.name(&entries[*index]))));
        let is_kept = |index: &usize| unreadable.binary_search_by_key(index, |(at, _)| *at).is_err();
        let kept = Vec::from_iter((0..entries.len()).filter(is_kept));
        self.entries = kept.iter().map(|&index| entries[index].clone()).collect();
        self.labels = self.labels.map(|_, written| written.only(&kept));
        self.list.iter_mut().for_each(|list| list.select_rows(&kept));
    }
}

/// An image index has an entry and facts for each image. After a glance, it has only the few that were looked at.
pub struct ImageIndex {
    pub location: ImageLocation,
    pub entries: Vec<ImageEntry>,
    pub facts: Vec<ImageFacts>,
    pub pixel_range: Option<[f64; 2]>,
}

impl ImageIndex {
    /// Keeps the images at these indices.
    pub fn only(&self, kept: &[usize]) -> Self {
        let (entries, facts) = kept.iter().map(|&index| (self.entries[index].clone(), self.facts[index])).unzip();
        Self { location: self.location.clone(), entries, facts, pixel_range: self.pixel_range }
    }

    pub fn size(&self, index: usize) -> [usize; 2] {
        self.facts[index].size.map(|side| side as usize)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn name(&self, index: usize) -> String {
        self.location.name(&self.entries[index])
    }

    pub fn flagged(&self, flag: ImageFlag) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(move |&index| self.facts[index].is(flag))
    }

    pub fn names_with(&self, flag: ImageFlag) -> Vec<String> {
        self.flagged(flag).map(|index| self.name(index)).collect()
    }

    /// Hashes the pixels, so the digest is the same however the files are named, packed or losslessly encoded.
    pub fn digest(&self) -> Digest {
        let part = |facts: &[ImageFacts]| {
            Digest::of_bytes(facts.iter().map(|facts| facts.digest).collect::<Vec<_>>().as_flattened())
        };
        Digest::of(&self.facts.chunks(4096).map(part).collect::<Vec<_>>())
    }

    /// Picks the first image, and those that are the most extreme in any way that a transform can tell.
    pub fn extremes(&self) -> Vec<usize> {
        let measures: [fn(f64, f64) -> f64; 7] =
            [|h, _| h, |_, w| w, |h, _| -h, |_, w| -w, |h, w| h / w, |h, w| w / h, f64::max];
        let least = |measure: fn(f64, f64) -> f64| {
            let of = |index: &usize| measure(self.facts[*index].size[0].into(), self.facts[*index].size[1].into());
            (0..self.len()).min_by(|a, b| of(a).total_cmp(&of(b)))
        };
        [0].into_iter().chain(measures.into_iter().filter_map(least)).collect()
    }
}

/// These facts are what decoding an image once has shown. They are cached on disk as plain bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ImageFacts {
    pub stamp: u64,
    pub digest: [u8; 16],
    /// An array with the same pixels has the same fingerprint.
    pub fingerprint: u64,
    pub size: [u32; 2],
    /// An image that is [`ImageFlag::Wide`] has its least and greatest value here, and its format's white in `white`.
    pub range: [f32; 2],
    pub white: f32,
    flags: u32,
}

/// A flag is a property of an image that affects its source's channels or warnings.
#[derive(Clone, Copy)]
pub enum ImageFlag {
    Colored = 1,
    Transparent = 2,
    Flawed = 4,
    /// Its values are finer than 8 bits can hold.
    Wide = 8,
}

impl ImageFacts {
    pub fn is(&self, flag: ImageFlag) -> bool {
        self.flags & flag as u32 != 0
    }

    pub fn of(
        location: &ImageLocation,
        entry: &ImageEntry,
        pixel_range: Option<[f64; 2]>,
    ) -> Result<Self, DecodeError> {
        let (decoded, stamp) = location.decode(entry, pixel_range)?;
        let (size, image) = (decoded.image.size().map(|side| side as u32), decoded.image);
        let pixels = || image.values.chunks_exact(image.channels);
        let is_colored = image.channels >= 3 && pixels().any(|pixel| pixel[0] != pixel[1] || pixel[0] != pixel[2]);
        let is_transparent =
            image.channels.is_multiple_of(2) && pixels().any(|pixel| pixel[pixel.len() - 1] != u8::MAX);
        let flags = [
            (is_colored, ImageFlag::Colored),
            (is_transparent, ImageFlag::Transparent),
            (decoded.is_flawed, ImageFlag::Flawed),
            (decoded.wide.is_some(), ImageFlag::Wide),
        ];
        let flags = flags.into_iter().filter(|(is, _)| *is).map(|(_, flag)| flag as u32).sum();

        let plainest = image.with_channels(if is_colored { 3 } else { 1 } + usize::from(is_transparent));
        let (mut hasher, mut digest) = (blake3::Hasher::new(), [0; 16]);
        hasher.update(bytemuck::cast_slice(&size)).update(&plainest.values).finalize_xof().fill(&mut digest);
        let (range, white) = decoded.wide.map_or(([0.0; 2], 0.0), |wide| ([wide.least, wide.most], wide.white));
        Ok(Self { stamp, digest, fingerprint: key_of(&plainest.values), size, range, white, flags })
    }
}
