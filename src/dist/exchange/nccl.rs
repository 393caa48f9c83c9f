//! The exchanges that go from GPU to GPU. The workers' threads meet before and after each call of NCCL. Whatever may
//! wait for a GPU comes outside those meetings, so no thread waits for a GPU that awaits a call which was never made.

use super::Exchanger;
use crate::backend::Backend;
use crate::backend::error::RunResult;
use crate::dist::nccl::Buckets;
use crate::ir::program::{Exchange, Instruction, ValueId};
use crate::runtime::executor::{Executor, Frame};
use crate::transport::Parcel;

const THERE: &str = "only a CUDA GPU is given a communicator";

impl Exchanger<'_> {
    pub(super) fn has_nccl_for(&self, exchange: Exchange) -> bool {
        use Exchange::*;
        let is_supported = matches!(
            exchange,
            AllReduceStart | AllReduceFinish | AllReduceMean | Moments { .. } | GatherShards | ScatterGradient
        );
        is_supported && self.buckets.is_some()
    }

    fn buckets(&mut self) -> &mut Buckets {
        self.buckets.as_mut().expect(THERE)
    }

    /// Waits for the threads of the other replicas, and returns the `samples` of each.
    fn meet(&mut self, samples: usize) -> RunResult<Vec<usize>> {
        Ok(self.swap(0, Parcel::new(Vec::new(), samples))?.iter().map(|parcel| parcel.samples).collect())
    }

    /// This replica has so many samples `counted` in the step, and so many `of_batch`.
    pub(super) fn run_with_nccl(
        &mut self,
        exchange: Exchange,
        instruction: &Instruction,
        [counted, of_batch]: [usize; 2],
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> RunResult<()> {
        let mut share =
            |values: &[ValueId]| Vec::from_iter(values.iter().map(|&value| executor.share(frame, value, 0)));
        let (reads, writes) = (share(&instruction.reads), share(&instruction.writes));
        let Backend::Cuda(cuda) = &*executor.backend else { unreachable!("{THERE}") };
        match exchange {
            Exchange::AllReduceStart => {
                let bucket = self.buckets().bucket(cuda, instruction.reads[0], &reads)?;
                let total: usize = self.meet(of_batch)?.iter().sum();
                bucket.fill(cuda, of_batch as f32 / total as f32)?;
                self.meet(0)?;
                self.buckets().start_all_reduce(cuda, bucket)?;
                self.meet(0).map(drop)
            }
            Exchange::AllReduceFinish => self.buckets().finish_all_reduce(cuda, &writes),
            Exchange::GatherShards => {
                self.meet(0)?;
                self.buckets().gather_shards(cuda, &reads[0], &writes[0])?;
                self.meet(0).map(drop)
            }
            Exchange::ScatterGradient => {
                let total: usize = self.meet(counted)?.iter().sum();
                self.buckets().stage(cuda, &reads[0], counted as f32 / total.max(1) as f32)?;
                self.meet(0)?;
                self.buckets().scatter_gradient(cuda, &writes[0])?;
                self.meet(0).map(drop)
            }
            _ => {
                let pool = self.buckets().statistics_pool(cuda, exchange, &reads, &writes)?;
                let samples = self.meet(counted)?;
                self.buckets().gather_statistics(cuda, &pool, &reads)?;
                self.meet(0)?;
                pool.join(&cuda.gpu, &samples)
            }
        }
    }
}
