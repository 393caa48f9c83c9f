//! The recorder, which collects the kernel launches of instructions, and the names that those share.

use super::driver::Arg::{self, In};
use super::driver::{GpuTarget, LaunchQueue};
use super::variable::Variable;
use crate::ir::program::loops::BatchSizes;
use crate::spec::Window;

/// Collects the launches of instructions.
pub struct Recorder {
    pub queue: LaunchQueue,
    /// The values that change between replays, in the order in which the queue asked for them.
    pub variables: Vec<Variable>,
    pub sizes: BatchSizes,
}

impl Recorder {
    pub fn new(target: GpuTarget, sizes: BatchSizes) -> Self {
        Self { queue: LaunchQueue::new(target), variables: Vec::new(), sizes }
    }

    pub fn variable(&mut self, variable: Variable) -> Arg {
        let span = self.queue.variable(variable.pairs(self.sizes.own));
        self.variables.push(variable);
        In(span)
    }
}

/// Writes a window as the template arguments `Y, X`.
pub fn axes(window: &Window) -> String {
    let Window { input, output, kernel, stride, dilation, pad } = window;
    let lengths = |axis: usize| [input, output, kernel, stride, dilation, pad].map(|pair| pair[axis].to_string());
    format!("Axis<{}>, Axis<{}>", lengths(0).join(", "), lengths(1).join(", "))
}
