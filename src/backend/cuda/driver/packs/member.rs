//! A trial's side of packing. It uses its own stream while it is the only small trial on its GPU, and goes back to that
//! for good once a step has something that cannot be packed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::launcher::PackLauncher;
use super::step::{GraphShape, PackCommand, PackableStep, StepReceipt, downloaded};
use crate::backend::cuda::driver::handles::{self, Delegate};
use crate::backend::cuda::driver::launch::GpuTarget;
use crate::backend::cuda::driver::modules::KernelLoader;
use crate::backend::error::RunResult;

/// A copy of more words than this is not worth packing.
const LONGEST_COPY: usize = 1 << 14;

/// Collects the commands of a trial's step, and hands them to the launcher.
pub struct PackMember {
    number: usize,
    /// It is `None` once the member has left. Its count says how many members there are.
    launcher: RefCell<Option<Arc<PackLauncher>>>,
    /// Whether commands go to the launcher. If not, it has none that are not over.
    is_packing: Cell<bool>,
    open: RefCell<PackableStep>,
    /// The steps that were handed over, and are not known to have succeeded.
    submitted: RefCell<VecDeque<Arc<StepReceipt>>>,
}

/// A download in a step that may still be open or under way.
pub struct PackedRead {
    member: Rc<PackMember>,
    receipt: Arc<StepReceipt>,
    range: Range<usize>,
}

impl PackedRead {
    pub fn wait(self) -> RunResult<Vec<f32>> {
        if Arc::ptr_eq(&self.member.open.borrow().receipt, &self.receipt) {
            self.member.submit()?;
        }
        Ok(self.receipt.wait()?[self.range].to_vec())
    }
}

impl PackMember {
    pub fn join(loader: &KernelLoader, target: GpuTarget) -> RunResult<Rc<Self>> {
        static JOINED: AtomicUsize = AtomicUsize::new(0);
        let member = Rc::new(Self {
            number: JOINED.fetch_add(1, Ordering::Relaxed),
            launcher: Some(PackLauncher::of(loader, target)?).into(),
            is_packing: false.into(),
            open: RefCell::default(),
            submitted: RefCell::default(),
        });
        handles::register(Rc::<Self>::downgrade(&member));
        Ok(member)
    }

    /// Whether the next command is for the launcher. If it is not `packable`, the member leaves.
    pub fn takes(&self, is_packable: bool) -> RunResult<bool> {
        if !is_packable && self.is_packing.get() {
            self.finish()?;
            self.is_packing.set(false);
            self.launcher.take();
        }
        Ok(self.is_packing.get())
    }

    pub fn takes_copy(&self, len: usize) -> RunResult<bool> {
        self.takes((1..=LONGEST_COPY).contains(&len))
    }

    pub fn upload(&self, address: u64, len: usize, fill: impl FnOnce(&mut [f32])) {
        let mut step = self.open.borrow_mut();
        let start = step.uploads.len();
        step.uploads.resize(start + len, 0.0);
        fill(&mut step.uploads[start..]);
        step.push(PackCommand::Upload(len), address);
    }

    pub fn replay(&self, shape: &Arc<GraphShape>, table: u64) {
        self.open.borrow_mut().push(PackCommand::Replay(Arc::clone(shape)), table);
    }

    pub fn download(self: &Rc<Self>, address: u64, len: usize) -> PackedRead {
        let mut step = self.open.borrow_mut();
        let start = downloaded(&step.commands);
        step.push(PackCommand::Download(len), address);
        PackedRead { member: Rc::clone(self), receipt: Arc::clone(&step.receipt), range: start..start + len }
    }

    /// Hands over the step. The next one is packed if the member has company.
    pub fn end_step(&self) -> RunResult<()> {
        self.submit()?;
        let has_company = self.launcher.borrow().as_ref().is_some_and(|launcher| Arc::strong_count(launcher) > 1);
        if has_company != self.is_packing.get() {
            // Nothing else orders its own stream and those of the launcher.
            handles::finish()?;
            self.is_packing.set(has_company);
        }
        Ok(())
    }

    /// Hands over the steps of several members at once, so that equal ones are sure to share a launch.
    pub fn submit_together(members: &[&Self]) {
        let steps = Vec::from_iter(members.iter().filter_map(|member| member.close()));
        if let Some(launcher) = members.first().and_then(|member| member.launcher.borrow().clone()) {
            launcher.deliver(steps);
        }
    }

    fn close(&self) -> Option<(usize, PackableStep)> {
        if self.open.borrow().commands.is_empty() {
            return None;
        }
        let (step, mut submitted) = (self.open.take(), self.submitted.borrow_mut());
        while submitted.pop_front_if(|receipt| receipt.has_succeeded()).is_some() {}
        submitted.push_back(Arc::clone(&step.receipt));
        Some((self.number, step))
    }

    fn submit(&self) -> RunResult<()> {
        if let Some((step, launcher)) = self.close().zip(self.launcher.borrow().as_ref()) {
            launcher.deliver(vec![step]);
        }
        // What a failed step has left undone spoils those after it.
        self.submitted.borrow().front().and_then(|receipt| receipt.error()).map_or(Ok(()), Err)
    }
}

impl Delegate for PackMember {
    /// Waits for all steps, also for those after one that has failed.
    fn finish(&self) -> RunResult<()> {
        let submitted = self.submit();
        self.submitted.borrow().iter().map(|receipt| receipt.wait().map(drop)).fold(submitted, Result::and)
    }
}
