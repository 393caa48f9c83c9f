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
        "cat" => "concat",
        "numclasses" | "nclasses" => "classes",
        "logspace" => "geomspace",
        "null" | "nil" => "none",
        _ => return None,
    };
    Some(format!("here it is called `{ours}`"))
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
        _ => return None,
    })
}
