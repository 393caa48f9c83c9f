//! Runs the loops of tensor code. Each step of a body is done for a whole tile of points, with vector instructions,
//! before the next step is. What the steps hand each other stays in the first-level cache.

mod functions;
mod tiling;

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::pack::transpose;
use super::{Cpu, Disjoint, Scratch, Simd, math};
use crate::ir::program::loops::{BatchSizes, LoopNest, LoopStore, Loops, Scalar, ScalarFunction, Uniform};
use crate::ir::scalar::Reduction;
use functions::{TileInput, maximum};
use tiling::{LoopTile, LoopTiling, StridedWalk, TILE};

/// A step of the body, ready to run. A *register* holds one number for each point of a tile.
enum TileStep<'a> {
    Number(f32),
    /// It reads the operand at this position, and has a register of its own if it cannot do so in place.
    Load(usize, StridedWalk<'a>, Option<usize>),
    Apply(ScalarFunction, [usize; 3], LoopTarget),
}

/// Where a step puts its result: into a register, or straight to where the store with this index would put it.
#[derive(Clone, Copy)]
enum LoopTarget {
    Register(usize),
    LoopStore(usize),
}

/// A store, ready to run.
struct TileStore<'a> {
    step: usize,
    /// The index among the values that are written.
    output: usize,
    walk: StridedWalk<'a>,
    reduction: Option<Reduction>,
    /// Where each task's partial result starts among its own, if tasks would otherwise meet.
    part: Option<usize>,
}

struct Body<'a> {
    tiling: LoopTiling,
    steps: Vec<TileStep<'a>>,
    stores: Vec<TileStore<'a>>,
    registers: usize,
}

pub fn run(
    cpu: &Cpu,
    loops: &Loops,
    (sizes, uniform): (BatchSizes, &dyn Fn(&Uniform) -> f32),
    reads: &[&[f32]],
    writes: &mut [&mut [f32]],
) {
    for (index, output) in writes.iter_mut().enumerate() {
        if let Some(reduction) = loops.reduction_of(reads.len() + index) {
            cpu.split(output.len(), 1, [output], |_, [output]| output.fill(reduction.identity()));
        }
    }
    let lens = Vec::from_iter(reads.iter().map(|read| read.len()).chain(writes.iter().map(|written| written.len())));
    for one in &loops.loops {
        run_one(cpu, one, Body::new(loops, one, (sizes, uniform), &lens, reads.len()), reads, writes);
    }
}

fn run_one(cpu: &Cpu, one: &LoopNest, mut body: Body, reads: &[&[f32]], writes: &mut [&mut [f32]]) {
    let reduced = one.stores.iter().zip(&body.stores).filter(|(store, _)| store.reduction.is_some());
    let reduced = Vec::from_iter(reduced.map(|(store, own)| (&store.to, writes[own.output].len())));
    let (cut, mut part_len) = (body.tiling.tasks(&reduced, cpu.threads()), 0);
    for (store, &needs_parts) in body.stores.iter_mut().filter(|own| own.reduction.is_some()).zip(&cut.needs_parts) {
        if needs_parts && cut.count > 1 {
            store.part = Some(part_len);
            part_len += writes[store.output].len();
        }
    }

    let mut parts = Scratch::new(cut.count * part_len);
    let (outputs, own_parts) =
        (Vec::from_iter(writes.iter_mut().map(|own| Disjoint::new(own))), Disjoint::new(&mut parts));
    cpu.tasks(cut.count, |task| {
        let sources = reads.iter().map(|read| read.as_ptr()).chain(outputs.iter().map(|own| own.as_ptr().cast_const()));
        let target = |store: &TileStore| match store.part.zip(store.reduction) {
            Some((first, reduction)) => {
                let first = task * part_len + first;
                // SAFETY: each task has parts of its own.
                let part = unsafe { own_parts.slice(first..first + outputs[store.output].len()) };
                part.fill(reduction.identity());
                part.as_mut_ptr()
            }
            None => outputs[store.output].as_ptr(),
        };
        let (sources, targets) = (Vec::from_iter(sources), Vec::from_iter(body.stores.iter().map(target)));
        cpu.simd.vectorize_with(
            #[inline(always)]
            // SAFETY: each walk was checked against its value. Two tasks store to different elements, or else to
            // their own parts, and a value that is written is loaded only at the point that stores it.
            |fused| unsafe { body.run(cpu.simd, fused, cut.tiles(task), &sources, &targets) },
        );
    });
    for store in &body.stores {
        let Some((first, reduction)) = store.part.zip(store.reduction) else { continue };
        for part in parts.chunks_exact(part_len) {
            combine_runs(reduction, writes[store.output], &part[first..]);
        }
    }
}

#[inline(always)]
fn combine_runs(reduction: Reduction, totals: &mut [f32], terms: &[f32]) {
    match reduction {
        Reduction::Sum => totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term),
        Reduction::Max => totals.iter_mut().zip(terms).for_each(|(total, &term)| *total = maximum(*total, term)),
    }
}

impl<'a> Body<'a> {
    /// `lens` are those of all operands, of which the first `reads` are only read.
    fn new(
        loops: &Loops,
        one: &'a LoopNest,
        (sizes, uniform): (BatchSizes, &dyn Fn(&Uniform) -> f32),
        lens: &[usize],
        reads: usize,
    ) -> Self {
        let tiling = LoopTiling::new(one.extents.iter().map(|extent| extent.at(sizes)).collect());
        let stores = Vec::from_iter(one.stores.iter().map(|store| {
            let position = loops.position(&store.to);
            let walk = tiling.walk(&store.to, lens[position]);
            TileStore { step: store.scalar, output: position - reads, walk, reduction: store.reduction, part: None }
        }));
        let mut last_use = vec![0; one.scalars.len()];
        for (index, scalar) in one.scalars.iter().enumerate() {
            if let Scalar::Apply(_, operands) = scalar {
                operands.iter().for_each(|&operand| last_use[operand] = index);
            }
        }
        stores.iter().for_each(|store| last_use[store.step] = usize::MAX);

        // The first register is for spreading a number that is stored.
        let (mut steps, mut free, mut registers) = (Vec::new(), Vec::new(), 1);
        let mut fresh = || {
            registers += 1;
            registers - 1
        };
        for (index, scalar) in one.scalars.iter().enumerate() {
            let step = match scalar {
                Scalar::Uniform(own) => TileStep::Number(uniform(own)),
                Scalar::Load(access) => {
                    let position = loops.position(access);
                    let walk = tiling.walk(access, lens[position]);
                    // One store must not change what another has yet to read.
                    let is_at_risk = position >= reads && last_use[index] == usize::MAX;
                    let register = (!walk.is_constant && (is_at_risk || !walk.is_contiguous)).then(&mut fresh);
                    TileStep::Load(position, walk, register)
                }
                Scalar::Apply(function, operands) => {
                    let is_direct = |(store, own): (&LoopStore, &TileStore)| {
                        let is_loaded = one.loads().any(|access| access.value == store.to.value);
                        own.step == index && own.reduction.is_none() && own.walk.is_contiguous && !is_loaded
                    };
                    let target = match one.stores.iter().zip(&stores).position(is_direct) {
                        Some(store) => LoopTarget::LoopStore(store),
                        None => LoopTarget::Register(free.pop().unwrap_or_else(&mut fresh)),
                    };
                    for &operand in operands {
                        if let (TileStep::Apply(.., LoopTarget::Register(register)), true) =
                            (&steps[operand], last_use[operand] == index)
                        {
                            free.push(*register);
                            last_use[operand] = 0;
                        }
                    }
                    TileStep::Apply(*function, [0, 1, 2].map(|at| operands[at.min(operands.len() - 1)]), target)
                }
            };
            steps.push(step);
        }
        Self { tiling, steps, stores, registers }
    }

    /// # Safety
    /// Each operand's walks must stay within its source, and those of each store within its target. Nothing else may
    /// touch what these tiles store.
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn, reason = "all of it is under the one contract")]
    unsafe fn run(
        &self,
        simd: Simd,
        fused: bool,
        tiles: std::ops::Range<usize>,
        sources: &[*const f32],
        targets: &[*mut f32],
    ) {
        let mut registers = Scratch::new(self.registers * TILE);
        let first_register = registers.as_mut_ptr();
        let (mut tile, mut results) = (self.tiling.tile(), vec![TileInput::All(0.0); self.steps.len()]);
        // A register that has the same elements as for the last tile, such as a weight for each channel, is kept.
        let mut held = vec![(usize::MAX, 0); self.steps.len()];
        for number in tiles {
            self.tiling.place(&mut tile, number);
            let len = tile.rows * tile.row_len;
            let register = |index: usize| from_raw_parts_mut(first_register.add(index * TILE), len);
            for (index, step) in self.steps.iter().enumerate() {
                results[index] = match step {
                    &TileStep::Number(value) => TileInput::All(value),
                    TileStep::Load(position, walk, own) => {
                        let start = walk.start(&tile);
                        let from = sources[*position].add(start);
                        match *own {
                            None if walk.is_constant => TileInput::All(*from),
                            None => TileInput::Each(from_raw_parts(from, len)),
                            Some(own) => {
                                if std::mem::replace(&mut held[index], (start, len)) != (start, len) {
                                    gather(simd, walk, &tile, from, register(own));
                                }
                                TileInput::Each(register(own))
                            }
                        }
                    }
                    &TileStep::Apply(function, [a, b, c], target) => {
                        let y = match target {
                            LoopTarget::Register(own) => register(own),
                            LoopTarget::LoopStore(at) => {
                                from_raw_parts_mut(targets[at].add(self.stores[at].walk.start(&tile)), len)
                            }
                        };
                        functions::apply(fused, function, [results[a], results[b], results[c]], y);
                        TileInput::Each(y)
                    }
                };
            }
            for (index, (store, target)) in self.stores.iter().zip(targets).enumerate() {
                let values = match results[store.step] {
                    _ if matches!(self.steps[store.step], TileStep::Apply(.., LoopTarget::LoopStore(own)) if own == index) =>
                    {
                        continue;
                    }
                    TileInput::Each(values) => values,
                    TileInput::All(value) => {
                        register(0).fill(value);
                        register(0)
                    }
                };
                scatter(simd, store, &tile, values, target.add(store.walk.start(&tile)));
            }
        }
    }
}

/// # Safety
/// The walk from `from` must be readable.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, reason = "all of it is under the one contract")]
unsafe fn gather(simd: Simd, walk: &StridedWalk, tile: &LoopTile, from: *const f32, to: &mut [f32]) {
    if walk.transposes(tile) {
        for (to, rows) in to.chunks_mut(walk.adjacent_rows * tile.row_len).zip(walk.rows.chunks(walk.adjacent_rows)) {
            let size = [tile.row_len, to.len() / tile.row_len];
            transpose(simd, from.offset(rows[0]), size, walk.step as usize, to.as_mut_ptr(), tile.row_len);
        }
        return;
    }
    for (to, &row) in to.chunks_exact_mut(tile.row_len).zip(&walk.rows) {
        let from = from.offset(row);
        match walk.step {
            0 => to.fill(*from),
            1 => to.copy_from_slice(from_raw_parts(from, to.len())),
            step => (0..).zip(to).for_each(|(at, to)| *to = *from.offset(at * step)),
        }
    }
}

/// # Safety
/// The walk from `to` must be writable.
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn, reason = "all of it is under the one contract")]
unsafe fn scatter(simd: Simd, store: &TileStore, tile: &LoopTile, values: &[f32], to: *mut f32) {
    let TileStore { walk, reduction, .. } = store;
    if reduction.is_none() && walk.transposes(tile) {
        for (from, rows) in values.chunks(walk.adjacent_rows * tile.row_len).zip(walk.rows.chunks(walk.adjacent_rows)) {
            let size = [from.len() / tile.row_len, tile.row_len];
            transpose(simd, from.as_ptr(), size, tile.row_len, to.offset(rows[0]), walk.step as usize);
        }
        return;
    }
    let row_len = if walk.is_contiguous || walk.is_constant { values.len() } else { tile.row_len };
    for (values, &row) in values.chunks_exact(row_len).zip(&walk.rows) {
        let to = to.offset(row);
        match (walk.step, *reduction) {
            (1, None) => from_raw_parts_mut(to, row_len).copy_from_slice(values),
            (1, Some(reduction)) => combine_runs(reduction, from_raw_parts_mut(to, row_len), values),
            (0, Some(Reduction::Sum)) => *to += math::sum([values], |[x]| x),
            (0, Some(Reduction::Max)) => *to = maximum(*to, math::fold([values], f32::NEG_INFINITY, |[x]| x, maximum)),
            (step, None) => (0..).zip(values).for_each(|(at, &value)| *to.offset(at * step) = value),
            (step, Some(reduction)) => {
                for (at, value) in (0..).zip(values.chunks(1)) {
                    combine_runs(reduction, from_raw_parts_mut(to.offset(at * step), 1), value);
                }
            }
        }
    }
}
