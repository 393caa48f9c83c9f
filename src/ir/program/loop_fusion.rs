//! Loop fusion: merges loops, so that what one computes for the next does not go through memory.
//!
//! A map is first inlined into the loops that read it. If it is cheap, that is done even for several readers, so the
//! backward pass computes it anew in place of keeping it. Loops over the same points are then joined into one.

use super::loops::{Access, BatchSizes, LoopNest, LoopStore, Scalar, ScalarFunction};
use super::{Instruction, Op, Program, Storage, ValueId};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::Activation;

/// A fused loop has at most this many steps, and this many of them are loads.
const MOST_STEPS: usize = 160;
const MOST_LOADS: usize = 24;
/// A map is computed anew by each reader if it costs no more than this many additions, and reads few whole tensors.
const CHEAP: usize = 24;
const FEW_TENSORS: usize = 2;
/// A loop moves back over at most this many instructions to join another.
const REACH: usize = 12;

fn loops_of(instruction: &Instruction) -> &[LoopNest] {
    if let Op::Loops(loops) = &instruction.op { &loops.loops } else { &[] }
}

fn is_state(program: &Program, value: ValueId) -> bool {
    matches!(program.values[value.0].storage, Storage::State(_))
}

/// Removes the primitives whose results nothing reads, and the gradients of pooling that a shortcut has left so.
pub fn remove_dead_code(program: &mut Program) {
    let mut is_read = Vec::from_iter((0..program.values.len()).map(|value| is_state(program, ValueId(value))));
    program.outputs.iter().for_each(|value| is_read[value.0] = true);
    for list in [&mut program.instructions, &mut program.prologue] {
        for mut instruction in std::mem::take(list).into_iter().rev() {
            let read = instruction.writes.iter().filter(|value| is_read[value.0]).count();
            match &instruction.op {
                Op::Loops(_) | Op::MatMul(_) | Op::Draw(_) | Op::MaxPoolGradient { .. } if read == 0 => continue,
                Op::Loops(all) if read < instruction.writes.len() => {
                    let kept = all.loops.iter().map(|one| one.only(|store| is_read[store.to.value.0]));
                    instruction = instruction.with_loops(kept.collect());
                }
                _ => {}
            }
            instruction.reads.iter().for_each(|value| is_read[value.0] = true);
            list.push(instruction);
        }
        list.reverse();
    }
    program.literals.retain(|(value, _)| is_read[value.0]);
}

/// Gives each loop as few axes as it can have. Nothing can be joined afterwards.
pub fn coalesce(program: &mut Program) {
    for instruction in program.instructions.iter_mut().chain(&mut program.prologue) {
        let mut loops = loops_of(instruction).to_vec();
        if !loops.is_empty() {
            loops.iter_mut().for_each(LoopNest::coalesce);
            *instruction = instruction.with_loops(loops);
        }
    }
}

pub fn fuse_loops(program: &mut Program) {
    if program.instructions.iter().any(|one| matches!(one.op, Op::Loops(_))) {
        inline_maps(program);
        join_loops(program);
        remove_dead_code(program);
    }
}

/// About how many additions one point takes.
fn cost(map: &LoopNest) -> usize {
    let of_one = |scalar: &Scalar| match scalar {
        Scalar::Load(_) | Scalar::Uniform(_) => 0,
        Scalar::Apply(ScalarFunction::Binary(Binary::Power) | ScalarFunction::Unary(Unary::Sin | Unary::Cos), _) => {
            CHEAP + 1
        }
        Scalar::Apply(ScalarFunction::Binary(Binary::Divide) | ScalarFunction::Unary(Unary::Sqrt), _) => 4,
        Scalar::Apply(ScalarFunction::Unary(Unary::Negate | Unary::Abs | Unary::Sign | Unary::Floor), _) => 1,
        Scalar::Apply(ScalarFunction::Unary(Unary::Activate(Activation::Relu | Activation::LeakyRelu(_))), _) => 1,
        Scalar::Apply(ScalarFunction::Unary(_), _) => 12,
        Scalar::Apply(..) => 1,
    };
    map.scalars.iter().map(of_one).sum()
}

fn is_whole(access: &Access) -> bool {
    !access.strides.contains(&0)
}

fn is_small(fused: &LoopNest) -> bool {
    fused.scalars.len() <= MOST_STEPS && fused.loads().count() <= MOST_LOADS
}

fn inline_maps(program: &mut Program) {
    let mut list = Vec::from_iter(std::mem::take(&mut program.instructions).into_iter().map(Some));
    let (mut readers, mut writers) = (vec![Vec::new(); program.values.len()], vec![Vec::new(); program.values.len()]);
    for (at, instruction) in list.iter().flatten().enumerate() {
        instruction.reads.iter().for_each(|value| readers[value.0].push(at));
        instruction.writes.iter().for_each(|value| writers[value.0].push(at));
    }
    for at in 0..list.len() {
        let Some(producer) = &list[at] else { continue };
        let [map @ LoopNest { stores, .. }] = loops_of(producer) else { continue };
        let [LoopStore { to, reduction: None, .. }] = &stores[..] else { continue };
        let mut users = readers[to.value.0].clone();
        users.sort_unstable();
        users.dedup();
        let Some(&last) = users.last().filter(|_| !is_state(program, to.value) && !program.outputs.contains(&to.value))
        else {
            continue;
        };
        let is_overwritten = |value: &ValueId| writers[value.0].iter().any(|&writer| at < writer && writer < last);
        if producer.reads.iter().any(is_overwritten) {
            continue;
        }
        let consumers = Vec::from_iter(users.iter().filter_map(|&user| list[user].as_ref()));
        let Some(fused) = inline_everywhere(producer, map, &consumers, program.sizes()) else { continue };
        for value in &producer.reads {
            readers[value.0].retain(|&reader| reader != at);
            readers[value.0].extend(&users);
        }
        users.into_iter().zip(fused).for_each(|(user, fused)| list[user] = Some(fused));
        list[at] = None;
    }
    program.instructions = list.into_iter().flatten().collect();
}

/// Returns the `consumers` with the `map` inlined, if that is possible in all of them and saves time.
fn inline_everywhere(
    producer: &Instruction,
    map: &LoopNest,
    consumers: &[&Instruction],
    sizes: BatchSizes,
) -> Option<Vec<Instruction>> {
    let value = map.stores[0].to.value;
    let uses = |one: &LoopNest| one.loads().filter(|access| access.value == value).count();
    let all = consumers.iter().flat_map(|consumer| loops_of(consumer));
    let points = all.clone().map(|one| one.points(sizes).saturating_mul(uses(one))).fold(0, usize::saturating_add);
    let is_once = points <= map.points(sizes) && consumers.iter().all(|consumer| consumer.pass == producer.pass);
    let is_broadcast = all.clone().any(|one| uses(one) > 0 && one.points(sizes) > map.points(sizes));
    let is_cheap = cost(map) <= if is_broadcast { 0 } else { CHEAP };
    let reads_little = map.loads().filter(|access| is_whole(access)).count() <= FEW_TENSORS;
    if consumers.iter().any(|consumer| loops_of(consumer).is_empty()) || !(is_once || (is_cheap && reads_little)) {
        return None;
    }
    let mut map = map.clone();
    map.coalesce();
    let fuse = |consumer: &&Instruction| {
        let loops = loops_of(consumer).iter().map(|one| inline(&map, one.clone(), sizes));
        Some(consumer.with_loops(loops.collect::<Option<_>>()?))
    };
    consumers.iter().map(fuse).collect()
}

/// How the points of a loop that reads a map's result correspond to the points of that map.
enum Correspondence {
    /// The map's point at the loop's first, and for each of the loop's axes the map's axis and the step along it.
    Affine(Vec<usize>, Vec<Option<(usize, isize)>>),
    /// This axis of the loop goes over several of the map's, and must first be cut into runs of this length.
    Split(usize, usize),
}

fn correspondence(map: &LoopNest, consumer: &LoopNest, read: &Access, sizes: BatchSizes) -> Option<Correspondence> {
    let strides = Vec::from_iter(map.stores[0].to.strides.iter().map(|stride| stride.unsigned_abs().max(1)));
    let (mut first, mut rest) = (Vec::new(), read.offset);
    for stride in &strides {
        first.push(rest / stride);
        rest %= stride;
    }
    let (mut lowest, mut highest, mut steps) = (first.clone(), first.clone(), Vec::new());
    for (own, (&stride, extent)) in read.strides.iter().zip(&consumer.extents).enumerate() {
        if stride == 0 {
            steps.push(None);
            continue;
        }
        let axis = strides.iter().position(|&theirs| theirs <= stride.unsigned_abs())?;
        let (step, size) = (stride.unsigned_abs() / strides[axis], map.extents[axis].at(sizes));
        let reach = step.saturating_mul(extent.at(sizes) - 1);
        if !stride.unsigned_abs().is_multiple_of(strides[axis]) {
            return None;
        } else if reach >= size {
            let run = size / step;
            let divides = run > 1 && size.is_multiple_of(step) && extent.factor.is_multiple_of(run);
            return divides.then_some(Correspondence::Split(own, run));
        } else if stride < 0 {
            lowest[axis] = lowest[axis].checked_sub(reach)?;
        } else {
            highest[axis] += reach;
        }
        steps.push(Some((axis, step as isize * stride.signum())));
    }
    let fits = highest.iter().zip(&map.extents).all(|(&highest, extent)| highest < extent.at(sizes));
    (fits && rest == 0).then_some(Correspondence::Affine(first, steps))
}

fn inline(map: &LoopNest, mut consumer: LoopNest, sizes: BatchSizes) -> Option<LoopNest> {
    let LoopStore { scalar: result, to, .. } = &map.stores[0];
    loop {
        let reads = consumer.loads().filter(|access| access.value == to.value);
        let found = reads.map(|read| correspondence(map, &consumer, read, sizes)).collect::<Option<Vec<_>>>()?;
        match found.into_iter().find(|found| matches!(found, Correspondence::Split(..))) {
            Some(Correspondence::Split(axis, run)) => consumer.split(axis, run),
            _ => break,
        }
    }
    let mut fused = LoopNest { extents: consumer.extents.clone(), ..LoopNest::default() };
    let moved = fused.append(&consumer, |fused, read| {
        let found = (read.value == to.value).then(|| correspondence(map, &consumer, read, sizes)).flatten();
        let Some(Correspondence::Affine(first, steps)) = found else { return fused.add(Scalar::Load(read.clone())) };
        let moved = fused.append(map, |fused, Access { value, offset, strides }| {
            let start: isize = first.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum();
            let strides = steps.iter().map(|step| step.map_or(0, |(axis, step)| step * strides[axis])).collect();
            fused.add(Scalar::Load(Access { value: *value, offset: offset.wrapping_add_signed(start), strides }))
        });
        moved[*result]
    });
    fused.stores =
        consumer.stores.into_iter().map(|store| LoopStore { scalar: moved[store.scalar], ..store }).collect();
    let is_in_place =
        |read: &Access| fused.stores.iter().all(|store| store.to.value != read.value || store.to == *read);
    (is_small(&fused) && fused.loads().all(is_in_place)).then_some(fused)
}

fn join_loops(program: &mut Program) {
    let mut list: Vec<Instruction> = Vec::new();
    'instructions: for next in std::mem::take(&mut program.instructions) {
        for earlier in list.iter_mut().rev().take(REACH).take_while(|earlier| earlier.pass == next.pass) {
            let is_overwritten = |value: &ValueId| next.writes.contains(value);
            if earlier.is_exchange() || earlier.reads.iter().chain(&earlier.writes).any(is_overwritten) {
                break;
            }
            if let ([first], [second]) = (loops_of(earlier), loops_of(&next))
                && let Some(joined) = join(first, second)
            {
                *earlier = earlier.with_loops(vec![joined]);
                continue 'instructions;
            }
            if earlier.writes.iter().any(|value| next.reads.contains(value)) {
                break;
            }
        }
        list.push(next);
    }
    program.instructions = list;
}

/// Joins two loops over the same points, if the second reads a whole tensor that the first reads or writes.
fn join(first: &LoopNest, second: &LoopNest) -> Option<LoopNest> {
    let stored = |read: &Access| first.stores.iter().find(|store| store.to.value == read.value);
    let is_ready = |read: &Access| stored(read).is_none_or(|store| store.reduction.is_none() && store.to == *read);
    let is_shared = |read: &Access| is_whole(read) && (stored(read).is_some() || first.loads().any(|own| own == read));
    if first.extents != second.extents || !second.loads().all(is_ready) || !second.loads().any(is_shared) {
        return None;
    }
    let mut joined = first.clone();
    let moved = joined.append(second, |joined, read| match stored(read) {
        Some(store) => store.scalar,
        None => joined.add(Scalar::Load(read.clone())),
    });
    joined.stores.extend(second.stores.iter().map(|store| LoopStore { scalar: moved[store.scalar], ..store.clone() }));
    is_small(&joined).then_some(joined)
}
