//! Describes a kernel launch, and generates the CUDA source of its entry point.

/// The properties of a GPU, and the precision, on which the choice of kernels depends.
#[derive(Clone, Copy, Debug)]
pub struct GpuTarget {
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// Whether to use tensor cores and asynchronous copies.
    pub ampere: bool,
    pub bf16: bool,
}

/// The allocation that a slice lies in. Launches that share one keep their order, unless they only read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Address(u64),
    Scratch(usize),
    /// The values that are uploaded anew for each replay.
    Variables,
}

/// A run of floats on the device.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSlice {
    pub(super) base: Base,
    pub(super) offset: usize,
    pub len: usize,
}

impl DeviceSlice {
    pub fn at(address: u64, len: usize) -> Self {
        Self { base: Base::Address(address), offset: 0, len }
    }

    pub fn first(self, len: usize) -> Self {
        Self { len, ..self }
    }

    pub fn skip(self, count: usize) -> Self {
        Self { offset: self.offset + count, len: self.len - count, ..self }
    }
}

/// An argument of a kernel.
#[derive(Clone, Debug)]
pub enum Arg {
    In(DeviceSlice),
    /// A slice that the kernel writes, and may read as well.
    Out(DeviceSlice),
    /// A null pointer that is known at compile time.
    Absent,
    Int(usize),
    Float(f32),
    /// A struct with its type's name and its fields. The name is needed where the parameter's type is deduced.
    Struct(String, Vec<Arg>),
}

impl Arg {
    pub fn no_epilogue() -> Self {
        Arg::Struct("Epilogue<>".into(), Vec::new())
    }

    /// The epilogue that only adds the `addend`, which may be the result's own memory.
    pub fn adding(addend: DeviceSlice) -> Self {
        Arg::Struct("Epilogue<true>".into(), vec![Arg::In(addend)])
    }

    /// A struct whose type follows from the kernel's signature.
    pub fn fields(fields: Vec<Arg>) -> Self {
        Arg::Struct(String::new(), fields)
    }

    pub fn optional(span: Option<&DeviceSlice>) -> Self {
        span.map_or(Arg::Absent, |&span| Arg::In(span))
    }
}

/// One of the CUDA source files in `kernels`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelFile {
    Attention,
    Images,
    Layout,
    Loops,
    Norm,
    Pointwise,
    Gemm,
    Recurrence,
    Softmax,
    Training,
}

impl KernelFile {
    fn text(self) -> &'static str {
        match self {
            KernelFile::Attention => concat!(
                include_str!("../kernels/instructions.cu"),
                include_str!("../kernels/gemm.cu"),
                include_str!("../kernels/attention.cu")
            ),
            KernelFile::Images => include_str!("../kernels/images.cu"),
            KernelFile::Layout => include_str!("../kernels/layout.cu"),
            KernelFile::Loops => include_str!("../kernels/loops.cu"),
            KernelFile::Norm => include_str!("../kernels/norm.cu"),
            KernelFile::Pointwise => include_str!("../kernels/pointwise.cu"),
            KernelFile::Gemm => {
                concat!(include_str!("../kernels/instructions.cu"), include_str!("../kernels/gemm.cu"))
            }
            KernelFile::Recurrence => include_str!("../kernels/recurrence.cu"),
            KernelFile::Softmax => include_str!("../kernels/softmax.cu"),
            KernelFile::Training => include_str!("../kernels/training.cu"),
        }
    }
}

/// One call of a kernel, with its arguments and its grid.
pub struct Launch {
    pub file: KernelFile,
    /// The function's name, with its template arguments.
    pub function: String,
    /// The function's source, if it is generated and not in the file.
    pub definition: String,
    pub args: Vec<Arg>,
    pub blocks: usize,
    pub threads: usize,
    /// How many blocks should fit on a multiprocessor together, which limits their registers.
    pub resident: usize,
    pub shared_bytes: usize,
}

/// A kernel to compile. Launches that differ only in the values of their arguments share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    file: KernelFile,
    /// The name that a profiler shows.
    pub name: String,
    entry_point: String,
    pub shared_bytes: usize,
    ampere: bool,
    bf16: bool,
}

impl Launch {
    /// The arguments that become parameters of the entry point, in order.
    pub fn parameters(&self) -> Vec<&Arg> {
        let mut parameters = Vec::new();
        argument_list(&self.args, &mut parameters);
        parameters
    }

    pub fn kernel(&self, GpuTarget { ampere, bf16, .. }: GpuTarget) -> Kernel {
        let (Self { function, definition, threads, resident, .. }, mut parameters) = (self, Vec::new());
        let call = argument_list(&self.args, &mut parameters);
        let declare = |(index, arg): (usize, &Arg)| match arg {
            Arg::In(_) => format!("In __restrict__ p{index}"),
            Arg::Out(_) => format!("Out __restrict__ p{index}"),
            Arg::Int(_) => format!("int p{index}"),
            _ => format!("float p{index}"),
        };
        let parameters = parameters.into_iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
        let name = format!("exp_{}", function.split('<').next().unwrap_or_default());
        let entry_point = format!(
            "{definition}\nextern \"C\" __global__ void __launch_bounds__({threads}, {resident}) {name}({parameters}) {{ {function}({call}); }}"
        );
        let bf16 = bf16 && matches!(self.file, KernelFile::Attention | KernelFile::Gemm | KernelFile::Images);
        Kernel { file: self.file, name, entry_point, shared_bytes: self.shared_bytes, ampere, bf16 }
    }
}

/// Writes the arguments as they stand in a call. Those that are only known at a launch are added to `parameters`.
fn argument_list<'a>(args: &'a [Arg], parameters: &mut Vec<&'a Arg>) -> String {
    let one = |arg: &'a Arg| match arg {
        Arg::Absent => "nullptr".into(),
        Arg::Struct(name, fields) => format!("{name}{{{}}}", argument_list(fields, parameters)),
        _ => {
            parameters.push(arg);
            format!("p{}", parameters.len() - 1)
        }
    };
    args.iter().map(one).collect::<Vec<_>>().join(", ")
}

impl Kernel {
    pub fn source(&self) -> String {
        let (prelude, [ampere, bf16]) = (include_str!("../kernels/prelude.cu"), [self.ampere, self.bf16].map(u8::from));
        format!("#define AMPERE {ampere}\n#define BF16 {bf16}\n{prelude}\n{}\n{}\n", self.file.text(), self.entry_point)
    }
}
