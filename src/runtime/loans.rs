//! Copy-on-write for the CPU's tensors, so that workers in one process can read each other's without a copy.
//!
//! A tensor that is lent stays where it is. If another worker still has it when it is next written, a spare tensor
//! takes its place, and it becomes a spare itself.

use crate::backend::cpu::{self, HostTensor};
use crate::backend::{Backend, Buffer, Operand};

/// Whether other executors may be reading a tensor.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ownership {
    #[default]
    Own,
    Lent,
    /// Another executor has lent it to this one, and will use its memory again.
    Borrowed,
}

/// Tensors that an executor has lent and then replaced. Each can be used again once no borrower has it.
#[derive(Default)]
pub struct SpareTensors(Vec<HostTensor>);

impl SpareTensors {
    /// Returns a tensor that can be written in place of the `operand`. It has the same values only if it `is_kept`.
    pub fn make_writable(
        &mut self,
        backend: &Backend,
        (operand, ownership): (Operand<Buffer>, Ownership),
        is_kept: bool,
    ) -> Operand<Buffer> {
        if ownership == Ownership::Own {
            return operand;
        }
        let (len, halves, old) = (operand.len, operand.halves, HostTensor::new(operand.on_burn()));
        if !old.is_shared() {
            return Operand { tensor: Buffer::Tensor(old.tensor()), len, halves };
        }
        // The latest spare is the most likely to be in the cache.
        let free = self.0.iter().rposition(|spare| spare.capacity() == old.capacity() && !spare.is_shared());
        let mut tensor = free.map_or_else(|| cpu::zeros(old.capacity()), |at| self.0.remove(at).tensor());
        if is_kept {
            tensor =
                cpu::write(Operand { tensor, len, halves }, |to| backend.on_host(|cpu| cpu.copy(old.as_ref(), to)));
        }
        if ownership == Ownership::Lent {
            self.0.push(old);
        }
        Operand { tensor: Buffer::Tensor(tensor), len, halves }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::kernels::{Cpu, best_isa};

    #[test]
    fn a_borrower_keeps_its_values_and_a_returned_tensor_is_used_again() {
        let (backend, mut spares) = (Backend::from(Cpu::new(best_isa(), 1)), SpareTensors::default());
        let mut own = Operand::of_floats(backend.zeros(2).unwrap(), 2);
        for round in 0..5 {
            let loan = HostTensor::new(own.clone().on_burn());
            own = spares.make_writable(&backend, (own, Ownership::Lent), true);
            own = Operand::of_floats(backend.write(own, |values| values[0] += 1.0).unwrap(), 2);
            assert_eq!(loan.as_ref(), [round as f32, 0.0]);
        }
        assert_eq!(spares.0.len(), 1);
        assert_eq!(backend.read(own, <[f32]>::to_vec).unwrap(), [5.0, 0.0]);
    }
}
