//! The image dataset decodes an image when it is asked for, converts its channels and applies the `transform`. The
//! result is kept in memory or on disk if the dataset's `cache` says so.

use std::sync::{Arc, OnceLock};
use std::{fs, io};

use super::index::{ImageFacts, ImageIndex};
use crate::data::files::cache;
use crate::data::transform::{self, Image, Picture};
use crate::spec::{Cache, Digest, Transform};

/// `cache = auto` keeps a source in memory up to this size, if its images are small or have been made so.
const MAX_CACHED_BYTES: u64 = 256 << 20;
const SMALL_PIXELS: u64 = 96 * 96;
const CHECKSUM_BYTES: usize = 16;

/// An image dataset hands out the images of one source, decoded and transformed.
pub struct ImageDataset {
    image_index: Arc<ImageIndex>,
    channels: usize,
    pub steps: Vec<Transform>,
    kept: ImageCache,
}

enum ImageCache {
    Nowhere,
    Memory(Vec<OnceLock<Box<[u8]>>>),
    /// A sparse file has a place for each image and its checksum. A place that does not hold both is filled anew, so
    /// processes can share the file, and can die while they write it.
    Disk {
        file: fs::File,
        path: std::path::PathBuf,
        offsets: Vec<u64>,
    },
}

impl ImageDataset {
    /// Resolves `cache = auto`, and estimates the bytes of `count` transformed images, which may exceed those indexed.
    pub fn plan(
        image_index: &ImageIndex,
        count: usize,
        channels: usize,
        steps: &[Transform],
        cache: Cache,
    ) -> (Cache, u64) {
        let pixels = |index| size_after(image_index, index, steps).map(|side| side as u64).into_iter().product::<u64>();
        let each = (0..image_index.len()).map(pixels).fold(0, u64::saturating_add) / image_index.len() as u64;
        let bytes = each.saturating_mul((count * channels) as u64);
        let is_worth_it = bytes <= MAX_CACHED_BYTES && (each <= SMALL_PIXELS || !steps.is_empty());
        match cache {
            Cache::Auto if is_worth_it => (Cache::Memory, bytes),
            Cache::Auto => (Cache::None, bytes),
            chosen => (chosen, bytes),
        }
    }

    /// Sets up the cache. `digest` is that of all the other arguments but `cache`. An error is its cause, in words.
    pub fn new(
        image_index: Arc<ImageIndex>,
        channels: usize,
        steps: Vec<Transform>,
        cache: Cache,
        digest: Digest,
    ) -> Result<Self, String> {
        let kept = match Self::plan(&image_index, image_index.len(), channels, &steps, cache) {
            (Cache::Memory, _) => ImageCache::Memory((0..image_index.len()).map(|_| OnceLock::new()).collect()),
            (Cache::Disk, _) => {
                let path = cache::subfolder("decoded")?.join(digest.to_string());
                let file = fs::File::options().read(true).write(true).create(true).truncate(false).open(&path);
                let pixels = |index| size_after(&image_index, index, &steps).iter().product::<usize>();
                let lens = (0..image_index.len()).map(|index| (pixels(index) * channels + CHECKSUM_BYTES) as u64);
                let offsets = lens.scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
                let file = file.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
                ImageCache::Disk { file, path, offsets }
            }
            _ => ImageCache::Nowhere,
        };
        Ok(Self { image_index, channels, steps, kept })
    }

    pub fn size(&self, index: usize) -> [usize; 2] {
        size_after(&self.image_index, index, &self.steps)
    }

    /// Returns an image from the cache, or decodes it. An error is a whole sentence.
    pub fn image(&self, index: usize) -> Result<Image<u8>, String> {
        let [height, width] = self.size(index);
        let values = match &self.kept {
            ImageCache::Nowhere => self.decode(index)?,
            ImageCache::Memory(images) => match images[index].get() {
                Some(values) => values.to_vec(),
                None => self.decode(index).inspect(|values| _ = images[index].set(values[..].into()))?,
            },
            ImageCache::Disk { file, path, offsets } => {
                let len = height * width * self.channels;
                let checksum = |values: &[u8]| blake3::hash(values).as_bytes()[..CHECKSUM_BYTES].to_vec();
                let mut record = vec![0; len + CHECKSUM_BYTES];
                if read_at(file, &mut record, offsets[index]).is_err() || checksum(&record[..len]) != record[len..] {
                    record = self.decode(index)?;
                    record.extend(checksum(&record));
                    write_at(file, &record, offsets[index])
                        .map_err(|error| format!("the cache {} cannot be written: {error}", path.display()))?;
                }
                record.truncate(len);
                record
            }
        };
        Ok(Image { height, width, channels: self.channels, values })
    }

    fn decode(&self, index: usize) -> Result<Vec<u8>, String> {
        let ImageIndex { location, entries, facts, pixel_range } = &*self.image_index;
        let (decoded, stamp) = location
            .decode(&entries[index], *pixel_range)
            .map_err(|reason| format!("{} {reason}", self.image_index.name(index)))?;
        // A file's times also change with its owner or its links, so what counts in the end is its pixels.
        if stamp != facts[index].stamp
            && !ImageFacts::of(location, &entries[index], *pixel_range)
                .is_ok_and(|now| now.digest == facts[index].digest)
        {
            return Err(format!("{} has changed since the run began", self.image_index.name(index)));
        }
        match transform::fixed(Picture::Bytes(decoded.image.with_channels(self.channels)), &self.steps) {
            Picture::Bytes(image) => Ok(image.values),
            Picture::Floats(_) => unreachable!("the fixed steps keep bytes"),
        }
    }
}

fn size_after(image_index: &ImageIndex, index: usize, steps: &[Transform]) -> [usize; 2] {
    transform::size_after(image_index.size(index), steps)
}

#[cfg(unix)]
fn read_at(file: &fs::File, to: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, to, offset)
}

#[cfg(unix)]
fn write_at(file: &fs::File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_at(file: &fs::File, to: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::windows::fs::FileExt::seek_read(file, to, offset).map(drop)
}

#[cfg(windows)]
fn write_at(file: &fs::File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::windows::fs::FileExt::seek_write(file, bytes, offset).map(drop)
}
