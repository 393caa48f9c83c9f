//! The standard models, against their published sizes.

use crate::support::{Project, ROOT, column, output};

const PRELUDE: &str =
    "use std.models.{mlp, lenet5, cifarnet, alexnet, vgg, resnet, mobilenet, vit, gpt, convnext, efficientnet_b0}
use std.blocks.squeeze_excite
dataset digits { train = noise([1, 28, 28], 10, 8) }
dataset thumbnails { train = noise([3, 32, 32], 10, 8) }
dataset photos { train = noise([3, 224, 224], 1000, 8) }
dataset words { train = noise([1024], 50257, 8, tokens = true) }
dataset letters { train = noise([8], 11, 8, tokens = true) }\n";

fn project(pairs: &[String]) -> Project {
    let grid = format!("grid {{ (model, data) = [{}] }}", pairs.join(", "));
    Project::with(&format!("{PRELUDE}experiment e {{ batch = 4, epochs = 1, {grid} }}"))
}

#[test]
fn parameter_counts_are_the_published_ones() {
    // torchvision's models; Keras's MobileNet, without its statistics; Hugging Face's `gpt2`;
    // `tests/peer/torch_step.py`.
    let published = [
        ("resnet(18), photos", 11_689_512),
        ("resnet(34), photos", 21_797_672),
        ("resnet(50), photos", 25_557_032),
        ("alexnet, photos", 61_100_840),
        ("vgg(11), photos", 132_863_336),
        ("vgg(13), photos", 133_047_848),
        ("vgg(16, norm = true), photos", 138_365_992),
        ("vgg(19), photos", 143_667_240),
        ("vit, photos", 86_567_656),
        ("mobilenet, photos", 4_231_976),
        ("convnext, photos", 28_589_128),
        ("efficientnet_b0, photos", 5_288_548),
        ("gpt, words", 124_439_808),
        ("resnet(20), thumbnails", 272_474),
        ("cifarnet, thumbnails", 145_578),
        ("lenet5, digits", 61_706),
        ("mlp([2500, 2000, 1500, 1000, 500]), digits", 11_972_510),
    ];
    let models = project(&published.map(|(pair, _)| format!("({pair})"))).json("show a.exp --set batch=1");
    assert_eq!(column(&models, "/parameters"), published.map(|(_, count)| count));
    for model in models.as_array().unwrap() {
        let paths = column(&model["layers"], "/path");
        let (head, rest) = paths.split_last().unwrap();
        assert!(
            head == "head" && rest.iter().all(|path| path == "" || path.as_str().unwrap().starts_with("backbone."))
        );
    }
}

#[test]
fn alexnet_in_two_towers_has_the_size_in_its_paper() {
    let checked = output(Project::new().command("check --format json").arg(format!("{ROOT}/specs/alexnet_towers.exp")));
    assert_eq!(checked.succeeded().json()["trials"][0]["parameters"], 60_965_224);
}

#[test]
fn the_datasets_are_checked_where_they_are_absent() {
    let names = "mnist, fashion_mnist, cifar10, cifar100, tiny_imagenet, imagenet";
    let spec = format!(
        "use std.datasets.{{{names}}}\nexperiment e {{ model = flatten -> dense(classes), grid {{ data = [{names}] }} }}"
    );
    let expected = [
        (28 * 28, 10),
        (28 * 28, 10),
        (3 * 32 * 32, 10),
        (3 * 32 * 32, 100),
        (3 * 64 * 64, 200),
        (3 * 224 * 224, 1000),
    ];
    let checked = Project::with(&spec).json("check a.exp --machine h100");
    assert_eq!(column(&checked["trials"], "/parameters"), expected.map(|(inputs, classes)| (inputs + 1) * classes));
}

#[test]
fn small_ones_train() {
    let pairs = [
        "(resnet(8), thumbnails)",
        "(mobilenet(0.25), thumbnails)",
        "(vgg(11, hidden = 8), thumbnails)",
        "(vit(7, 8, 2, 2, dropout = 0.1), digits)",
        "(conv(8, 3) -> squeeze_excite(4) -> mlp, digits)",
        "(gpt(8, 2, 2, dropout = 0.1), letters)",
        "(embedding(4) -> lstm(5) -> mean_tokens -> dense(classes), letters)",
    ];
    assert_eq!(column(&project(&pairs.map(String::from)).json("run a.exp"), "/status"), ["done"; 7]);
}

#[test]
fn an_error_inside_one_is_shown_where_the_user_called_it() {
    let project = project(&["(resnet(21), photos)".into(), "(vit(heads = 5), photos)".into()]);
    let output =
        project.exp("check a.exp --format json").exited(1, "must be 18, 34, 50").exited(1, "in `transformer_block`");
    let diagnostics = &output.json()["diagnostics"];
    assert_eq!(column(diagnostics, "/file"), ["a.exp"; 2]);
    assert_eq!(column(diagnostics, "/column"), [64, 86]);
}
