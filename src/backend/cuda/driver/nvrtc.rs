//! Finds an installed NVRTC, NVIDIA's run-time compiler, that serves a GPU. A new NVRTC has dropped old GPUs, and an
//! old driver loads nothing from a new NVRTC.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

use super::libraries;

type NvrtcProgram = *mut c_void;
/// These two get the size of a program's code or log, and then its bytes.
type Getters =
    (unsafe extern "C" fn(NvrtcProgram, *mut usize) -> c_int, unsafe extern "C" fn(NvrtcProgram, *mut u8) -> c_int);
type CStrings = *const *const c_char;

/// One loaded version of the NVRTC library.
pub struct Nvrtc {
    pub version: [c_int; 2],
    /// The compute capabilities that it compiles for, such as 90.
    capabilities: Vec<c_int>,
    create: unsafe extern "C" fn(*mut NvrtcProgram, *const c_char, *const c_char, c_int, CStrings, CStrings) -> c_int,
    compile: unsafe extern "C" fn(NvrtcProgram, c_int, CStrings) -> c_int,
    destroy: unsafe extern "C" fn(*mut NvrtcProgram) -> c_int,
    code: Getters,
    log: Getters,
    /// The functions live as long as this does.
    _library: Library,
    /// NVRTC opens these by their names alone. Off the library path, it finds them only because they are loaded already.
    _builtins: Vec<Library>,
}

static INSTALLED: LazyLock<Vec<Nvrtc>> = LazyLock::new(|| {
    let mut all = Vec::<Nvrtc>::new();
    for found in libraries::candidates("nvrtc").filter_map(|name| Nvrtc::load(&name)) {
        if all.iter().all(|known| known.version != found.version) {
            all.push(found);
        }
    }
    all
});

impl Nvrtc {
    fn load(name: &Path) -> Option<Self> {
        // SAFETY: the library is NVIDIA's, and each function has the type that `nvrtc.h` gives it. The list of
        // capabilities has the length that it has asked for.
        unsafe {
            let library = Library::new(name).ok()?;
            let (mut version, mut count) = ([0; 2], 0);
            let [major, minor] = &mut version;
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion").ok()?(major, minor);
            let getter = |name| library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name).ok();
            getter("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut capabilities = vec![0; usize::try_from(count).ok()?];
            getter("nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr());
            Some(Self {
                version,
                capabilities,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                code: (*library.get("nvrtcGetCUBINSize").ok()?, *library.get("nvrtcGetCUBIN").ok()?),
                log: (*library.get("nvrtcGetProgramLogSize").ok()?, *library.get("nvrtcGetProgramLog").ok()?),
                _library: library,
                _builtins: libraries::beside(name, "nvrtc-builtins")
                    .iter()
                    .filter_map(|file| Library::new(file).ok())
                    .collect(),
            })
        }
    }

    /// Finds the first NVRTC that compiles for this `capability`, and whose code a driver of the major version `cuda`
    /// loads. An error says why there is none.
    pub fn find(capability: usize, cuda: c_int) -> Result<&'static Self, String> {
        let mut reasons = Vec::new();
        for nvrtc in INSTALLED.iter() {
            let [major, minor] = nvrtc.version;
            reasons.push(match nvrtc.capabilities.contains(&(capability as c_int)) {
                false => format!("NVRTC {major}.{minor} does not compile for its compute capability, sm_{capability}"),
                true if major < 12 => format!("NVRTC {major}.{minor} is older than CUDA 12"),
                true if major > cuda => format!("NVRTC {major}.{minor} is too new for its driver, of CUDA {cuda}"),
                true => return Ok(nvrtc),
            });
        }
        Err(match reasons.is_empty() {
            true => {
                "libnvrtc, which compiles the kernels, is neither on the library path nor in the Python environment"
                    .into()
            }
            false => reasons.join(", and "),
        })
    }

    /// Returns the machine code, or else the compiler's log.
    pub fn compile(&self, source: String, options: &[&str]) -> Result<Vec<u8>, String> {
        let text = |text: String| CString::new(text).expect("our sources and options have no zero byte");
        let (source, options) = (text(source), Vec::from_iter(options.iter().map(|&option| text(option.into()))));
        let options = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let (mut program, none) = (std::ptr::null_mut(), std::ptr::null());
        // SAFETY: the program is alive until it is destroyed here, and each getter fills a buffer of the size it gave.
        unsafe {
            if (self.create)(&mut program, source.as_ptr(), std::ptr::null(), 0, none, none) != 0 {
                return Err("it cannot make a program".into());
            }
            let get = |(size_of, bytes_of): Getters| {
                let mut size = 0;
                let mut bytes = (size_of(program, &mut size) == 0).then(|| vec![0; size])?;
                (bytes_of(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let code = (status == 0).then(|| get(self.code)).flatten().ok_or_else(|| {
                let log = get(self.log).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                if log.trim().is_empty() { format!("its status is {status}") } else { log.trim().into() }
            });
            (self.destroy)(&mut program);
            code
        }
    }
}
