//! Sources of samples, and the files that they read.

use std::rc::Rc;

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Result};
use crate::lang::setting::Setting;
use crate::lang::value::Value;
use crate::spec::{Checksum, DataFile, DataSource, Dataset, Located, Shape};

pub const SOURCES: &[Entry] = &[
    Entry("idx(images, labels)", "Two files in the format of MNIST, plain or gzipped.", |args| {
        source(DataSource::Idx { images: file(args, "images")?, labels: file(args, "labels")? })
    }),
    Entry(
        "shapes(count = 2000, size = 28, seed = 0)",
        "Synthetic grey images of six kinds of figure, for a run with no files.",
        |args| {
            let (count, size) = (args.get("count").count()?, args.get("size").between(8, 1024)?);
            source(DataSource::Shapes { count, size, seed: args.get("seed").seed()? })
        },
    ),
    Entry(
        "noise(shape, classes, count, tokens = false)",
        "Uniform random values with labels that mean nothing, for timing. With `tokens`, `[T]` ids below `classes`.",
        |args| {
            let classes = args.get("classes").between(1, Dataset::MAX_CLASSES)?;
            let shape = match (args.get("shape").shape()?, args.get("tokens").boolean()?) {
                (shape, false) => shape,
                (Shape::Vector(count), true) => Shape::Tokens { count, vocabulary: classes },
                _ => return Err(args.get("shape").must_be(Code::Type, "`[tokens]` for token ids")),
            };
            source(DataSource::Noise { shape, classes, count: args.get("count").count()? })
        },
    ),
    Entry(
        "download(url, checksum, folder = none)",
        "A file that is fetched once and checked against `\"sha256:…\"` or `\"md5:…\"`. With `folder`, a copy in \
         `$EXP_DATA/<folder>` or in the system's datasets is used first.",
        download,
    ),
];

fn source(source: DataSource) -> Result<Value> {
    Ok(Value::Source(Rc::new(source)))
}

fn file(args: &Arguments, name: &str) -> Result<Located<DataFile>> {
    args.get(name).located(|setting| match &setting.term.value {
        Value::File(file) => Ok(DataFile::clone(file)),
        _ => setting.path(args.world).map(DataFile::Local),
    })
}

fn download(args: &Arguments) -> Result<Value> {
    let url = args.get("url").text()?.to_string();
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return Err(args.get("url").must_be(Code::Range, "an address that starts with `https://` or `http://`"));
    }
    let checksum = args.get("checksum").text()?.to_lowercase();
    let is_hex = |digits: &str, length| digits.len() == length && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let checksum = match checksum.split_once(':') {
        Some(("sha256", digits)) if is_hex(digits, 64) => Checksum::Sha256(digits.into()),
        Some(("md5", digits)) if is_hex(digits, 32) => Checksum::Md5(digits.into()),
        _ => {
            return Err(args
                .get("checksum")
                .must_be(Code::Range, "`sha256:` and 64 hexadecimal digits, or `md5:` and 32"));
        }
    };
    let folder = args.get("folder").optional(Setting::text)?.map(str::to_string);
    Ok(Value::File(Rc::new(DataFile::Download { url, checksum, folder })))
}
