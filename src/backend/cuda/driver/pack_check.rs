//! The part of the self-test that compares a pack with lone launches.

use super::Arg::{Float, In, Out};
use super::packs::PackMember;
use super::{KernelFile, LaunchQueue, Memory, OpenGpu};
use crate::backend::error::RunResult;

/// It takes more than one block, and no whole number of them.
const LEN: usize = 2500;

/// Runs trials with their own data and factors in one pack, and each alone. It returns the first two results that differ.
pub fn compare_pack(open: impl Fn() -> RunResult<OpenGpu>) -> RunResult<Option<(f32, f32)>> {
    let mut trials = Vec::new();
    for factor in [0.5, 2.0, 3.0] {
        let mut gpu = open()?;
        gpu.allow_packs()?;
        let [x, between, y] = [Memory::zeros(LEN)?, Memory::zeros(LEN)?, Memory::zeros(LEN)?];
        let mut queue = LaunchQueue::new(gpu.target);
        for (from, to) in [(&x, &between), (&between, &y)] {
            let args = [In(from.span(LEN)), Out(to.span(LEN))].into_iter().chain([factor, 1.0, 1.0, 0.5].map(Float));
            queue.each(KernelFile::Pointwise, "power", args.collect(), LEN);
        }
        trials.push((gpu.record(&queue)?, [x, between, y], factor, gpu));
    }
    let run = || -> RunResult<Vec<Vec<f32>>> {
        for memory in trials.iter().flat_map(|(_, memories, ..)| memories) {
            memory.write(&[0; LEN * size_of::<f32>()])?;
        }
        let mut pending = Vec::new();
        for (graph, [x, _, y], factor, gpu) in &trials {
            gpu.upload(x, LEN, |to| to.iter_mut().zip(0..).for_each(|(to, index)| *to = factor * index as f32))?;
            gpu.replay(graph, |_| {})?;
            pending.push(gpu.download(y, LEN)?);
        }
        PackMember::submit_together(&Vec::from_iter(trials.iter().filter_map(|(.., gpu)| gpu.member.as_deref())));
        pending.into_iter().map(|read| read.wait()).collect()
    };
    // A member's first step is on its own stream.
    let alone = run()?;
    trials.iter().try_for_each(|(.., gpu)| gpu.end_step())?;
    Ok(run()?.concat().into_iter().zip(alone.concat()).find(|(packed, alone)| packed != alone))
}
