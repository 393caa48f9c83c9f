//! Describes a kernel launch, and generates the CUDA source of its entry point.

use super::slice::{Base, DeviceSlice};
use super::sources::KernelFile;
use crate::backend::error::{RunError, RunResult};
use crate::ir::program::ElementFormat;
use crate::spec::{MAX_CUDA_ELEMENTS, Precision};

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
    /// Whether the kernels can also be launched for a pack of trials.
    pub is_packable: bool,
    /// A test or `--kernels` sets this to give each matmul the same tile, whatever it costs.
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

    /// The bits of a parameter. `start_of` gives the address of a base that is no address itself.
    pub(super) fn bits(&self, start_of: impl Fn(Base) -> Option<u64>) -> RunResult<u64> {
        let too_many = |count| RunError::Device(format!("a tensor has {count} elements, and 2^31 is too many on CUDA"));
        match *self {
            Arg::In(span) | Arg::Out(span) if span.len > MAX_CUDA_ELEMENTS => Err(too_many(span.len)),
            Arg::In(span) | Arg::Out(span) => {
                let start = if let Base::Address(address) = span.base { Some(address) } else { start_of(span.base) };
                Ok(start.expect("the queue asked for it") + span.byte_offset as u64)
            }
            Arg::Int(count) if count > MAX_CUDA_ELEMENTS => Err(too_many(count)),
            Arg::Int(count) => Ok(count as u64),
            Arg::Float(value) => Ok(value.to_bits().into()),
            Arg::Absent | Arg::Struct(..) => unreachable!("these are no parameters"),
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
    tensor_cores: TensorCores,
    precision: Precision,
}

impl Launch {
    pub fn kernel(&self, GpuTarget { tensor_cores, precision, is_packable, .. }: GpuTarget) -> Kernel {
        let (Self { function, definition, threads, resident, .. }, mut parameters) = (self, Vec::new());
        let call = argument_list(&self.args, &mut parameters);
        let declare = |(index, arg): (usize, &Arg)| match arg {
            Arg::In(span) => format!("const {}* __restrict__ p{index}", element_type(span.format)),
            Arg::Out(span) => format!("{}* __restrict__ p{index}", element_type(span.format)),
            Arg::Int(_) => format!("int p{index}"),
            _ => format!("float p{index}"),
        };
        let mut declared = Vec::from_iter(parameters.iter().copied().enumerate().map(declare));
        let mut prologue = String::new();
        if is_packable {
            declared.push("const unsigned long long* __restrict__ tables, int stride, int first_entry".into());
            prologue = packed_prologue(&parameters);
        }
        let (name, declared) = (format!("exp_{}", function.split('<').next().unwrap_or_default()), declared.join(", "));
        let entry_point = format!(
            "{definition}\nextern \"C\" __global__ void __launch_bounds__({threads}, {resident}) {name}({declared}) {{\n{prologue}{function}({call}); }}"
        );
        Kernel { file: self.file, name, entry_point, shared_bytes: self.shared_bytes, tensor_cores, precision }
    }
}

/// What a packed launch passes for each pointer. A trial's table has the distance from here to its own memory, so the
/// compiler still knows that each pointer is to global memory, and apart from the others.
pub const PACKED_ORIGIN: u64 = 256;

/// The code that takes the pointers and floats of the trial `blockIdx.y` from its table, if the launch is packed.
fn packed_prologue(parameters: &[&Arg]) -> String {
    let own = parameters.iter().enumerate().filter(|(_, arg)| !matches!(arg, Arg::Int(_)));
    let take = |(entry, (index, arg)): (usize, (usize, &&Arg))| match arg {
        Arg::In(span) | Arg::Out(span) => {
            format!("p{index} = ({}*)((char*)p{index} + table[{entry}]);", element_type(span.format))
        }
        _ => format!("p{index} = __uint_as_float(table[{entry}]);"),
    };
    let table = "const auto table = (const unsigned long long*)tables[blockIdx.y * stride] + first_entry;";
    format!("if (tables) {{ {table} {} }}\n", Vec::from_iter(own.enumerate().map(take)).join(" "))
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
