//! Compiles CUDA kernels at run time with NVRTC, and caches their machine code on disk.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{fs, thread};

use super::launch::{Kernel, TensorCores};
use super::nvrtc::Nvrtc;
use crate::backend::error::{RunError, RunResult};

/// Trials side by side mostly want the same kernels. A kernel's source chooses the lock under which one of them compiles it.
static TURNS: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];

/// Compiles kernels for one model of GPU, on several threads.
#[derive(Clone)]
pub struct KernelCompiler {
    pub nvrtc: &'static Nvrtc,
    /// The compute capability, such as 90.
    pub capability: usize,
    pub cache: Option<PathBuf>,
    pub threads: usize,
}

impl KernelCompiler {
    /// Returns the machine code of each kernel, in order.
    pub fn compile(&self, kernels: &[Kernel]) -> RunResult<Vec<Vec<u8>>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            indices.map_while(|index| Some((index, self.cached(kernels.get(index)?)))).collect::<Vec<_>>()
        };
        let mut all: Vec<_> = thread::scope(|scope| {
            let workers: Vec<_> = (0..self.threads.min(kernels.len())).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|worker| worker.join().expect("compiling does not panic")).collect()
        });
        all.sort_by_key(|(index, _)| *index);
        all.into_iter().map(|(_, code)| code).collect()
    }

    pub fn options(capability: usize) -> [String; 4] {
        // Code for `sm_90a` may have the instructions that later GPUs have dropped.
        let suffix = if TensorCores::of(capability) == TensorCores::Hopper { "a" } else { "" };
        let architecture = format!("--gpu-architecture=sm_{capability}{suffix}");
        [&*architecture, "--std=c++17", "--device-as-default-execution-space", "--ftz=true"].map(String::from)
    }

    /// A cache that cannot be read or written costs time, and nothing else.
    fn cached(&self, kernel: &Kernel) -> RunResult<Vec<u8>> {
        let options = Self::options(self.capability);
        let options @ [architecture, ..] = options.each_ref().map(String::as_str);
        let (source, version) = (kernel.source(), self.nvrtc.version);
        let digest = blake3::hash(format!("{version:?} {options:?} {source}").as_bytes());
        let path = self.cache.as_ref().map(|cache| cache.join(digest.to_hex().as_str()));
        let turn = &TURNS[usize::from(digest.as_bytes()[0])];
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(code) = path.as_deref().and_then(read) {
            return Ok(code);
        }
        let code = self.nvrtc.compile(source, &options).map_err(|log| {
            let [major, minor] = version;
            RunError::Device(format!("NVRTC {major}.{minor} cannot compile {} with {architecture}: {log}", kernel.name))
        })?;
        if let Some(path) = path {
            _ = write(&path, &code);
        }
        Ok(code)
    }
}

/// A file has a checksum and then the code, because the driver trusts what it loads.
fn read(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (checksum, code) = file.split_first_chunk()?;
    (blake3::hash(code) == *checksum).then(|| code.to_vec())
}

fn write(path: &Path, code: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().expect("it was joined to one");
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[blake3::hash(code).as_bytes(), code].concat())?;
    file.persist(path)?;
    Ok(())
}
