//! Version 1 of the encoding of settings. Rename the Rust side of a line freely, but never its string.

use super::{Encode, Encoded, encode_records, encode_words};
use crate::spec::{
    Activation, Attention, Border, Convolution, Curve, Isa, LogMel, Loss, Optimizer, Period, PoolKind, Power,
    Recurrence, RnnCell, Rule, Schedule, Select, ServerOptions, Shape, Task, Transform, Tuning, Window,
};

encode_records! {
    Window { input: "input", output: "output", kernel: "kernel", stride: "stride", dilation: "dilation", pad: "pad" }
    Convolution { window: "window", channels: "channels", filters: "filters", groups: "groups" }
    Attention { tokens: "tokens", width: "width", heads: "heads", causal: "causal" }
    Recurrence { cell: "cell", tokens: "tokens", width: "width" }
    Power { factor: "factor", offset: "offset", scale: "scale", exponent: "exponent" }
    Optimizer { lr: "lr", weight_decay: "weight_decay", rule: "rule" }
    Tuning { optimizer: "optimizer", delay: "delay" }
    ServerOptions { replica: "replica", dispatch: "dispatch", courier: "courier", max_staleness: "max_staleness" }
    Schedule { curve: "curve", warmup: "warmup" }
    Select { metric: "metric", highest: "highest" }
}

encode_words! {
    PoolKind { Max: "Max", Average: "Average" }
    RnnCell { Lstm: "Lstm", Gru: "Gru" }
    Isa { Portable: "portable", Avx2: "avx2", Avx2Fadd: "avx2_fadd", Avx512: "avx512", Avx512Bf16: "avx512_bf16", Avx512Fadd: "avx512_fadd", Amx: "amx" }
    Task {
        Classify: "Classify", Regress: "Regress", NextToken: "NextToken", Reconstruct: "Reconstruct",
        Segment: "Segment", Tag: "Tag", Multilabel: "Multilabel"
    }
    Border { Zeros: "Zeros", Edge: "Edge", Reflect: "Reflect" }
}

impl Encode for Shape {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Vector(width) => out.tagged("vector", width),
            Self::Sequence { tokens, width } => out.variant("sequence", &[("tokens", tokens), ("width", width)]),
            Self::Image { channels, height, width } => {
                out.variant("image", &[("channels", channels), ("height", height), ("width", width)])
            }
            Self::Tokens { count, vocabulary } => {
                out.variant("tokens", &[("count", count), ("vocabulary", vocabulary)])
            }
        }
    }
}

impl Encode for Activation {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Relu => out.word("Relu"),
            Self::LeakyRelu(slope) => out.tagged("LeakyRelu", slope),
            Self::Gelu => out.word("Gelu"),
            Self::Silu => out.word("Silu"),
            Self::Tanh => out.word("Tanh"),
            Self::Sigmoid => out.word("Sigmoid"),
        }
    }
}

impl Encode for Loss {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::CrossEntropy { smoothing, weights: None } => out.variant("CrossEntropy", &[("smoothing", smoothing)]),
            Self::CrossEntropy { smoothing, weights } => {
                out.variant("CrossEntropy", &[("smoothing", smoothing), ("weights", weights)])
            }
            Self::Bce => out.word("Bce"),
            Self::WeightedBce(weights) => out.variant("Bce", &[("pos_weight", weights)]),
            Self::Mse => out.word("Mse"),
            Self::Mae => out.word("Mae"),
            Self::Huber { delta } => out.variant("Huber", &[("delta", delta)]),
            Self::Code(_) => out.word("Code"),
        }
    }
}

impl Encode for Rule {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Sgd { momentum, nesterov } => out.variant("Sgd", &[("momentum", momentum), ("nesterov", nesterov)]),
            Self::Adam { betas, eps, decoupled } => {
                out.variant("Adam", &[("betas", betas), ("eps", eps), ("decoupled", decoupled)])
            }
            Self::RmsProp { alpha, eps, momentum } => {
                out.variant("RmsProp", &[("alpha", alpha), ("eps", eps), ("momentum", momentum)])
            }
            Self::Adagrad { lr_decay, eps } => out.variant("Adagrad", &[("lr_decay", lr_decay), ("eps", eps)]),
            Self::Code(_) => out.word("Code"),
        }
    }
}

impl Encode for Curve {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Constant => out.word("Constant"),
            Self::Cosine { end } => out.variant("Cosine", &[("end", end)]),
            Self::Linear { end } => out.variant("Linear", &[("end", end)]),
            Self::Polynomial { power, end } => out.variant("Polynomial", &[("power", power), ("end", end)]),
            Self::OneCycle { peak } => out.variant("OneCycle", &[("peak", peak)]),
            Self::Piecewise(points) => out.tagged("Piecewise", points),
            Self::Step { every, gamma } => out.variant("Step", &[("every", every), ("gamma", gamma)]),
            Self::Milestones { epochs, gamma } => out.variant("Milestones", &[("epochs", epochs), ("gamma", gamma)]),
            Self::Plateau { factor, patience } => out.variant("Plateau", &[("factor", factor), ("patience", patience)]),
        }
    }
}

impl Encode for Period {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::Epochs(epochs) => out.tagged("Epochs", epochs),
            Self::Steps(steps) => out.tagged("Steps", steps),
        }
    }
}

impl Encode for Transform {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Self::ResizeShorter(size) => out.tagged("ResizeShorter", size),
            Self::Resize(size) => out.tagged("Resize", size),
            Self::CenterCrop(size) => out.tagged("CenterCrop", size),
            Self::Flip { p, vertical } => out.variant("Flip", &[("p", p), ("vertical", vertical)]),
            Self::Crop { pad, border } => out.variant("Crop", &[("pad", pad), ("border", border)]),
            Self::ResizedCrop { size, scale, ratio } => {
                out.variant("ResizedCrop", &[("size", size), ("scale", scale), ("ratio", ratio)])
            }
            Self::Affine { degrees, translate, scale, shear, bilinear } => {
                let mut fields: Vec<(_, &dyn Encode)> =
                    vec![("degrees", degrees), ("translate", translate), ("scale", scale), ("shear", shear)];
                // It is left out of a trial's id unless it is set.
                if *bilinear {
                    fields.push(("bilinear", bilinear));
                }
                out.variant("Affine", &fields);
            }
            Self::Elastic { alpha, sigma } => out.variant("Elastic", &[("alpha", alpha), ("sigma", sigma)]),
            Self::ColorJitter { brightness, contrast, saturation, hue } => out.variant(
                "ColorJitter",
                &[("brightness", brightness), ("contrast", contrast), ("saturation", saturation), ("hue", hue)],
            ),
            Self::GaussianNoise { sigma } => out.variant("GaussianNoise", &[("sigma", sigma)]),
            Self::Cutout { size } => out.variant("Cutout", &[("size", size)]),
            Self::RandAugment { ops, magnitude } => {
                out.variant("RandAugment", &[("ops", ops), ("magnitude", magnitude)])
            }
            Self::TrivialAugment => out.word("TrivialAugment"),
            Self::RandomErase { p, scale, ratio } => {
                out.variant("RandomErase", &[("p", p), ("scale", scale), ("ratio", ratio)])
            }
            Self::Blur { kernel, sigma, p } => out.variant("Blur", &[("kernel", kernel), ("sigma", sigma), ("p", p)]),
            Self::Grayscale { p } => out.variant("Grayscale", &[("p", p)]),
            Self::Rotate90 => out.word("Rotate90"),
            Self::Mask { most, bands } => out.variant("Mask", &[("most", most), ("bands", bands)]),
            Self::LogMel(LogMel { bands, window, hop }) => {
                out.variant("LogMel", &[("bands", bands), ("window", window), ("hop", hop)])
            }
            Self::Views(count) => out.tagged("Views", count),
            Self::Mixup { alpha } => out.variant("Mixup", &[("alpha", alpha)]),
            Self::Cutmix { alpha } => out.variant("Cutmix", &[("alpha", alpha)]),
        }
    }
}
