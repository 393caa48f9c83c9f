//! Hands each kind of source to its reader.

use crate::data::errors::{self, SampleKind, quoted};
use crate::data::formats::images::{self, pictures};
use crate::data::formats::{Contents, Inputs, ReadContext, arrays, audio, synthetic, tables, text};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::spec::{DataFile, DataSource, Located, TableOptions};

pub fn read(reader: &ReadContext, source: &DataSource) -> Result<Contents> {
    match source {
        DataSource::Idx { images, labels } => arrays::idx::read(reader, images, labels),
        DataSource::Npy { inputs, labels, labels_are_images } => {
            arrays::npy::read(reader, inputs, labels.as_ref(), *labels_are_images)
        }
        DataSource::Cifar { files, test } => arrays::cifar::read_all(reader, files, *test),
        DataSource::Images { folder, labels, options } => images::read_folder(reader, folder, labels.as_ref(), options),
        DataSource::Audio { folder, labels, options, clip } => {
            audio::read(reader, folder, labels.as_ref(), options, *clip)
        }
        DataSource::Tar { shards, label } => images::read_shards(reader, shards, label),
        DataSource::Table { format, file, label, options } => {
            let contents = tables::read(reader, *format, file, label, options)?;
            let chooses_columns = reader.options.chooses_columns || options.text.is_some();
            if chooses_columns { with_pictures(reader, contents) } else { with_embedded_images(reader, file, contents) }
        }
        DataSource::Text { files, context, tokenizer, encoding, .. } => {
            text::read(reader, files, *context, tokenizer.as_ref(), *encoding)
        }
        DataSource::Tokens { file, context, vocabulary, .. } => {
            arrays::tokens::read(reader, file, *context, *vocabulary)
        }
        DataSource::Dialogues { file, tokenizer, context } => text::dialogues::read(reader, file, tokenizer, *context),
        DataSource::Shapes { .. } | DataSource::Noise { .. } => {
            Ok(synthetic::contents(source, &reader.options.tasks, reader.span))
        }
    }
}

/// Adds the images that a table's columns name, and drops the rows that lack one.
fn with_pictures(reader: &ReadContext, mut contents: Contents) -> Result<Contents> {
    let (Inputs::Table(table), columns @ [_, ..]) = (&mut contents.inputs, &reader.options.pictures[..]) else {
        return Ok(contents);
    };
    let folders = columns.iter().map(|(name, folder)| Ok((name.as_str(), images::obtain_folder(reader, folder)?)));
    let found = pictures::find(reader, table, &folders.collect::<Result<Vec<_>>>()?)?;
    let (skip, span) = (reader.options.skip, &columns[0].1.span);
    contents.remarks.extend(errors::report_unreadable(&found.errors, SampleKind::Row, found.kept.len(), skip, span)?);
    table.select_rows(&found.kept);
    let labels = contents.labels.map(|_, labels| labels.only(&found.kept));
    Ok(Contents { labels, skipped: contents.skipped + found.errors.len(), pictures: found.columns, ..contents })
}

/// A table that has image files in a column is a source of those images.
fn with_embedded_images(reader: &ReadContext, file: &Located<DataFile>, mut contents: Contents) -> Result<Contents> {
    let columns = || contents.table().into_iter().flat_map(|table| &table.columns);
    let names = Vec::from_iter(columns().filter(|column| column.has_images).map(|column| column.name.clone()));
    let ([name], others) = (&names[..], columns().count().saturating_sub(1 + contents.labels.values().count())) else {
        return Ok(contents);
    };
    let message = format!("a sample is the image in the column {}, and no other column is a feature", quoted(name));
    contents
        .remarks
        .extend((others > 0).then(|| Diagnostic::new(Severity::Note, Code::Column, message).at(&file.span)));
    images::read_embedded(reader, file, contents, name)
}

/// A held-out table is read with the options of `train`, as far as it has none of its own.
pub fn with_options_of(train: &DataSource, source: &DataSource) -> DataSource {
    let mut source = source.clone();
    source.order_labels_like(train);
    if let (DataSource::Table { options: theirs, .. }, DataSource::Table { options, .. }) = (train, &mut source) {
        let (own, theirs) = (options.clone(), theirs.clone());
        **options = TableOptions {
            missing: own.missing.or(theirs.missing),
            decimal: own.decimal.or(theirs.decimal),
            day_first: own.day_first.or(theirs.day_first),
            header: own.header.or(theirs.header),
            quotes: own.quotes.or(theirs.quotes),
            encoding: own.encoding.or(theirs.encoding),
            field: own.field.or(theirs.field),
            tags: [own.tags, theirs.tags].concat(),
            sheet: own.sheet,
            tag_names: if own.tag_names.is_empty() { theirs.tag_names } else { own.tag_names },
            ..*theirs
        };
    } else if let DataSource::Text { encoding, .. } = &mut source {
        *encoding = encoding.or(train.encoding());
    }
    source
}
