//! Rounds tensors to bf16, which is the upper half of an f32, and converts them between the two.
//!
//! Two bf16 multiply exactly in f32, so a CPU without bf16 instructions only needs to round the operands.

use super::elements::{DisjointElements, StoredElement, convert, for_format};
use super::{Cpu, Elements, ElementsMut, Scratch, Simd};

#[inline(always)]
fn round(x: f32) -> f32 {
    u16::narrowed(x).widened()
}

/// Rounds to the precision of `simd`, which in f32 changes nothing.
pub fn round_all(simd: Simd, values: &mut [f32]) {
    if simd.bf16 {
        simd.vectorize(
            #[inline(always)]
            || values.iter_mut().for_each(|value| *value = round(*value)),
        );
    }
}

/// Copies a tensor into one of any format.
pub fn copy(cpu: &Cpu, from: Elements, to: ElementsMut) {
    assert_eq!(from.len(), to.len());
    let to = to.disjoint();
    cpu.split(
        from.len(),
        1,
        [],
        #[inline(always)]
        |own, []| {
            // SAFETY: each task has elements of its own.
            for_format!(Elements(from) => for_format!(DisjointElements(to) => convert(&from[own.clone()], unsafe { to.slice(own) })))
        },
    );
}

/// Has a `kernel` that writes only f32 fill a `result` of any format.
pub fn write_through_f32(cpu: &Cpu, result: ElementsMut, kernel: impl FnOnce(&mut [f32])) {
    if let ElementsMut::F32(result) = result {
        return kernel(result);
    }
    let mut floats = Scratch::new(result.len());
    kernel(&mut floats);
    copy(cpu, Elements::F32(&floats), result);
}

/// An operand as a kernel needs it: either where it lies, or in a copy.
pub enum Converted<'a> {
    Unchanged(Elements<'a>),
    /// The words, and how many halves they hold if they are in bf16.
    Copied(Scratch, Option<usize>),
}

impl Converted<'_> {
    /// Makes a copy of `len` elements, which `write` fills.
    pub fn written(len: usize, is_bf16: bool, write: impl FnOnce(ElementsMut)) -> Self {
        let (mut words, halves) = (Scratch::new(if is_bf16 { len.div_ceil(2) } else { len }), is_bf16.then_some(len));
        write(ElementsMut::new(&mut words, halves));
        Self::Copied(words, halves)
    }

    pub fn elements(&self) -> Elements<'_> {
        match self {
            Self::Unchanged(elements) => *elements,
            Self::Copied(words, halves) => Elements::new(words, *halves),
        }
    }

    pub fn floats(&self) -> &[f32] {
        self.elements().floats()
    }
}

/// Returns the operand in f32.
pub fn widened<'a>(cpu: &Cpu, operand: Elements<'a>) -> Converted<'a> {
    match operand {
        Elements::F32(_) => Converted::Unchanged(operand),
        Elements::Bf16(_) => Converted::written(operand.len(), false, |to| copy(cpu, operand, to)),
    }
}

/// Returns the operand in bf16, if that is the precision of `cpu`.
pub fn narrowed<'a>(cpu: &Cpu, operand: Elements<'a>) -> Converted<'a> {
    match operand {
        Elements::F32(_) if cpu.simd.bf16 => Converted::written(operand.len(), true, |to| copy(cpu, operand, to)),
        _ => Converted::Unchanged(operand),
    }
}

/// Returns the operand in f32, but rounded to the precision of `cpu`.
pub fn rounded<'a>(cpu: &Cpu, operand: Elements<'a>) -> Converted<'a> {
    let (Elements::F32(values), true) = (operand, cpu.simd.bf16) else { return widened(cpu, operand) };
    let mut copy = Scratch::new(values.len());
    cpu.split(
        values.len(),
        1,
        [&mut copy],
        #[inline(always)]
        |own, [copy]| copy.iter_mut().zip(&values[own]).for_each(|(copy, &value)| *copy = round(value)),
    );
    Converted::Copied(copy, None)
}
