//! The built-ins that say where a dataset's samples come from and how they are split.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use super::search::{hub_address, is_word};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Setting, Value};
use crate::spec::{
    Checksum, Clip, DataFile, DataSource, Dataset, HubSplit, InputColumns, ListOptions, Located, PairedFiles, PerHead,
    Shape, Start, TableFormat, TableOptions, TextEncoding, encoding_named,
};

/// An hour at 48 kHz has fewer samples.
const MAX_CLIP_SAMPLES: usize = 1 << 28;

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
    /// file, `names` is the column that names the images, and the other arguments are those of `csv`. The `labels` may
    /// also be `masks(folder)` or `images(folder)`, whose files are matched by name.
    "images(folder, labels = none, label = none, names = none, missing = none, decimal = none, encoding = none)" =>
        |args| {
            let (labels, options) = listed_labels(args)?;
            source(DataSource::Images { folder: args.file("folder")?, labels, options: options.into() })
        },
    /// Sound files in WAV, FLAC, MP3 or Ogg Vorbis, laid out as `images` are. Each becomes one channel at the `rate`,
    /// cut or padded with silence to `seconds`. A sample is `[samples, 1]`, unless the `transform` is `log_mel`.
    "audio(folder, seconds, rate = 16000, labels = none, label = none, names = none, missing = none, decimal = none, encoding = none)" =>
        |args| {
            let ((labels, options), rate) = (listed_labels(args)?, args.get("rate").between(100, 384_000)?);
            let samples = (args.get("seconds").seconds()? * rate as f64).round() as usize;
            if options.paired.is_some() {
                return Err(args.get("labels").must_be(Code::Type, "a file that lists the sounds"));
            } else if !(1..=MAX_CLIP_SAMPLES).contains(&samples) {
                let expected = format!("as long as 1 to {MAX_CLIP_SAMPLES} samples at this `rate`");
                return Err(args.get("seconds").must_be(Code::Range, &expected));
            }
            let clip = Clip { rate, samples, log_mel: None };
            source(DataSource::Audio { folder: args.file("folder")?, labels, options: options.into(), clip })
        },
    /// WebDataset shards, such as `"train-{000..146}.tar"`, or a list of them. `label` is the extension of the member
    /// that has a sample's label, or a key of the sample's JSON.
    "tar(pattern, label = none)" => |args| {
        let expanded = |file| if let DataFile::Local(path) = file { DataFile::Pattern(path) } else { file };
        let shards = args.files("pattern")?.into_iter().map(|file| file.map(expanded)).collect();
        source(DataSource::Tar { shards, label: args.get("label").per_head(|one| one.optional(Setting::string))? })
    },
    /// A CSV table. `label` names the target column, or for a regression a list of them. `categories` lists categorical
    /// columns that look like numbers, and `missing` the words that mean a missing value. The column `text` is read as
    /// `context` tokens. `day_first` and `decimal` settle ambiguous dates and numbers. `header` names the columns of a
    /// file that has no header row. With `quotes = false`, a quote is an ordinary character. `encoding` is for a file
    /// that is not UTF-8, such as `"windows-1252"`.
    "csv(file, label, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, decimal = none, header = none, quotes = none, encoding = none)" =>
        |args| table(args, TableFormat::Csv, args.file("file")?),
    /// A table in Parquet, a folder of its parts, or a pattern such as `"data/train-*.parquet"`. The arguments are
    /// those of `csv`.
    "parquet(file, label, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, tag_names = [])" =>
        |args| table(args, TableFormat::Parquet, args.file("file")?.map(as_pattern)),
    /// One split of a dataset on the Hugging Face Hub, whose Parquet files are downloaded once. `config` chooses among
    /// several versions of the dataset. The other arguments are those of `csv`.
    "hub_dataset(name, split, label = \"label\", config = none, revision = \"main\", categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, tag_names = [])" =>
        |args| {
            let word = |one: Setting| match one.string()? {
                word if is_word(&word) => Ok(word),
                _ => Err(one.must_be(Code::Range, "one word, such as `\"train\"`")),
            };
            let ([name, revision], config) = (hub_address(args)?, args.get("config").optional(word)?);
            let split = HubSplit { name, revision, config, split: word(args.get("split"))? };
            table(args, TableFormat::Parquet, Located::new(DataFile::Hub(split.into()), &args.get("name").term.span))
        },
    /// A table in JSON Lines, or a JSON list of objects. The arguments are those of `csv`. If `text` and `label` are
    /// lists of words and of their tags, the task is `tag`. `tag_names` names tags that are numbers.
    "jsonl(file, label, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, encoding = none, tag_names = [])" =>
        |args| table(args, TableFormat::JsonLines, args.file("file")?),
    /// A workbook in xlsx, xlsb, xls or ods. Without `sheet`, it is the one that has the label. The other arguments are
    /// those of `csv`.
    "excel(file, label, sheet = none, categories = [], missing = none, text = none, context = none, tokenizer = none, day_first = none, decimal = none, header = none)" =>
        |args| table(args, TableFormat::Excel, args.file("file")?),
    /// Sentences with a word and its tag on each line. `field` is the column of the tags, counted from 0, and is the
    /// last by default. `context` is that of the longest sentence by default.
    "conll(file, tokenizer = none, context = none, field = none, encoding = none)" => |args| {
        let options = TableOptions {
            text: Some("words".into()),
            context: args.get("context").optional(context)?,
            tokenizer: args.get("tokenizer").optional(|_| args.file("tokenizer"))?,
            encoding: args.get("encoding").optional(encoding)?,
            field: args.get("field").optional(Setting::count)?,
            ..TableOptions::default()
        };
        let (file, label) = (args.file("file")?, PerHead::All(vec!["tags".into()]));
        source(DataSource::Table { format: TableFormat::Conll, file, label, options: options.into() })
    },
    /// Two NumPy arrays, or one `.npz` file that has both. The `inputs` may be several, as `inputs(a = "a.npy", …)`.
    /// With `labels = npy(file)`, each target is an image.
    "npy(inputs, labels = none)" => |args| {
        let inputs = match &args.get("inputs").term.value {
            Value::Inputs(named) => {
                let each = named.iter().map(|(name, term)| Ok((name.clone(), file(Setting::new(name, term), args)?)));
                PerHead::Each(each.collect::<Result<_>>()?)
            }
            _ => PerHead::All(args.file("inputs")?),
        };
        let (labels, labels_are_images) = match &args.get("labels").term.value {
            Value::Source(own) if let DataSource::Npy { inputs: all @ PerHead::All(_), labels: None, .. } = &**own => {
                (Some(all.clone()), true)
            }
            _ => (args.get("labels").optional(|_| args.labels("labels"))?, false),
        };
        source(DataSource::Npy { inputs, labels, labels_are_images })
    },
    /// Text as sequences of `context` tokens, which are characters or those of a Hugging Face `tokenizer.json`. `file`
    /// may be a list or a pattern. With `random_offsets`, each epoch cuts other sequences. `encoding` is as in `csv`.
    "text(file, context = 128, tokenizer = none, encoding = none, random_offsets = false)" => |args| {
        let tokenizer = args.get("tokenizer").optional(|_| args.file("tokenizer"))?;
        let (context, encoding) = (args.get("context").count()?, args.get("encoding").optional(encoding)?);
        let files = args.files("file")?.into_iter().map(|file| file.map(as_pattern)).collect();
        let random_offsets = args.get("random_offsets").boolean()?;
        source(DataSource::Text { files, context, tokenizer, encoding, random_offsets })
    },
    /// Token ids, mapped from the disk: a `.npy` file, or raw integers of 16 bits, or of 32 for a `vocabulary` above
    /// 65,536. The other arguments are those of `text`.
    "tokens(file, context, vocabulary, random_offsets = false)" => |args| {
        let (context, vocabulary) = (args.get("context").count()?, args.get("vocabulary").between(2, Dataset::MAX_CLASSES)?);
        let random_offsets = args.get("random_offsets").boolean()?;
        source(DataSource::Tokens { file: args.file("file")?, context, vocabulary, random_offsets })
    },
    /// Conversations in JSON Lines, as `messages` or as a `prompt` and an `answer`. They are laid out by the tokenizer's
    /// chat template, and the loss is on the answers alone.
    "dialogues(file, tokenizer, context)" => |args| {
        let (file, tokenizer) = (args.file("file")?, args.file("tokenizer")?);
        source(DataSource::Dialogues { file, tokenizer, context: context(args.get("context"))? })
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

pub const SAMPLES: &[BuiltinEntry] = builtins! {
    /// For the `labels` of `images`: a folder with a mask for each image. `ignore` is the value, or the list of values,
    /// of the pixels that have no class. A colour is written as `"#e0e0c0"`.
    "masks(folder, ignore = none)" => |args| {
        let ignore = args.get("ignore").optional(|all| match all.list() {
            Ok(_) => all.each(mask_value),
            Err(_) => mask_value(all).map(|one| vec![one]),
        })?;
        Ok(Value::Masks(Rc::new((args.file("folder")?, PairedFiles::Masks { ignore }))))
    },
    /// For a `label`: a column that lists any number of classes in each row. The task is then `multilabel`.
    "tags(column, separator = \" \")" => |args| {
        let separator = args.get("separator");
        if separator.text()?.is_empty() {
            return Err(separator.must_be(Code::Range, "at least one character"));
        }
        Ok(Value::Tags(Rc::new((args.get("column").string()?, separator.string()?))))
    },
    /// For a table's `features`, or for `npy`: several inputs, which a `layer` reads as `x.name`.
    "inputs(name = value, …)" => |args| Ok(Value::Inputs(args.named().into())),
    /// For `inputs`: a column as one integer, for an `embedding`. The id 0 stands for all that training lacks.
    "ids(column)" => |args| input(InputColumns::Ids(args.get("column").string()?)),
    /// For `inputs`: a column of text as `context` word ids. The default is the longest training text, up to 256.
    "words(column, context = none)" => |args| {
        input(InputColumns::Words { column: args.get("column").string()?, context: args.get("context").optional(context)? })
    },
    /// For `inputs`: columns of numbers, dates and categories, as one vector.
    "columns(names)" => |args| input(InputColumns::Columns(columns(args.get("names"))?)),
    /// For `inputs`: a column that names images in `folder`. The dataset's `transform` and `augment` apply to them.
    "pictures(column, folder)" => |args| {
        let (column, folder) = (args.get("column").string()?, args.file("folder")?);
        input(InputColumns::Pictures { column, folder, transform: Default::default() })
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

fn input(columns: InputColumns) -> Result<Value> {
    Ok(Value::InputColumns(Rc::new(columns)))
}

fn context(setting: Setting) -> Result<usize> {
    setting.between(1, 1 << 20)
}

fn as_pattern(file: DataFile) -> DataFile {
    match file {
        DataFile::Local(path) if path.to_string_lossy().contains(['*', '?', '[', '{']) => DataFile::Pattern(path),
        file => file,
    }
}

fn mask_value(setting: Setting) -> Result<String> {
    let is_a_colour = |text: &str| {
        text.strip_prefix('#')
            .is_some_and(|digits| digits.len() == 6 && digits.bytes().all(|one| one.is_ascii_hexdigit()))
    };
    setting.take("a pixel's value, or a colour such as \"#e0e0c0\"", |value| match value {
        Value::Int(number @ 0..=65_535) => Some(number.to_string()),
        Value::Text(text, _) if is_a_colour(text) => Some(text.to_lowercase()),
        _ => None,
    })
}

/// Reads the arguments that say where the labels of a folder's files are.
fn listed_labels(args: &Arguments) -> Result<(Option<PerHead<Located<DataFile>>>, ListOptions)> {
    let mut table = TableOptions {
        missing: args.get("missing").optional(Setting::strings)?,
        decimal: args.get("decimal").optional(decimal_mark)?,
        encoding: args.get("encoding").optional(encoding)?,
        ..TableOptions::default()
    };
    let label = args.get("label").optional(label_columns)?;
    table.tags.extend(tags_of(args.get("label")));
    let options = ListOptions { label, names: args.get("names").optional(Setting::string)?, table, paired: None };
    let (labels, paired) = match &args.get("labels").term.value {
        Value::Masks(masks) => (Some(PerHead::All(masks.0.clone())), Some(masks.1.clone())),
        Value::Source(own) if let DataSource::Images { folder, labels: None, .. } = &**own => {
            (Some(PerHead::All(folder.clone())), Some(PairedFiles::Images))
        }
        _ => (args.get("labels").optional(|_| args.labels("labels"))?, None),
    };
    if (labels.is_none() || paired.is_some()) && options != ListOptions::default() {
        return Err(args.get("labels").must_be(Code::Argument, "a file, because other arguments say how to read it"));
    }
    Ok((labels, ListOptions { paired, ..options }))
}

fn label_columns(label: Setting) -> Result<Vec<String>> {
    if let Value::Tags(tags) = &label.term.value { Ok(vec![tags.0.clone()]) } else { columns(label) }
}

/// Lists the columns of a `label` that `tags` names, with their separators.
fn tags_of(label: Setting) -> Vec<(String, String)> {
    match &label.term.value {
        Value::Tags(tags) => vec![(**tags).clone()],
        Value::Targets(heads) => heads.iter().flat_map(|(_, term)| tags_of(label.item(term))).collect(),
        _ => Vec::new(),
    }
}

impl Arguments<'_> {
    fn file(&self, name: &str) -> Result<Located<DataFile>> {
        let given = self.get(name);
        match &given.term.value {
            Value::Start(Start::Hub { name: model, revision }) if name == "tokenizer" => {
                given.located(|_| Ok(DataFile::HubTokenizer { name: model.clone(), revision: revision.clone() }))
            }
            Value::Start(Start::File(folder)) if name == "tokenizer" => {
                given.located(|_| Ok(DataFile::Local(folder.clone())))
            }
            _ => file(given, self),
        }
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
    label.one_or_each(Setting::string)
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

fn table(args: &Arguments, format: TableFormat, file: Located<DataFile>) -> Result<Value> {
    let mut options = TableOptions {
        text: args.get("text").optional(Setting::string)?,
        context: args.get("context").optional(context)?,
        tags: tags_of(args.get("label")),
        tokenizer: args.get("tokenizer").optional(|_| args.file("tokenizer"))?,
        categories: args.get("categories").strings()?,
        missing: args.get("missing").optional(Setting::strings)?,
        day_first: args.get("day_first").optional(Setting::boolean)?,
        ..TableOptions::default()
    };
    if let TableFormat::Csv | TableFormat::Excel = format {
        options.header = args.get("header").optional(Setting::strings)?;
        options.decimal = args.get("decimal").optional(decimal_mark)?;
    }
    if let TableFormat::Csv | TableFormat::JsonLines = format {
        options.encoding = args.get("encoding").optional(encoding)?;
    }
    let label = args.get("label").per_head(label_columns)?;
    match format {
        TableFormat::Csv => options.quotes = args.get("quotes").optional(Setting::boolean)?,
        TableFormat::Excel => options.sheet = args.get("sheet").optional(Setting::string)?,
        TableFormat::Parquet | TableFormat::JsonLines => options.tag_names = args.get("tag_names").strings()?,
        TableFormat::Conll => {}
    }
    if !options.tag_names.is_empty() && options.text.is_none() {
        let error = Diagnostic::error(Code::Argument, "`tag_names` is for the tags of words, and no `text` is named");
        return Err(error.at(&args.get("tag_names").term.span));
    }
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
