//! Transforms and data augmentation: what is done to a sample on its way to the model, and the shape that results.

use super::{Located, LogMel, MAX_ELEMENTS, Shape};
use crate::diagnostic::{Code, Diagnostic, Result};

/// One preprocessing or augmentation step, as in torchvision. Sizes are `[height, width]`. `ResizeShorter` gives the
/// shorter side its length and keeps the aspect ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    ResizeShorter(usize),
    Resize([usize; 2]),
    CenterCrop([usize; 2]),
    Flip {
        p: f64,
        vertical: bool,
    },
    Crop {
        pad: usize,
        border: Border,
    },
    ResizedCrop {
        size: [usize; 2],
        scale: [f64; 2],
        ratio: [f64; 2],
    },
    Affine {
        degrees: f64,
        translate: f64,
        scale: [f64; 2],
        shear: f64,
        bilinear: bool,
    },
    Elastic {
        alpha: f64,
        sigma: f64,
    },
    ColorJitter {
        brightness: f64,
        contrast: f64,
        saturation: f64,
        hue: f64,
    },
    GaussianNoise {
        sigma: f64,
    },
    Cutout {
        size: usize,
    },
    RandAugment {
        ops: usize,
        magnitude: usize,
    },
    TrivialAugment,
    RandomErase {
        p: f64,
        scale: [f64; 2],
        ratio: [f64; 2],
    },
    Blur {
        kernel: usize,
        sigma: [f64; 2],
        p: f64,
    },
    Grayscale {
        p: f64,
    },
    Rotate90,
    /// Masks up to `most` neighbouring rows of a sequence, or with `bands` of its columns.
    Mask {
        most: usize,
        bands: bool,
    },
    /// An `audio` source takes this step over, and no sample meets it.
    LogMel(LogMel),
    Mixup {
        alpha: f64,
    },
    Cutmix {
        alpha: f64,
    },
    /// It comes first, and says that the steps after it are drawn this many times.
    Views(usize),
}

/// How the padding around a random crop is filled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Border {
    Zeros,
    Edge,
    Reflect,
}

/// Transforms that are applied one after another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pipeline(pub Vec<Located<Transform>>);

impl Pipeline {
    pub fn steps(&self) -> Vec<Transform> {
        self.0.iter().map(|step| step.value).filter(|step| !matches!(step, Transform::Views(_))).collect()
    }

    pub fn views(&self) -> Option<usize> {
        if let Transform::Views(count) = self.0.first()?.value { Some(count) } else { None }
    }

    pub fn mixes(&self) -> bool {
        self.0.iter().any(|step| step.mixes())
    }

    pub fn shape_after(&self, input: Shape) -> Result<Shape> {
        self.0.iter().try_fold(input, |shape, step| {
            let refuse = |cause| Diagnostic::error(Code::Transform, cause).label(&step.span, format!("gets {shape}"));
            step.shape_after(shape).map_err(refuse)
        })
    }
}

impl Transform {
    /// Writes, as in a spec, the steps that give any image this size.
    pub fn steps_to([height, width]: [usize; 2]) -> String {
        let size = if height == width { height.to_string() } else { format!("({height}, {width})") };
        format!("resize({}) -> center_crop({size})", height.max(width))
    }

    pub fn is_random(self) -> bool {
        !matches!(self, Self::ResizeShorter(_) | Self::Resize(_) | Self::CenterCrop(_) | Self::LogMel(_))
    }

    /// Whether it blends two samples into one.
    pub fn mixes(self) -> bool {
        matches!(self, Self::Mixup { .. } | Self::Cutmix { .. })
    }

    /// Whether it may put a pixel in another place.
    pub fn moves(self) -> bool {
        matches!(self, Self::RandAugment { .. } | Self::TrivialAugment)
            || !(self.corrupts() || self.mixes() || matches!(self, Self::Views(_)))
    }

    /// Whether it may change what a pixel shows.
    pub fn corrupts(self) -> bool {
        self.needs_pixels()
            || matches!(self, Self::GaussianNoise { .. } | Self::Cutout { .. } | Self::RandomErase { .. })
            || matches!(self, Self::Blur { .. } | Self::Mask { .. })
    }

    /// Whether it assumes that values lie in [0, 1].
    pub fn needs_pixels(self) -> bool {
        matches!(
            self,
            Self::ColorJitter { .. } | Self::RandAugment { .. } | Self::TrivialAugment | Self::Grayscale { .. }
        )
    }

    /// Whether it may bring pixels from outside the image into it.
    pub fn pads(self) -> bool {
        matches!(self, Self::Crop { border: Border::Zeros, .. } | Self::Affine { .. } | Self::Elastic { .. })
            || matches!(self, Self::RandAugment { .. } | Self::TrivialAugment)
    }

    pub fn size_after(self, size: [usize; 2]) -> [usize; 2] {
        match self {
            Self::ResizeShorter(shorter) => size.map(|side| side.saturating_mul(shorter) / size[0].min(size[1])),
            Self::Resize(size) | Self::CenterCrop(size) | Self::ResizedCrop { size, .. } => size,
            _ => size,
        }
    }

    fn shape_after(self, input: Shape) -> Result<Shape, String> {
        let (channels, height, width) = match (input, self) {
            (_, Self::LogMel(_)) => return Err("`log_mel` is the whole `transform` of a dataset of `audio`".into()),
            (Shape::Sequence { tokens, width }, Self::Mask { most, bands }) => {
                let (size, what) = if bands { (width, "bands") } else { (tokens, "times") };
                return if most < size { Ok(input) } else { Err(format!("this could mask all {size} {what}")) };
            }
            (_, Self::Mask { .. }) => return Err(format!("this step needs a sequence, but gets {}", input.kind())),
            (Shape::Image { channels, height, width }, _) => (channels, height, width),
            (
                Shape::Vector(_) | Shape::Sequence { .. },
                Self::GaussianNoise { .. } | Self::Mixup { .. } | Self::Views(_),
            ) => {
                return Ok(input);
            }
            _ => return Err(format!("this step needs an image, but gets {}", input.kind())),
        };
        let shorter = height.min(width);
        match self {
            Self::CenterCrop(size) if size[0] > height || size[1] > width => {
                return Err(format!("this {}×{} crop is larger than its {height}×{width} image", size[0], size[1]));
            }
            Self::Crop { pad, .. } if pad >= shorter => {
                return Err(format!("with a `pad` of {pad}, a crop can miss all of this {height}×{width} image"));
            }
            Self::Cutout { size } if size >= height.max(width) => {
                return Err(format!("a square of {size} pixels can hide all of this {height}×{width} image"));
            }
            Self::Rotate90 if height != width => {
                return Err(format!("a quarter turn would give this {height}×{width} image another size"));
            }
            Self::Blur { kernel, .. } if kernel / 2 >= shorter => {
                return Err(format!("a kernel of {kernel} reaches beyond all of this {height}×{width} image"));
            }
            Self::Grayscale { .. } if channels != 3 => {
                return Err(format!("this step needs RGB pixels, but gets {channels} channels"));
            }
            _ if self.needs_pixels() && channels != 1 && channels != 3 => {
                return Err(format!("this step needs grey or RGB pixels, but gets {channels} channels"));
            }
            _ => {}
        }
        let [height, width] = self.size_after([height, width]);
        let output = Shape::Image { channels, height, width };
        if output.elements() > MAX_ELEMENTS {
            return Err(format!("this makes an image of more than {MAX_ELEMENTS} elements"));
        }
        Ok(output)
    }
}
