//! What each node but the first does in a job: it carries out the orders of node 0, until that ends the session.

use super::trainer::Trainer;
use super::{bench, checkpoint_state};
use crate::backend::error::RunResult;
use crate::dist::nodes::{NodeOrder, Nodes};
use crate::dist::parameter_server;
use crate::ir::program::ValueId;
use crate::metrics::accumulator::Accumulator;
use crate::runtime::setup::TrainingSetup;

/// It always ends with an error, which is `Aborted` if another node has ended the job, even in the normal way.
pub fn follow(setup: TrainingSetup) -> RunResult<()> {
    let nodes = Nodes::of(setup);
    let Some(NodeOrder::Begin(done)) = nodes.next_order()? else {
        return bench::bench(setup, bench::BenchMethod::lasting(f64::INFINITY)).map(drop);
    };
    setup.alarm.scope(|scope| {
        if setup.place.server.is_some() {
            nodes.order(&NodeOrder::Begin(done));
            return parameter_server::lend_workers(scope, setup, done);
        }
        let mut trainer = Trainer::new(scope, setup, done)?;
        let mut accumulator = Accumulator::new(setup.supervisions, "train");
        setup.with_data_loader(&setup.preprocessing(), setup.batches(done..), |micro_batches| {
            while let Some(order) = nodes.next_order()? {
                match order {
                    NodeOrder::Write(state) => {
                        trainer.write_state(ValueId(state), nodes.next_parcel()?.values().into())?
                    }
                    NodeOrder::Read(state) => _ = trainer.try_to_read(ValueId(state), |_| ())?,
                    NodeOrder::SaveParts(file) => _ = checkpoint_state::save_parts(&mut trainer, file.into())?,
                    NodeOrder::WarmUp => trainer.warm_up()?,
                    NodeOrder::Update(factor) => _ = trainer.update(micro_batches, factor, &mut accumulator)?,
                    NodeOrder::Evaluate(name) => {
                        let (name, split) = setup.split(&name);
                        trainer.evaluate(name, split)?;
                    }
                    NodeOrder::Begin(_) | NodeOrder::Bench => unreachable!("a job begins once"),
                }
            }
            Ok(())
        })
    })
}
