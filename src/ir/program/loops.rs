//! Loops and matmuls over strided views: the instructions that tensor code, and all layers without a tuned
//! operation, are lowered to.
//!
//! A loop computes scalar expressions at each point of a box of indices. It loads and stores through strides, so that
//! broadcasting, slicing, transposing and reducing are all one thing. A buffer is laid out for the largest batch.

use std::sync::Arc;

use super::value::ValueId;
use crate::ir::model::Dropout;
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::spec::Tuning;

/// The samples that a worker has in one step, and those that all replicas have together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BatchSizes {
    pub own: usize,
    pub whole: usize,
}

/// What the length of an axis is a multiple of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Multiple {
    One,
    Samples,
    WholeBatch,
}

/// The length of an axis, which may grow with the batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub factor: usize,
    pub of: Multiple,
}

impl Extent {
    pub const ONE: Self = Self::fixed(1);
    pub const SAMPLES: Self = Self { factor: 1, of: Multiple::Samples };
    pub const WHOLE_BATCH: Self = Self { factor: 1, of: Multiple::WholeBatch };

    pub const fn fixed(factor: usize) -> Self {
        Self { factor, of: Multiple::One }
    }

    pub fn is_fixed(self) -> bool {
        self.of == Multiple::One
    }

    pub fn at(self, sizes: BatchSizes) -> usize {
        match self.of {
            Multiple::One => self.factor,
            Multiple::Samples => self.factor.saturating_mul(sizes.own),
            Multiple::WholeBatch => self.factor.saturating_mul(sizes.whole),
        }
    }
}

/// Where in a value the element for each point of a loop lies. There is one stride for each axis of the loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub value: ValueId,
    pub offset: usize,
    pub strides: Vec<isize>,
}

/// A number that is the same at all points. The host works it out in double precision, before the loop runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Uniform {
    Number(f64),
    Size(Extent),
    /// The row that this worker's first sample has in the whole batch.
    FirstSample,
    LearningRate(Tuning),
    Updates(Tuning),
    Of(ScalarFunction, Arc<[Uniform]>),
}

/// A function of one, two or three scalars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScalarFunction {
    Unary(Unary),
    Binary(Binary),
    Where,
}

impl ScalarFunction {
    pub fn of(self, operands: &[f64]) -> f64 {
        match self {
            ScalarFunction::Unary(function) => function.of(operands[0]),
            ScalarFunction::Binary(function) => function.of(operands[0], operands[1]),
            ScalarFunction::Where => operands[if operands[0] != 0.0 { 1 } else { 2 }],
        }
    }
}

/// One step of a loop's body. Its operands are earlier steps.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Load(Access),
    Uniform(Uniform),
    Apply(ScalarFunction, Vec<usize>),
}

/// Writes one step's result. With a `reduction` it is combined with what is there, which starts as the identity.
#[derive(Clone, Debug)]
pub struct LoopStore {
    pub scalar: usize,
    pub to: Access,
    pub reduction: Option<Reduction>,
}

/// At each point all loads come before all stores. A value that is both is loaded only where it is stored.
#[derive(Clone, Debug, Default)]
pub struct LoopNest {
    /// The outermost axis is the first.
    pub extents: Vec<Extent>,
    pub scalars: Vec<Scalar>,
    pub stores: Vec<LoopStore>,
}

/// Loops that run one after another, and may each write a part of the same value.
#[derive(Debug)]
pub struct Loops {
    pub loops: Vec<LoopNest>,
    /// What the instruction reads, then what it writes, and then the `masks`.
    pub operands: Vec<ValueId>,
    /// On CUDA, these are in no memory. They are drawn where they are loaded.
    pub masks: Vec<DrawnMask>,
}

/// A dropout mask, with so many elements for each sample.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub struct DrawnMask {
    pub dropout: Dropout,
    pub width: usize,
}

impl Loops {
    pub fn position(&self, access: &Access) -> usize {
        self.operands.iter().position(|&value| value == access.value).expect("the operands are those of the loops")
    }

    /// The reduction by which the operand at this position is written, if there is one.
    pub fn reduction_of(&self, operand: usize) -> Option<Reduction> {
        let mut stores = self.loops.iter().flat_map(|one| &one.stores);
        stores.find(|store| store.to.value == self.operands[operand])?.reduction
    }
}

impl LoopNest {
    /// Adds a step, unless the body has it already, and returns its index.
    pub fn add(&mut self, scalar: Scalar) -> usize {
        self.scalars.iter().position(|known| *known == scalar).unwrap_or_else(|| {
            self.scalars.push(scalar);
            self.scalars.len() - 1
        })
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> + Clone {
        self.scalars.iter().filter_map(|scalar| if let Scalar::Load(access) = scalar { Some(access) } else { None })
    }

    fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        let loads = self.scalars.iter_mut();
        let loads = loads.filter_map(|scalar| if let Scalar::Load(access) = scalar { Some(access) } else { None });
        loads.chain(self.stores.iter_mut().map(|store| &mut store.to))
    }

    pub fn points(&self, sizes: BatchSizes) -> usize {
        self.extents.iter().map(|extent| extent.at(sizes)).fold(1, usize::saturating_mul)
    }

    /// Cuts an axis in two, of which the second has `inner` entries.
    pub fn split(&mut self, axis: usize, inner: usize) {
        self.extents[axis].factor /= inner;
        self.extents.insert(axis + 1, Extent::fixed(inner));
        for access in self.accesses_mut() {
            access.strides.insert(axis, access.strides[axis] * inner as isize);
        }
    }

    /// Leaves out the axes after the first that have one entry.
    pub fn drop_single_axes(&mut self) {
        for axis in (1..self.extents.len()).rev() {
            if self.extents[axis] == Extent::ONE {
                self.extents.remove(axis);
                self.accesses_mut().for_each(|access| _ = access.strides.remove(axis));
            }
        }
    }

    /// Merges each two neighbouring axes that all accesses walk as one. At least one axis is left.
    pub fn coalesce(&mut self) {
        if self.extents.is_empty() {
            self.extents.push(Extent::ONE);
            self.accesses_mut().for_each(|access| access.strides.push(0));
        }
        for inner in (1..self.extents.len()).rev() {
            let extent = self.extents[inner];
            let is_seamless = |access: &mut Access| {
                Some(access.strides[inner - 1]) == access.strides[inner].checked_mul(extent.factor as isize)
            };
            if extent.is_fixed() && self.accesses_mut().all(is_seamless) {
                self.extents.remove(inner);
                self.extents[inner - 1].factor = self.extents[inner - 1].factor.saturating_mul(extent.factor);
                self.accesses_mut().for_each(|access| _ = access.strides.remove(inner - 1));
            }
        }
    }

    /// Appends the body of `other`, with `load` in place of each load, and returns where each of its steps now is.
    pub fn append(&mut self, other: &LoopNest, mut load: impl FnMut(&mut Self, &Access) -> usize) -> Vec<usize> {
        let mut moved: Vec<usize> = Vec::with_capacity(other.scalars.len());
        for scalar in &other.scalars {
            moved.push(match scalar {
                Scalar::Load(access) => load(self, access),
                Scalar::Uniform(_) => self.add(scalar.clone()),
                Scalar::Apply(function, operands) => {
                    self.add(Scalar::Apply(*function, operands.iter().map(|&operand| moved[operand]).collect()))
                }
            });
        }
        moved
    }

    /// Returns the loop with only the stores that are `wanted`, and the steps that those need.
    pub fn only(&self, wanted: impl Fn(&LoopStore) -> bool) -> Self {
        let mut stores = Vec::from_iter(self.stores.iter().filter(|store| wanted(store)).cloned());
        let mut is_needed = vec![false; self.scalars.len()];
        stores.iter().for_each(|store| is_needed[store.scalar] = true);
        for (index, scalar) in self.scalars.iter().enumerate().rev() {
            if let (Scalar::Apply(_, operands), true) = (scalar, is_needed[index]) {
                operands.iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        let (mut scalars, mut moved) = (Vec::new(), vec![0; self.scalars.len()]);
        for (index, scalar) in self.scalars.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
            moved[index] = scalars.len();
            if let Scalar::Apply(_, operands) = scalars.push_mut(scalar.clone()) {
                operands.iter_mut().for_each(|operand| *operand = moved[*operand]);
            }
        }
        stores.iter_mut().for_each(|store| store.scalar = moved[store.scalar]);
        Self { extents: self.extents.clone(), scalars, stores }
    }
}

/// `c = a · b` for each point of two batch axes.
#[derive(Clone, Debug)]
pub struct MatMul {
    pub batch: [Extent; 2],
    /// The rows, the columns and the depth.
    pub sizes: [Extent; 3],
    /// These are `a`, `b` and `c`. The rows or the columns of each are contiguous, and those of `c` are its rows.
    pub matrices: [StridedMatrix; 3],
}

/// Where the matrices of one operand of a [`MatMul`] lie.
#[derive(Clone, Copy, Debug)]
pub struct StridedMatrix {
    pub offset: usize,
    pub batch_strides: [usize; 2],
    /// The floats from one row to the next or, if it `is_transposed`, from one column to the next.
    pub stride: usize,
    pub is_transposed: bool,
}

impl MatMul {
    /// The rows and the columns of `a`, `b` and `c`.
    pub fn shapes(&self, sizes: BatchSizes) -> [[usize; 2]; 3] {
        let [rows, columns, depth] = self.sizes.map(|extent| extent.at(sizes));
        [[rows, depth], [depth, columns], [rows, columns]]
    }
}
