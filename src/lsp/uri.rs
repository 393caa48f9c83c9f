//! Between the client's URIs and paths.

use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::diagnostic::{Origin, Source};
use crate::driver;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// A document that is no file, such as `untitled:1`, counts as one of that name in the current folder.
pub fn to_path(uri: &str) -> PathBuf {
    let path =
        uri.strip_prefix("file:").map_or(uri, |rest| rest.trim_start_matches("//localhost").trim_start_matches("//"));
    percent_decode_str(path).decode_utf8_lossy().as_ref().into()
}

pub fn of(source: &Source) -> Option<String> {
    let path = match &source.origin {
        Origin::File(path) => driver::absolute(path),
        Origin::Library => driver::copy_of_library(source)?,
        Origin::Flag => return None,
    };
    Some(format!("file://{}", utf8_percent_encode(&path.to_string_lossy(), ESCAPED)))
}
