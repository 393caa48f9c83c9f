//! Lists images or sounds that are in a folder for each class, in the order of torchvision's `ImageFolder`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::decode;
use super::index::{ImageEntry, ImageListing, ImageLocation};
use crate::data::errors::{malformed, quoted, quoted_list};
use crate::data::files::{self, NamedFile};
use crate::data::formats::tables::clean;
use crate::data::formats::{LabelForm, RawLabels, ReadContext};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::PerHead;

const SPLITS: [&str; 7] = ["train", "training", "test", "testing", "val", "valid", "validation"];

/// A scan lists the files in a folder, by their paths below it.
#[derive(Default)]
pub struct FolderScan {
    pub images: Vec<Box<Path>>,
    pub others: Vec<PathBuf>,
    /// Only the folders right below it are listed.
    pub folders: Vec<PathBuf>,
}

/// The kind of files that the samples of a folder are.
#[derive(Clone, Copy)]
pub enum Medium {
    Image,
    Sound,
}

impl Medium {
    /// Some of these cannot be decoded, but a user would miss them if they were skipped.
    const SOUNDS: &str = "wav wave flac mp3 ogg oga opus m4a aac aif aiff wma sph au";

    pub fn noun(self) -> &'static str {
        if let Medium::Image = self { "image" } else { "sound" }
    }

    pub fn source(self) -> &'static str {
        if let Medium::Image = self { "images" } else { "audio" }
    }

    pub fn is_an_ending(self, ending: &str) -> bool {
        match self {
            Medium::Image => decode::is_an_ending(ending),
            Medium::Sound => Self::SOUNDS.split(' ').any(|known| known.eq_ignore_ascii_case(ending)),
        }
    }

    fn has(self, root: &Path, name: &Path) -> bool {
        let starts_so = || {
            let start = std::fs::File::open(root.join(name)).and_then(|file| files::read_all(file.take(16)));
            start.is_ok_and(|start| match self {
                Medium::Image => decode::starts_an_image(&start),
                Medium::Sound => {
                    start.get(8..12) == Some(b"WAVE")
                        || [b"fLaC", b"OggS"].iter().any(|magic| start.starts_with(*magic))
                }
            })
        };
        name.extension().is_some_and(|ending| self.is_an_ending(&ending.to_string_lossy())) || starts_so()
    }
}

/// Lists a folder recursively. Its files come before those of the folders in it, and links are followed.
pub fn walk(root: &NamedFile, medium: Medium) -> Result<FolderScan> {
    let (mut found, mut waiting) = (FolderScan::default(), vec![(PathBuf::new(), Vec::new())]);
    while let Some((folder, mut above)) = waiting.pop() {
        let path = root.join(&folder);
        let fail = |error| Diagnostic::io(Code::DataMissing, "read", &path, error).at(&root.span);
        let location = files::location(&path);
        if above.contains(&location) {
            let reason = format!("has the link {}, which leads back to a folder above it", folder.display());
            return Err(malformed(root, reason));
        }
        above.push(location);
        let (mut names, mut folders) = (Vec::new(), Vec::new());
        for entry in std::fs::read_dir(&path).map_err(fail)? {
            let entry = entry.map_err(fail)?;
            let kind = entry.file_type().map_err(fail)?;
            if !files::is_junk(&entry.file_name().to_string_lossy()) {
                let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
                if is_folder { &mut folders } else { &mut names }.push(entry.file_name());
            }
        }
        names.sort_unstable();
        folders.sort_unstable();
        for name in names.into_iter().map(|name| folder.join(name)) {
            if medium.has(root, &name) { found.images.push(name.into()) } else { found.others.push(name) }
        }
        if above.len() == 1 {
            found.folders = folders.iter().map(PathBuf::from).collect();
        }
        waiting.extend(folders.into_iter().rev().map(|name| (folder.join(name), above.clone())));
    }
    Ok(found)
}

pub fn list(reader: &ReadContext, root: &NamedFile, medium: Medium) -> Result<ImageListing> {
    let (noun, source) = (medium.noun(), medium.source());
    let FolderScan { images, others, folders } = walk(root, medium)?;
    let names: Vec<_> = folders.iter().map(|folder| clean(&folder.to_string_lossy()).into_owned()).collect();
    let class_of = |image: &Path| {
        folders.binary_search_by(|folder| folder.as_os_str().cmp(image.iter().next().unwrap_or_default())).ok()
    };
    if images.is_empty() {
        return Err(
            malformed(root, format!("has no {noun}s")).note(format!("it has {}", quoted_list(files::names_in(root))))
        );
    }
    let form = match images.iter().find(|image| class_of(image).is_none()) {
        Some(_) if !reader.options.needs_labels() => LabelForm::numbered(vec![0; images.len()]),
        Some(loose) => {
            return Err(malformed(root, format!("has {}, which is in no class's folder", quoted(&loose.to_string_lossy())))
                .help(format!("put the {noun}s in a folder for each class, or list their labels: `{source}(folder, labels = \"labels.csv\")`")));
        }
        None if names.iter().filter(|name| SPLITS.contains(&&*name.to_lowercase())).count() == names.len().max(2) => {
            let listed = quoted_list(&names);
            let message = format!("the folders in {} look like splits, not like classes: {listed}", root.display());
            let help =
                format!("name each one, as in `train = {source}({:?})`", root.join("train").display().to_string());
            return Err(Diagnostic::error(Code::DataAmbiguous, message).at(&root.span).help(help));
        }
        None => LabelForm::named(images.iter().filter_map(|image| Some(class_of(image)? as u32)).collect(), names),
    };

    let starts: Vec<_> =
        (0..images.len()).filter(|&at| at == 0 || class_of(&images[at]) != class_of(&images[at - 1])).collect();
    let folder_of = |&at: &usize| root.join(images[at].iter().next().unwrap_or_default()).display().to_string();
    let places = Vec::from_iter(starts.iter().map(folder_of));
    let place = Rc::new(move |sample| places[starts.partition_point(|&start| start <= sample) - 1].clone());
    // TinyImageNet has a file of boxes in each class's folder.
    let mut others = Vec::from_iter(others.iter().map(|other| root.join(other).display().to_string()));
    others.retain(|other| !other.ends_with("_boxes.txt"));
    let entries = images.into_iter().map(|name| ImageEntry { name, extent: None }).collect();
    let labels = PerHead::All(RawLabels { form, span: root.span.clone(), place });
    Ok(ImageListing { others, ..ImageListing::new(ImageLocation::Folder(root.value.clone()), entries, labels) })
}
