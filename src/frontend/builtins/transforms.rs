//! The built-in transforms and data augmentations, with the meaning that torchvision gives them.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{Setting, Value};
use crate::spec::{Border, Init, Located, LogMel, Pipeline, Transform};

pub const TRANSFORMS: &[BuiltinEntry] = builtins! {
    /// `Resize`: one number is the shorter side, and a pair is `(height, width)`.
    "resize(size)" => |args| {
        let size = args.get("size");
        let is_pair = size.term.value.items().is_some();
        args.step(if is_pair { Transform::Resize(size.pair(1)?) } else { Transform::ResizeShorter(size.count()?) })
    },
    /// `CenterCrop`, to a square or to `(height, width)`.
    "center_crop(size)" => |args| args.step(Transform::CenterCrop(args.get("size").pair(1)?)),
    /// `RandomHorizontalFlip`, or `RandomVerticalFlip`.
    "flip(p = 0.5, vertical = false)" => |args| {
        args.step(Transform::Flip { p: args.get("p").probability()?, vertical: args.get("vertical").boolean()? })
    },
    /// `RandomCrop` to the image's own size, after padding it with `zeros`, its `edge`, or its `reflect`ion.
    "crop(pad = 4, mode = zeros)" => |args| {
        let border = args.get("mode").take("`zeros`, `edge` or `reflect`", |value| match value {
            Value::Init(Init::Zeros) => Some(Border::Zeros),
            Value::Word("edge") => Some(Border::Edge),
            Value::Word("reflect") => Some(Border::Reflect),
            _ => None,
        })?;
        args.step(Transform::Crop { pad: args.get("pad").count()?, border })
    },
    /// `RandomResizedCrop`.
    "resized_crop(size, scale = (0.08, 1), ratio = (3 / 4, 4 / 3))" => |args| {
        let (scale, ratio) = (shares_of_the_area(args.get("scale"))?, interval(args.get("ratio"))?);
        args.step(Transform::ResizedCrop { size: args.get("size").pair(1)?, scale, ratio })
    },
    /// `RandomAffine`. `translate` is a fraction of each side, and `scale` a pair. With none of the four arguments, it
    /// rotates by up to 15 degrees and translates by up to 0.1. Without `bilinear` it takes the nearest pixel.
    "affine(degrees = none, translate = none, scale = none, shear = none, bilinear = false)" => |args| {
        let bare = args.all_none(["degrees", "translate", "scale", "shear"]);
        let amount = |name, most, by_default| amount(args.get(name), most, if bare { by_default } else { 0.0 });
        args.step(Transform::Affine {
            degrees: amount("degrees", 180.0, 15.0)?,
            translate: amount("translate", 1.0, 0.1)?,
            scale: args.get("scale").optional(interval)?.unwrap_or([1.0; 2]),
            shear: amount("shear", 89.0, 0.0)?,
            bilinear: args.get("bilinear").boolean()?,
        })
    },
    /// `ElasticTransform`.
    "elastic(alpha = 50, sigma = 5)" => |args| {
        args.step(Transform::Elastic { alpha: args.get("alpha").not_negative()?, sigma: args.get("sigma").positive()? })
    },
    /// `ColorJitter`. With no argument, the first three are 0.4.
    "color_jitter(brightness = none, contrast = none, saturation = none, hue = none)" => |args| {
        let usual = if args.all_none(["brightness", "contrast", "saturation", "hue"]) { 0.4 } else { 0.0 };
        let hue = amount(args.get("hue"), 0.5, 0.0)?;
        let amount = |name| amount(args.get(name), 10.0, usual);
        let (brightness, contrast, saturation) = (amount("brightness")?, amount("contrast")?, amount("saturation")?);
        args.step(Transform::ColorJitter { brightness, contrast, saturation, hue })
    },
    /// `GaussianNoise`. It takes vectors and sequences too.
    "gaussian_noise(sigma = 0.1)" => |args| {
        args.step(Transform::GaussianNoise { sigma: args.get("sigma").not_negative()? })
    },
    /// Blanks a square of `size` pixels (DeVries and Taylor, 2017).
    "cutout(size = 8)" => |args| args.step(Transform::Cutout { size: args.get("size").count()? }),
    /// `RandAugment`, whose magnitudes go up to 30.
    "rand_augment(ops = 2, magnitude = 9)" => |args| {
        let (ops, magnitude) = (args.get("ops").between(1, 1000)?, args.get("magnitude").between(0, 30)?);
        args.step(Transform::RandAugment { ops, magnitude })
    },
    /// `TrivialAugmentWide`: one operation of `rand_augment`, at a random strength.
    "trivial_augment" => |args| args.step(Transform::TrivialAugment),
    /// `RandomErasing`, which blackens a rectangle with this share of the area and this aspect ratio.
    "random_erase(p = 0.5, scale = (0.02, 0.33), ratio = (0.3, 3.3))" => |args| {
        let (scale, ratio) = (shares_of_the_area(args.get("scale"))?, interval(args.get("ratio"))?);
        args.step(Transform::RandomErase { p: args.get("p").probability()?, scale, ratio })
    },
    /// `GaussianBlur` with an odd `kernel`, applied with the probability `p`.
    "blur(kernel = 5, sigma = (0.1, 2), p = 1)" => |args| {
        let kernel = args.get("kernel").between(3, 1001)?;
        if kernel.is_multiple_of(2) {
            return Err(args.get("kernel").must_be(Code::Range, "odd"));
        }
        args.step(Transform::Blur { kernel, sigma: interval(args.get("sigma"))?, p: args.get("p").probability()? })
    },
    /// `RandomGrayscale`. The image keeps its three channels.
    "grayscale(p = 0.1)" => |args| args.step(Transform::Grayscale { p: args.get("p").probability()? }),
    /// Turns a square image by 0, 90, 180 or 270 degrees.
    "rotate90" => |args| args.step(Transform::Rotate90),
    /// torchaudio's `TimeMasking`: up to `most` neighbouring times of a sequence get each band's mean.
    "mask_times(most = 10)" => |args| args.step(Transform::Mask { most: args.get("most").count()?, bands: false }),
    /// torchaudio's `FrequencyMasking`: up to `most` neighbouring bands of a sequence each get their mean.
    "mask_bands(most = 8)" => |args| args.step(Transform::Mask { most: args.get("most").count()?, bands: true }),
    /// For the `transform` of `audio`: the logarithm of a mel spectrogram, as `[T, bands]`. The `window` and the `hop`
    /// are in seconds.
    "log_mel(bands = 64, window = 0.025, hop = 0.01)" => |args| {
        let (window, hop) = (args.get("window").seconds()?, args.get("hop").seconds()?);
        args.step(Transform::LogMel(LogMel { bands: args.get("bands").between(1, 4096)?, window, hop }))
    },
    /// `MixUp`. It takes vectors and sequences too.
    "mixup(alpha = 1)" => |args| args.step(Transform::Mixup { alpha: args.get("alpha").positive()? }),
    /// `CutMix`.
    "cutmix(alpha = 1)" => |args| args.step(Transform::Cutmix { alpha: args.get("alpha").positive()? }),
    /// For `augment`: the model's input is a list of `count` draws of the `steps`, in evaluation too. The target of
    /// `reconstruct` is then the sample as it is.
    "views(count, steps)" => |args| {
        let (count, steps) = (args.get("count").between(1, 64)?, args.get("steps").pipeline()?);
        if steps.0.iter().any(|step| step.mixes() || matches!(step.value, Transform::Views(_))) {
            return Err(args.get("steps").must_be(Code::Transform, "free of `mixup`, `cutmix` and further `views`"));
        }
        let first = Located::new(Transform::Views(count), args.span);
        Ok(Value::Pipeline(Rc::new(Pipeline([first].into_iter().chain(steps.0).collect()))))
    },
};

impl Arguments<'_> {
    fn step(&self, transform: Transform) -> Result<Value> {
        Ok(Value::Pipeline(Rc::new(Pipeline(vec![Located::new(transform, self.span)]))))
    }

    fn all_none(&self, names: [&str; 4]) -> bool {
        names.iter().all(|name| matches!(self.get(name).term.value, Value::None))
    }
}

fn amount(setting: Setting, most: f64, if_none: f64) -> Result<f64> {
    let read =
        |setting: Setting| setting.number_that(&format!("from 0 to {most}"), |amount| (0.0..=most).contains(&amount));
    Ok(setting.optional(read)?.unwrap_or(if_none))
}

fn shares_of_the_area(setting: Setting) -> Result<[f64; 2]> {
    let refuse = || setting.must_be(Code::Range, "shares of the image's area, so at most 1");
    Some(interval(setting)?).filter(|[_, most]| *most <= 1.0).ok_or_else(refuse)
}

fn interval(setting: Setting) -> Result<[f64; 2]> {
    let expected = "a pair `(low, high)`";
    let [low, high] = setting.take(expected, |value| value.items()?.as_array::<2>())?;
    let ends = [setting.item(low).positive()?, setting.item(high).positive()?];
    if ends.is_sorted() { Ok(ends) } else { Err(setting.must_be(Code::Range, expected)) }
}
