//! Updates a dense weight without sending its gradient, where that is much larger than the two factors that it is a product of.
//!
//! The replicas swap those factors. Each updates its own slice of the rows, and they swap the results.

use std::time::Instant;

use super::{Exchanger, WorkerStep};
use crate::backend::cpu::kernels::Matrix;
use crate::backend::cpu::kernels::optimizer::OptimizerStep;
use crate::backend::cpu::kernels::sliced_update::{GradientFactors, update_rows};
use crate::backend::error::RunResult;
use crate::dist::all_reduce::shares;
use crate::ir::program::{Dense, Instruction};
use crate::runtime::executor::{Executor, Frame};
use crate::spec::Tuning;

impl Exchanger<'_> {
    /// Returns the seconds that it has spent on computing.
    pub(super) fn update_by_slices(
        &mut self,
        (Dense { inputs, outputs }, tuning): (Dense, Tuning),
        Instruction { reads, writes, .. }: &Instruction,
        executor: &mut Executor,
        frame: &mut Frame,
        WorkerStep { step, counted, .. }: &WorkerStep,
    ) -> RunResult<f64> {
        let (group, backend) = (self.groups[0].clone(), executor.backend.clone());
        let elements_of = |member: usize| {
            let rows = group.slice(inputs, member);
            rows.start * outputs..rows.end * outputs
        };

        let own = self.pack(reads, [step.samples, *counted], executor, frame)?;
        let factors = self.swap(0, own)?;
        let replicas = Vec::from_iter(shares(&factors).map(|(share, values)| {
            let rows = values.len() / (inputs + outputs);
            let (x, dy) = values.split_at(rows * inputs);
            let x = Matrix::new(x, inputs).block(0..rows, group.slice(inputs, group.own));
            GradientFactors { share: share as f32, x, dy: Matrix::new(dy, outputs) }
        }));

        let started = Instant::now();
        let own = self.parcels.pack(writes.len() * elements_of(group.own).len(), 0, |copies| {
            executor.modify(frame, writes, |state| {
                let mut slices = Vec::from_iter(state.iter_mut().map(|tensor| &mut tensor[elements_of(group.own)]));
                let optimizer = OptimizerStep::new(tuning.optimizer, step.update_of(tuning), &mut slices);
                backend.on_host(|cpu| update_rows(cpu, &replicas, optimizer, copies));
            })
        });
        let computed = started.elapsed().as_secs_f64();

        let updated = self.swap(0, own)?;
        executor.modify(frame, writes, |state| {
            for (member, parcel) in updated.iter().enumerate().filter(|&(member, _)| member != group.own) {
                let slices = parcel.values().chunks_exact(elements_of(member).len());
                for (tensor, slice) in state.iter_mut().zip(slices) {
                    backend.on_host(|cpu| cpu.copy(slice, &mut tensor[elements_of(member)]));
                }
            }
        });
        Ok(computed)
    }
}
