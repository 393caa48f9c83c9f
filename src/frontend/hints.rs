//! Hints that translate the names of PyTorch, Keras and YAML configs into ours.

/// The hint for a number where a layer takes none, which in PyTorch would be the incoming width.
pub const INFERRED: &str = "the width that comes in is inferred, so only the one that goes out is written";

/// Returns a hint for an unknown name, which matches in any letter case and with or without underscores.
pub fn name_hint(name: &str) -> Option<String> {
    if ["nn", "F", "torch", "optim", "transforms"].contains(&name) {
        return Some(format!("leave out `{name}.`; `exp doc` lists the built-ins"));
    }
    let ours = match name.to_lowercase().replace('_', "").as_str() {
        "linear" | "fc" => return Some(format!("write `dense(out)`: {INFERRED}")),
        "conv2d" => return Some(format!("write `conv(out, kernel)`: {INFERRED}")),
        "logsoftmax" => return Some("the loss takes logits, so leave this out".into()),
        "sequential" => return Some("join layers with `->`".into()),
        "accuracy" | "acc" => return Some("accuracy is always reported; `select` reads it as `val_accuracy`".into()),
        "normalize" | "totensor" => {
            return Some("pixels are scaled to [0, 1], and then by the dataset's field `normalize`".into());
        }
        "randomcrop" => return Some("write `crop(pad)`: it pads the image, and crops it to its own size".into()),
        "nllloss" => return Some("write `cross_entropy`, which takes logits".into()),
        "gpu" => "cuda",
        "l1" | "l1loss" => "mae",
        "l2" | "mseloss" => "mse",
        "bcewithlogitsloss" | "bceloss" | "binarycrossentropy" => "bce",
        "huberloss" | "smoothl1loss" => "huber",
        "randomhorizontalflip" | "hflip" => "flip",
        "randomresizedcrop" => "resized_crop",
        "randomaffine" | "randomrotation" => "affine",
        "imagefolder" => "images",
        "ddp" | "distributeddataparallel" => "data_parallel",
        "convtranspose2d" => "conv_transpose",
        "maxpool2d" | "maxpooling2d" => "max_pool",
        "avgpool2d" | "averagepooling2d" => "avg_pool",
        "adaptiveavgpool2d" | "globalaveragepooling2d" => "global_avg_pool",
        "batchnorm1d" | "batchnorm2d" | "batchnormalization" => "batch_norm",
        "multiheadattention" => "attention",
        "swish" => "silu",
        "crossentropyloss" => "cross_entropy",
        "cosineannealinglr" => "cosine",
        "steplr" => "step",
        "exponentiallr" => "exponential",
        "reducelronplateau" => "plateau",
        "unsqueeze" | "expanddims" => {
            return Some("index with `none`: `x[none]` adds a first axis, and `x[..., none]` a last".into());
        }
        "squeeze" => return Some("index that axis: `x[0]`, or `x[..., 0]`".into()),
        "matmul" | "bmm" | "mm" | "dot" => return Some("write `a @ b`".into()),
        "pow" | "square" => return Some("write `x ** 2`".into()),
        "ones" | "oneslike" | "zeroslike" => return Some("write `full(x.shape, 1)`, with any value".into()),
        "maskedfill" => return Some("write `where(mask, value, x)`".into()),
        "tril" | "triu" => return Some("compare positions, as in `arange(n)[:, none] >= arange(n)[none, :]`".into()),
        "std" => return Some("write `sqrt(var(x))`".into()),
        "permute" => "rearrange",
        "view" => "reshape",
        "clip" => "clamp",
        "amax" => "max",
        "amin" => "min",
        "gather" | "takealongdim" => "take_along",
        "interpolate" => "resize",
        "scaleddotproductattention" => "attend",
        "randnlike" => return Some("write `randn(x.shape)`".into()),
        "stopgradient" => "detach",
        "parameter" => "param",
        "cat" => "concat",
        "numclasses" | "nclasses" => "classes",
        "logspace" => "geomspace",
        "null" | "nil" => "none",
        _ => return None,
    };
    Some(format!("here it is called `{ours}`"))
}

/// Says how to write what PyTorch writes as `x.member`.
pub fn tensor_member(x: &str, member: &str) -> String {
    match member {
        "T" | "mT" | "t" => format!("write `transpose({x})`"),
        "view" | "reshape" => format!("write `reshape({x}, [sizes])`, with no axis for the batch"),
        "permute" => format!("write `rearrange({x}, \"a b c -> c a b\")`"),
        "unsqueeze" => format!("write `{x}[none]` for a new first axis, or `{x}[..., none]` for a last"),
        "squeeze" => format!("index that axis: `{x}[0]`, or `{x}[..., 0]`"),
        "size" => format!("write `{x}.shape`"),
        "ndim" | "dim" => format!("write `len({x}.shape)`"),
        "long" => format!("write `int({x})`"),
        "contiguous" | "clone" | "to" | "cuda" | "item" => "leave it out".into(),
        _ => name_hint(member).unwrap_or_else(|| {
            format!("a function is called as `{member}({x})`, and a loss reads `out.name` only of a model that ends with `outputs`")
        }),
    }
}

/// Returns the field, or the argument of one, that does the job of an unknown field.
pub fn field_for(name: &str) -> Option<&'static str> {
    Some(match name {
        "lr" | "learning_rate" => "optimizer.lr",
        "momentum" => "optimizer.momentum",
        "weight_decay" => "optimizer.weight_decay",
        "warmup" => "schedule.warmup",
        "label_smoothing" => "loss.smoothing",
        "limit" => "data.limit",
        "val" => "data.val",
        "transform" => "data.transform",
        "eval_transform" => "data.eval_transform",
        "normalize" => "data.normalize",
        "task" => "data.task",
        "augmentation" => "augment",
        "batch_size" => "batch",
        "num_epochs" | "max_epochs" | "n_epochs" => "epochs",
        "dataset" => "data",
        "device" => "place",
        "scheduler" | "lr_scheduler" => "schedule",
        "grad_clip" | "gradient_clip_val" | "max_grad_norm" => "clip",
        "max_steps" => "steps",
        "criterion" | "loss_fn" => "loss",
        _ => return None,
    })
}

/// Shows the line of an experiment that gives `value` to something that [`field_for`] named.
pub fn how_to_set(field: &str, value: &str) -> String {
    let line = match field.split_once('.') {
        Some((field, argument)) => {
            let callee = [("optimizer", "sgd"), ("schedule", "cosine"), ("loss", "cross_entropy")]
                .into_iter()
                .find(|(known, _)| *known == field);
            format!("{field} = {}({argument} = {value})", callee.map_or("name", |(_, callee)| callee))
        }
        None => format!("{field} = {value}"),
    };
    format!("this is set as in `{line}`")
}

/// Returns what an unknown parameter may be called here.
pub fn parameter_for(name: &str) -> Option<&'static str> {
    Some(match name {
        "learning_rate" => "lr",
        "kernel_size" => "kernel",
        "padding" => "pad",
        "out_channels" | "out_features" | "filters" | "units" => "out",
        "num_heads" => "heads",
        "num_groups" => "groups",
        "ceil_mode" => "ceil",
        "label_smoothing" => "smoothing",
        "negative_slope" => "slope",
        "dim" | "dims" => "axis",
        "keepdim" | "keepdims" => "keep",
        "is_causal" => "causal",
        "attn_mask" => "mask",
        "dropout_p" => "dropout",
        "num_classes" => "n",
        _ => return None,
    })
}
