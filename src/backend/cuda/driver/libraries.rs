//! Finds NVIDIA's libraries where pip and conda put them, which is not on the library path, and says how new they may be.

use std::path::{Path, PathBuf};

use cudarc::driver::{DriverError, sys};

/// The major version of the newest CUDA that the driver serves.
pub fn driver_version() -> Result<i32, DriverError> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map(|()| version / 1000)
}

/// Lists the files of a library, such as `nvrtc`, in the environment that has this binary and in the active one.
pub fn installed(name: &str) -> Vec<PathBuf> {
    let own = std::env::current_exe().ok().and_then(|binary| Some(binary.parent()?.parent()?.to_owned()));
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    own.into_iter()
        .chain(active.filter(|prefix| prefix.is_absolute()))
        .flat_map(|prefix| within(&prefix, name))
        .collect()
}

/// Lists the names to try for a library of the CUDA toolkit: those on the library path, and then those [`installed`].
pub fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    cudarc::get_lib_name_candidates(name).into_iter().map(PathBuf::from).chain(installed(name))
}

/// Lists the files of a library in the folder of one that [`installed`] has found.
pub fn beside(found: &Path, name: &str) -> Vec<PathBuf> {
    let Some(folder) = found.parent().filter(|folder| folder.is_absolute()) else { return Vec::new() };
    let files = glob::glob(&format!("{}/lib{name}.so.*", glob::Pattern::escape(&folder.to_string_lossy())));
    files.into_iter().flatten().flatten().collect()
}

/// Looks in NVIDIA's wheels, on which PyTorch's depend too, among PyTorch's own copies, and in conda's folder.
fn within(prefix: &Path, name: &str) -> Vec<PathBuf> {
    let (prefix, packages) = (glob::Pattern::escape(&prefix.to_string_lossy()), "lib*/python3*/*-packages");
    let folders = [format!("{packages}/nvidia/*/lib"), format!("{packages}/torch/lib"), "lib".into()];
    let files = folders.into_iter().filter_map(|folder| glob::glob(&format!("{prefix}/{folder}/lib{name}.so.*")).ok());
    files.flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_of_the_wheels_for_cuda_12_and_13_are_found() {
        let prefix = tempfile::Builder::new().prefix("a[b]").tempdir().unwrap();
        let packages = prefix.path().join("lib/python3.12/site-packages/nvidia");
        let files = ["cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12", "cu13/lib/libnvrtc-builtins.so.13.0"];
        let files = files.map(|file| packages.join(file));
        for file in &files {
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, "")).unwrap();
        }
        assert_eq!(within(prefix.path(), "nvrtc"), files[..2]);
        assert_eq!(beside(&files[0], "nvrtc-builtins"), files[2..]);
    }
}
