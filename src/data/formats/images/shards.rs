//! Lists WebDataset shards: tar files in which the members of a sample share their name up to its first dot. They are
//! read where they lie, at each image's offset.

use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use indexmap::IndexMap;

use super::decode;
use super::index::{ImageEntry, ImageListing, ImageLocation};
use crate::data::errors::{malformed, quoted, quoted_list};
use crate::data::files::{self, NamedFile, archive};
use crate::data::formats::tables::clean;
use crate::data::formats::{LabelForm, RawLabels, ReadContext, Strings};
use crate::diagnostic::Result;
use crate::record::Event;
use crate::spec::PerHead;

const ENDINGS: [&str; 4] = ["cls", "class", "label", "cls.txt"];
const KEYS: [&str; 4] = ["label", "cls", "class", "category"];
/// A larger member is not read as a label.
const MOST_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct ShardSample {
    images: Vec<ImageEntry>,
    /// These are the texts of the other members, by their extensions.
    others: IndexMap<String, String>,
}

impl ShardSample {
    fn label(&self, name: Option<&str>) -> Option<String> {
        let (endings, keys) =
            name.map_or((ENDINGS.to_vec(), KEYS.to_vec()), |name| (vec![name.trim_start_matches('.')], vec![name]));
        let in_json = || {
            let json: serde_json::Value = serde_json::from_str(self.others.get("json")?).ok()?;
            keys.iter()
                .find_map(|key| json.get(key))
                .filter(|value| value.is_string() || value.is_number() || value.is_boolean())
                .map(crate::spec::describe_value)
        };
        let label = endings.iter().find_map(|ending| self.others.get(&ending.to_lowercase()).cloned()).or_else(in_json);
        label.map(|label| clean(&label).into_owned()).filter(|label| !label.is_empty())
    }
}

fn samples(path: &Path, shard: u32, wanted: &[String]) -> io::Result<IndexMap<String, ShardSample>> {
    let file = std::fs::File::open(path)?;
    let (len, mut samples) = (file.metadata()?.len(), IndexMap::<String, ShardSample>::new());
    let (mut tar, mut end) = (tar::Archive::new(file), 0);
    for member in tar.entries_with_seek()? {
        let mut member = member?;
        end = member.raw_file_position().saturating_add(member.size());
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let start = name.rfind('/').map_or(0, |slash| slash + 1);
        let is_junk = name.split('/').any(|part| part != "." && part != ".." && files::is_junk(part));
        let Some(dot) = name[start..].find('.').filter(|_| !is_junk && !member.header().entry_type().is_dir()) else {
            continue;
        };
        let (sample, ending) =
            (samples.entry(name[..start + dot].into()).or_default(), name[start + dot + 1..].to_lowercase());
        if decode::is_an_ending(ending.rsplit('.').next().unwrap_or_default()) {
            let extent = Some((shard, member.raw_file_position(), member.size()));
            sample.images.push(ImageEntry { name: Path::new(&name).into(), extent });
        } else {
            let is_read = wanted.contains(&ending) && member.size() <= MOST_BYTES;
            let text = files::read_all(member.by_ref().take(if is_read { MOST_BYTES } else { 0 }))?;
            sample.others.insert(ending, String::from_utf8_lossy(&text).into());
        }
    }
    // A whole archive ends in a block of zeros.
    if end.saturating_add(511) / 512 * 512 >= len { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(samples) }
}

pub fn list(reader: &ReadContext, shards: &[NamedFile], label: &PerHead<Option<String>>) -> Result<ImageListing> {
    let named = label.values().flatten().map(|name| name.trim_start_matches('.').to_lowercase());
    let wanted: Vec<_> = ENDINGS.into_iter().chain(["json"]).map(String::from).chain(named).collect();
    let (mut paths, mut entries, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    let mut texts = vec![Strings::default(); label.values().count()];
    for (number, shard) in (0..).zip(shards) {
        if archive::kind(shard) != Some(archive::ArchiveKind::Tar) {
            return Err(malformed(shard, "is no tar archive"));
        }
        let [_, path] = paths.push_mut([shard.value.clone(), archive::seekable(shard)?]);
        let samples = samples(path, number, &wanted)
            .map_err(|error| malformed(shard, format!("is damaged or cut short: {error}")))?;
        let no_label = |name: &Option<String>| samples.values().all(|sample| sample.label(name.as_deref()).is_none());
        if let Some(name) = label.values().find(|name| reader.options.needs_labels() && no_label(name)) {
            let endings = samples.values().take(1).flat_map(|sample| sample.others.keys());
            return Err(malformed(shard, format!("has no sample with {}", name.as_deref().map_or("a label".into(), |name| format!("{} as a word or a number", quoted(name)))))
                .note(format!("besides an image, its first has {}", quoted_list(endings)))
                .help("name the ending or the JSON key: `tar(…, label = \"txt\")`; an archive with a folder for each class is `images(…)`"));
        }
        for (key, sample) in samples {
            let labels = label
                .values()
                .map(|name| sample.label(name.as_deref()).or((!reader.options.needs_labels()).then(|| "0".into())));
            let reason = match (labels.collect::<Option<Vec<_>>>(), &sample.images[..]) {
                (Some(labels), [image]) => {
                    texts.iter_mut().zip(labels).for_each(|(texts, label)| texts.push(&label));
                    entries.push(image.clone());
                    continue;
                }
                // A member with neither image nor label, such as a README, is no sample.
                (None, []) => continue,
                (None, _) => "no label",
                (_, []) => "no image",
                _ => "several images",
            };
            errors.push(format!("the sample {} in {} has {reason}", quoted(&key), shard.display()));
        }
        let (done, total) = (u64::from(number) + 1, Some(shards.len() as u64));
        (reader.observer)(Event::Working { what: "listing shards", done, total, counts_bytes: false });
    }
    if entries.is_empty() && errors.is_empty() {
        return Err(malformed(&shards[0], "has no images"));
    }

    let starts: Vec<_> = (0..shards.len() as u32)
        .map(|shard| entries.partition_point(|entry| entry.extent < Some((shard, 0, 0))))
        .collect();
    let names: Vec<_> = shards.iter().map(|shard| shard.display().to_string()).collect();
    let place = Rc::new(move |sample: usize| {
        let shard = starts.partition_point(|&start| start <= sample) - 1;
        format!("sample {} of {}", sample - starts[shard] + 1, names[shard])
    });
    let mut texts = texts.into_iter();
    let mut next_form = || LabelForm::of_texts(texts.next().unwrap_or_default());
    let labels = label.map(|_, _| RawLabels { form: next_form(), span: shards[0].span.clone(), place: place.clone() });
    Ok(ImageListing { errors, ..ImageListing::new(ImageLocation::Shards(paths), entries, labels) })
}
