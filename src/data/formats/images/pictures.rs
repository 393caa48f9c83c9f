//! Finds the images that a column of a table names, for an input of `pictures`.

use std::sync::Arc;

use super::folders::{self, Medium};
use super::index::{ImageEntry, ImageIndex, ImageLocation};
use super::lists::ImageFinder;
use super::{pixels, scan};
use crate::data::errors::quoted;
use crate::data::files::{self, NamedFile};
use crate::data::formats::ReadContext;
use crate::data::formats::tables::Table;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Digest, Pipeline, Shape, Transform};

/// The images of a table.
pub struct TablePictures {
    /// Each column has an image for each of the `kept` rows.
    pub columns: Vec<Arc<ImageIndex>>,
    pub kept: Vec<usize>,
    /// This says what is wrong with each other row.
    pub errors: Vec<String>,
}

/// `columns` has the name of each column with the folder of its images.
pub fn find(reader: &ReadContext, table: &Table, columns: &[(&str, NamedFile)]) -> Result<TablePictures> {
    let (mut reasons, mut found, place) = (vec![None; table.len()], Vec::new(), table.places());
    for (name, folder) in columns {
        let (column, images) = (table.column(name)?, folders::walk(folder, Medium::Image)?.images);
        let (finder, mut entries, mut rows) = (ImageFinder::new(&images, Medium::Image), Vec::new(), Vec::new());
        for (row, cell) in column.cells.iter().enumerate() {
            match finder.find(cell) {
                Ok(image) => {
                    entries.push(ImageEntry { name: images[image].clone(), extent: None });
                    rows.push(row);
                }
                Err(reason) => {
                    reasons[row] = Some(format!("{} at {} {reason} {}", quoted(cell), place(row), folder.display()))
                }
            }
        }
        let (location, purpose) =
            (ImageLocation::Folder(folder.value.clone()), Digest::of(&(files::location(&table.file), *name)));
        let (facts, unreadable) = scan::scan(reader, &location, &entries, Some(purpose));
        for (index, reason) in unreadable.into_iter().rev() {
            reasons[rows.remove(index)] = Some(format!("{} {reason}", location.name(&entries.remove(index))));
        }
        found.push((ImageIndex { location, entries, facts, pixel_range: reader.options.pixel_range }, rows));
    }
    let of_kept_rows = |(image_index, rows): (ImageIndex, Vec<usize>)| {
        Arc::new(image_index.only(&Vec::from_iter((0..rows.len()).filter(|&index| reasons[rows[index]].is_none()))))
    };
    Ok(TablePictures {
        columns: found.into_iter().map(of_kept_rows).collect(),
        kept: (0..table.len()).filter(|&row| reasons[row].is_none()).collect(),
        errors: reasons.iter().flatten().cloned().collect(),
    })
}

/// Returns the one shape that the `transform` gives these images. A trained model has `expected` one.
pub fn shape(all: &[&ImageIndex], transform: &Pipeline, expected: Option<Shape>, span: &Span) -> Result<Shape> {
    let (channels, mut shape) = (expected.map_or_else(|| pixels::channels(all[0]), Shape::channels), expected);
    for image_index in all.iter().filter(|image_index| image_index.len() > 0) {
        pixels::check_range(image_index, expected.is_none(), span)?;
        for index in image_index.extremes() {
            let [height, width] = image_index.size(index);
            let own = transform.shape_after(Shape::Image { channels, height, width })?;
            if let Some(other) = shape.replace(own).filter(|&other| other != own) {
                let message = format!("{} ends up as {own}, but the model takes {other}", image_index.name(index));
                let side = other.dims()[1..].iter().copied().fold(224, usize::min);
                let help = format!("give the dataset `transform = {}`", Transform::steps_to([side; 2]));
                return Err(Diagnostic::error(Code::Transform, message).at(span).help(help));
            }
        }
    }
    Ok(shape.expect("there is an image"))
}
