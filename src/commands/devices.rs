//! `exp devices --test`: tests each GPU of this machine against the CPU.

use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::spec::{Device, DeviceKind, Precision};
use crate::workspace::Workspace;

pub fn test_gpus(workspace: &Workspace) -> Result<(), Vec<Diagnostic>> {
    let of_a_kind = |kind| {
        let count = workspace.here.gpus(kind).map_or(0, <[_]>::len);
        (0..count).map(move |index| Device { kind, index: Some(index), ..Device::default() })
    };
    let devices = Vec::from_iter([DeviceKind::Cuda, DeviceKind::Wgpu].into_iter().flat_map(of_a_kind));
    if devices.is_empty() {
        return Err(Diagnostic::error(Code::Device, "there is no GPU to test").help("`exp devices` says why").into());
    }
    let mut failures = Vec::new();
    for device in &devices {
        let precisions = if device.kind == DeviceKind::Cuda { &Precision::ALL[..] } else { &[Precision::F32] };
        match precisions.iter().try_for_each(|&precision| workspace.test_device(device, precision)) {
            Ok(()) => {
                let message =
                    format!("{} agrees with the CPU in every kind of kernel", workspace.here.describe(device));
                workspace.tell(&Diagnostic::new(Severity::Note, Code::Device, message));
            }
            Err(failure) => failures.push(failure),
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures) }
}
