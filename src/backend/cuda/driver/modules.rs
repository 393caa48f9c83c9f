//! The kernels that are loaded into each GPU. All trials of a process share them.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUfunction_attribute};

use super::compile::KernelCompiler;
use super::launch::Kernel;
use crate::backend::error::RunResult;

/// Beyond this many, a GPU keeps only the kernels that a trial is using.
const MOST_KEPT: usize = 4096;

/// One loaded kernel.
pub struct LoadedKernel {
    module: sys::CUmodule,
    pub function: sys::CUfunction,
}

// SAFETY: the driver lets any thread use these handles.
unsafe impl Send for LoadedKernel {}
// SAFETY: as above.
unsafe impl Sync for LoadedKernel {}

impl LoadedKernel {
    fn new(kernel: &Kernel, code: &[u8]) -> RunResult<Self> {
        let name = CString::new(&*kernel.name).expect("a kernel's name has no zero byte");
        let most_shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the code is whole, and NVRTC made it for this device.
        unsafe {
            let module = result::module::load_data(code.as_ptr().cast())?;
            let function = result::module::get_function(module, name)?;
            result::function::set_function_attribute(function, most_shared, kernel.shared_bytes as i32)?;
            Ok(Self { module, function })
        }
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        // SAFETY: whoever ran it has waited for its work before letting go of it.
        _ = unsafe { result::module::unload(self.module) };
    }
}

type OfOneGpu = Arc<Mutex<HashMap<Kernel, Arc<LoadedKernel>>>>;

static LOADED: LazyLock<Mutex<HashMap<usize, OfOneGpu>>> = LazyLock::new(Mutex::default);

/// Returns each kernel on the current GPU, which has this `ordinal`. Those that are new are compiled in parallel, while
/// other trials wait, since they mostly want the same.
pub fn load(ordinal: usize, compiler: &KernelCompiler, kernels: &[Kernel]) -> RunResult<Vec<Arc<LoadedKernel>>> {
    let own = Arc::clone(LOADED.lock().unwrap_or_else(PoisonError::into_inner).entry(ordinal).or_default());
    let (mut loaded, mut seen) = (own.lock().unwrap_or_else(PoisonError::into_inner), HashSet::new());
    if loaded.len() > MOST_KEPT {
        loaded.retain(|_, kernel| Arc::strong_count(kernel) > 1);
    }
    let new = kernels.iter().filter(|&kernel| !loaded.contains_key(kernel) && seen.insert(kernel));
    let new = Vec::from_iter(new.cloned());
    for (code, kernel) in compiler.compile(&new)?.into_iter().zip(new) {
        let function = LoadedKernel::new(&kernel, &code)?;
        loaded.insert(kernel, Arc::new(function));
    }
    Ok(kernels.iter().map(|kernel| Arc::clone(&loaded[kernel])).collect())
}
