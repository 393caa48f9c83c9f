//! The functions that rearrange tensors, or index them.

use indexmap::IndexMap;

use super::call::{TensorCall, TensorEntry, tensor_functions};
use super::patterns::{self, PatternSide};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Setting, Value};
use crate::ir::model::{
    LARGEST_INTEGER, WHOLE_BATCH, Wire, broadcast, describe_dims, saturating_product, surviving_axis,
};

pub const REARRANGING: &[TensorEntry] = tensor_functions! {
    /// As in einops: `rearrange(x, "t (h d) -> h t d", h = 4)`. The sizes that a split needs are given by name.
    "rearrange(x, pattern, sizes = none)" => rearrange,
    /// `torch.reshape`. One size may be -1.
    "reshape(x, shape)" => reshape,
    /// All elements as one vector.
    "flatten(x)" => |call| {
        let x = call.tensor("x")?;
        reshaped(call, x, vec![call.state.graph.tensor(x).elements()])
    },
    /// Swaps two axes, which are the last two unless given.
    "transpose(x, first = -2, second = -1)" => |call| {
        let x = call.tensor("x")?;
        let mut order = Vec::from_iter(0..call.dims(x).len());
        let [first, second] = ["first", "second"].map(|name| call.axis_among(call.get(name), order.len(), x));
        order.swap(first?, second?);
        Ok(call.graph().permute(x, order))
    },
    /// `torch.cat`, of several tensors or of one list. `axis` is the first, but must be given for sequences.
    "concat(tensors…, axis = none)" => |call| join(call, false),
    /// `torch.stack`, of several tensors or of one list.
    "stack(tensors…, axis = 0)" => |call| join(call, true),
    /// Pads with a constant. `widths` has `(before, after)` for each axis, from the first to the last.
    "pad(x, widths, value = 0)" => pad,
    /// `F.interpolate` of the last two axes to `size`, a number or a pair. Without `bilinear`, it takes the nearest pixel.
    "resize(x, size, bilinear = true)" => |call| {
        let (x, size, bilinear) = (call.tensor("x")?, call.get("size").pair(1)?, call.get("bilinear").boolean()?);
        let (tensor, rank) = (call.state.graph.tensor(x), call.dims(x).len());
        if rank < 2 || tensor.spans_the_batch() || tensor.lengths.iter().any(Option::is_some) {
            return Err(call.mismatch("`resize` needs an image, with a height and a width", &[(x, "x")]));
        }
        if size.iter().chain(&tensor.dims[rank - 2..]).any(|&side| side > LARGEST_INTEGER) {
            return Err(call.get("size").must_be(Code::Limit, &format!("at most {LARGEST_INTEGER}")));
        }
        Ok((rank - 2..).zip(size).fold(x, |x, (axis, size)| call.graph().resize_axis(x, axis, size, bilinear)))
    },
    /// `torch.take_along_dim`.
    "take_along(x, ids, axis)" => take_along,
    /// `F.one_hot`: adds an axis of `n` entries, with a 1 at each id.
    "one_hot(ids, n)" => |call| {
        let (ids, count) = (call.tensor("ids")?, call.size(call.get("n"))?);
        let ids = call.state.ids(ids, count, None, &call.get("ids").term.span)?;
        Ok(call.graph().one_hot(ids, count))
    },
};

fn reshaped(call: &mut TensorCall, x: Wire, dims: Vec<usize>) -> Result<Wire> {
    let from = call.dims(x);
    let batch_axes = |dims: &[usize]| Vec::from_iter((0..dims.len()).filter(|&axis| dims[axis] == WHOLE_BATCH));
    let moved = batch_axes(&from).into_iter().map(|axis| surviving_axis(&from, axis, &dims));
    if moved.collect::<Option<Vec<_>>>() != Some(batch_axes(&dims)) {
        return Err(call.mismatch("the axis of the whole batch cannot be split or merged", &[(x, "x")]));
    }
    Ok(call.graph().reshape(x, dims))
}

fn reshape(call: &mut TensorCall) -> Result<Wire> {
    let (x, shape) = (call.tensor("x")?, call.get("shape"));
    let sizes =
        shape.each(|size| if size.term.value.integer() == Some(-1) { Ok(None) } else { call.size(size).map(Some) })?;
    let known = saturating_product(&Vec::from_iter(sizes.iter().flatten().map(|&size| size.max(1))));
    let (elements, open) = (call.state.graph.tensor(x).elements(), sizes.iter().filter(|size| size.is_none()).count());
    if open > 1 {
        return Err(shape.must_be(Code::Range, "a list with at most one -1"));
    } else if !elements.is_multiple_of(known) || (open == 0 && known != elements) {
        let how = if open == 0 { "" } else { "a multiple of " };
        let error =
            call.mismatch(format!("this shape has {how}{known} elements, but the tensor has {elements}"), &[(x, "x")]);
        return Err(error.at(&shape.term.span));
    }
    reshaped(call, x, sizes.into_iter().map(|size| size.unwrap_or(elements / known)).collect())
}

fn rearrange(call: &mut TensorCall) -> Result<Wire> {
    let (x, pattern) = (call.tensor("x")?, call.get("pattern"));
    let (dims, shown) = (call.dims(x), call.state.graph.tensor(x).to_string());
    let refuse = |message: String| {
        Diagnostic::error(Code::Mismatch, message).at(&pattern.term.span).label(&call.get("x").term.span, &shown)
    };
    let (left, right) = patterns::split(pattern.text()?).map_err(refuse)?;
    let (from, to) =
        (PatternSide::parse(left, false).map_err(refuse)?, PatternSide::parse(right, false).map_err(refuse)?);
    let spare = from.spare(dims.len()).ok_or_else(|| {
        let error = refuse(format!("`{}` does not name the axes of this tensor", left.trim()));
        error.help("a tensor is one sample's, so a pattern has no axis for the batch")
    })?;
    let (from, to) = (from.axes(spare), to.axes(spare));
    let (before, after) = (from.concat(), to.concat());
    if let Some(twice) = patterns::first_repeated(&before).or(patterns::first_repeated(&after)) {
        return Err(refuse(format!("the axis `{twice}` stands twice on one side")));
    }
    if let Some(lone) = before.iter().chain(&after).find(|name| !before.contains(name) || !after.contains(name)) {
        return Err(refuse(format!(
            "the axis `{}` stands on one side only",
            lone.trim_end_matches(|own: char| own.is_numeric() && lone.starts_with('.'))
        )));
    }

    let mut sizes = IndexMap::new();
    if let Value::Targets(given) = &call.get("sizes").term.value {
        for (name, term) in given.iter() {
            if !before.contains(name) {
                let error = Diagnostic::error(Code::Argument, format!("the pattern has no axis `{name}`"));
                return Err(error.at(&term.span).suggest(name, before.iter().map(String::as_str)));
            }
            sizes.insert(name, Setting::new(name, term).count()?);
        }
    }
    for (group, &size) in from.iter().zip(&dims) {
        let known = saturating_product(&Vec::from_iter(group.iter().filter_map(|name| sizes.get(name).copied())));
        match Vec::from_iter(group.iter().filter(|name| !sizes.contains_key(name)))[..] {
            [] if known == size => {}
            [open] if size.is_multiple_of(known) && (size != WHOLE_BATCH || group.len() == 1) => {
                _ = sizes.insert(open, size / known)
            }
            [first, _, ..] => {
                return Err(
                    refuse(format!("the size of `{first}` is not known")).help(format!("give it as `{first} = …`"))
                );
            }
            _ => {
                return Err(refuse(format!(
                    "an axis of {} cannot be split into `({})` with these sizes",
                    describe_dims(&[size]),
                    group.join(" ")
                )));
            }
        }
    }
    if to.iter().any(|group| group.len() > 1 && group.iter().any(|name| sizes[name] == WHOLE_BATCH)) {
        return Err(refuse("the axis of the whole batch cannot be split or merged".into()));
    }
    let split = call.graph().reshape(x, before.iter().map(|name| sizes[name]).collect());
    let order = after.iter().filter_map(|name| before.iter().position(|own| own == name)).collect();
    let moved = call.graph().permute(split, order);
    Ok(call.graph().reshape(moved, to.iter().map(|group| group.iter().map(|name| sizes[name]).product()).collect()))
}

fn join(call: &mut TensorCall, stacks: bool) -> Result<Wire> {
    let (terms, setting) = (call.get("tensors").list()?, call.get("axis"));
    let mut parts = terms.iter().map(|term| call.state.operand(term)).collect::<Result<Vec<_>>>()?;
    let &first = parts.first().ok_or_else(|| call.get("tensors").must_be(Code::Range, "at least one"))?;
    let dims = call.dims(first);
    let axis = match (&setting.term.value, dims.len()) {
        _ if stacks => call.axis_among(setting, dims.len() + 1, first)?,
        (Value::None, 1 | 3) if dims[0] != WHOLE_BATCH => 0,
        (Value::None, _) => {
            let error = Diagnostic::error(Code::Ambiguous, "`concat` needs its `axis` for these tensors");
            return Err(error
                .label(&terms[0].span, describe_dims(&dims))
                .help("`axis = -1` joins features, and `axis = 0` tokens"));
        }
        _ => call
            .fixed_axis(first, setting)
            .map_err(|error| if error.help.is_none() { error.help("`stack` can join them") } else { error })?,
    };
    for (&part, term) in parts.iter().zip(terms.iter()) {
        let own = call.dims(part);
        let fits = |at: usize| own[at] == dims[at] || (at == axis && !stacks && own[at] != WHOLE_BATCH);
        if own.len() != dims.len() || !(0..own.len()).all(fits) {
            let rule = if stacks { "have one shape".into() } else { format!("differ in axis {axis} alone") };
            return Err(call
                .state
                .mismatch(format!("these tensors must {rule}"), &[(first, &terms[0].span), (part, &term.span)]));
        }
    }
    if stacks {
        parts.iter_mut().for_each(|part| *part = call.graph().with_new_axis(*part, axis));
    }
    Ok(call.graph().concat_along(&parts, axis))
}

fn pad(call: &mut TensorCall) -> Result<Wire> {
    let (mut x, value, setting) = (call.tensor("x")?, call.tensor("value")?, call.get("widths"));
    let expected = format!("a list of one `(before, after)` for each axis of {}", describe_dims(&call.dims(x)));
    let widths = setting.each(|pair| pair.take(&expected, Value::items).and_then(|_| pair.pair(0)))?;
    if widths.len() != call.dims(x).len() {
        return Err(setting.must_be(Code::Mismatch, &expected).help("an axis that stays as it is has `(0, 0)`"));
    } else if !call.dims(value).is_empty() {
        return Err(call.mismatch("`value` must be one number", &[(value, "value")]));
    }
    for (axis, width) in widths.into_iter().enumerate().filter(|(_, width)| *width != [0, 0]) {
        call.fixed_axis(x, setting.item(&Value::Int(axis as i64).at(&setting.term.span)))?;
        x = call.graph().pad(x, axis, width, value);
    }
    Ok(x)
}

fn take_along(call: &mut TensorCall) -> Result<Wire> {
    let (x, ids) = (call.tensor("x")?, call.tensor("ids")?);
    let (axis, mut dims, of_ids) = (call.axis(x)?, call.dims(x), call.dims(ids));
    let size = std::mem::replace(&mut dims[axis], 1);
    if of_ids.len() != dims.len() || broadcast(&dims, &of_ids).is_none() {
        let message = format!("`ids` must have as many axes as `x`, and broadcast against it in all but axis {axis}");
        return Err(call.mismatch(message, &[(x, "x"), (ids, "ids")]));
    }
    let tensor = call.state.graph.tensor(x).clone();
    if of_ids[axis] != 1 && (tensor.spans_the_batch() || tensor.elements() > LARGEST_INTEGER) {
        let message =
            format!("several entries can be taken of {LARGEST_INTEGER} elements at most, and not of the whole batch");
        return Err(call.mismatch(message, &[(x, "x")]));
    }
    if of_ids[axis] == size {
        call.state.check_keeps_padding(x, axis, ids, &call.get("ids").term.span)?;
    }
    let end = tensor.lengths[axis].unwrap_or_else(|| call.graph().count(size));
    let ids = call.state.ids(ids, size, Some(end), &call.get("ids").term.span)?;
    Ok(call.graph().take_along(x, axis, ids))
}
