//! Evaluates indexing with Python's meaning: slices of lists, and all that a tensor takes between brackets.

use super::elaboration::{CodeRole, Elaboration};
use super::{Setting, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::ir::model::{Element, LARGEST_INTEGER, Slice, Varies, WHOLE_BATCH, Wire};
use crate::ir::scalar::Binary;

/// The start, the step and the count of what `start:stop:step` takes of `size` entries.
pub fn resolve_slice([start, stop, step]: [Option<i64>; 3], size: usize) -> (usize, isize, usize) {
    let (size, step) = (size as i64, step.unwrap_or(1).clamp(-(size as i64) - 1, size as i64 + 1));
    let (lowest, highest) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let place = |at: i64| if at < 0 { at + size } else { at }.clamp(lowest, highest);
    let (from, to) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    let (from, to) = (start.map_or(from, place), stop.map_or(to, place));
    let count = ((to - from + step - step.signum()) / step).max(0);
    (from.max(0) as usize, step as isize, count as usize)
}

impl Elaboration {
    pub fn index(&mut self, mut x: Wire, base: &Span, subscripts: &[Term]) -> Result<Wire> {
        let whole = x;
        let takes_an_axis = |term: &&Term| !matches!(term.value, Value::None | Value::Ellipsis);
        let Some(mut spare) = self.graph.dims(x).len().checked_sub(subscripts.iter().filter(takes_an_axis).count())
        else {
            let message = "this tensor has fewer axes than there are indices";
            return Err(self
                .mismatch(message, &[(x, base)])
                .help("a tensor is one sample's, so there is no axis for the batch"));
        };
        if let Some(second) = subscripts.iter().filter(|term| matches!(term.value, Value::Ellipsis)).nth(1) {
            return Err(Diagnostic::error(Code::Syntax, "an index may have one `...`").at(&second.span));
        }
        let is_advanced = |term: &Term| matches!(term.value, Value::Tensor(_) | Value::List(_));
        let (mut axis, mut has_gathered) = (0, false);
        for group in subscripts.chunk_by(|a, b| is_advanced(a) && is_advanced(b)) {
            let (term, rank) = (&group[0], self.graph.dims(x).len());
            let refuse = |this: &Self, code: Code, message: &str| {
                Diagnostic::error(code, message).at(&term.span).label(base, this.graph.tensor(whole).to_string())
            };
            match term.value {
                Value::Ellipsis => axis += std::mem::take(&mut spare),
                Value::None => (x, axis) = (self.graph.with_new_axis(x, axis), axis + 1),
                Value::Slice([None, None, None | Some(1)]) => axis += 1,
                _ if is_advanced(term) && std::mem::replace(&mut has_gathered, true) => {
                    let error = refuse(self, Code::Type, "the tensors in an index must stand next to each other");
                    return Err(error.help("bring their axes together with `rearrange`, or use `take_along`"));
                }
                _ if is_advanced(term) => {
                    x = self.gather(x, axis, group)?;
                    axis = axis + self.graph.dims(x).len() + group.len() - rank;
                }
                _ if self.graph.dims(x)[axis] == WHOLE_BATCH => {
                    let error = refuse(self, Code::Type, "the whole batch has no fixed size to cut");
                    return Err(error.help("index it with a tensor, such as `sample_index`"));
                }
                Value::Slice(bounds) => {
                    x = self.slice(x, axis, bounds).map_err(|message| refuse(self, Code::Range, message))?;
                    axis += 1;
                }
                _ => {
                    let (at, size) = (Setting::unnamed("an index", term).integer()?, self.graph.dims(x)[axis] as i64);
                    if !(-size..size).contains(&at) {
                        return Err(refuse(self, Code::Range, &format!("an axis of {size} has no entry {at}")));
                    } else if at > 0 && at == size - 1 && self.graph.tensor(x).lengths[axis].is_some() {
                        let error = refuse(
                            self,
                            Code::Mismatch,
                            "this axis ends in padding, so its last entry depends on `context`",
                        );
                        return Err(
                            error.help("`-1` is the last real token; reductions and `cumsum` go over all real ones")
                        );
                    } else if at < 0 {
                        x = self.graph.take_from_end(x, axis, -at as usize);
                    } else {
                        // Beyond the end of a text there are zeros.
                        let filled = if at > 0 { self.graph.fill_padding(x, axis, 0.0) } else { x };
                        let entry = self.graph.narrow(filled, axis, at as usize, 1);
                        x = self.graph.without_axes(entry, &[axis]);
                    }
                }
            }
        }
        self.graph.end_expression(base).map(|()| x)
    }

    fn slice(&mut self, x: Wire, axis: usize, bounds: [Option<i64>; 3]) -> Result<Wire, &'static str> {
        let (size, length) = (self.graph.dims(x)[axis], self.graph.tensor(x).lengths[axis]);
        let (start, step, count) = resolve_slice(bounds, size);
        match (length, bounds) {
            _ if count == 0 => Err("this slice is empty"),
            (None, _) => Ok(self.graph.slice(x, Slice { axis, start, step }, count)),
            (Some(_), [None, None, Some(-1)]) => Ok(self.graph.reverse(x, axis)),
            (Some(_), [Some(..0), ..] | [.., Some(..0)]) => {
                Err("this axis ends in padding, so a slice cannot start from its end; `reverse` it first")
            }
            (Some(length), [_, stop, _]) => {
                let filled = if start > 0 { self.graph.fill_padding(x, axis, 0.0) } else { x };
                let sliced = self.graph.slice(filled, Slice { axis, start, step }, count);
                let length =
                    self.graph.length_after(length, start as i64 - stop.unwrap_or(0).min(0), step as usize, count);
                Ok(self.graph.with_length(sliced, axis, length))
            }
        }
    }

    /// Indexes neighbouring axes, from `axis` on, with one tensor or list each.
    fn gather(&mut self, x: Wire, axis: usize, indices: &[Term]) -> Result<Wire> {
        let (mut dims, mut flat) = (self.graph.dims(x).to_vec(), None::<Term>);
        for (own, term) in (axis..).zip(indices) {
            let ids = match term.value {
                Value::Tensor(ids) => ids,
                _ => self.literal(Setting::unnamed("an index", term))?,
            };
            self.check_keeps_padding(x, own, ids, &term.span)?;
            if indices.len() == 1 {
                self.check_are_no_labels(x, ids, &term.span)?;
            }
            let end = self.graph.tensor(x).lengths[own].unwrap_or_else(|| self.graph.count(dims[own]));
            let mut ids = self.ids(ids, dims[own], Some(end), &term.span)?;
            if let Some(before) = &flat {
                let merged = &dims[axis..=own];
                if merged.contains(&WHOLE_BATCH) || merged.iter().product::<usize>() > LARGEST_INTEGER {
                    let message =
                        format!("several tensors can index {LARGEST_INTEGER} entries at most, and not the whole batch");
                    return Err(Diagnostic::error(Code::Limit, message).at(&term.span));
                }
                let [before, own_ids] = self.broadcast([before, &Value::Tensor(ids).at(&term.span)])?;
                let rows = self.graph.with_int(Binary::Multiply, before, dims[own] as i64);
                ids = self.graph.binary(Binary::Add, rows, own_ids);
            }
            flat = Some(Value::Tensor(ids).at(&term.span));
        }
        let merged = dims.drain(axis..axis + indices.len()).product();
        dims.insert(axis, merged);
        let x = self.graph.fill_padding(x, axis, 0.0);
        let (x, ids) = (self.graph.reshape(x, dims), flat.and_then(|ids| ids.value.wire()));
        Ok(self.graph.take(x, axis, ids.expect("there is an index")))
    }

    /// Refuses `logits[label]` where there is a label for each row. It would take whole rows, and not each row's class.
    fn check_are_no_labels(&self, x: Wire, ids: Wire, span: &Span) -> Result<()> {
        let (labels, Some((&classes, rows))) = (self.graph.tensor(ids), self.graph.dims(x).split_last()) else {
            return Ok(());
        };
        let are_labels = !rows.is_empty() && labels.dims == rows && labels.range == [0.0, classes as f64 - 1.0];
        if self.role != CodeRole::Score || !are_labels {
            return Ok(());
        }
        let error =
            Diagnostic::error(Code::Mismatch, "there is a class id for each row, but this pairs no id with its row");
        let help = format!("`take_along(x, {}[..., none], -1)[..., 0]` takes each row's own class", span.text());
        Err(error.label(span, labels.to_string()).help(help))
    }

    /// Refuses `ids` that go over a whole padded `axis`, because the result would count the padding as tokens.
    pub fn check_keeps_padding(&self, x: Wire, axis: usize, ids: Wire, span: &Span) -> Result<()> {
        let (table, ids) = (self.graph.tensor(x), self.graph.tensor(ids));
        let is_whole =
            |(&size, length): (&usize, &Option<Wire>)| size > 1 && size == table.dims[axis] && length.is_none();
        if table.lengths[axis].is_none()
            || ids.varies == Varies::BySample
            || !ids.dims.iter().zip(&ids.lengths).any(is_whole)
        {
            return Ok(());
        }
        let error =
            Diagnostic::error(Code::Mismatch, "this axis ends in padding, which these indices would take for tokens");
        Err(error.at(span).help("`reverse`, `roll` and slices move the real tokens alone"))
    }

    /// Makes a tensor of a number or of nested lists of numbers.
    pub fn literal(&mut self, setting: Setting) -> Result<Wire> {
        let (mut dims, mut level) = (Vec::new(), vec![setting.term]);
        while let Some(first) = level[0].value.items() {
            let uneven =
                level.iter().find(|row| row.value.items().is_none_or(|row| row.len() != first.len() || row.is_empty()));
            if let Some(&row) = uneven {
                return Err(setting
                    .item(row)
                    .must_be(Code::Type, "made of lists that have one length, and are not empty"));
            }
            if level.len() * first.len() > LARGEST_INTEGER {
                return Err(setting.must_be(Code::Limit, &format!("of {LARGEST_INTEGER} numbers at most")));
            }
            dims.push(first.len());
            level = level.iter().filter_map(|row| row.value.items()).flat_map(|row| row.iter()).collect();
        }
        let (mut element, mut values) = (Element::Bool, Vec::new());
        for term in level {
            let (own, value) = match term.value {
                Value::Bool(value) => (Element::Bool, value.into()),
                Value::Int(value) => (Element::Int, value as f32),
                _ => (Element::Float, setting.item(term).number()? as f32),
            };
            element = element.max(own);
            values.push(value);
        }
        Ok(self.graph.literal(dims, element, values))
    }
}
