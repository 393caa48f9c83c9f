//! The network between the ranks of a run, with their heartbeats. MPI moves data only while it is called, so a worker
//! that waits for a parcel polls it, and a watch thread does so while the workers compute.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::monitor::BETWEEN_LOOKS;
use super::{Abort, Aborted, Parcel, lock};

/// For how long a worker that waits keeps its core.
pub(super) const SPIN: Duration = Duration::from_millis(2);
/// The watch thread's pause between two polls, while something is under way or awaited.
const BUSY_PAUSE: Duration = Duration::from_micros(400);
/// One call of MPI may move just one fragment of a parcel.
const CALLS_IN_A_LOOK: usize = 8;
const BETWEEN_BEATS: Duration = Duration::from_millis(500);

/// The number of a session, and three that tell its channels apart. Session 0 lasts as long as the run.
pub type Label = [u32; 4];

/// These two stand in the place of a channel's first number, for a heartbeat and for the end of a session.
const BEAT: u32 = u32::MAX;
const END: u32 = u32::MAX - 1;

/// What carries parcels between ranks. Those from one rank with one label arrive in order. No call waits.
pub trait Transport: Send {
    fn send(&mut self, to: usize, label: Label, parcel: Parcel);

    /// Hands over what has arrived, with its sender. Returns whether a parcel is still on its way in or out.
    fn poll(&mut self, deliver: &mut dyn FnMut(usize, Label, Parcel)) -> bool;

    /// Frees the buffers that an ended session has left.
    fn tidy(&mut self);

    /// Whether all ranks have closed. Until then, alternate it with `poll` on the thread that opened the transport.
    fn has_closed(&mut self) -> bool;

    /// Ends all ranks.
    fn abort(&mut self, status: u8);
}

#[derive(Default)]
struct MessageQueue {
    parcels: Mutex<VecDeque<Parcel>>,
    arrived: Condvar,
}

/// One rank's end of the network, which sorts the parcels that arrive into a queue for each channel.
pub struct Network {
    pub rank: usize,
    pub size: usize,
    transport: Mutex<Box<dyn Transport>>,
    /// The parcels that have arrived, by their sender and their label.
    queues: Mutex<HashMap<(usize, Label), Arc<MessageQueue>>>,
    /// The last session that has ended, and the rank that ended it with its reason.
    ended: AtomicU32,
    reason: Mutex<Option<(usize, Parcel)>>,
    /// For each rank, whether anything has come from it since the last beat.
    heard: Vec<AtomicBool>,
    /// The signal that some rank has caught, or 0.
    signal: Arc<AtomicUsize>,
    /// The threads that sleep until a parcel comes.
    sleepers: AtomicUsize,
    is_busy: AtomicBool,
    is_closing: AtomicBool,
    watch: OnceLock<Thread>,
}

impl Network {
    /// A `signal` that another rank catches is passed on to rank 0.
    pub fn new(transport: Box<dyn Transport>, [rank, size]: [usize; 2], signal: Arc<AtomicUsize>) -> Self {
        Self {
            rank,
            size,
            transport: Mutex::new(transport),
            queues: Mutex::default(),
            ended: AtomicU32::new(0),
            reason: Mutex::default(),
            heard: (0..size).map(|_| AtomicBool::new(false)).collect(),
            signal,
            sleepers: AtomicUsize::new(0),
            is_busy: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            watch: OnceLock::new(),
        }
    }

    pub(super) fn has_ended(&self, session: u32) -> bool {
        (1..=self.ended.load(SeqCst)).contains(&session)
    }

    /// Ends a `session` here and on the `others`. What is still sent in it is dropped.
    pub(super) fn end(&self, session: u32, others: impl Iterator<Item = usize>, reason: &Parcel) {
        let label = [session, END, 0, 0];
        others.chain([self.rank]).for_each(|rank| self.send(rank, label, reason.clone()));
        lock(&self.transport).tidy();
    }

    pub(super) fn reason(&self) -> Option<(usize, Parcel)> {
        lock(&self.reason).clone()
    }

    fn queue(&self, from: usize, label: Label) -> Arc<MessageQueue> {
        Arc::clone(lock(&self.queues).entry((from, label)).or_default())
    }

    fn deliver(&self, from: usize, label @ [session, channel, ..]: Label, parcel: Parcel) {
        self.heard[from].store(true, SeqCst);
        match channel {
            _ if self.has_ended(session) => {}
            BEAT if self.rank == 0 => _ = self.signal.compare_exchange(0, parcel.samples, SeqCst, SeqCst),
            BEAT => {}
            END => {
                *lock(&self.reason) = Some((from, parcel));
                self.ended.fetch_max(session, SeqCst);
                lock(&self.queues).retain(|&(_, [own, ..]), queue| {
                    queue.arrived.notify_all();
                    !self.has_ended(own)
                });
            }
            _ => {
                let queue = self.queue(from, label);
                lock(&queue.parcels).push_back(parcel);
                queue.arrived.notify_all();
            }
        }
    }

    pub(super) fn send(&self, to: usize, label: Label, parcel: Parcel) {
        if to == self.rank {
            return self.deliver(to, label, parcel);
        }
        lock(&self.transport).send(to, label, parcel);
        self.poll();
    }

    /// Returns whether a parcel is on its way.
    fn poll(&self) -> bool {
        let Ok(mut transport) = self.transport.try_lock() else { return true };
        let is_busy = transport.poll(&mut |from, label, parcel| self.deliver(from, label, parcel));
        if !self.is_busy.swap(is_busy, SeqCst) && is_busy {
            self.watch.get().inspect(|watch| watch.unpark());
        }
        is_busy
    }

    /// Waits for a parcel. A thread that `is_patient` sleeps, and leaves the calls of MPI to others.
    pub(super) fn receive(
        &self,
        from: usize,
        label: Label,
        is_patient: bool,
        abort: &Abort,
    ) -> Result<Parcel, Aborted> {
        let (queue, mut quiet_since) = (self.queue(from, label), Instant::now());
        loop {
            let mut parcels = lock(&queue.parcels);
            if let Some(parcel) = parcels.pop_front() {
                return Ok(parcel);
            } else if abort.is_set() || self.has_ended(label[0]) {
                return Err(Aborted);
            } else if is_patient {
                if self.sleepers.fetch_add(1, SeqCst) == 0 {
                    self.watch.get().inspect(|watch| watch.unpark());
                }
                drop(queue.arrived.wait_timeout(parcels, BETWEEN_LOOKS));
                self.sleepers.fetch_sub(1, SeqCst);
                continue;
            } else if quiet_since.elapsed() < SPIN {
                drop(parcels);
                thread::yield_now();
            } else {
                // So a wait takes at most this share longer than it had to.
                drop(queue.arrived.wait_timeout(parcels, (quiet_since.elapsed() / 32).min(BETWEEN_LOOKS)));
            }
            if self.poll() {
                quiet_since = Instant::now();
            }
        }
    }

    /// Keeps parcels moving until [`Self::stop_watching`]. Rank 0 and each other rank send one another beats, and it
    /// returns early with a rank that has been silent for the `timeout`.
    pub fn watch(&self, timeout: Duration) -> Option<usize> {
        _ = self.watch.set(thread::current());
        let others = if self.rank == 0 { 1..self.size } else { 0..1 };
        // Silence is counted in beats, so a run that was suspended as a whole goes on.
        let (mut missed, mut last_beat) = (vec![0; self.size], Instant::now());
        while !self.is_closing.load(SeqCst) {
            let is_busy = (0..CALLS_IN_A_LOOK).all(|_| self.poll());
            thread::park_timeout(if is_busy || self.sleepers.load(SeqCst) > 0 { BUSY_PAUSE } else { BETWEEN_LOOKS });
            if last_beat.elapsed() < BETWEEN_BEATS {
                continue;
            }
            last_beat = Instant::now();
            for rank in others.clone() {
                self.send(rank, [0, BEAT, 0, 0], Parcel::new(Vec::new(), self.signal.load(SeqCst)));
                missed[rank] = if self.heard[rank].swap(false, SeqCst) { 0 } else { missed[rank] + 1 };
                if BETWEEN_BEATS * missed[rank] > timeout {
                    return Some(rank);
                }
            }
        }
        None
    }

    pub fn stop_watching(&self) {
        self.is_closing.store(true, SeqCst);
        self.watch.get().inspect(|watch| watch.unpark());
    }

    /// Waits for the other ranks to do the same, but no longer than the `timeout`.
    pub fn close(self, timeout: Duration) {
        let (mut transport, started) = (lock(&self.transport), Instant::now());
        while !transport.has_closed() && started.elapsed() < timeout {
            transport.poll(&mut |_, _, _| {});
            thread::sleep(BUSY_PAUSE);
        }
    }

    /// Ends this process, and asks the launcher to end the others.
    pub fn abort(&self, status: u8) -> ! {
        // With a rank gone, MPI itself may hang.
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(3));
            std::process::exit(status.into())
        });
        lock(&self.transport).abort(status);
        std::process::exit(status.into())
    }
}
