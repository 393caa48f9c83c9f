//! Describes a kernel launch, and generates the CUDA source of its entry point.

use super::slice::DeviceSlice;
use super::sources::KernelFile;
use crate::ir::program::ElementFormat;
use crate::spec::Precision;

/// The instructions for matmuls that the kernels use. Each kind of GPU has those of the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TensorCores {
    None,
    /// `mma` and asynchronous copies, from compute capability 8 on.
    Ampere,
    /// `wgmma`, which only compute capability 9 has.
    Hopper,
}

impl TensorCores {
    pub fn of(capability: usize) -> Self {
        match capability {
            ..80 => TensorCores::None,
            90 => TensorCores::Hopper,
            _ => TensorCores::Ampere,
        }
    }
}

/// The properties of a GPU, and the precision, on which the choice of kernels depends.
#[derive(Clone, Copy, Debug)]
pub struct GpuTarget {
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    pub tensor_cores: TensorCores,
    pub precision: Precision,
    /// Whether large matmuls may go to cuBLASLt.
    pub uses_library: bool,
    /// A test sets this to give each matmul the same tile, whatever it costs.
    pub forced_tile: Option<usize>,
}

impl GpuTarget {
    /// Whether matmuls and attention keep their operands in shared memory as bf16.
    pub fn has_bf16_tiles(self) -> bool {
        self.precision == Precision::Bf16 && self.tensor_cores != TensorCores::None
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
    /// A struct whose type follows from the kernel's signature.
    pub fn fields(fields: Vec<Arg>) -> Self {
        Arg::Struct(String::new(), fields)
    }

    pub fn optional(span: Option<&DeviceSlice>) -> Self {
        span.map_or(Arg::Absent, |&span| Arg::In(span))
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
    tensor_cores: TensorCores,
    precision: Precision,
}

impl Launch {
    pub fn kernel(&self, GpuTarget { tensor_cores, precision, .. }: GpuTarget) -> Kernel {
        let (Self { function, definition, threads, resident, .. }, mut parameters) = (self, Vec::new());
        let call = argument_list(&self.args, &mut parameters);
        let declare = |(index, arg): (usize, &Arg)| match arg {
            Arg::In(span) => format!("const {}* __restrict__ p{index}", element_type(span.format)),
            Arg::Out(span) => format!("{}* __restrict__ p{index}", element_type(span.format)),
            Arg::Int(_) => format!("int p{index}"),
            _ => format!("float p{index}"),
        };
        let parameters = parameters.into_iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
        let name = format!("exp_{}", function.split('<').next().unwrap_or_default());
        let entry_point = format!(
            "{definition}\nextern \"C\" __global__ void __launch_bounds__({threads}, {resident}) {name}({parameters}) {{ {function}({call}); }}"
        );
        Kernel { file: self.file, name, entry_point, shared_bytes: self.shared_bytes, tensor_cores, precision }
    }
}

fn element_type(format: ElementFormat) -> &'static str {
    match format {
        ElementFormat::F32 => "float",
        ElementFormat::Bf16 => "bf16",
        ElementFormat::Signs => "Signs",
    }
}

/// The arguments that become parameters of an entry point, in order.
pub fn parameters(args: &[Arg]) -> Vec<&Arg> {
    let mut parameters = Vec::new();
    argument_list(args, &mut parameters);
    parameters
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
        let switches = [
            ("AMPERE", self.tensor_cores >= TensorCores::Ampere),
            ("HOPPER", self.tensor_cores == TensorCores::Hopper),
            ("TF32", self.precision == Precision::Tf32),
            ("BF16", self.precision == Precision::Bf16),
        ];
        let defines = switches.map(|(name, is_on)| format!("#define {name} {}\n", u8::from(is_on)));
        format!("{}{}\n{}\n", defines.concat(), self.file.text(), self.entry_point)
    }
}
