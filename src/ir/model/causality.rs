//! Finds out whether a model's output for a token depends on later tokens, however the model is written.
//!
//! The graph is run on what is known of each element: its value, if that is a constant, or else the last token that it
//! reads. A mask therefore hides a token exactly where it turns the element into a constant.

use std::collections::BTreeSet;

use super::{Graph, Node, NodeOp, Primitive, Slice};
use crate::ir::scalar::{Binary, Reduction};
use crate::spec::{Attention, Shape};

/// A score that is lowered by this much has no share in a softmax.
const HIDDEN: f32 = -1e4;
/// A node that would take more steps than this counts as reading all that its inputs read.
const MOST_STEPS: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
enum Knowledge {
    Constant(f32),
    /// The element reads no token from this position on.
    Before(u32),
}

use Knowledge::{Before, Constant};

impl Knowledge {
    fn reach(self) -> u32 {
        if let Before(end) = self { end } else { 0 }
    }

    fn and(self, other: Self) -> Self {
        Before(self.reach().max(other.reach()))
    }

    fn either(self, other: Self) -> Self {
        if self == other { self } else { self.and(other) }
    }

    fn binary(function: Binary, a: Self, b: Self) -> Self {
        match (function, a, b) {
            (_, Constant(a), Constant(b)) => Constant(function.of(a.into(), b.into()) as f32),
            (Binary::Multiply, Constant(0.0), _) | (Binary::Multiply, _, Constant(0.0)) => Constant(0.0),
            (Binary::Divide, Constant(0.0), _) => Constant(0.0),
            // This asks whether a mask has hidden a whole row. What reads a token is taken to be finite.
            (Binary::Equal, _, Constant(f32::NEG_INFINITY)) => Constant(0.0),
            (Binary::Add | Binary::Subtract, Constant(low), _) | (Binary::Add, _, Constant(low)) if low <= HIDDEN => {
                Constant(low)
            }
            (Binary::Subtract, _, Constant(high)) if -high <= HIDDEN => Constant(-high),
            _ => a.and(b),
        }
    }
}

/// What is known of each element of a tensor. An axis along which nothing changes has one entry.
#[derive(Clone)]
struct DependenceTable {
    dims: Vec<usize>,
    entries: Vec<Knowledge>,
}

fn for_each_index(dims: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; dims.len()];
    for _ in 0..dims.iter().product() {
        visit(&index);
        for (at, &size) in index.iter_mut().zip(dims).rev() {
            *at = if *at + 1 == size { 0 } else { *at + 1 };
            if *at > 0 {
                break;
            }
        }
    }
}

fn is_affordable(dims: &[usize]) -> Option<()> {
    dims.iter().try_fold(1usize, |steps, &size| steps.checked_mul(size)).filter(|&steps| steps <= MOST_STEPS).map(drop)
}

impl DependenceTable {
    fn filled(rank: usize, knowledge: Knowledge) -> Self {
        Self { dims: vec![1; rank], entries: vec![knowledge] }
    }

    fn new(mut dims: Vec<usize>, mut entry: impl FnMut(&[usize]) -> Knowledge) -> Option<Self> {
        is_affordable(&dims)?;
        let mut entries = Vec::new();
        for_each_index(&dims, |index| entries.push(entry(index)));
        for axis in 0..dims.len() {
            let (size, inner) = (dims[axis], dims[axis + 1..].iter().product());
            let is_even = |block: &[Knowledge]| block.chunks(inner).all(|part| part == &block[..inner]);
            if size > 1 && entries.chunks(size * inner).all(is_even) {
                entries = entries.chunks(size * inner).flat_map(|block| &block[..inner]).copied().collect();
                dims[axis] = 1;
            }
        }
        Some(Self { dims, entries })
    }

    /// Reads the entry that broadcasts to `index`.
    fn at(&self, index: &[usize]) -> Knowledge {
        let own = self.dims.iter().zip(&index[index.len() - self.dims.len()..]);
        self.entries[own.fold(0, |flat, (&size, &at)| flat * size + if size == 1 { 0 } else { at })]
    }

    /// Like [`Self::at`], with another position along one axis.
    fn along(&self, index: &[usize], axis: usize, at: usize) -> Knowledge {
        let mut index = index.to_vec();
        index[axis] = at;
        self.at(&index)
    }

    fn with_size(&self, axis: usize, size: usize) -> Vec<usize> {
        let mut dims = self.dims.clone();
        dims[axis] = size;
        dims
    }

    fn reach(&self) -> Knowledge {
        self.entries.iter().copied().fold(Before(0), Knowledge::and)
    }

    fn map(tables: &[&DependenceTable], entry: impl Fn(&[usize]) -> Knowledge) -> Option<Self> {
        Self::new(tables.iter().try_fold(Vec::new(), |dims, table| super::broadcast(&dims, &table.dims))?, entry)
    }

    fn fold(&self, axis: usize, combine: impl Fn(Knowledge, Knowledge) -> Knowledge) -> Option<Self> {
        Self::new(self.with_size(axis, 1), |index| {
            (1..self.dims[axis]).fold(self.at(index), |all, at| combine(all, self.along(index, axis, at)))
        })
    }

    /// Each entry of the result reads all entries along the axis.
    fn mixed(&self, axis: usize) -> Option<Self> {
        let mixed = self.fold(axis, Knowledge::and)?;
        Self::map(&[&mixed], |index| mixed.at(index).and(Before(0)))
    }

    fn reshape(&self, from: &[usize], to: &[usize]) -> Option<Self> {
        let span = |dims: &[usize], axis: usize| {
            let inner: usize = dims[axis + 1..].iter().product();
            inner..inner * dims[axis]
        };
        // An axis changes if it overlaps one that did, or cuts across the rows of one.
        let changes = |axis: usize| {
            let own = span(to, axis);
            (0..from.len())
                .filter(|&old| self.dims[old] > 1)
                .map(|old| span(from, old))
                .any(|old| !(own.start.is_multiple_of(old.end) || old.start.is_multiple_of(own.end)))
        };
        let mut source = vec![0; from.len()];
        Self::new((0..to.len()).map(|axis| if changes(axis) { to[axis] } else { 1 }).collect(), |index| {
            let mut flat = index.iter().zip(to).fold(0, |flat, (at, size)| flat * size + at);
            for (at, size) in source.iter_mut().zip(from).rev() {
                (*at, flat) = (flat % size, flat / size);
            }
            self.at(&source)
        })
    }

    fn concat(parts: &[&DependenceTable], sizes: &[usize], axis: usize) -> Option<Self> {
        let mut dims =
            parts.iter().try_fold(Vec::new(), |dims, part| super::broadcast(&dims, &part.with_size(axis, 1)))?;
        dims[axis] = sizes.iter().sum();
        Self::new(dims, |index| {
            let (mut part, mut at) = (0, index[axis]);
            while at >= sizes[part] {
                (part, at) = (part + 1, at - sizes[part]);
            }
            parts[part].along(index, axis, at)
        })
    }

    fn contract([a, b]: [&DependenceTable; 2], [left, right, result]: &[Vec<usize>; 3]) -> Option<Self> {
        let summed = Vec::from_iter(left.iter().copied().filter(|label| !result.contains(label)));
        let size = |label: &usize| {
            let own = left.iter().zip(&a.dims).chain(right.iter().zip(&b.dims)).filter(|(own, _)| *own == label);
            own.map(|(_, &size)| size).max().unwrap_or(1)
        };
        let (outer, inner) = (Vec::from_iter(result.iter().map(size)), Vec::from_iter(summed.iter().map(size)));
        is_affordable(&[&outer[..], &inner].concat())?;
        let mut at = vec![0; left.iter().chain(right).max().map_or(0, |last| last + 1)];
        let (mut of_a, mut of_b) = (left.clone(), right.clone());
        Self::new(outer, |index| {
            result.iter().zip(index).for_each(|(&label, &own)| at[label] = own);
            let mut sum = Constant(0.0);
            for_each_index(&inner, |index| {
                summed.iter().zip(index).for_each(|(&label, &own)| at[label] = own);
                of_a.iter_mut().zip(left).chain(of_b.iter_mut().zip(right)).for_each(|(own, &label)| *own = at[label]);
                let product = Knowledge::binary(Binary::Multiply, a.at(&of_a), b.at(&of_b));
                sum = if product == Constant(0.0) { sum } else { sum.and(product) };
            });
            sum
        })
    }

    fn gather(table: &DependenceTable, ids: &DependenceTable) -> Option<Self> {
        let (any, count) = (table.fold(0, Knowledge::and)?, ids.dims.len());
        Self::new([&ids.dims[..], &table.dims[1..]].concat(), |index| {
            let row = |row: usize| [&[row], &index[count..]].concat();
            match ids.at(&index[..count]) {
                Constant(id) => table.at(&row(id as usize)),
                id => id.and(any.at(&row(0))),
            }
        })
    }
}

impl Graph {
    fn known_of_primitive(
        &self,
        node: &Node,
        primitive: &Primitive,
        inputs: &[&DependenceTable],
    ) -> Option<DependenceTable> {
        let (dims, before) = (&node.tensor.dims, |input: usize| &self.nodes[node.inputs[input]].tensor);
        if node.tensor.spans_the_batch() || (0..inputs.len()).any(|input| before(input).spans_the_batch()) {
            return None;
        }
        match (primitive, inputs) {
            (&Primitive::Number(value), _) => Some(DependenceTable::filled(0, Constant(value as f32))),
            (Primitive::Literal(values), _) => {
                let mut values = values.iter();
                DependenceTable::new(dims.clone(), |_| Constant(*values.next().expect("there is one for each element")))
            }
            (Primitive::Arange, _) => DependenceTable::new(dims.clone(), |index| Constant(index[0] as f32)),
            (Primitive::Unary(function), [x]) => DependenceTable::map(inputs, |index| match x.at(index) {
                Constant(value) => Constant(function.of(value.into()) as f32),
                unknown => unknown,
            }),
            (&Primitive::Binary(function), [a, b]) => {
                DependenceTable::map(inputs, |index| Knowledge::binary(function, a.at(index), b.at(index)))
            }
            (Primitive::Where, [condition, a, b]) => DependenceTable::map(inputs, |index| match condition.at(index) {
                Constant(0.0) => b.at(index),
                Constant(_) => a.at(index),
                unknown => unknown.and(a.at(index)).and(b.at(index)),
            }),
            (Primitive::IfTraining, [a, b]) => DependenceTable::map(inputs, |index| a.at(index).either(b.at(index))),
            (Primitive::Reduce(reduction, axes), &[x]) => axes.iter().try_fold(x.clone(), |x, &axis| {
                let function = if *reduction == Reduction::Sum { Binary::Add } else { Binary::Maximum };
                let folded = x.fold(axis, |a, b| match (a, b) {
                    (Constant(_), Constant(_)) => Knowledge::binary(function, a, b),
                    _ => a.and(b),
                })?;
                let times = if *reduction == Reduction::Sum { before(0).dims[axis] / x.dims[axis] } else { 1 };
                DependenceTable::map(&[&folded], |at| {
                    Knowledge::binary(Binary::Multiply, folded.at(at), Constant(times as f32))
                })
            }),
            (Primitive::Contract(labels), &[a, b]) => DependenceTable::contract([a, b], labels),
            (Primitive::Reshape, [x]) => x.reshape(&before(0).dims, dims),
            (Primitive::Permute(order), [x]) => {
                let mut source = order.clone();
                DependenceTable::new(order.iter().map(|&axis| x.dims[axis]).collect(), |index| {
                    order.iter().zip(index).for_each(|(&axis, &at)| source[axis] = at);
                    x.at(&source)
                })
            }
            (&Primitive::Slice(Slice { axis, start, step }), [x]) => {
                DependenceTable::new(x.with_size(axis, if x.dims[axis] == 1 { 1 } else { dims[axis] }), |index| {
                    x.along(index, axis, start.wrapping_add_signed(step * index[axis] as isize))
                })
            }
            (&Primitive::Concat(axis), parts) => DependenceTable::concat(
                parts,
                &Vec::from_iter((0..parts.len()).map(|part| before(part).dims[axis])),
                axis,
            ),
            (Primitive::Gather, [table, ids]) => DependenceTable::gather(table, ids),
            (Primitive::Expand | Primitive::Detach | Primitive::Check(_), &[x, ..]) => Some(x.clone()),
            _ => None,
        }
    }

    /// Gives `None` where each element may read all that the inputs read.
    fn known_of(&self, node: &Node, inputs: &[&DependenceTable]) -> Option<DependenceTable> {
        if let NodeOp::Primitive(primitive) = &node.op {
            return self.known_of_primitive(node, primitive, inputs);
        }
        let Some(&x) = inputs.first() else {
            return DependenceTable::new(node.tensor.dims.clone(), |index| Before(index[0] as u32 + 1));
        };
        let (from, tokens) = (&self.nodes[node.inputs[0]], node.shape.positions());
        let channels = if let Shape::Image { .. } = from.shape { 0 } else { from.tensor.dims.len().checked_sub(1)? };
        let is_a_sequence = matches!(from.shape, Shape::Sequence { .. });
        let by_token = |reads: &dyn Fn(usize) -> std::ops::Range<usize>| {
            let rows = x.mixed(channels)?;
            is_affordable(&[tokens, reads(tokens - 1).len()])?;
            DependenceTable::new(vec![tokens, 1], |index| {
                reads(index[0]).map(|at| rows.at(&[at, 0])).fold(Before(0), Knowledge::and)
            })
        };
        match node.op {
            NodeOp::Embed => x.reshape(&from.tensor.dims, &[tokens, 1]),
            NodeOp::Dense | NodeOp::TransposedDense | NodeOp::LayerNorm { .. } | NodeOp::SumNeighbours { .. } => {
                x.mixed(channels)
            }
            NodeOp::Conv(conv) if conv.window.taps() == 1 && conv.window.input == conv.window.output => {
                x.mixed(channels)
            }
            NodeOp::Softmax => {
                let all = x.mixed(channels)?;
                let is_hidden = |own| matches!(own, Constant(low) if low <= HIDDEN);
                DependenceTable::map(inputs, |index| if is_hidden(x.at(index)) { Constant(0.0) } else { all.at(index) })
            }
            NodeOp::Dropout(_) | NodeOp::Scale(_) => {
                DependenceTable::map(inputs, |index| Knowledge::binary(Binary::Multiply, x.at(index), Before(0)))
            }
            // In training, batch-norm's statistics are of all tokens.
            NodeOp::BatchNorm { .. } if !node.frozen => None,
            NodeOp::Activate(_)
            | NodeOp::Power(_)
            | NodeOp::Shift
            | NodeOp::BatchNorm { .. }
            | NodeOp::Add
            | NodeOp::Multiply => {
                DependenceTable::map(inputs, |index| inputs.iter().fold(Before(0), |all, own| all.and(own.at(index))))
            }
            NodeOp::Attend(Attention { causal, .. }, _) if self.length_and_mask(node)[1].is_some() => {
                let (rows, mask) = (x.mixed(channels)?, inputs[inputs.len() - 1]);
                DependenceTable::new(vec![tokens, 1], |index| {
                    let keys =
                        (0..if causal { index[0] + 1 } else { tokens }).map(|key| (key, mask.at(&[index[0], key])));
                    let seen = keys.filter(|&(_, is_seen)| is_seen != Constant(0.0));
                    seen.fold(rows.at(index), |all, (key, is_seen)| all.and(is_seen).and(rows.at(&[key, 0])))
                })
            }
            NodeOp::Recur(_) | NodeOp::Attend(Attention { causal: true, .. }, _) => {
                let (rows, mut so_far) = (x.mixed(channels)?, Before(0));
                DependenceTable::new(vec![tokens, 1], |index| {
                    so_far = so_far.and(rows.at(index));
                    so_far
                })
            }
            NodeOp::Conv(conv) if is_a_sequence => {
                let window = conv.window;
                let reach = (window.kernel[1] - 1) * window.dilation[1] + 1;
                let clipped = |at: usize| at.saturating_sub(window.pad[1]).min(window.input[1]);
                by_token(&|token| clipped(token * window.stride[1])..clipped(token * window.stride[1] + reach))
            }
            NodeOp::Prepend => by_token(&|token| token.saturating_sub(1)..token),
            NodeOp::First => DependenceTable::new(vec![x.dims[1]], |index| x.at(&[0, index[0]])),
            NodeOp::View | NodeOp::Transpose { .. } => x.reshape(&from.tensor.dims, &node.tensor.dims),
            NodeOp::Concat => {
                let sizes = Vec::from_iter(node.inputs.iter().map(|&input| self.nodes[input].shape.channels()));
                DependenceTable::concat(inputs, &sizes, channels)
            }
            _ => None,
        }
    }

    /// The nodes of the model that depend on trained weights, and that its losses in tensor code read directly.
    pub(super) fn learned_inputs_of_losses(&self) -> Vec<usize> {
        let is_needed = self.needed_for(self.code.loss_nodes(), true);
        let is_learned = super::reach_parameters(&self.nodes[..self.model_nodes], |node| !node.frozen);
        let code = (self.model_nodes..self.nodes.len()).filter(|&node| is_needed[node]);
        let read = code.flat_map(|node| &self.nodes[node].inputs).copied();
        BTreeSet::from_iter(read.filter(|&input| is_learned.get(input) == Some(&true))).into_iter().collect()
    }

    /// If the row of some token in the sequence `output` reads a later token, returns the node that is to blame.
    pub(super) fn reads_the_future(&self, output: usize) -> Option<usize> {
        if self.is_plainly_causal(output) {
            return None;
        }
        let needed = [true, false].map(|training| self.needed_for([output], training));
        let mut tables: Vec<DependenceTable> = Vec::new();
        for (index, node) in self.nodes[..=output].iter().enumerate() {
            let (inputs, rank) =
                (Vec::from_iter(node.inputs.iter().map(|&input| &tables[input])), node.tensor.dims.len());
            let all = || inputs.iter().fold(Before(0), |all, input| all.and(input.reach()));
            let known = (needed[0][index] || needed[1][index]).then(|| self.known_of(node, &inputs)).flatten();
            // The length of a text decides only what its padding holds.
            let known =
                if self.input_length() == Some(index) { Some(DependenceTable::filled(rank, Before(0))) } else { known };
            // A branch of `training` may have fewer axes than the result.
            let mut table = known.unwrap_or_else(|| DependenceTable::filled(rank, all()));
            table.dims = [vec![1; rank.saturating_sub(table.dims.len())], table.dims].concat();
            tables.push(table);
        }
        let leaks = |node: usize| {
            let DependenceTable { dims, entries } = &tables[node];
            let rows = entries.chunks(entries.len() / dims.first().unwrap_or(&1));
            rows.zip(1..).any(|(row, end)| row.iter().any(|entry| entry.reach() > end))
        };
        let is_suspect = |&node: &usize| match self.nodes[node].tensor.dims[..] {
            [tokens, _] => tokens == self.input().positions() && leaks(node),
            [_] => !matches!(self.nodes[node].op, NodeOp::Primitive(_)) && tables[node].reach().reach() > 1,
            _ => false,
        };
        leaks(output).then(|| (1..output).filter(|&node| needed[1][node]).find(is_suspect).unwrap_or(output))
    }
}
