//! Launches the kernels that augment a batch of images, a step at a time.

use super::driver::Arg::{Float, In, Out};
use super::driver::{DeviceSlice, KernelFile, LaunchQueue};
use crate::data::{GpuStep, GpuStepKind};
use crate::spec::Shape;

/// A batch of images in scratch memory, with room for the next step's.
pub struct Pictures {
    /// The `Picture` of `samples.cu`.
    name: String,
    count: usize,
    pub current: DeviceSlice,
    next: DeviceSlice,
    /// An elastic deformation smooths two shifts for each pixel, from the first of these into the second.
    shifts: [DeviceSlice; 2],
}

impl Pictures {
    pub fn new(queue: &mut LaunchQueue, shape: Shape, count: usize) -> Self {
        let Shape::Image { channels, height, width } = shape else { unreachable!("only images are augmented here") };
        let (len, shifts) = (count * shape.elements(), 2 * count * height * width);
        let all = queue.scratch(2 * len + 2 * shifts);
        Self {
            name: format!("Picture<{height}, {width}, {channels}>"),
            count,
            current: all.first(len),
            next: all.skip(len).first(len),
            shifts: [0, 1].map(|which| all.skip(2 * len + which * shifts).first(shifts)),
        }
    }

    /// Applies one step. Its draws are the next of the queue's variables.
    pub fn augment(self, queue: &mut LaunchQueue, step: &GpuStep) -> Self {
        let (name, draws) = (&self.name, queue.variable(step.words(self.count) / 2));
        let mut args = vec![In(draws), In(self.current), Out(self.next)];
        let function = match step.kind {
            GpuStepKind::Crop(border) => format!("crop<{name}, {}>", format!("{border:?}").to_uppercase()),
            GpuStepKind::Flip { vertical } => format!("flip<{name}, {vertical}>"),
            GpuStepKind::Erase => format!("erase<{name}>"),
            GpuStepKind::Affine { bilinear } => format!("affine<{name}, {bilinear}>"),
            GpuStepKind::Mix { blends } => format!("mix<{name}, {blends}>"),
            GpuStepKind::Elastic { alpha, ref weights } => {
                let ([rough, smooth], [down, across]) = (self.shifts, weights.each_ref().map(Vec::len));
                let (keys, kernel) = (In(draws), draws.skip(2 * self.count));
                let smoothing = vec![keys, In(kernel), Out(rough)];
                queue.each(KernelFile::Samples, &format!("smooth_noise_down<{name}, {down}>"), smoothing, rough.len);
                let smoothing = vec![In(kernel.skip(down)), In(rough), Out(smooth)];
                queue.each(KernelFile::Samples, &format!("smooth_across<{name}, {across}>"), smoothing, smooth.len);
                args[0] = In(smooth);
                args.push(Float((alpha / 2.0) as f32));
                format!("elastic<{name}>")
            }
        };
        queue.each(KernelFile::Samples, &function, args, self.next.len);
        Self { current: self.next, next: self.current, ..self }
    }
}
