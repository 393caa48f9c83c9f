//! Masks are read as they come, stay with their images, and are predicted as files.

use image::GrayImage;

use crate::cases::{png, speckles};
use crate::support::{Project, column, samples_named};

const SPEC: &str = "dataset d { train = images(\"photos\", labels = masks(\"masks\")), val = none }
experiment e { data = d, model = conv(classes, 3, pad = 1), batch = 2, epochs = 2 }";

fn with_photos() -> Project {
    let project = Project::with(SPEC);
    (0..4).for_each(|number| project.write(&format!("photos/{number}.png"), speckles(number, [8, 8])));
    project
}

fn with_masks(value: impl Fn(u32, u32) -> u8) -> Project {
    let project = with_photos();
    let mask = png(GrayImage::from_fn(8, 8, |x, y| [value(x, y)].into()));
    (0..4).for_each(|number| project.write(&format!("masks/{number}.png"), &mask));
    project
}

#[test]
fn each_kind_of_mask_under_each_name_reads_alike() {
    let clean = with_masks(|x, y| ((1..7).contains(&x) && (2..5).contains(&y)).into()).learned("");
    for (sample, suffix) in samples_named("mask-").iter().zip(["", "_mask", "-label", "_gt"].iter().cycle()) {
        let (project, ending) = (with_photos(), sample.rsplit('.').next().unwrap());
        (0..4).for_each(|number| project.with_sample(sample, &format!("masks/{number}{suffix}.{ending}")));
        assert_eq!(project.learned(""), clean, "{sample} with {suffix}");
    }
}

#[test]
fn an_image_without_a_fitting_mask_is_refused() {
    let project = with_masks(|x, _| (x > 3).into());
    project.write("photos/extra.png", speckles(9, [8, 8]));
    project.refuses("extra.png");
    project.write("masks/extra.png", png(GrayImage::new(4, 4)));
    project.refuses("is 4×4, but its image is 8×8");
}

#[test]
fn a_value_that_may_mean_no_class_is_asked_about_and_then_counts_nowhere() {
    let project = with_masks(|x, y| if y == 0 { 255 } else { (x % 3) as u8 });
    let ignore = project.refuses("may mark pixels that have none").offers("ignore");
    project.write("a.exp", SPEC.replace("\"masks\"", &format!("\"masks\", {ignore}")));
    assert_eq!(project.classes(), ["0", "1", "2"]);
    let counts = column(&project.json("data a.exp")[0]["targets"][0]["classes"], "/samples/train");
    assert_eq!(counts, [4 * 7 * 3, 4 * 7 * 3, 4 * 7 * 2]);
}

#[test]
fn blended_masks_are_refused() {
    let project = with_photos();
    for number in 0..4 {
        let value = |x: u32, y: u32| if x == 4 && y < 5 { (1 + 40 * y + number) as u8 } else { u8::from(x > 4) * 255 };
        project.write(&format!("masks/{number}.png"), png(GrayImage::from_fn(8, 8, |x, y| [value(x, y)].into())));
    }
    project.refuses("their edges have been blended");
}

#[test]
fn a_predicted_mask_has_the_values_of_the_true_ones_and_replaces_no_file() {
    let project = with_masks(|x, _| if x < 4 { 0 } else { 255 });
    project.exp("run a.exp").succeeded();
    assert_eq!(project.json("predict e photos/1.png --to out")[0]["file"], "out/1.png");
    let mask = image::open(project.path("out/1.png")).unwrap().into_luma8();
    assert!(mask.dimensions() == (8, 8) && mask.iter().all(|value| [0, 255].contains(value)));
    project.exp("predict e photos --to masks").exited(1, "masks/0.png");
    assert_eq!(image::open(project.path("masks/0.png")).unwrap().into_luma8().get_pixel(3, 0).0, [0]);
}

#[test]
fn classes_are_counted_as_the_transform_leaves_them() {
    let project = with_masks(|x, y| ((2..6).contains(&x) && (2..5).contains(&y)).into());
    for (transform, counts) in [("center_crop(4)", [4, 12]), ("resize(16)->center_crop((10,8))", [80 - 48, 48])] {
        let facts = project.json(&format!("data a.exp --set data.transform={transform}"));
        assert_eq!(column(&facts[0]["targets"][0]["classes"], "/samples/train"), counts.map(|count| 4 * count));
    }
    let flags = "--set data.val=0.25 --set data.transform=center_crop(4) --set metrics=[iou(positive=0)]";
    let row = &project.json(&format!("run a.exp {flags}"))[0];
    assert_eq!(row["baselines"][0]["metrics"]["val_accuracy"], 0.75);
    assert_eq!(row["positive"]["iou"], "0");
}

#[test]
fn the_range_of_deep_targets_never_blackens_their_inputs() {
    let project = with_photos();
    let depth = image::ImageBuffer::from_fn(8, 8, |x, y| image::Luma([(1000 + 100 * x + y) as u16]));
    (0..4).for_each(|number| project.write(&format!("masks/{number}.png"), png(depth.clone())));
    project.write("a.exp", SPEC.replace("masks(", "images("));
    project.refuses("save both as arrays");
    project.exp("run a.exp --set data.pixel_range=(1000,1900)").exited(1, "cannot suit both");
}
