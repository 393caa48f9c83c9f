//! Tests orientations, kinds of TIFF and bit depths against what `tests/fixtures/formats.py` wrote.

use std::sync::LazyLock;

use safetensors::SafeTensors;

use super::*;

static TENSORS: LazyLock<SafeTensors> = LazyLock::new(|| {
    SafeTensors::deserialize(include_bytes!("../../../../../tests/fixtures/readers/pictures.safetensors")).unwrap()
});

fn files() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    TENSORS.iter().filter_map(|(name, file)| Some((name.strip_prefix("file/")?, file.data())))
}

fn other(name: &str, range: Option<[f64; 2]>) -> Result<(Vec<u8>, Option<WideRange>), String> {
    let file = TENSORS.tensor(&format!("other/{name}")).unwrap();
    decode(file.data(), range).map(|decoded| (decoded.image.values, decoded.wide)).map_err(|error| error.to_string())
}

#[test]
fn orientations_and_kinds_of_tiff_decode_as_in_pillow() {
    let differs = |(name, file): (&str, &[u8])| {
        let (ours, theirs) = match decode(file, None) {
            Ok(decoded) => (decoded.image.with_channels(4), TENSORS.tensor(&format!("pixels/{name}")).unwrap()),
            Err(reason) => return Some(format!("{name} {reason}")),
        };
        let levels = ours.values.iter().zip(theirs.data()).map(|(ours, theirs)| ours.abs_diff(*theirs)).max()?;
        let is_like = theirs.shape()[..2] == ours.size() && levels <= u8::from(name.starts_with("tiff jpeg"));
        (!is_like).then(|| format!("{name}: {:?}, {levels} levels", ours.size()))
    };
    assert!(files().count() > 25);
    assert_eq!(Vec::from_iter(files().filter_map(differs)), [""; 0]);
}

#[test]
fn a_tiff_that_is_cut_short_is_never_decoded_to_other_pixels() {
    for (name, file) in files().filter(|(name, _)| name.starts_with("tiff")) {
        let whole = decode(file, None).unwrap().image;
        for len in (0..file.len()).step_by(13) {
            assert!(decode(&file[..len], None).ok().is_none_or(|cut| cut.image == whole), "{name}, at {len} bytes");
        }
    }
}

#[test]
fn a_range_is_in_the_units_of_the_file() {
    let signed = [("i1", 127.0), ("i2", 32_767.0), ("i4", i32::MAX as f32), ("f2", 1.0), ("f4", 1.0), ("f8", 1.0)];
    let unsigned = [("u2", 65_535.0), ("png", 65_535.0), ("u4", u32::MAX as f32)];
    for (least, kinds) in [(-10.0, &signed[..]), (10.0, &unsigned)] {
        for &(name, white) in kinds {
            let (black, wide) = (f64::from(least), WideRange { least, most: least + 100.0, white });
            assert_eq!(other(name, Some([black, black + 85.0])), Ok((vec![0, 60, 150, 255], Some(wide))), "{name}");
        }
    }
    assert_eq!(other("u1", Some([30.0, 115.0])), Ok((vec![0, 0, 90, 240], None)));
    assert_eq!(other("f4", None).unwrap().0, [0, 255, 255, 255]);
    assert_eq!(other("widened", None), Ok((vec![0, 20, 50, 100], None)));
    let wide = WideRange { least: 10.0, most: 110.0, white: 65_535.0 };
    assert_eq!(other("alpha", Some([10.0, 95.0])), Ok((vec![0, 0, 60, 40, 150, 100, 255, 200], Some(wide))));
}

#[test]
fn what_cannot_be_read_is_refused_with_its_reason() {
    for (name, reason) in [
        ("nan", "NaN in row 0, column 1"),
        ("pages", "several pages"),
        ("bands", "5 bands"),
        ("zstd", "compressed with Zstandard"),
        ("12 bits", "1 × 12 bits"),
        ("lab", "L*a*b*"),
    ] {
        assert!(other(name, None).is_err_and(|error| error.contains(reason)), "{name}: {:?}", other(name, None));
    }
}
