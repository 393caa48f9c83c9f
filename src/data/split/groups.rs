//! Reads the group and the time of each sample, for grouped splits and for splits in time.

use regex::Regex;

use crate::data::errors::quoted;
use crate::data::fingerprints::key_of;
use crate::data::formats::Contents;
use crate::data::formats::tables::{Table, series};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{GroupBy, Located};

fn table(contents: &Contents) -> &Table {
    contents.table().expect("the front end has made sure that it has columns")
}

/// Returns each sample's group key, which is the same in every source.
pub fn groups(contents: &Contents, group: &Located<GroupBy>) -> Result<Vec<u64>> {
    match &group.value {
        GroupBy::FromName(pattern) => {
            let regex = Regex::new(pattern).expect("the front end has compiled it");
            let of_one = |index: usize| {
                let name = contents.file(index).expect("the front end has made sure that it has files");
                let name = name.to_string_lossy().replace('\\', "/");
                let found = regex.captures(&name).and_then(|all| all.get(1)).ok_or_else(|| {
                    let (image, name) = (contents.name(index), quoted(&name));
                    let message = format!("{image} has no group, because the pattern does not match {name}");
                    Diagnostic::error(Code::DataMismatch, message).at(&group.span)
                })?;
                Ok(key_of(found.as_str().as_bytes()))
            };
            (0..contents.len()).map(of_one).collect()
        }
        GroupBy::Column(name) => {
            let (table, column) = (table(contents), table(contents).column(name)?);
            let refuse = |row| table.refuse(Code::DataMismatch, column, row, "names no group");
            let of_one = |(row, cell)| match table.word(cell) {
                Some(word) => Ok(key_of(word.as_bytes())),
                None => Err(refuse(row).help("give each row a group")),
            };
            column.cells.iter().enumerate().map(of_one).collect()
        }
    }
}

pub fn times(contents: &Contents, name: &str) -> Result<Vec<f64>> {
    series::times(table(contents), name)
}
