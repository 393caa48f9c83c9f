//! Schedules. Each takes a `warmup`.

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Result};
use crate::lang::setting::Setting;
use crate::lang::value::Value;
use crate::spec::{Curve, Schedule};

pub const SCHEDULES: &[Entry] = &[
    Entry(
        "constant(warmup = 0)",
        "Flat. In every schedule, `warmup`, in epochs or as `500steps`, first rises from 0.",
        |args| schedule(args, Curve::Constant),
    ),
    Entry(
        "cosine(end = 0, warmup = 0)",
        "Half a cosine from 1 to `end`, over the updates after the warm-up.",
        |args| schedule(args, Curve::Cosine { end: args.get("end").probability()? }),
    ),
    Entry(
        "linear(end = 0, warmup = 0)",
        "A straight line from 1 to `end`, over the updates after the warm-up.",
        |args| {
            let end = args
                .get("end")
                .probability()
                .map_err(|error| error.help("`linear` is a schedule; the layer is `dense`"))?;
            schedule(args, Curve::Linear { end })
        },
    ),
    Entry(
        "one_cycle(peak = 0.3, warmup = 0)",
        "`OneCycleLR`, which reaches `lr` after the share `peak`. The momentum is left alone.",
        |args| {
            schedule(
                args,
                Curve::OneCycle {
                    peak: args.get("peak").number_that("between 0 and 1", |peak| peak > 0.0 && peak < 1.0)?,
                },
            )
        },
    ),
    Entry(
        "piecewise(points, warmup = 0)",
        "Straight lines between `(when, factor)` pairs, with `when` in epochs or steps.",
        piecewise,
    ),
    Entry("step(every, gamma = 0.1, warmup = 0)", "`StepLR`, by the epoch.", |args| {
        schedule(args, Curve::Step { every: args.get("every").count()?, gamma: args.get("gamma").positive()? })
    }),
    Entry("milestones(epochs, gamma = 0.1, warmup = 0)", "`MultiStepLR`, by the epoch.", |args| {
        let epochs = args.get("epochs").each(Setting::count)?;
        schedule(args, Curve::Milestones { epochs, gamma: args.get("gamma").positive()? })
    }),
    Entry("exponential(gamma, warmup = 0)", "`ExponentialLR`, by the epoch.", |args| {
        schedule(args, Curve::Step { every: 1, gamma: args.get("gamma").positive()? })
    }),
    Entry(
        "plateau(factor = 0.1, patience = 10, warmup = 0)",
        "`ReduceLROnPlateau` on `val_loss`, by the evaluation.",
        |args| {
            schedule(
                args,
                Curve::Plateau { factor: args.get("factor").decay()?, patience: args.get("patience").at_least(0)? },
            )
        },
    ),
];

fn schedule(args: &Arguments, curve: Curve) -> Result<Value> {
    Ok(Value::Schedule(Schedule { curve, warmup: args.get("warmup").period()? }))
}

fn piecewise(args: &Arguments) -> Result<Value> {
    let points = args.get("points");
    let point = |point: Setting| {
        let [when, factor] = point.take("pairs of `(when, factor)`", |value| value.items()?.as_array::<2>())?;
        Ok((points.item(when).period()?, points.item(factor).not_negative()?))
    };
    match points.each(point)? {
        none if none.is_empty() => Err(points.must_be(Code::Range, "at least one pair")),
        points => schedule(args, Curve::Piecewise(points)),
    }
}
