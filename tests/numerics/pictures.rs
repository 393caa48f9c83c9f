//! Decoding against Pillow and each step against torchvision, by what `tests/fixtures/pictures.py` wrote.

use std::sync::LazyLock;

use safetensors::{Dtype, SafeTensors};

use super::color::Color;
use super::picture::Region;
use super::warp::Affine;
use super::{draw, *};
use crate::data::formats::images::decode::decode;
use crate::spec::Border;

static TENSORS: LazyLock<SafeTensors> =
    LazyLock::new(|| SafeTensors::deserialize(include_bytes!("../fixtures/pictures.safetensors")).unwrap());

const SIZE: [usize; 2] = [21, 26];
const LEVEL: f32 = 1.001 / 255.0;

fn named(prefix: &'static str) -> impl Iterator<Item = &'static str> {
    TENSORS.names().into_iter().filter_map(move |name| name.strip_prefix(prefix))
}

fn floats(name: &str) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(TENSORS.tensor(name).unwrap().data())
}

fn picture(name: &str) -> Picture {
    let tensor = TENSORS.tensor(name).unwrap();
    let &[height, width, channels] = tensor.shape() else { panic!("{name} is no image") };
    match tensor.dtype() {
        Dtype::U8 => Picture::Bytes(Image { height, width, channels, values: tensor.data().to_vec() }),
        _ => Picture::Floats(Image { height, width, channels, values: floats(name) }),
    }
}

/// The largest difference, which is infinite for another size or for NaN.
fn distance(ours: Picture, theirs: Picture) -> f32 {
    let (ours, theirs) = (ours.into_floats(), theirs.into_floats());
    let start = if (ours.size(), ours.channels) == (theirs.size(), theirs.channels) { 0.0 } else { f32::INFINITY };
    let differences = ours.values.iter().zip(&theirs.values).map(|(ours, theirs)| (ours - theirs).abs());
    differences.fold(start, |most, difference| if difference.is_nan() { f32::INFINITY } else { most.max(difference) })
}

#[test]
fn the_distance_sees_a_difference() {
    let not_a_number = Picture::Floats(picture("photo").into_floats().map(|_| f32::NAN));
    assert!(
        [picture("step/flip"), picture("step/shrink"), not_a_number]
            .into_iter()
            .all(|other| distance(picture("photo"), other) > 0.5)
    );
}

#[test]
fn each_format_decodes_as_in_pillow() {
    let differs = |name: &'static str| {
        let decoded = match decode(TENSORS.tensor(&format!("file/{name}")).unwrap().data(), None) {
            Ok(decoded) => decoded,
            Err(error) => return Some(format!("{name} {error}")),
        };
        let distance = distance(Picture::Bytes(decoded.image.with_channels(3)), picture(&format!("pixels/{name}")));
        let levels = if name.contains("cmyk") || name.contains("lossy") { 1.0 } else { 0.0 };
        (distance > levels * LEVEL || decoded.is_flawed).then(|| format!("{name}: {} levels", distance * 255.0))
    };
    assert!(named("file/").count() > 40);
    assert_eq!(named("file/").filter_map(differs).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_file_that_is_cut_short_is_never_decoded_to_other_pixels() {
    for name in named("file/") {
        let file = TENSORS.tensor(&format!("file/{name}")).unwrap().data();
        let whole = decode(file, None).unwrap().image;
        for len in (0..file.len()).step_by(7) {
            assert!(
                decode(&file[..len], None).ok().is_none_or(|cut| cut.image == whole),
                "{name}, at {len} of {} bytes",
                file.len()
            );
        }
    }
}

fn ours(name: &str) -> Picture {
    let (photo, noise) = (picture("photo"), floats("field"));
    let (along_x, along_y) = noise.split_at(noise.len() / 2);
    let corner = Region { start: [2, 19], size: [6, 7] };
    let crop = |border| ImageOp::Crop { start: [-3, 3], size: SIZE, border };
    let op = match name {
        "shrink" => return fixed(photo, &[Transform::ResizeShorter(8)]),
        "enlarge" => return fixed(photo, &[Transform::Resize([30, 41])]),
        "resize floats" => return fixed(Picture::Floats(photo.into_floats()), &[Transform::ResizeShorter(8)]),
        "center crop" => return fixed(photo, &[Transform::CenterCrop([12, 19])]),
        "mixup" | "cutmix" => {
            let (mut own, other) = (photo.into_floats(), picture("step/flip vertically").into_floats());
            Mix { share: 0.3, region: (name == "cutmix").then_some(corner) }.apply(&mut own, &other);
            return Picture::Floats(own);
        }
        "resized crop" => ImageOp::Resize { region: Region { start: [3, 5], size: [12, 17] }, size: [16, 9] },
        "flip" | "flip vertically" => ImageOp::Flip { vertical: name != "flip" },
        "crop constant" => crop(Border::Zeros),
        "crop edge" => crop(Border::Edge),
        "crop reflect" => crop(Border::Reflect),
        "affine" | "affine bilinear" => ImageOp::Affine(Affine {
            angle: 23.0,
            translate: [3.0, -2.0],
            scale: 1.17,
            shear: [11.0, 0.0],
            about_corner: false,
            bilinear: name == "affine bilinear",
        }),
        "elastic" => ImageOp::Elastic { noise: [along_x.to_vec(), along_y.to_vec()], alpha: 40.0, sigma: 2.0 },
        "brightness" => ImageOp::Color(Color::Brightness(1.3)),
        "contrast" => ImageOp::Color(Color::Contrast(1.4)),
        "saturation" => ImageOp::Color(Color::Saturation(0.3)),
        "hue" => ImageOp::Color(Color::Hue(-0.23)),
        "cutout" => ImageOp::Erase(corner),
        "noise" => ImageOp::Add(along_x.iter().flat_map(|noise| [0.3 * noise; 3]).collect()),
        "blur" => ImageOp::Blur { kernel: 5, sigma: 1.3 },
        "grayscale" => return apply(photo, Transform::Grayscale { p: 1.0 }, Key::new(0, ""), true),
        "rotate90" => ImageOp::Turn { quarters: 3 },
        _ => {
            let op = match name.split_once(' ').unwrap() {
                ("rand_augment", which) => draw::rand_augment(which.parse().unwrap(), 17, true, SIZE),
                (_, which) => draw::trivial_augment(which.parse().unwrap(), 17, true),
            };
            let Some(op) = op else { return photo };
            op
        }
    };
    op.apply(photo, true)
}

#[test]
fn each_step_agrees_with_torchvision() {
    let differs = |name: &'static str| {
        let theirs = picture(&format!("step/{name}"));
        let allowed = if let Picture::Bytes(_) = theirs { LEVEL } else { 1e-5 };
        Some(distance(ours(name), theirs))
            .filter(|&distance| distance > allowed)
            .map(|distance| format!("{name}: {distance}"))
    };
    assert_eq!(named("step/rand_augment").count(), draw::RAND_AUGMENT_OPS);
    assert_eq!(named("step/").filter_map(differs).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn parameters_are_drawn_as_in_torchvision() {
    let blank = Picture::Bytes(Image { height: 40, width: 150, channels: 1, values: Vec::new() });
    let steps = [
        Transform::ResizedCrop { size: [8, 8], scale: [0.08, 1.0], ratio: [0.75, 4.0 / 3.0] },
        Transform::Affine { degrees: 20.0, translate: 0.2, scale: [0.8, 1.3], shear: 10.0, bilinear: false },
        Transform::ColorJitter { brightness: 1.5, contrast: 0.4, saturation: 0.2, hue: 0.1 },
        Transform::RandomErase { p: 1.0, scale: [0.02, 0.33], ratio: [0.3, 3.3] },
    ];
    let row = |key: Key| {
        let mut row = [f64::from(Mix::draw(Transform::Cutmix { alpha: 0.5 }, key, blank.size()).unwrap().share); 18];
        for op in steps.into_iter().flat_map(|step| draw::ops(step, key, blank.size(), 1)) {
            match op {
                ImageOp::Resize { region: Region { start, size }, .. } => {
                    row[..4].copy_from_slice(&[start[0], start[1], size[0], size[1]].map(|at| at as f64))
                }
                ImageOp::Affine(Affine { angle, translate: [x, y], scale, shear, .. }) => {
                    row[4..9].copy_from_slice(&[angle, x, y, scale, shear[0]])
                }
                ImageOp::Color(Color::Brightness(factor)) => row[9] = factor.into(),
                ImageOp::Color(Color::Contrast(factor)) => row[10] = factor.into(),
                ImageOp::Color(Color::Saturation(factor)) => row[11] = factor.into(),
                ImageOp::Color(Color::Hue(shift)) => row[12] = shift.into(),
                ImageOp::Erase(Region { start, size }) => {
                    row[14..].copy_from_slice(&[start[0], start[1], size[0], size[1]].map(|at| at as f64))
                }
                other => panic!("{other:?}"),
            }
        }
        row
    };
    let rows: Vec<_> = (0..20_000).map(|index| row(Key::new(0, "test").with(index))).collect();
    for (column, &[their_mean, their_std]) in floats("draws").as_chunks().0.iter().enumerate() {
        let mean = rows.iter().map(|row| row[column]).sum::<f64>() / rows.len() as f64;
        let std = (rows.iter().map(|row| (row[column] - mean).powi(2)).sum::<f64>() / rows.len() as f64).sqrt();
        // Four standard errors of the difference.
        let is_near = |ours: f64, theirs: f32| (ours - f64::from(theirs)).abs() < 0.04 * f64::from(their_std);
        assert!(
            is_near(mean, their_mean) && is_near(std, their_std),
            "{column}: {mean} ± {std}, not {their_mean} ± {their_std}"
        );
    }
}

/// Each pixel of the image holds its own row and column, and the mask names the block that it is in.
#[test]
fn a_mask_stays_on_its_image_under_each_step_and_is_never_blended() {
    const BLOCK: usize = 8;
    let [height, width] = [48, 48];
    let pixels = || (0..height).flat_map(|row| (0..width).map(move |column| [row, column]));
    let block = |[row, column]: [usize; 2]| (3 * (row / BLOCK * 6 + column / BLOCK) + 1) as f32;
    let places = pixels().flat_map(|[row, column]| [row as f32 / 64.0, column as f32 / 64.0, 1.0]).collect();
    let image = Picture::Floats(Image { height, width, channels: 3, values: places });
    let mask = Picture::Floats(Image { height, width, channels: 1, values: pixels().map(block).collect() });
    let affine =
        |bilinear| Transform::Affine { degrees: 40.0, translate: 0.2, scale: [0.7, 1.4], shear: 15.0, bilinear };
    let moves = [
        Transform::ResizeShorter(31),
        Transform::Resize([70, 29]),
        Transform::CenterCrop([33, 40]),
        Transform::Flip { p: 0.5, vertical: false },
        Transform::Flip { p: 0.5, vertical: true },
        Transform::Crop { pad: 9, border: Border::Zeros },
        Transform::Crop { pad: 9, border: Border::Edge },
        Transform::Crop { pad: 9, border: Border::Reflect },
        Transform::ResizedCrop { size: [40, 56], scale: [0.2, 1.0], ratio: [0.5, 2.0] },
        affine(false),
        affine(true),
        Transform::Elastic { alpha: 60.0, sigma: 4.0 },
        Transform::Rotate90,
        Transform::RandAugment { ops: 3, magnitude: 20 },
        Transform::TrivialAugment,
    ];
    for step in moves {
        let mut compared = 0;
        for key in (0..60).map(|draw| Key::new(0, "test").with(draw)) {
            // Colours would hide where a pixel is from, and they move nothing.
            let ops = draw::ops(step, key, image.size(), 3).into_iter().filter(|op| !matches!(op, ImageOp::Color(_)));
            let moved = ops.fold(image.clone(), |image, op| op.apply(image, true)).into_floats();
            let followed = follow(mask.clone(), step, key, Follower::Mask).into_floats();
            assert_eq!(moved.size(), followed.size(), "{step:?}");
            for (&[row, column, weight], &class) in moved.values.as_chunks().0.iter().zip(&followed.values) {
                assert!(class == 0.0 || class % 3.0 == 1.0, "{step:?} has blended classes to {class}");
                let from = [row, column].map(|at| at * 64.0);
                let is_near_an_edge = from.iter().any(|at| !(0.6..7.4).contains(&((at + 0.5) % BLOCK as f32)));
                if weight == 0.0 {
                    assert_eq!(class, 0.0, "{step:?} has a label where the image has no pixel");
                } else if weight > 0.9999 && !is_near_an_edge {
                    assert_eq!(class, block(from.map(|at| at.round() as usize)), "{step:?}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 20_000, "{step:?}: {compared}");
    }

    let others = [
        Transform::ColorJitter { brightness: 0.5, contrast: 0.5, saturation: 0.5, hue: 0.1 },
        Transform::GaussianNoise { sigma: 0.5 },
        Transform::Cutout { size: 9 },
        Transform::RandomErase { p: 1.0, scale: [0.1, 0.3], ratio: [0.5, 2.0] },
        Transform::Blur { kernel: 5, sigma: [1.0, 2.0], p: 1.0 },
        Transform::Grayscale { p: 1.0 },
    ];
    for step in others {
        assert_eq!(distance(follow(mask.clone(), step, Key::new(1, "test"), Follower::Mask), mask.clone()), 0.0);
    }
}
