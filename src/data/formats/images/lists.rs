//! Lists images or sounds whose labels are in a table. Its column of names is the one that names files of the folder.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::folders::{self, Medium};
use super::index::{ImageEntry, ImageListing, ImageLocation};
use crate::data::errors::{file_error, malformed, quoted, quoted_list};
use crate::data::files::{self, NamedFile};
use crate::data::formats::tables::{self, Column, Dialect, FIRST_ROWS, Records, Table, clean, fold};
use crate::data::formats::{ReadContext, Strings};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::spec::{ListOptions, Located, PerHead, TableOptions};

const TINY_IMAGENET: &str = "val_annotations.txt";
/// Kaggle hands out ImageNet with this list, in which a label is a class and then boxes.
const IMAGENET: &str = "LOC_val_solution.csv";
const LABELS: [&str; 9] =
    ["label", "labels", "class", "classname", "classid", "category", "target", "y", "predictionstring"];

/// Finds the list beside the validation images of TinyImageNet or ImageNet, unless they are sorted into folders.
pub fn find_imagenet_list(folder: &NamedFile) -> Option<NamedFile> {
    let names = files::names_in(folder);
    let is_tiny = names.iter().any(|name| name == TINY_IMAGENET) && !files::names_in(&folder.join("images")).is_empty();
    let list = match names.first() {
        _ if is_tiny => folder.join(TINY_IMAGENET),
        Some(first) if first.starts_with("ILSVRC2012_val_") => {
            let whole = std::path::absolute(&folder.value).ok()?;
            whole.ancestors().take(5).map(|above| above.join(IMAGENET)).find(|list| list.is_file())?
        }
        _ => return None,
    };
    Some(Located::new(list, &folder.span))
}

/// Finds an image by its `whole` path, or by a `short` form such as its stem, where `None` stands for several.
pub struct ImageFinder {
    medium: Medium,
    short: HashMap<String, Option<usize>>,
    whole: HashMap<String, usize>,
}

fn key(name: &str) -> String {
    clean(name).replace('\\', "/").trim_start_matches("./").into()
}

impl ImageFinder {
    pub fn new(images: &[Box<Path>], medium: Medium) -> Self {
        let (mut short, mut whole) = (HashMap::new(), HashMap::new());
        for (index, image) in images.iter().enumerate() {
            let name = Path::new(image.file_name().unwrap_or_default());
            let forms = [image.to_path_buf(), image.with_extension(""), name.into(), name.with_extension("")];
            for form in forms.map(|form| key(&form.to_string_lossy()).to_lowercase()) {
                let known = short.entry(form).or_insert(Some(index));
                *known = known.filter(|&known| known == index);
            }
            whole.insert(key(&image.to_string_lossy()), index);
        }
        Self { medium, short, whole }
    }

    /// A path may start above the folder, but a name alone does not match a path that leads elsewhere within it.
    pub fn find(&self, cell: &str) -> Result<usize, String> {
        let cell = key(cell);
        let ends = || [&*cell].into_iter().chain(cell.match_indices('/').map(|(at, _)| &cell[at + 1..]));
        match (self.whole.get(&cell), self.short.get(&cell.to_lowercase())) {
            (Some(&index), _) | (_, Some(&Some(index))) => Ok(index),
            (_, Some(None)) => Err(format!("fits several {}s in", self.medium.noun())),
            _ => ends()
                .find_map(|end| self.whole.get(end).copied())
                .ok_or_else(|| format!("is no {} in", self.medium.noun())),
        }
    }
}

/// Reads a list as a table. The separator is the one under which the most images are named.
fn read(list: &NamedFile, folder: &NamedFile, finder: &ImageFinder, options: &TableOptions) -> Result<Table> {
    let text = files::text::read(list, options.encoding)?;
    let candidates = Records::candidates(&text, None, Dialect::default())
        .map(|records| (records.clone().first(FIRST_ROWS), records));
    let named = |rows: &[(Strings, Records)]| {
        let column = |at| {
            let names = rows.iter().filter_map(|(cells, _)| cells.iter().nth(at).filter(|_| cells.len() > 1));
            names.filter_map(|name| finder.find(name).ok()).collect::<HashSet<_>>().len()
        };
        (0..tables::usual_width(rows)).map(|at| (column(at), at)).max().unwrap_or_default()
    };
    let best =
        candidates.map(|(rows, records)| (named(&rows), rows, records)).min_by_key(|((count, _), ..)| Reverse(*count));
    let Some(((1.., names), rows, records)) = best else {
        let error = malformed(
            list,
            format!(
                "has no row with a label and the name of one of the {}s in {}",
                finder.medium.noun(),
                folder.display()
            ),
        );
        return Err(error.note(format!("it starts with {}", quoted_list(text.lines().take(2)))));
    };

    // The table starts where rows are as wide as the first that names an image. Those above may name missing ones.
    let name = |row: usize| rows[row].0.iter().nth(names).unwrap_or_default();
    let found = (0..rows.len()).find(|&row| rows[row].0.len() > 1 && finder.find(name(row)).is_ok()).unwrap_or(0);
    let filled = |row: usize| rows[row].0.iter().skip(1).filter(|cell| !cell.is_empty()).count();
    let is_full = |&row: &usize| rows[row].0.len() == rows[found].0.len() && filled(row) >= filled(found);
    let top = (0..found).rev().take_while(is_full).last().unwrap_or(found);
    let repeats = |(at, cell): (usize, &str)| {
        !cell.is_empty() && rows[found..].iter().any(|(cells, _)| cells.iter().nth(at) == Some(cell))
    };
    let is_a_name = name(top).parse::<u64>().is_ok()
        || name(top).rsplit_once('.').is_some_and(|(_, ending)| finder.medium.is_an_ending(ending));
    let (header, mut rest) = match is_a_name || rows[top].0.iter().enumerate().any(repeats) {
        true => (
            (1..=rows[top].0.len()).map(|at| format!("column {at}")).collect(),
            top.checked_sub(1).map_or(records, |above| rows[above].1.clone()),
        ),
        false => rows[top].clone(),
    };
    match tables::read_rows(list, &header, &mut rest, options)? {
        (table, errors) if errors.is_empty() => Ok(table),
        (_, errors) => Err(Diagnostic::error(Code::DataFormat, &errors[0]).at(&list.span)),
    }
}

fn ambiguous_columns(table: &Table, what: &str, choices: &[&Column], argument: &str) -> Diagnostic {
    file_error(Code::DataAmbiguous, &table.file, format!("does not say which of its columns {what}"))
        .note(format!("the choices are {}", quoted_list(choices.iter().map(|column| &column.name))))
        .help(format!("name it: give the source `{argument} = \"…\"`"))
}

fn is_an_index(column: &Column) -> bool {
    ["", "unnamed:0", "index"].contains(&&*fold(&column.name))
}

/// Finds the column that names the images. Where those are called 1, 2, 3, any column of numbers names some of them, so
/// a column counts only if it names nearly as many as the best.
fn names_column<'t>(table: &'t Table, finder: &ImageFinder, asked: Option<&str>) -> Result<&'t Column> {
    if let Some(name) = asked {
        return table.column(name);
    }
    let images = |column: &Column| column.cells.iter().map(|cell| finder.find(cell).ok()).collect::<Vec<_>>();
    let counts: Vec<_> =
        table.columns.iter().map(|column| images(column).into_iter().flatten().collect::<HashSet<_>>().len()).collect();
    let most = counts.iter().copied().max().unwrap_or(0);
    let mut choices: Vec<_> =
        table.columns.iter().zip(counts).filter(|(_, count)| 2 * count > most).map(|(column, _)| column).collect();
    let preferences: [fn(&Column) -> bool; 4] = [
        |column| !is_an_index(column),
        |column| !LABELS.contains(&&*fold(&column.name)),
        |column| column.cells.iter().any(|cell| cell.parse::<f64>().is_err()),
        |column| ["file", "image", "img", "path"].iter().any(|word| fold(&column.name).contains(word)),
    ];
    for is_preferred in preferences {
        if choices.iter().any(|column| is_preferred(column)) {
            choices.retain(|column| is_preferred(column));
        }
    }
    match &choices[..] {
        [first, others @ ..] if others.iter().all(|other| images(other) == images(first)) => Ok(first),
        _ => Err(ambiguous_columns(table, "names the images", &choices, "names")),
    }
}

fn label_columns<'t>(
    table: &'t Table,
    names: &Column,
    asked: Option<&[String]>,
    head: Option<&str>,
    ties: &[String],
) -> Result<Vec<&'t Column>> {
    let is_a_tie = |column: &Column| ties.iter().any(|name| fold(name) == fold(&column.name));
    let mut others = Vec::from_iter(&table.columns);
    others.retain(|&column| !std::ptr::eq(column, names) && !is_an_index(column) && !is_a_tie(column));
    let usual: Vec<_> = others.iter().copied().filter(|column| LABELS.contains(&&*fold(&column.name))).collect();
    match (asked, head.and_then(|head| table.column(head).ok()), &others[..], &usual[..]) {
        (Some(names), ..) => names.iter().map(|name| table.column(name)).collect(),
        (_, Some(column), ..) | (_, _, &[column], _) | (.., &[column]) => Ok(vec![column]),
        (_, _, &[column, ..], _) if table.file.ends_with(TINY_IMAGENET) => Ok(vec![column]),
        _ => Err(ambiguous_columns(table, "is the label", &others, "label")),
    }
}

/// Lists the images with their labels. The samples are those of the first head's list, in its order.
pub fn list(
    reader: &ReadContext,
    folder: &NamedFile,
    lists: &PerHead<NamedFile>,
    options: &ListOptions,
    medium: Medium,
) -> Result<ImageListing> {
    let images = folders::walk(folder, medium)?.images;
    let (finder, mut errors, mut tables) = (ImageFinder::new(&images, medium), Vec::new(), Vec::new());
    let read_list = |head: Option<&str>, list: &NamedFile| {
        let table = read(list, folder, &finder, &options.table)?;
        let (names, place) = (names_column(&table, &finder, options.names.as_deref())?, table.places());
        let without_boxes = |column: &Column| {
            let ends = |char| char == ' ' && column.name == "PredictionString";
            Column::new(&column.name, column.cells.iter().map(|cell| cell.split(ends).next().unwrap_or(cell)).collect())
        };
        let columns = label_columns(&table, names, options.label.as_deref(), head, &reader.options.ties)?;
        let columns = columns.into_iter().map(without_boxes).collect();
        let mut labels = Table::new(list, columns, table.lines.to_vec(), table.separator, &table.options);
        let (mut rows, mut keeps) = (indexmap::IndexMap::new(), vec![false; table.len()]);
        for (row, name) in names.cells.iter().enumerate() {
            match finder.find(name) {
                Err(reason) => errors.push(format!("{} at {} {reason} {}", quoted(name), place(row), folder.display())),
                Ok(_)
                    if labels.columns.iter().any(|label| {
                        labels.tag_separator(label).is_none() && table.is_missing(label.cells.get(row), false)
                    }) =>
                {
                    errors.push(format!("{} at {} has no label", quoted(name), place(row)))
                }
                Ok(image) => {
                    keeps[row] = true;
                    if let Some((_, earlier)) = rows.insert(image, (rows.len(), row)) {
                        let message =
                            format!("{} is listed twice: at {} and at {}", quoted(name), place(earlier), place(row));
                        return Err(Diagnostic::error(Code::DataAmbiguous, message).at(&list.span));
                    }
                }
            }
        }
        labels.keep_rows(&keeps);
        tables.push(table);
        Ok((tables::labels(&labels, &Vec::from_iter(&labels.columns), reader.options.task(head))?, rows))
    };
    let listed = lists.try_map(read_list)?;

    let mut samples: Vec<usize> = listed.first().1.keys().copied().collect();
    let mut reported = HashSet::new();
    for ((_, rows), list) in listed.values().zip(lists.values()) {
        let all = listed.values().flat_map(|(_, rows)| rows.keys());
        let lacking = all.filter(|image| !rows.contains_key(*image) && reported.insert(**image));
        for &image in lacking {
            errors.push(format!("{} has no label in {}", folder.join(&images[image]).display(), list.display()));
        }
    }
    samples.retain(|image| !reported.contains(image));
    let labels =
        listed.map(|_, (written, rows)| written.only(&samples.iter().map(|image| rows[image].0).collect::<Vec<_>>()));
    let mut first = tables.swap_remove(0);
    let mut keeps = vec![false; first.len()];
    samples.iter().for_each(|image| keeps[listed.first().1[image].1] = true);
    first.keep_rows(&keeps);
    if samples.is_empty() && errors.is_empty() {
        let reason = format!("lists none of the {} in {}", plural(images.len(), medium.noun()), folder.display());
        return Err(malformed(lists.first(), reason));
    }
    let entries = samples.iter().map(|&image| ImageEntry { name: images[image].clone(), extent: None }).collect();
    let listing = ImageListing::new(ImageLocation::Folder(PathBuf::clone(folder)), entries, labels);
    Ok(ImageListing { errors, purpose: Some(files::location(lists.first())), list: Some(first.into()), ..listing })
}
