//! One call of a kernel, and the source text that it is compiled from.

use super::queue::Target;

/// An allocation. Launches that share one keep their order, unless they only read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Address(u64),
    Scratch(usize),
    /// What is given anew for each replay.
    Variables,
}

/// A run of floats on the device.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(super) base: Base,
    pub(super) offset: usize,
    pub len: usize,
}

impl Span {
    pub fn at(address: u64, len: usize) -> Self {
        Self { base: Base::Address(address), offset: 0, len }
    }

    pub fn skip(self, count: usize) -> Self {
        Self { offset: self.offset + count, len: self.len - count, ..self }
    }
}

#[derive(Clone, Debug)]
pub enum Arg {
    In(Span),
    /// It may be read as well.
    Out(Span),
    /// A null pointer that the compiler sees.
    Absent,
    Int(usize),
    Float(f32),
    /// The fields of a struct.
    Fields(Vec<Arg>),
    /// The same, for a parameter whose type is deduced.
    Struct(String, Vec<Arg>),
}

impl Arg {
    pub fn no_tail() -> Self {
        Arg::Struct("Tail<>".into(), Vec::new())
    }

    pub fn optional(span: Option<&Span>) -> Self {
        span.map_or(Arg::Absent, |&span| Arg::In(span))
    }
}

/// The files in `kernels`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum File {
    Images,
    Layout,
    Norm,
    Pointwise,
    Product,
    Recurrence,
    Softmax,
    Training,
}

impl File {
    fn text(self) -> &'static str {
        match self {
            File::Images => include_str!("kernels/images.cu"),
            File::Layout => include_str!("kernels/layout.cu"),
            File::Norm => include_str!("kernels/norm.cu"),
            File::Pointwise => include_str!("kernels/pointwise.cu"),
            File::Product => concat!(include_str!("kernels/instructions.cu"), include_str!("kernels/product.cu")),
            File::Recurrence => include_str!("kernels/recurrence.cu"),
            File::Softmax => include_str!("kernels/softmax.cu"),
            File::Training => include_str!("kernels/training.cu"),
        }
    }
}

pub struct Launch {
    pub file: File,
    /// With its template arguments.
    pub function: String,
    pub args: Vec<Arg>,
    pub blocks: usize,
    pub threads: usize,
    /// The blocks that should fit on a multiprocessor together, which limits their registers.
    pub resident: usize,
    pub shared_bytes: usize,
}

/// Launches that differ only in the values of their arguments have the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    file: File,
    /// What a profiler shows.
    pub name: String,
    entry_point: String,
    pub shared_bytes: usize,
    ampere: bool,
    bf16: bool,
}

impl Launch {
    /// Those that become parameters of the entry point, in order.
    pub fn parameters(&self) -> Vec<&Arg> {
        let mut parameters = Vec::new();
        spell(&self.args, &mut parameters);
        parameters
    }

    pub fn kernel(&self, Target { ampere, bf16, .. }: Target) -> Kernel {
        let (Self { function, threads, resident, .. }, mut parameters) = (self, Vec::new());
        let call = spell(&self.args, &mut parameters);
        let declare = |(index, arg): (usize, &Arg)| match arg {
            Arg::In(_) => format!("In __restrict__ p{index}"),
            Arg::Out(_) => format!("Out __restrict__ p{index}"),
            Arg::Int(_) => format!("int p{index}"),
            _ => format!("float p{index}"),
        };
        let parameters = parameters.into_iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
        let name = format!("exp_{}", function.split('<').next().unwrap_or_default());
        let entry_point = format!(
            "extern \"C\" __global__ void __launch_bounds__({threads}, {resident}) {name}({parameters}) {{ {function}({call}); }}"
        );
        let bf16 = bf16 && matches!(self.file, File::Product | File::Images);
        Kernel { file: self.file, name, entry_point, shared_bytes: self.shared_bytes, ampere, bf16 }
    }
}

/// The arguments as they stand in a call. Those that are only known at a launch are added to `parameters`.
fn spell<'a>(args: &'a [Arg], parameters: &mut Vec<&'a Arg>) -> String {
    let one = |arg: &'a Arg| match arg {
        Arg::Absent => "nullptr".into(),
        Arg::Fields(fields) => format!("{{{}}}", spell(fields, parameters)),
        Arg::Struct(name, fields) => format!("{name}{{{}}}", spell(fields, parameters)),
        _ => {
            parameters.push(arg);
            format!("p{}", parameters.len() - 1)
        }
    };
    args.iter().map(one).collect::<Vec<_>>().join(", ")
}

impl Kernel {
    pub fn source(&self) -> String {
        let (prelude, [ampere, bf16]) = (include_str!("kernels/prelude.cu"), [self.ampere, self.bf16].map(u8::from));
        format!("#define AMPERE {ampere}\n#define BF16 {bf16}\n{prelude}\n{}\n{}\n", self.file.text(), self.entry_point)
    }
}
