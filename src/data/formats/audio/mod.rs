//! Reads a folder of sound files. Each is decoded once, and its sample is then mapped from the cache.

mod decode;
mod log_mel;
mod resample;

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::images::{self, Medium};
use super::{Array, ArrayElement, Contents, MappedValues, ReadContext};
use crate::data::errors::{self, SampleKind};
use crate::data::files::cache;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::Event;
use crate::spec::{Clip, DataFile, Digest, ListOptions, Located, PerHead};
use log_mel::MelFilters;

const KIND: &str = "sounds";
/// This goes up when a change to decoding, resampling or the spectrogram changes any value.
const VERSION: u32 = 1;
/// So many files are decoded at once, or fewer if their samples have more than `VALUES_AT_ONCE` values.
const FILES_AT_ONCE: usize = 256;
const VALUES_AT_ONCE: usize = 1 << 24;
/// A glance decodes a source with no more files than this.
const GLANCE_FILES: usize = 100;

/// Makes samples of sound files.
pub struct ClipReader {
    clip: Clip,
    filters: Option<MelFilters>,
}

impl ClipReader {
    pub fn new(clip: Clip) -> Self {
        Self { clip, filters: clip.log_mel.map(|log_mel| MelFilters::new(log_mel, clip.rate)) }
    }

    /// Returns a file's sample, and whether the sound has been cut. An error follows the file's name.
    pub fn read(&self, path: &Path) -> Result<(Vec<f32>, bool), String> {
        let Clip { rate, samples, .. } = self.clip;
        // What follows the end has a share in the last samples, and shows that there is more.
        let (sound, own_rate) = decode::decode(path, samples as f64 / rate as f64 + resample::REACH_IN_SECONDS)?;
        let is_cut = (sound.len() as u64 * rate as u64).div_ceil(own_rate as u64) > samples as u64;
        let mut wave = resample::resample(&sound, own_rate, rate, samples);
        wave.resize(samples, 0.0);
        Ok((self.filters.as_ref().map(|filters| filters.apply(&wave)).unwrap_or(wave), is_cut))
    }
}

/// What decoding all files of a source has shown.
#[derive(Default, Serialize, Deserialize)]
struct Decoding {
    unreadable: Vec<(usize, String)>,
    cut: usize,
}

fn decode_all(
    reader: &ReadContext,
    paths: &[PathBuf],
    clip: Clip,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Decoding> {
    let (clip_reader, mut decoding, mut done) = (ClipReader::new(clip), Decoding::default(), 0);
    for chunk in paths.chunks((VALUES_AT_ONCE / clip.shape().elements()).clamp(1, FILES_AT_ONCE)) {
        for sample in
            (reader.pool)().install(|| chunk.par_iter().map(|path| clip_reader.read(path)).collect::<Vec<_>>())
        {
            match sample {
                Ok((values, is_cut)) => {
                    decoding.cut += usize::from(is_cut);
                    write(bytemuck::cast_slice(&values))?
                }
                Err(reason) => decoding.unreadable.push((done, reason)),
            }
            done += 1;
        }
        let total = Some(paths.len() as u64);
        (reader.observer)(Event::Working { what: "reading sounds", done: done as u64, total, counts_bytes: false });
    }
    Ok(decoding)
}

pub fn read(
    reader: &ReadContext,
    folder: &Located<DataFile>,
    labels: Option<&PerHead<Located<DataFile>>>,
    options: &ListOptions,
    clip: Clip,
) -> Result<Contents> {
    let (mut listing, span) = (images::list(reader, folder, labels, options, Medium::Sound)?, &folder.span);
    let paths = Vec::from_iter(listing.entries.iter().map(|entry| listing.location.path(entry)));
    let stamps = Vec::from_iter(listing.entries.iter().map(|entry| listing.location.stamp(entry).ok()));
    let key = Digest::of_json(&(VERSION, listing.location.location(), stamps, format!("{clip:?}")));
    let decoded = match cache::find_mapped::<Decoding>(KIND, key) {
        None if reader.may_glance && paths.len() > GLANCE_FILES => None,
        None => Some(cache::mapped(KIND, key, |write| decode_all(reader, &paths, clip, write))?),
        known => known,
    };
    let is_provisional = decoded.is_none();
    let (array, Decoding { unreadable, cut }) = match decoded {
        Some((map, decoding)) => {
            (Array::mapped(MappedValues::new(map, 0, ArrayElement::FLOAT, clip.shape(), key), |_| Ok(())), decoding)
        }
        None => (Array::later(clip.shape(), false, || unreachable!("a glance reads no values")), Decoding::default()),
    };
    listing.drop_unreadable(&unreadable);

    let count = listing.entries.len();
    let mut remarks = Vec::from_iter(errors::report_unreadable(
        &listing.errors,
        SampleKind::Sound,
        count,
        reader.options.skip,
        span,
    )?);
    let note = |message: String| Diagnostic::new(Severity::Note, Code::PassedOver, message).at(span);
    remarks.extend((cut > 0).then(|| {
        let seconds = clip.samples as f64 / clip.rate as f64;
        note(format!("{cut} of {} lose what follows their first {seconds} s", plural(count, "sound")))
    }));
    remarks.extend((!listing.others.is_empty()).then(|| {
        errors::with_first_lines(
            note(format!("what is no sound is passed over: {}", plural(listing.others.len(), "file"))),
            &listing.others,
        )
    }));
    let (files, skipped) = (listing.entries.into_iter().map(|entry| entry.name).collect(), listing.errors.len());
    let mut contents =
        Contents { skipped, remarks, files, is_provisional, ..Contents::of_array(array, listing.labels) };
    contents.list = listing.list;
    Ok(contents)
}
