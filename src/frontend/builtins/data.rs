//! The built-ins that say where a dataset's samples come from and how they are split.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{Setting, Value};
use crate::spec::{
    Checksum, DataFile, DataSource, Dataset, ListOptions, Located, PerHead, Shape, TableFormat, TableOptions,
    TextEncoding, encoding_named,
};

pub const SOURCES: &[BuiltinEntry] = builtins! {
    /// Two files in MNIST's IDX format, plain or gzipped.
    "idx(images, labels)" => |args| {
        source(DataSource::Idx { images: args.file("images")?, labels: args.labels("labels")? })
    },
    /// Synthetic greyscale images of six kinds of figure, for a run that needs no files. For a regression, the targets
    /// are the figure's centre and radius.
    "shapes(count = 2000, size = 28, seed = 0)" => |args| {
        let (count, size) = (args.get("count").count()?, args.get("size").between(8, 1024)?);
        source(DataSource::Shapes { count, size, seed: args.get("seed").seed()? })
    },
    /// Uniform random samples with random labels, for timing. With `tokens`, a sample is `[T]` ids below `classes`.
    "noise(shape, classes, count, tokens = false)" => |args| {
        let classes = args.get("classes").per_head(|classes| classes.between(1, Dataset::MAX_CLASSES))?;
        let shape = match (args.get("shape").shape()?, args.get("tokens").boolean()?) {
            (shape, false) => shape,
            (Shape::Vector(count), true) => Shape::Tokens { count, vocabulary: *classes.first() },
            _ => return Err(args.get("shape").must_be(Code::Type, "`[tokens]` for token ids")),
        };
        source(DataSource::Noise { shape, classes, count: args.get("count").count()? })
    },
    /// A CIFAR-10 or CIFAR-100 batch file, a list of them, or an archive or folder, whose test split `test` selects.
    "cifar(files, test = false)" => |args| {
        source(DataSource::Cifar { files: args.files("files")?, test: args.get("test").boolean()? })
    },
    /// Image files: a folder for each class, as in `ImageFolder`, or one folder and a CSV file of `labels`. In that
    /// file, `names` is the column that names the images, and the other arguments are those of `csv`.
    "images(folder, labels = none, label = none, names = none, missing = none, decimal = none, encoding = none)" =>
        |args| {
            let labels = args.get("labels").optional(|_| args.labels("labels"))?;
            let table = TableOptions {
                missing: args.get("missing").optional(Setting::strings)?,
                decimal: args.get("decimal").optional(decimal_mark)?,
                encoding: args.get("encoding").optional(encoding)?,
                ..TableOptions::default()
            };
            let options = ListOptions {
                label: args.get("label").optional(columns)?,
                names: args.get("names").optional(Setting::string)?,
                table,
            };
            if labels.is_none() && options != ListOptions::default() {
                let expected = "a file, because other arguments say how to read it";
                return Err(args.get("labels").must_be(Code::Argument, expected));
            }
            source(DataSource::Images { folder: args.file("folder")?, labels, options: options.into() })
        },
    /// WebDataset shards, such as `"train-{000..146}.tar"`, or a list of them. `label` is the extension of the member
    /// that has a sample's label, or a key of the sample's JSON.
    "tar(pattern, label = none)" => |args| {
        let as_pattern = |file| if let DataFile::Local(path) = file { DataFile::Pattern(path) } else { file };
        let shards = args.files("pattern")?.into_iter().map(|file| file.map(as_pattern)).collect();
        source(DataSource::Tar { shards, label: args.get("label").per_head(|one| one.optional(Setting::string))? })
    },
    /// A CSV table. `label` names the target column, or for a regression a list of them. `categories` lists categorical
    /// columns that look like numbers, and `missing` the words that mean a missing value. The column `text` is read as
    /// `context` tokens. `day_first` and `decimal` settle ambiguous dates and numbers. `header` names the columns of a
    /// file that has no header row. With `quotes = false`, a quote is an ordinary character. `encoding` is for a file
    /// that is not UTF-8, such as `"windows-1252"`.
    "csv(file, label, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, decimal = none, header = none, quotes = none, encoding = none)" =>
        |args| table(args, TableFormat::Csv),
    /// A table in Parquet, a folder of its parts, or a pattern such as `"data/train-*.parquet"`. The arguments are
    /// those of `csv`.
    "parquet(file, label, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none)" =>
        |args| table(args, TableFormat::Parquet),
    /// Two NumPy arrays, or one `.npz` file that has both.
    "npy(inputs, labels = none)" => |args| {
        let (inputs, labels) = (args.file("inputs")?, args.get("labels").optional(|_| args.labels("labels"))?);
        source(DataSource::Npy { inputs, labels })
    },
    /// A text file as sequences of `context` tokens, which are characters or those of a Hugging Face `tokenizer.json`.
    /// `encoding` is as in `csv`.
    "text(file, context = 128, tokenizer = none, encoding = none)" => |args| {
        let tokenizer = args.get("tokenizer").optional(|_| args.file("tokenizer"))?;
        let (context, encoding) = (args.get("context").count()?, args.get("encoding").optional(encoding)?);
        source(DataSource::Text { file: args.file("file")?, context, tokenizer, encoding })
    },
    /// Gives one value for each head, in place of a source's labels or of a dataset's `task` or `classes`.
    "targets(head = value, …)" => |args| Ok(Value::Targets(args.named().into())),
    /// For `group`: the first capture group of a regular expression, matched on an image's path below its folder.
    "from_name(pattern)" => |args| {
        let pattern = args.get("pattern");
        match regex::Regex::new(pattern.text()?) {
            Ok(regex) if regex.captures_len() > 1 => Ok(Value::FromName(regex.as_str().into())),
            _ => Err(pattern.must_be(Code::Range, "a regular expression with parentheses, such as \"^(.*)_\"")),
        }
    },
    /// K-fold cross-validation, for `val` or `test`: one of `k` equal parts of `train`. `fold` counts from 0.
    "kfold(k, fold)" => |args| {
        let folds = args.get("k").at_least(2)?;
        let fold = args.get("fold").between(0, folds - 1).map_err(|error| error.help("folds count from 0"))?;
        Ok(Value::Fold(folds, fold))
    },
};

pub const FILES: &[BuiltinEntry] = builtins! {
    /// A file or a folder below `$EXP_DATA`, or else below the system's datasets.
    "installed(path)" => |args| Ok(Value::File(Rc::new(DataFile::Installed(args.get("path").text()?.into())))),
    /// A file or a folder in a zip or tar archive, or an array of an `.npz` file.
    "inside(archive, path)" => |args| {
        let (archive, path) = (args.file("archive")?.value.into(), args.get("path").text()?.into());
        Ok(Value::File(Rc::new(DataFile::Inside { archive, path })))
    },
    /// A file that is fetched once and checked against `"sha256:…"` or `"md5:…"`. `url` may be a list of mirrors. With
    /// `folder`, a copy in `$EXP_DATA/<folder>` or in the system's datasets is used first.
    "download(url, checksum, folder = none)" => download,
};

fn source(source: DataSource) -> Result<Value> {
    Ok(Value::Source(Rc::new(source)))
}

impl Arguments<'_> {
    fn file(&self, name: &str) -> Result<Located<DataFile>> {
        file(self.get(name), self)
    }

    /// Reads an argument that is one file or a list of them.
    fn files(&self, name: &str) -> Result<Vec<Located<DataFile>>> {
        match self.get(name).list() {
            Ok(list) if list.is_empty() => Err(self.get(name).must_be(Code::Range, "at least one file")),
            Ok(_) => self.get(name).each(|one| file(one, self)),
            Err(_) => Ok(vec![self.file(name)?]),
        }
    }

    fn labels(&self, name: &str) -> Result<PerHead<Located<DataFile>>> {
        self.get(name).per_head(|one| file(one, self))
    }
}

fn file(setting: Setting, args: &Arguments) -> Result<Located<DataFile>> {
    setting.located(|setting| match &setting.term.value {
        Value::File(file) => Ok(DataFile::clone(file)),
        _ => setting.path(args.world).map(DataFile::Local),
    })
}

/// Reads an argument that is one column's name or a list of them.
fn columns(label: Setting) -> Result<Vec<String>> {
    match label.term.value.items() {
        Some(names) if !names.is_empty() => label.strings(),
        _ => label.string().map(|name| vec![name]),
    }
}

fn decimal_mark(decimal: Setting) -> Result<char> {
    match decimal.text()? {
        "." => Ok('.'),
        "," => Ok(','),
        _ => Err(decimal.must_be(Code::Range, "\".\" or \",\"")),
    }
}

fn encoding(name: Setting) -> Result<TextEncoding> {
    let refuse = || name.must_be(Code::Range, "the name of an encoding, such as \"windows-1252\" or \"shift_jis\"");
    encoding_named(name.text()?).ok_or_else(refuse)
}

fn table(args: &Arguments, format: TableFormat) -> Result<Value> {
    let mut options = TableOptions {
        text: args.get("text").optional(Setting::string)?,
        context: args.get("context").optional(|context| context.between(1, 1 << 20))?,
        tokenizer: args.get("tokenizer").optional(|_| args.file("tokenizer"))?,
        categories: args.get("categories").strings()?,
        missing: args.get("missing").optional(Setting::strings)?,
        day_first: args.get("day_first").optional(Setting::boolean)?,
        ..TableOptions::default()
    };
    if format == TableFormat::Csv {
        options.header = args.get("header").optional(Setting::strings)?;
        options.decimal = args.get("decimal").optional(decimal_mark)?;
        options.quotes = args.get("quotes").optional(Setting::boolean)?;
        options.encoding = args.get("encoding").optional(encoding)?;
    }
    let as_pattern = |file| match file {
        DataFile::Local(path)
            if format == TableFormat::Parquet && path.to_string_lossy().contains(['*', '?', '[', '{']) =>
        {
            DataFile::Pattern(path)
        }
        file => file,
    };
    let (file, label) = (args.file("file")?.map(as_pattern), args.get("label").per_head(columns)?);
    source(DataSource::Table { format, file, label, options: options.into() })
}

fn download(args: &Arguments) -> Result<Value> {
    let given = args.get("url");
    let address = |one: Setting| match one.text()? {
        url if url.starts_with("https://") || url.starts_with("http://") => Ok(url.to_string()),
        _ => Err(one.must_be(Code::Range, "an address that starts with `https://` or `http://`")),
    };
    let urls = if given.list().is_ok() { given.each(address)? } else { vec![address(given)?] };
    if urls.is_empty() {
        return Err(given.must_be(Code::Range, "an address, or a list of at least one"));
    }
    let checksum = args.get("checksum").text()?.to_lowercase();
    let is_hex = |digits: &str, length| digits.len() == length && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let expected = "`sha256:` and 64 hexadecimal digits, or `md5:` and 32";
    let checksum = match checksum.split_once(':') {
        Some(("sha256", digits)) if is_hex(digits, 64) => Checksum::Sha256(digits.into()),
        Some(("md5", digits)) if is_hex(digits, 32) => Checksum::Md5(digits.into()),
        _ => return Err(args.get("checksum").must_be(Code::Range, expected)),
    };
    let folder = args.get("folder").optional(Setting::string)?;
    Ok(Value::File(Rc::new(DataFile::Download { urls, checksum, folder })))
}
