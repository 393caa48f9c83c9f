//! The self-test of a GPU: every kind of kernel against the CPU. It runs when a build first meets a model of CUDA GPU.

use std::fs;
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::backend::error::{RunError, RunResult, catch_panic};
use crate::backend::{Backend, gpus};
use crate::data::{DatasetRegistry, Preprocessing};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::frontend::{self, Request};
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Parallelism, Program};
use crate::runtime::comparison::{Discrepancy, compare, compare_samples};
use crate::spec::{Device, DeviceKind, Digest, Experiment, Place, Precision, Trial};

impl Workspace<'_> {
    fn trials_of_the_test(&self) -> Vec<Trial<Graph>> {
        let mut quiet = Workspace::new(self.here.clone(), None, self.ranks, self.store.clone(), false, &|_| {});
        quiet.source = Some((Path::new("gpu_test.exp"), include_str!("gpu_test.exp")));
        let evaluated = frontend::evaluate(&quiet, &Request { file: "gpu_test.exp".into(), ..Request::default() });
        assert!(!evaluated.diagnostics.iter().any(Diagnostic::is_error), "{:?}", evaluated.diagnostics);
        evaluated.experiments.into_iter().flat_map(|experiment| experiment.trials).collect()
    }

    fn compare_with_the_cpu(&self, device: &Device, precision: Precision) -> RunResult<Option<Discrepancy>> {
        let cpu = Backend::new(&self.here, &Device { kind: DeviceKind::Cpu, ..Device::default() }, precision)?;
        let tested = Backend::new(&self.here, device, precision)?;
        // In bf16, attention rounds its probabilities, and each backend does so at another point.
        let tolerance = match precision {
            Precision::F32 => 1e-3,
            Precision::Tf32 => 5e-3,
            Precision::Bf16 => 3e-2,
        };
        for Trial { network, training, place, data, .. } in &self.trials_of_the_test() {
            let data = DatasetRegistry::new(&|_| {}, 1).prepare(&data.dataset).expect("the test's data is random");
            let recipe = Preprocessing::training(&data, network.input(), &training.augment, training.seed);
            if let Some(discrepancy) = compare_samples(&recipe, [&cpu, &tested])? {
                return Ok(Some(discrepancy));
            }
            let parallelism = &Parallelism::new(place, training);
            let program = Program::training(network, training, 0, Fusion::on(device, precision), parallelism).remove(0);
            if let Some(discrepancy) = compare(network, program, [&cpu, &tested], (precision, tolerance))? {
                return Ok(Some(discrepancy));
            }
        }
        #[cfg(feature = "cuda")]
        if let Backend::Cuda(cuda) = &tested
            && let Some((found, expected)) = cuda.compare_pack()?
        {
            let cause = format!("a launch for several trials gives {found} where one for each gives {expected}");
            return Err(RunError::Device(cause));
        }
        Ok(None)
    }

    /// The file that says that this binary has passed on this model of CUDA GPU, with the libraries that it has now.
    fn record_of_a_pass(&self, device: &Device, precision: Precision) -> Option<PathBuf> {
        let (binary, (index, gpu)) = (fs::metadata(std::env::current_exe().ok()?).ok()?, self.here.gpu_of(device)?);
        let compiler = gpus::compiler_version(device.kind, index)?;
        let library = gpus::matmul_library(device.kind, index, precision);
        let key = (binary.len(), binary.modified().ok()?, &gpu.model, compiler, library, precision.name());
        Some(crate::data::cache()?.join("kernels").join(format!("passed-{}", Digest::of_json(&key))))
    }

    /// Tests a device now, and remembers the outcome.
    pub fn test_device(&self, device: &Device, precision: Precision) -> Result<()> {
        let record = self.record_of_a_pass(device, precision);
        let cause = match catch_panic(|| self.compare_with_the_cpu(device, precision)).flatten() {
            Ok(None) => {
                // A cache that cannot be written only means that the test runs again.
                record.inspect(|file| _ = fs::write(file, ""));
                return Ok(());
            }
            Ok(Some(Discrepancy { kernels, found, expected })) => {
                format!("{kernels} gives {found} where the CPU gives {expected}")
            }
            Err(RunError::Device(cause)) => cause,
            Err(RunError::OutOfMemory) => "it has no memory left".into(),
            Err(_) => "the test met a bug in exp itself".into(),
        };
        record.inspect(|file| _ = fs::remove_file(file));
        let precision = precision.name();
        let message = format!("{} fails its self-test in {precision}: {cause}", self.here.describe(device));
        let help = match device.kind {
            DeviceKind::Cuda => {
                "use `--set 'place=reference(cuda)' --set precision=tf32` or the CPU, and please report this as a bug"
            }
            _ => "use `--device cpu`, and please report this as a bug",
        };
        Err(Diagnostic::error(Code::Device, message).help(help))
    }

    /// Tests each CUDA GPU of a `place` on which this binary has not passed yet.
    pub fn test_new_gpus_of(&self, place: &Place, precision: Precision) -> Result<()> {
        let gpus = place.devices.iter().zip(self.here.gpus_of(place)).filter(|(own, _)| own.has_our_cuda_kernels());
        for (index, gpu) in gpus.filter_map(|(_, gpu)| gpu) {
            let device = &Device { kind: DeviceKind::Cuda, index: Some(index), ..Device::default() };
            if !self.record_of_a_pass(device, precision).is_some_and(|file| file.exists()) {
                let message = format!("testing the kernels on {}, which this build has not met before", gpu.model);
                self.tell(&Diagnostic::new(Severity::Note, Code::Device, message));
                self.test_device(device, precision)?;
            }
        }
        Ok(())
    }

    /// Does so for all trials of the `experiments`.
    pub fn test_new_gpus(&self, experiments: &[Experiment<Graph>]) -> Result<()> {
        let mut seen = Vec::new();
        for Trial { place, training, .. } in experiments.iter().flat_map(|experiment| &experiment.trials) {
            let own = (&place.value, *training.precision);
            if place.devices.iter().any(Device::has_our_cuda_kernels) && !seen.contains(&own) {
                self.test_new_gpus_of(own.0, own.1)?;
                seen.push(own);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::dist::ranks::Ranks;

    fn workspace(ranks: &Ranks) -> Workspace<'_> {
        Workspace::new(crate::host::probe::probe(None, None), None, ranks, "unused".into(), false, &|_| {})
    }

    #[test]
    fn the_reference_passes() {
        let reference = Device { kind: DeviceKind::Reference, ..Device::default() };
        workspace(&Ranks::Alone).test_device(&reference, Precision::F32).unwrap();
    }

    #[test]
    fn the_trials_have_every_operation() {
        let mut names = BTreeSet::new();
        for Trial { network, training, place, .. } in &workspace(&Ranks::Alone).trials_of_the_test() {
            let program = Program::training(network, training, 0, Fusion::None, &Parallelism::new(place, training));
            names.extend(program[0].instructions.iter().map(|one| one.op.name()));
        }
        let dispatched = include_str!("../backend/operations.rs").lines().filter(|line| !line.contains("unreachable!"));
        let all = dispatched.filter_map(|line| line.trim().strip_prefix("Op::")?.split([' ', '(']).next());
        let missing = Vec::from_iter(all.filter(|&name| !names.contains(name)));
        assert!(missing.is_empty(), "{missing:?}");
    }
}
