//! The kernels that are loaded into each GPU. All trials of a process share them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUfunction_attribute};
use indexmap::IndexSet;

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

type OfOneGpu = HashMap<Kernel, Arc<LoadedKernel>>;

static LOADED: LazyLock<Mutex<HashMap<usize, OfOneGpu>>> = LazyLock::new(Mutex::default);

fn with_loaded<T>(ordinal: usize, work: impl FnOnce(&mut OfOneGpu) -> T) -> T {
    work(LOADED.lock().unwrap_or_else(PoisonError::into_inner).entry(ordinal).or_default())
}

/// Loads kernels into one GPU, and keeps them there for as long as it lives.
pub struct KernelLoader {
    pub compiler: KernelCompiler,
    /// The number of the GPU, which must be the current one.
    pub ordinal: usize,
    kept: RefCell<HashMap<sys::CUfunction, Arc<LoadedKernel>>>,
}

impl KernelLoader {
    pub fn new(compiler: KernelCompiler, ordinal: usize) -> Self {
        Self { compiler, ordinal, kept: RefCell::default() }
    }

    /// Returns each of the `kernels`. Those that are new are compiled in parallel.
    pub fn load(&self, kernels: &[Kernel]) -> RunResult<Vec<Arc<LoadedKernel>>> {
        let (mut own, mut unused) = (HashMap::new(), Vec::new());
        with_loaded(self.ordinal, |loaded| {
            own.extend(kernels.iter().filter_map(|kernel| Some((kernel, Arc::clone(loaded.get(kernel)?)))));
            if loaded.len() > MOST_KEPT {
                unused.extend(loaded.extract_if(|_, kernel| Arc::strong_count(kernel) == 1));
            }
        });
        // Unloading and loading may wait for the GPU, so neither holds the lock of the table.
        drop(unused);
        let new = IndexSet::<_>::from_iter(kernels.iter().filter(|kernel| !own.contains_key(kernel)));
        let codes = self.compiler.compile(&Vec::from_iter(new.iter().copied().cloned()))?;
        for (kernel, code) in new.into_iter().zip(codes) {
            own.insert(kernel, self.load_once(kernel, &code)?);
        }
        self.kept.borrow_mut().extend(own.values().map(|kernel| (kernel.function, Arc::clone(kernel))));
        Ok(kernels.iter().map(|kernel| Arc::clone(&own[kernel])).collect())
    }

    /// A trial beside this one may have loaded it meanwhile. They can only share a launch if both have the same.
    fn load_once(&self, kernel: &Kernel, code: &[u8]) -> RunResult<Arc<LoadedKernel>> {
        if let Some(known) = with_loaded(self.ordinal, |loaded| loaded.get(kernel).cloned()) {
            return Ok(known);
        }
        let new = Arc::new(LoadedKernel::new(kernel, code)?);
        Ok(with_loaded(self.ordinal, |loaded| {
            Arc::clone(loaded.entry(kernel.clone()).or_insert_with(|| Arc::clone(&new)))
        }))
    }
}
