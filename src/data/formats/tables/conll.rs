//! Reads CoNLL's layout as a table, with a row for each sentence and the columns `words` and `tags`.

use super::{Column, Table, clean};
use crate::data::errors::{malformed, quoted};
use crate::data::files::NamedFile;
use crate::data::formats::Strings;
use crate::diagnostic::{Result, plural};
use crate::spec::TableOptions;

/// CoNLL-U has so many fields, and its parts of speech in this one.
const UNIVERSAL: [usize; 2] = [10, 3];

pub fn read(file: &NamedFile, text: &str, options: &TableOptions) -> Result<(Table, Vec<String>)> {
    let lines = Vec::from_iter(text.lines().map(str::trim_end).zip(1..));
    let filled = || lines.iter().map(|&(line, _)| line).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let has_tabs = 2 * filled().filter(|line| line.contains('\t')).count() > filled().count();
    let mut widths = Vec::from_iter(filled().map(|line| split(line, has_tabs).len()));
    widths.sort_unstable();
    let width = widths.get(widths.len() / 2).copied().filter(|&width| width > 1);
    let width = width.ok_or_else(|| malformed(file, "does not have a word and a tag on each line"))?;
    let is_numbered = width > 2 && filled().all(|line| line.starts_with(|first: char| first.is_ascii_digit()));
    let tags_at = options.field.unwrap_or(if is_numbered && width == UNIVERSAL[0] { UNIVERSAL[1] } else { width - 1 });
    if tags_at >= width {
        return Err(malformed(file, format!("has {}, so it has no `field` {tags_at}", plural(width, "field")))
            .help("they count from 0"));
    }
    // A hashtag is a word, and has its fields.
    let is_a_remark = |line: &str| match line.starts_with('#') {
        true => is_numbered || split(line, has_tabs).len() != width,
        false => line.starts_with("-DOCSTART-") || (is_numbered && split(line, has_tabs)[0].contains(['-', '.'])),
    };

    let (mut words, mut tags, mut firsts, mut errors) =
        (Strings::default(), Strings::default(), Vec::new(), Vec::new());
    for sentence in lines.split(|(line, _)| line.is_empty()) {
        let rows = Vec::from_iter(
            sentence
                .iter()
                .filter(|(line, _)| !is_a_remark(line))
                .map(|&(line, number)| (split(line, has_tabs), number)),
        );
        if let Some((own, number)) = rows.iter().find(|(own, _)| own.len() != width) {
            let (has, start) = (plural(own.len(), "field"), quoted(own[0]));
            errors.push(format!(
                "line {number} of {} has {has}, but most have {width}; it starts with {start}",
                file.display()
            ));
        } else if let Some(&(_, first)) = rows.first() {
            let word = |cell: &str| if cell.is_empty() { "_".into() } else { cell.replace(char::is_whitespace, "_") };
            words.push(
                &Vec::from_iter(rows.iter().map(|(own, _)| word(&clean(own[usize::from(is_numbered)])))).join(" "),
            );
            tags.push(&Vec::from_iter(rows.iter().map(|(own, _)| clean(own[tags_at]))).join(Column::BETWEEN_ITEMS));
            firsts.push(first);
        }
    }
    if firsts.is_empty() && errors.is_empty() {
        return Err(malformed(file, "has no sentences"));
    }
    let columns = vec![
        Column::new(options.text.as_deref().unwrap_or("words"), words),
        Column { is_list: true, is_nested: true, ..Column::new("tags", tags) },
    ];
    Ok((Table::new(file, columns, firsts, Some('\t'), options), errors))
}

fn split(line: &str, has_tabs: bool) -> Vec<&str> {
    if has_tabs && line.contains('\t') {
        line.split('\t').collect()
    } else {
        line.split(' ').filter(|field| !field.is_empty()).collect()
    }
}
