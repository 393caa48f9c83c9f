//! `einsum` and attention.

use indexmap::IndexMap;

use super::call::{TensorCall, TensorEntry, tensor_functions};
use super::patterns::{self, PatternSide};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{CodeRole, Setting};
use crate::ir::model::{AttendOptions, Dropout, Element, Wire, broadcast, check_size, describe_dims};

pub const PRODUCTS: &[TensorEntry] = tensor_functions! {
    /// `torch.einsum`, as in `einsum("t d, s d -> t s", a, b)`. Tensors are multiplied from left to right.
    "einsum(pattern, tensors…)" => einsum,
    /// `F.scaled_dot_product_attention` on `[heads, T, d]`. `k` and `v` may have fewer heads, and another length. `mask`
    /// is true where a query may look at a key, and `bias` is added to the scores. Padded keys are left out.
    "attend(q, k, v, causal = false, mask = none, bias = none, dropout = 0, scale = none)" => attend,
};

fn einsum(call: &mut TensorCall) -> Result<Wire> {
    let (pattern, terms) = (call.get("pattern"), call.get("tensors").list()?);
    let refuse = |message: String| Diagnostic::error(Code::Mismatch, message).at(&pattern.term.span);
    let (left, right) = patterns::split(pattern.text()?).map_err(refuse)?;
    let texts = Vec::from_iter(left.split(',').chain([right]));
    if texts.len() != terms.len() + 1 {
        return Err(refuse(format!(
            "the pattern is for {} tensors, but the call has {}",
            texts.len() - 1,
            terms.len()
        )));
    }
    let wires = terms.iter().map(|term| call.state.operand(term)).collect::<Result<Vec<_>>>()?;
    // "ij,jk->ik" names an axis by each letter, unless whole words fit the tensors.
    let words_fit = |(text, &x): (&&str, &Wire)| {
        PatternSide::parse(text, false).is_ok_and(|side| side.spare(call.dims(x).len()).is_some())
    };
    let has_spaces = texts.iter().any(|text| text.trim().contains(' '));
    let by_letters = !has_spaces
        && (left.contains("...")
            || !texts.iter().zip(&wires).all(words_fit)
            || texts[..terms.len()].iter().all(|text| text.trim().len() == 1));
    let sides =
        texts.iter().map(|text| PatternSide::parse(text, by_letters)).collect::<Result<Vec<_>, _>>().map_err(refuse)?;
    if sides.iter().any(PatternSide::has_groups) {
        return Err(refuse("`einsum` takes no groups of axes".into()).help("split or merge them with `rearrange`"));
    }

    let (mut sizes, mut operands, mut most_spare) = (IndexMap::<String, (usize, usize)>::new(), Vec::new(), 0);
    for (at, (side, &x)) in sides.iter().zip(&wires).enumerate() {
        let (dims, own) = (call.dims(x), (x, &terms[at].span));
        let misfit =
            || call.state.mismatch(format!("`{}` does not name the axes of this tensor", texts[at].trim()), &[own]);
        let (spare, mut labels) = (side.spare(dims.len()).ok_or_else(misfit)?, Vec::new());
        for (name, size) in side.axes(spare).concat().into_iter().zip(dims) {
            let entry = sizes.entry(name.clone());
            labels.push(entry.index());
            let (known, first) = entry.or_insert((size, at));
            if *known != size && (*first == at || (*known != 1 && size != 1)) {
                let message = format!("the axis `{name}` has two sizes");
                return Err(call.state.mismatch(message, &[(wires[*first], &terms[*first].span), own]));
            } else if *known == 1 {
                (*known, *first) = (size, at);
            }
        }
        most_spare = most_spare.max(spare);
        operands.push((x, labels));
    }
    let names = sides[terms.len()].axes(most_spare).concat();
    if let Some(twice) = patterns::first_repeated(&names) {
        return Err(refuse(format!("the result has the axis `{twice}` twice")));
    }
    let label =
        |name: &String| sizes.get_index_of(name).ok_or_else(|| refuse(format!("no tensor has the axis `{name}`")));
    let result = names.iter().map(label).collect::<Result<Vec<_>>>()?;
    Ok(call.graph().einsum(operands, &result))
}

fn attend(call: &mut TensorCall) -> Result<Wire> {
    call.state.allow("`attend`", &[CodeRole::Model, CodeRole::Score], call.args.span)?;
    let all @ [q, k, v] = [call.tensor("q")?, call.tensor("k")?, call.tensor("v")?];
    let operands = [(q, "q"), (k, "k"), (v, "v")];
    let (&[heads, queries, width], &[key_heads, keys, key_width], &[value_heads, values, _]) =
        (&call.dims(q)[..], &call.dims(k)[..], &call.dims(v)[..])
    else {
        let error = call.mismatch("`attend` takes tensors of `[heads, T, d]`", &operands);
        return Err(error.help("`rearrange(x, \"t (h d) -> h t d\", h = 4)` splits heads, and `x[none]` makes one"));
    };
    let mistake = match () {
        _ if all.iter().any(|&x| call.state.graph.tensor(x).spans_the_batch()) => {
            Some("`attend` works within one sample")
        }
        _ if width != key_width => Some("queries and keys must have the same width"),
        _ if keys != values => Some("there must be a value for each key"),
        _ if !heads.is_multiple_of(key_heads) || !heads.is_multiple_of(value_heads) => {
            Some("the heads of the queries must be a multiple of those of the keys and the values")
        }
        _ => None,
    };
    if let Some(message) = mistake {
        return Err(call.mismatch(message, &operands));
    }
    let scores = vec![heads, queries, keys];
    check_size((heads * queries).saturating_mul(keys), call.args.span)?;
    let mut on_scores = |name: &'static str, element: Element| {
        let Some(x) = call.optional_tensor(name)? else { return Ok(None) };
        if broadcast(&call.dims(x), &scores).is_none_or(|both| both != scores) {
            return Err(call
                .mismatch(format!("`{name}` must broadcast to the scores, {}", describe_dims(&scores)), &[(x, name)]));
        }
        let is_a_number = element == Element::Float && call.state.graph.tensor(x).element == Element::Int;
        if is_a_number { Ok(Some(x)) } else { call.state.expect(x, element, &call.get(name).term.span).map(Some) }
    };
    let (mask, bias) = (on_scores("mask", Element::Bool)?, on_scores("bias", Element::Float)?);
    let (causal, scale) = (call.get("causal").boolean()?, call.get("scale").optional(Setting::number)?);
    let p = call.get("dropout").probability()? as f32;
    let dropout = (p > 0.0).then(|| Dropout { p, whole_samples: false, path: call.state.numbering.draw() });
    Ok(call.graph().attend(all, AttendOptions { causal, mask, bias, dropout, scale }))
}
