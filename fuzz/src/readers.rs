//! Reads any bytes as a data file, with the reader that `EXP_FUZZ_READER` names, and makes a batch of what it accepts.
//! `\n--\n` parts the input into two files.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the modules also serve stages that are not here")]

#[path = "../../src/allocator/mod.rs"]
mod allocator;
#[path = "../../src/data/mod.rs"]
mod data;
#[path = "../../src/diagnostic/mod.rs"]
mod diagnostic;
#[path = "../../src/random.rs"]
mod random;
#[path = "../../src/record/mod.rs"]
mod record;
#[path = "../../src/spec/mod.rs"]
mod spec;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use diagnostic::{Origin, Source, Span};
use spec::{
    Cache, Clip, DataFile, DataSource, Dataset, ListOptions, Located, LogMel, Normalize, PairedFiles, PerHead,
    SeriesWindow, TableFormat, TableOptions, Task,
};

/// An input has a few kilobytes. Deflate makes up to a thousand of each, and a byte may become an `f64`.
const MOST_BYTES: usize = 256 << 20;

struct Bounded(AtomicUsize);

// SAFETY: each call goes on to the system's allocator as it is.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.0.fetch_add(layout.size(), Relaxed).saturating_add(layout.size()) > MOST_BYTES {
            std::process::abort();
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Bounded = Bounded(AtomicUsize::new(0));

/// The working folder is a scratch folder of `fuzz/run`, and has the cache too.
static READER: LazyLock<String> = LazyLock::new(|| {
    for (name, pixel) in [
        ("a.png", 1),
        ("b.png", 2),
        ("more/b.png", 3),
        ("more/7.png", 4),
        ("../photos/a.png", 5),
        ("../photos/b.png", 6),
    ] {
        let path = Path::new("images").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        image::save_buffer(path, &[pixel], 1, 1, image::ColorType::L8).unwrap();
    }
    std::env::var("EXP_FUZZ_READER").expect("fuzz/run sets it")
});

fn dataset(first: &[u8], second: Option<&[u8]>) -> Dataset {
    let span = &Span::new(&Source::new("a.exp", "", Origin::Flag), 0..0);
    let file = |name: &str, bytes: &[u8]| {
        std::fs::create_dir_all(Path::new(name).with_file_name("")).unwrap();
        std::fs::write(name, bytes).unwrap();
        Located::new(DataFile::Local(name.into()), span)
    };
    let folder = |name: &str| Located::new(DataFile::Local(name.into()), span);
    let format = match READER.as_str() {
        "jsonl" => TableFormat::JsonLines,
        "excel" => TableFormat::Excel,
        "conll" => TableFormat::Conll,
        _ => TableFormat::Csv,
    };
    let has_words =
        format == TableFormat::Conll || (format == TableFormat::JsonLines && first.starts_with(b"{\"words"));
    let table = |file| DataSource::Table {
        format,
        file,
        label: PerHead::All(vec![if has_words { "tags" } else { "y" }.into()]),
        options: TableOptions { text: has_words.then(|| "words".into()), ..Default::default() }.into(),
    };
    let (reader, other) = (READER.as_str(), second.map(|bytes| file("batches.meta", bytes)));
    let (own, mut test) = (file("first", first), None);
    if other.is_none() {
        _ = std::fs::remove_file("batches.meta");
    }
    let train = match reader {
        "idx" => DataSource::Idx { labels: PerHead::All(other.unwrap_or(own.clone())), images: own },
        "npy" => {
            DataSource::Npy { inputs: PerHead::All(own), labels: other.map(PerHead::All), labels_are_images: false }
        }
        "cifar" => DataSource::Cifar { files: vec![own], test: false },
        "csv" | "jsonl" | "excel" | "conll" | "series" => {
            test = other.map(|file| Located::new(spec::Holdout::Source(table(file)), span));
            table(own)
        }
        "list" => DataSource::Images {
            folder: folder("images"),
            labels: Some(PerHead::All(own)),
            options: Default::default(),
        },
        "masks" => {
            file("masks/a.png", first);
            file("masks/b.png", second.unwrap_or(first));
            let options = ListOptions { paired: Some(PairedFiles::Masks { ignore: None }), ..Default::default() };
            DataSource::Images {
                folder: folder("photos"),
                labels: Some(PerHead::All(folder("masks"))),
                options: options.into(),
            }
        }
        "audio" => {
            file("sounds/a/a.wav", first);
            file("sounds/b/b.wav", second.unwrap_or(first));
            let clip = Clip { rate: 8000, samples: 400, log_mel: Some(LogMel { bands: 4, window: 0.025, hop: 0.01 }) };
            DataSource::Audio { folder: folder("sounds"), labels: None, options: Default::default(), clip }
        }
        "shards" => {
            let pattern = String::from_utf8_lossy(second.unwrap_or(b"first"))
                .chars()
                .filter(|&char| char != '/')
                .take(200)
                .collect::<String>();
            DataSource::Tar {
                shards: vec![Located::new(DataFile::Pattern(pattern.into()), span)],
                label: PerHead::All(None),
            }
        }
        _ => panic!("there is no reader {reader}"),
    };
    let task = [None, None, None, Some(Task::Classify), Some(Task::Regress), Some(Task::Reconstruct)]
        [second.unwrap_or(first).len() / 2 % 6];
    Dataset {
        sets_normalize: false,
        sets_group: false,
        train: Located::new(train, span),
        val: None,
        test,
        split_seed: 0,
        group: None,
        time: (reader == "series").then(|| Located::new("time".into(), span)),
        window: (reader == "series").then(|| Located::new(SeriesWindow { past: 2, steps: 1, max_gap: None }, span)),
        duplicates: None,
        seen: Vec::new(),
        limit: None,
        transform: Default::default(),
        eval_transform: Default::default(),
        normalize: Located::new(Normalize::Standardize, span),
        tasks: PerHead::All(task.map(|task| Located::new(task, span))),
        columns: None,
        similar_labels: None,
        pixel_range: None,
        skip_unreadable: first.len().is_multiple_of(2),
        cache: Cache::Auto,
        declared: Default::default(),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A GIF or a WebP may fill the largest image that is allowed with a few bytes, which is more than `MOST_BYTES`.
    if *READER == "masks" && bytes.windows(4).any(|four| four == b"GIF8" || four == b"WEBP") {
        return;
    }
    let dataset = match bytes.windows(4).position(|four| four == b"\n--\n") {
        Some(at) => dataset(&bytes[..at], Some(&bytes[at + 4..])),
        None => dataset(bytes, None),
    };
    let registry = data::DatasetRegistry::new(&|_| {}, 1);
    match registry.describe(&dataset).and_then(|description| Ok((description, registry.prepare(&dataset)?))) {
        Ok((description, prepared)) => {
            let batch = data::Batch::new(
                &data::Preprocessing::training(&prepared, description.shape, &Default::default(), 0),
                vec![0],
                0,
            );
            batch.write(0..1, &mut vec![0.0; description.shape.elements()]).unwrap();
            assert_eq!(description.train, prepared.train.len());
        }
        Err(error) => assert!(!error.message.is_empty()),
    }
    _ = std::fs::remove_dir_all("exp");
});
