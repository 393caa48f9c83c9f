//! The built-in transforms and data augmentations, with the meaning that torchvision gives them.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Result};
use crate::frontend::eval::{Setting, Value};
use crate::spec::{Border, Init, Located, Pipeline, Transform};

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
        let (scale, ratio) = (interval(args.get("scale"))?, interval(args.get("ratio"))?);
        if scale[1] > 1.0 {
            return Err(args.get("scale").must_be(Code::Range, "shares of the image's area, so at most 1"));
        }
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

fn interval(setting: Setting) -> Result<[f64; 2]> {
    let expected = "a pair `(low, high)`";
    let [low, high] = setting.take(expected, |value| value.items()?.as_array::<2>())?;
    let ends = [setting.item(low).positive()?, setting.item(high).positive()?];
    if ends.is_sorted() { Ok(ends) } else { Err(setting.must_be(Code::Range, expected)) }
}
