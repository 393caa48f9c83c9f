//! The launcher: one thread for each GPU that small trials share, which packs their waiting steps and launches them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use super::lane::PackLane;
use super::step::PackableStep;
use crate::backend::cuda::driver::handles;
use crate::backend::cuda::driver::launch::GpuTarget;
use crate::backend::cuda::driver::modules::KernelLoader;
use crate::backend::error::{RunError, RunResult};
use crate::spec::MOST_TRIALS_ON_A_GPU;

/// With more lanes than this, those that have no work are closed.
const MOST_LANES: usize = 4 * MOST_TRIALS_ON_A_GPU;

/// Steps that arrive together, each with the number of its member.
pub type Delivery = Vec<(usize, PackableStep)>;

static LAUNCHERS: LazyLock<Mutex<HashMap<usize, Weak<PackLauncher>>>> = LazyLock::new(Mutex::default);

/// The thread that launches the packs of one GPU. It ends when its last member has left.
pub struct PackLauncher(Option<(Sender<Delivery>, JoinHandle<()>)>);

impl PackLauncher {
    /// Finds or starts the launcher of the GPU that `loader` is for.
    pub fn of(loader: &KernelLoader, target: GpuTarget) -> RunResult<Arc<Self>> {
        let mut all = LAUNCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.entry(loader.ordinal).or_default();
        if let Some(launcher) = known.upgrade() {
            return Ok(launcher);
        }
        let ((sender, deliveries), ordinal, compiler) = (channel(), loader.ordinal, loader.compiler.clone());
        let serve = move || match handles::make_current(ordinal) {
            Ok(()) => {
                let loader = KernelLoader::new(compiler, ordinal);
                PackQueue { lanes: Vec::new(), members: BTreeMap::new(), target, loader }.serve(&deliveries)
            }
            Err(error) => deliveries.iter().flatten().for_each(|(_, step)| step.receipt.fail(error.clone())),
        };
        let thread = thread::Builder::new().name(format!("launcher {ordinal}")).spawn(serve);
        let thread = thread.map_err(|error| RunError::Device(format!("the system grants no thread: {error}")))?;
        let launcher = Arc::new(Self(Some((sender, thread))));
        *known = Arc::downgrade(&launcher);
        Ok(launcher)
    }

    /// Steps that cannot be delivered are dropped, which fails their receipts.
    pub fn deliver(&self, steps: Delivery) {
        if let Some((sender, _)) = &self.0 {
            _ = sender.send(steps);
        }
    }
}

impl Drop for PackLauncher {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}

/// The steps of one member that are not over.
#[derive(Default)]
struct MemberSteps {
    /// Each has the number of its lane.
    waiting: VecDeque<(usize, PackableStep)>,
    in_flight: usize,
    /// The lane of those in flight. Only its stream keeps the next step behind them.
    lane: usize,
}

impl MemberSteps {
    fn is_ready_for(&self, lane: usize) -> bool {
        self.waiting.front().is_some_and(|(own, _)| *own == lane) && (self.in_flight == 0 || self.lane == lane)
    }
}

/// What the launcher's thread works on.
struct PackQueue {
    lanes: Vec<PackLane>,
    members: BTreeMap<usize, MemberSteps>,
    target: GpuTarget,
    /// It is dropped after the lanes, whose graphs use its kernels.
    loader: KernelLoader,
}

impl PackQueue {
    /// While steps are under way, it polls, as a thread that waits in the driver does.
    fn serve(mut self, deliveries: &Receiver<Delivery>) {
        loop {
            let next = match self.members.is_empty() {
                true => deliveries.recv().map_err(|_| TryRecvError::Disconnected),
                false => deliveries.try_recv(),
            };
            match next {
                Ok(steps) => steps.into_iter().for_each(|(member, step)| self.accept(member, step)),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => {
                    (0..self.lanes.len()).for_each(|lane| self.advance(lane));
                    self.members.retain(|_, steps| steps.in_flight > 0 || !steps.waiting.is_empty());
                    thread::yield_now();
                }
            }
        }
    }

    fn accept(&mut self, member: usize, step: PackableStep) {
        let known = self.lanes.iter().position(|lane| lane.commands == step.commands);
        match known.map_or_else(|| self.open_lane(&step), Ok) {
            Ok(lane) => self.members.entry(member).or_default().waiting.push_back((lane, step)),
            Err(error) => step.receipt.fail(error),
        }
    }

    /// Returns the number of a new lane, which takes the place of an unused one if there are many.
    fn open_lane(&mut self, step: &PackableStep) -> RunResult<usize> {
        let is_awaited = |lane| self.members.values().flat_map(|own| &own.waiting).any(|(own, _)| *own == lane);
        let unused = (0..self.lanes.len()).find(|&lane| self.lanes[lane].is_idle() && !is_awaited(lane));
        match unused.filter(|_| self.lanes.len() >= MOST_LANES) {
            Some(lane) => {
                self.lanes[lane] = PackLane::new(step)?;
                Ok(lane)
            }
            None => {
                self.lanes.push(PackLane::new(step)?);
                Ok(self.lanes.len() - 1)
            }
        }
    }

    /// Lands what is over in a `lane`, and launches the next step of each member that is ready for it.
    fn advance(&mut self, lane: usize) {
        while let Some(landed) = self.lanes[lane].land() {
            for member in landed {
                self.members.entry(member).or_default().in_flight -= 1;
            }
        }
        if !self.lanes[lane].has_room() {
            return;
        }
        let (mut members, mut steps) = (Vec::new(), Vec::new());
        let ready = self.members.iter_mut().filter(|(_, own)| own.is_ready_for(lane));
        for (&member, own) in ready.take(MOST_TRIALS_ON_A_GPU) {
            members.push(member);
            steps.extend(own.waiting.pop_front().map(|(_, step)| step));
        }
        if steps.is_empty() {
            return;
        }
        if let Err(error) = self.lanes[lane].launch((&self.loader, self.target), members.clone(), &steps) {
            // A part of the pack may have started, and its members free their memory once they hear of this.
            _ = handles::finish();
            return steps.iter().for_each(|step| step.receipt.fail(error.clone()));
        }
        for member in members {
            let own = self.members.entry(member).or_default();
            (own.in_flight, own.lane) = (own.in_flight + 1, lane);
        }
    }
}
