//! The memory layout of weights. PyTorch keeps a weight as `[out, in, kernel…]`; programs keep it as `[kernel…, in,
//! out]`, so that the outputs lie along a SIMD vector.

use crate::ir::model::Parameter;

/// Calls `visit` for each element with its index in PyTorch's order and in ours.
pub fn for_each_element(parameter: &Parameter, mut visit: impl FnMut(usize, usize)) {
    /// This many outputs are walked together, so that both orders stay within a few cache lines.
    const STRIP: usize = 32;
    if !parameter.is_matrix {
        return (0..parameter.elements()).for_each(|index| visit(index, index));
    }
    let (outputs, inputs) = (parameter.dims[0], parameter.dims[1]);
    let taps: usize = parameter.dims[2..].iter().product();
    for strip in (0..outputs).step_by(STRIP) {
        for input in 0..inputs {
            for tap in 0..taps {
                for output in strip..outputs.min(strip + STRIP) {
                    visit((output * inputs + input) * taps + tap, (tap * inputs + input) * outputs + output);
                }
            }
        }
    }
}

pub fn to_pytorch(parameter: &Parameter, ours: &[f32]) -> Vec<f32> {
    let mut theirs = vec![0.0; ours.len()];
    for_each_element(parameter, |their, our| theirs[their] = ours[our]);
    theirs
}

pub fn from_pytorch(parameter: &Parameter, theirs: &[f32]) -> Vec<f32> {
    let mut ours = vec![0.0; theirs.len()];
    for_each_element(parameter, |their, our| ours[our] = theirs[their]);
    ours
}
