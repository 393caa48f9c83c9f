//! Images that a file lists with their labels. The column of names is the one that names files of the folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::album::{Entry, Home};
use super::{Listing, folders};
use crate::data::contents::Reader;
use crate::data::faults::{malformed, quoted, some_of};
use crate::data::files::{self, File};
use crate::data::strings::Strings;
use crate::data::tables::{self, Column, FIRST_ROWS, Records, Table, clean, fold};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::spec::{Located, PerHead, TableOptions};

const TINY_IMAGENET: &str = "val_annotations.txt";
/// As Kaggle hands out ImageNet. A label there is a class and then boxes.
const IMAGENET: &str = "LOC_val_solution.csv";
const LABELS: [&str; 9] =
    ["label", "labels", "class", "classname", "classid", "category", "target", "y", "predictionstring"];

/// The list that comes with the validation images of TinyImageNet or ImageNet, unless they have been sorted into folders.
pub fn beside(folder: &File) -> Option<File> {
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

/// Finds an image by its path or by an end of that, with or without its ending. `None` stands for several.
struct Finder(HashMap<String, Option<usize>>, HashMap<String, usize>);

fn key(name: &str) -> String {
    clean(name).replace('\\', "/").trim_start_matches("./").into()
}

impl Finder {
    fn new(images: &[Box<Path>]) -> Self {
        let (mut short, mut whole) = (HashMap::new(), HashMap::new());
        for (index, image) in images.iter().enumerate() {
            let name = Path::new(image.file_name().unwrap_or_default());
            let forms = [image.to_path_buf(), image.with_extension(""), name.into(), name.with_extension("")];
            for form in forms.map(|form| key(&form.to_string_lossy()).to_lowercase()) {
                short
                    .entry(form)
                    .and_modify(|known: &mut Option<usize>| *known = known.filter(|&known| known == index))
                    .or_insert(Some(index));
            }
            whole.insert(key(&image.to_string_lossy()), index);
        }
        Self(short, whole)
    }

    /// A path may start above the folder, but a name alone does not match a path that leads elsewhere within it.
    fn find(&self, cell: &str) -> Result<usize, &'static str> {
        let cell = key(cell);
        let ends = || [&*cell].into_iter().chain(cell.match_indices('/').map(|(at, _)| &cell[at + 1..]));
        match (self.1.get(&cell), self.0.get(&cell.to_lowercase())) {
            (Some(&index), _) | (_, Some(&Some(index))) => Ok(index),
            (_, Some(None)) => Err("fits several images in"),
            _ => ends().find_map(|end| self.1.get(end).copied()).ok_or("is no image in"),
        }
    }
}

/// The list as a table, and the number of its column of names.
fn read(list: &File, folder: &File, finder: &Finder) -> Result<(Table, usize)> {
    let text = files::text::read(list)?;
    let start = Records::candidates(&text).find_map(|records| {
        let rows = records.clone().first(FIRST_ROWS);
        let width = rows.iter().map(|(cells, _)| cells.len()).max().filter(|&width| width > 1)?;
        // Labels such as 0 and 1 may be the names of images too, but they repeat.
        let found = |column| rows.iter().filter_map(move |(cells, _)| finder.find(cells.iter().nth(column)?).ok());
        let score = |&column: &usize| {
            (
                found(column).collect::<std::collections::HashSet<_>>().len(),
                rows[rows.len() - 1].0.iter().nth(column).map(str::len),
            )
        };
        let names = (0..width).rev().max_by_key(score)?;
        let mut first = rows.iter().position(|(cells, _)| {
            cells.len() > 1 && cells.iter().nth(names).is_some_and(|cell| finder.find(cell).is_ok())
        })?;
        // Above it may be the rows of images that are missing. Their names have a digit or a dot, as a heading's has not.
        let is_a_name = |cells: &Strings| {
            cells.iter().nth(names).is_some_and(|cell| cell.contains(|char: char| char == '.' || char.is_ascii_digit()))
        };
        while first > 0 && rows[first - 1].0.len() == rows[first].0.len() && is_a_name(&rows[first - 1].0) {
            first -= 1;
        }
        let (header, rest) = first.checked_sub(1).map_or((Strings::default(), records), |above| rows[above].clone());
        Some((
            names,
            if header.len() == rows[first].0.len() {
                header
            } else {
                (1..=rows[first].0.len()).map(|at| format!("column {at}")).collect()
            },
            rest,
        ))
    });
    let (names, header, records) = start.ok_or_else(|| {
        malformed(list, format!("has no row with a label and the name of an image in {}", folder.display()))
            .note(format!("it starts with {}", some_of(text.lines().take(2))))
    })?;
    match tables::read_rows(list, &header, records, &TableOptions::default())? {
        (_, faults) if !faults.is_empty() => Err(Diagnostic::error(Code::DataFormat, &faults[0]).at(&list.span)),
        (table, _) => Ok((table, names)),
    }
}

fn label_column<'t>(table: &'t Table, names: usize, asked: Option<&str>, head: Option<&str>) -> Result<&'t Column> {
    let others = table
        .columns
        .iter()
        .enumerate()
        .filter(|(at, column)| *at != names && !column.name.is_empty())
        .map(|(_, column)| column);
    let others: Vec<_> = others.collect();
    let usual: Vec<_> = others.iter().copied().filter(|column| LABELS.contains(&&*fold(&column.name))).collect();
    match (asked, head.and_then(|head| table.column(head).ok()), &others[..], &usual[..]) {
        (Some(name), ..) => table.column(name),
        (_, Some(column), ..) | (_, _, &[column], _) | (.., &[column]) => Ok(column),
        (_, _, &[column, ..], _) if table.file.ends_with(TINY_IMAGENET) => Ok(column),
        _ => Err(Diagnostic::error(
            Code::DataAmbiguous,
            format!("{} does not say which of its columns is the label", table.file.display()),
        )
        .at(&table.file.span)
        .note(format!("besides the images' names, it has {}", some_of(others.iter().map(|column| &column.name))))
        .help("name it: `images(…, label = \"…\")`")),
    }
}

/// The samples are those of the first head's list, in its order.
pub fn list(reader: &Reader, folder: &File, lists: &PerHead<File>, column: Option<&str>) -> Result<Listing> {
    let images = folders::walk(folder)?.images;
    let (finder, mut faults) = (Finder::new(&images), Vec::new());
    let read_list = |head: Option<&str>, list: &File| {
        let (table, names) = read(list, folder, &finder)?;
        let (label, place) = (label_column(&table, names, column, head)?, table.places());
        let (mut rows, mut keeps) = (indexmap::IndexMap::new(), vec![false; table.len()]);
        let has_boxes = label.name == "PredictionString";
        let cells =
            label.cells.iter().map(|cell| if has_boxes { cell.split(' ').next().unwrap_or(cell) } else { cell });
        let mut labels = Table::new(
            list,
            vec![Column::new(&label.name, cells.collect())],
            table.lines.to_vec(),
            table.separator,
            &table.options,
        );
        for (row, (name, label)) in table.columns[names].cells.iter().zip(label.cells.iter()).enumerate() {
            match finder.find(name) {
                Err(fault) => faults.push(format!("{} at {} {fault} {}", quoted(name), place(row), folder.display())),
                Ok(_) if table.is_missing(label, false) => {
                    faults.push(format!("{} at {} has no label", quoted(name), place(row)))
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
        Ok((tables::labels(&labels, &[&labels.columns[0]], reader.asked.tasks.get(head).copied().flatten())?, rows))
    };
    let listed = lists.try_map(read_list)?;

    let mut samples: Vec<usize> = listed.first().1.keys().copied().collect();
    let mut reported = std::collections::HashSet::new();
    for ((_, rows), list) in listed.values().zip(lists.values()) {
        let all = listed.values().flat_map(|(_, rows)| rows.keys());
        let lacking = all.filter(|image| !rows.contains_key(*image) && reported.insert(**image));
        faults.extend(
            lacking
                .map(|&image| format!("{} has no label in {}", folder.join(&images[image]).display(), list.display())),
        );
    }
    samples.retain(|image| !reported.contains(image));
    let labels =
        listed.map(|_, (written, rows)| written.only(&samples.iter().map(|image| rows[image].0).collect::<Vec<_>>()));
    if samples.is_empty() && faults.is_empty() {
        return Err(malformed(
            lists.first(),
            format!("lists none of the {} in {}", plural(images.len(), "image"), folder.display()),
        ));
    }
    Ok(Listing {
        home: Home::Folder(PathBuf::clone(folder)),
        entries: samples.iter().map(|&image| Entry { name: images[image].clone(), extent: None }).collect(),
        labels,
        faults,
        others: Vec::new(),
        purpose: Some(files::location(lists.first())),
    })
}
