//! cuBLASLt, NVIDIA's library of matmuls, which is loaded at run time if it is installed.
//!
//! A matmul takes the algorithm that the library's heuristic names first, so none is chosen by timing. Those that would add
//! floats atomically or round partial sums are ruled out.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::{from_mut, from_ref, null_mut};
use std::sync::{LazyLock, Mutex};

use cudarc::driver::result;
use libloading::Library;

use super::handles::Stream;
use super::launch::Arg;
use super::libraries;
use super::slice::DeviceMatrix;
use crate::backend::error::{RunError, RunResult};
use crate::ir::program::ElementFormat;

// These are the constants of `cublasLt.h` and of the headers that it includes.
const CUDA_R_32F: c_int = 0;
const CUDA_R_16BF: c_int = 14;
const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const DESC_TRANSA: c_int = 3;
const DESC_TRANSB: c_int = 4;
const DESC_EPILOGUE: c_int = 7;
const DESC_BIAS_POINTER: c_int = 8;
const EPILOGUE_BIAS: u32 = 4;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;
const PREF_REDUCTION_SCHEME_MASK: c_int = 3;
const PREF_MIN_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
const REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;

type Opaque = *mut c_void;
type SetAttribute = unsafe extern "C" fn(Opaque, c_int, *const c_void, usize) -> c_int;
type Destroy = unsafe extern "C" fn(Opaque) -> c_int;
/// After the handle and the descriptors of the matmul, of its four matrices and of the preferences.
type Heuristic = unsafe extern "C" fn(
    Opaque,
    Opaque,
    Opaque,
    Opaque,
    Opaque,
    Opaque,
    Opaque,
    c_int,
    *mut Algorithm,
    *mut c_int,
) -> c_int;
#[rustfmt::skip]
type Multiply = unsafe extern "C" fn(
    Opaque, Opaque, *const f32, u64, Opaque, u64, Opaque, *const f32, u64, Opaque, u64, Opaque, *const Algorithm, u64, usize, Opaque,
) -> c_int;

/// A `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Algorithm {
    choice: [u64; 8],
    pub workspace_bytes: usize,
    others: [u32; 6],
}

/// The loaded library.
pub struct CublasLt {
    version: usize,
    create_handle: unsafe extern "C" fn(*mut Opaque) -> c_int,
    create_matmul: unsafe extern "C" fn(*mut Opaque, c_int, c_int) -> c_int,
    create_layout: unsafe extern "C" fn(*mut Opaque, c_int, u64, u64, i64) -> c_int,
    create_preference: unsafe extern "C" fn(*mut Opaque) -> c_int,
    set_on_matmul: SetAttribute,
    set_on_preference: SetAttribute,
    destroy_matmul: Destroy,
    destroy_layout: Destroy,
    destroy_preference: Destroy,
    heuristic: Heuristic,
    multiply: Multiply,
    /// The address of the handle of each CUDA context. Threads may share one.
    handles: Mutex<HashMap<usize, usize>>,
    /// The functions live as long as this does.
    _library: Library,
}

static INSTALLED: LazyLock<Option<CublasLt>> = LazyLock::new(|| {
    let driver = libraries::driver_version().ok()?;
    libraries::candidates("cublasLt").find_map(|name| CublasLt::load(&name, driver as usize))
});

/// One of the library's descriptors, which is destroyed when it is dropped.
struct Descriptor(Opaque, Destroy);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { self.1(self.0) };
    }
}

impl Descriptor {
    fn new(create: impl FnOnce(*mut Opaque) -> c_int, destroy: Destroy) -> RunResult<Self> {
        let mut created = null_mut();
        check(create(&mut created)).map(|()| Self(created, destroy))
    }

    fn set<T>(&self, set: SetAttribute, attribute: c_int, value: T) -> RunResult<()> {
        // SAFETY: the library reads no more bytes than it is told, and refuses a size that is not the attribute's.
        check(unsafe { set(self.0, attribute, from_ref(&value).cast(), size_of::<T>()) })
    }
}

fn check(status: c_int) -> RunResult<()> {
    match status {
        0 => Ok(()),
        3 => Err(RunError::OutOfMemory),
        _ => Err(RunError::Device(format!("cuBLASLt fails with the status {status}"))),
    }
}

impl CublasLt {
    /// The first that is installed and that the driver can serve.
    pub fn installed() -> Option<&'static Self> {
        INSTALLED.as_ref()
    }

    fn load(name: &Path, driver: usize) -> Option<Self> {
        // SAFETY: the library is NVIDIA's, and each function has the type that `cublasLt.h` gives it.
        unsafe {
            let library = Library::new(name).ok()?;
            let version = library.get::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion").ok()?();
            if !(12..=driver).contains(&(version / 10000)) {
                return None;
            }
            Some(Self {
                version,
                create_handle: *library.get("cublasLtCreate").ok()?,
                create_matmul: *library.get("cublasLtMatmulDescCreate").ok()?,
                create_layout: *library.get("cublasLtMatrixLayoutCreate").ok()?,
                create_preference: *library.get("cublasLtMatmulPreferenceCreate").ok()?,
                set_on_matmul: *library.get("cublasLtMatmulDescSetAttribute").ok()?,
                set_on_preference: *library.get("cublasLtMatmulPreferenceSetAttribute").ok()?,
                destroy_matmul: *library.get("cublasLtMatmulDescDestroy").ok()?,
                destroy_layout: *library.get("cublasLtMatrixLayoutDestroy").ok()?,
                destroy_preference: *library.get("cublasLtMatmulPreferenceDestroy").ok()?,
                heuristic: *library.get("cublasLtMatmulAlgoGetHeuristic").ok()?,
                multiply: *library.get("cublasLtMatmul").ok()?,
                handles: Mutex::default(),
                _library: library,
            })
        }
    }

    pub fn version(&self) -> String {
        format!("{}.{}.{}", self.version / 10000, self.version / 100 % 100, self.version % 100)
    }

    /// The handle for the GPU that is current on this thread.
    fn handle(&self) -> RunResult<Opaque> {
        let context = result::ctx::get_current()?.map_or(0, |context| context as usize);
        let mut handles = self.handles.lock().expect("nothing panics while it is held");
        if let Some(&known) = handles.get(&context) {
            return Ok(known as Opaque);
        }
        let mut handle = null_mut();
        // SAFETY: the pointer is to a live variable.
        check(unsafe { (self.create_handle)(&mut handle) })?;
        handles.insert(context, handle as usize);
        Ok(handle)
    }

    /// Describes `c = a · b`, with any `bias`. The library counts in columns, so to it that is `cᵀ = bᵀ · aᵀ`.
    fn describe(&self, [a, b, c]: [DeviceMatrix; 3], bias: Option<u64>) -> RunResult<[Descriptor; 4]> {
        let compute = if a.span.format == ElementFormat::Bf16 { COMPUTE_32F } else { COMPUTE_32F_FAST_TF32 };
        // SAFETY: the pointer is to a live variable.
        let matmul =
            Descriptor::new(|to| unsafe { (self.create_matmul)(to, compute, CUDA_R_32F) }, self.destroy_matmul)?;
        matmul.set(self.set_on_matmul, DESC_TRANSA, c_int::from(b.is_transposed))?;
        matmul.set(self.set_on_matmul, DESC_TRANSB, c_int::from(a.is_transposed))?;
        if let Some(address) = bias {
            matmul.set(self.set_on_matmul, DESC_EPILOGUE, EPILOGUE_BIAS)?;
            matmul.set(self.set_on_matmul, DESC_BIAS_POINTER, address)?;
        }
        let layout = |DeviceMatrix { span, size: [rows, columns], strides, .. }| {
            let kind = if span.format == ElementFormat::Bf16 { CUDA_R_16BF } else { CUDA_R_32F };
            // SAFETY: as above.
            let create = |to| unsafe { (self.create_layout)(to, kind, columns as u64, rows as u64, strides[0] as i64) };
            Descriptor::new(create, self.destroy_layout)
        };
        Ok([matmul, layout(b)?, layout(a)?, layout(c)?])
    }

    /// Chooses the algorithm for matrices whose rows are aligned to 16 bytes. It is an error if there is none.
    pub fn choose(&self, matrices: [DeviceMatrix; 3], has_bias: bool, workspace_bytes: usize) -> RunResult<Algorithm> {
        // Only the alignment of the bias's address counts here.
        let [matmul, first, second, c] = self.describe(matrices, has_bias.then_some(256))?;
        // SAFETY: the pointer is to a live variable.
        let wish = Descriptor::new(|to| unsafe { (self.create_preference)(to) }, self.destroy_preference)?;
        wish.set(self.set_on_preference, PREF_MAX_WORKSPACE_BYTES, workspace_bytes as u64)?;
        wish.set(self.set_on_preference, PREF_REDUCTION_SCHEME_MASK, REDUCTION_SCHEME_COMPUTE_TYPE)?;
        PREF_MIN_ALIGNMENTS.into_iter().try_for_each(|which| wish.set(self.set_on_preference, which, 16u32))?;
        let (handle, mut algorithm, mut count) = (self.handle()?, Algorithm::default(), 0);
        // SAFETY: all descriptors are alive, and there is room for the one result.
        check(unsafe {
            (self.heuristic)(
                handle,
                matmul.0,
                first.0,
                second.0,
                c.0,
                c.0,
                wish.0,
                1,
                from_mut(&mut algorithm),
                &mut count,
            )
        })?;
        if count == 1 { Ok(algorithm) } else { Err(RunError::Device("cuBLASLt has no such matmul".into())) }
    }
}

/// One matmul of the library.
pub struct LibraryCall {
    pub library: &'static CublasLt,
    pub matrices: [DeviceMatrix; 3],
    pub algorithm: Algorithm,
    /// These are A, B, C, the bias, the addend and the workspace. The last three may be absent.
    pub args: [Arg; 6],
}

impl LibraryCall {
    /// Puts it on a stream. `addresses` has that of each argument, or else 0.
    pub fn launch(&self, addresses: &[u64], stream: &Stream) -> RunResult<()> {
        let &[a, b, c, bias, addend, workspace] = addresses else { unreachable!("it has six arguments") };
        let [matmul, first, second, result] = self.library.describe(self.matrices, (bias != 0).then_some(bias))?;
        let (handle, Self { algorithm, .. }) = (self.library.handle()?, self);
        let (beta, addend) = if addend == 0 { (0.0, c) } else { (1.0, addend) };
        // SAFETY: all descriptors are alive, and the algorithm was chosen for them. It touches only device memory.
        #[rustfmt::skip]
        let status = unsafe {
            (self.library.multiply)(
                handle, matmul.0, &1.0, b, first.0, a, second.0, &beta, addend, result.0, c, result.0,
                algorithm, workspace, algorithm.workspace_bytes, stream.0.cast(),
            )
        };
        check(status)
    }
}
