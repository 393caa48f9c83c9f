//! Parcels over MPI. A small one travels with its header. A large one follows its header in slices, which are sent from
//! the parcel's buffer and received into the new one's.

use std::collections::{HashSet, VecDeque};
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::Launched;
use super::calls::{self, Calls, MpiHandle, MpiRequest};
use crate::transport::{Label, Parcel, ParcelPool, Transport};

const HEADERS: c_int = 1;
const BODIES: c_int = 2;
/// This and the next are in words. Together they stay below the size that the usual transports send without asking.
const HEADER: usize = size_of::<MessageHeader>() / size_of::<f32>();
const MOST_ENCLOSED: usize = 960;
/// The most words that Open MPI sends over TCP without asking. The answer to such a question waits behind all that the
/// other rank is sending, so two ranks that exchange large messages would take turns.
const SLICE: usize = 15 << 10;

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct MessageHeader {
    label: Label,
    from: u64,
    len: u64,
    samples: u64,
}

/// The requests that are not known to be done.
type Slices<H> = VecDeque<MpiRequest<H>>;

fn are_done<H: MpiHandle>(calls: &mut Calls<H>, slices: &mut Slices<H>) -> bool {
    while slices.pop_front_if(|first| calls.is_done(first)).is_some() {}
    slices.is_empty()
}

struct Incoming<H> {
    from: usize,
    label: Label,
    parcel: Parcel,
    body: Slices<H>,
}

/// MPI may use these buffers at any time, so they are never freed while it has a request on them.
struct Lent<H> {
    /// The next header is received here.
    slot: Box<[f32]>,
    next: Option<MpiRequest<H>>,
    incoming: VecDeque<Incoming<H>>,
    outgoing: Vec<(Slices<H>, Parcel)>,
}

struct Mpi<H> {
    calls: Calls<H>,
    lent: ManuallyDrop<Lent<H>>,
    parcels: ParcelPool,
    closing_barrier: Option<MpiRequest<H>>,
}

/// Starts MPI, and returns it with this process's rank and the number of ranks. An error is its cause, in words.
pub fn open(launched: &Launched) -> Result<(Box<dyn Transport>, [usize; 2]), String> {
    let names = launched.libraries()?;
    let mut loaded = names.iter().map(|name| calls::load(name).map(|library| (name, library)));
    let first = loaded.next().expect("there is a name to try");
    let (name, library) = first.or_else(|cause| loaded.find_map(Result::ok).ok_or(cause))?;
    let opened = match calls::open_mpi(library) {
        Some(constants) => Calls::start(library, constants).map(Mpi::boxed),
        None => Calls::start(library, calls::MPICH).map(Mpi::boxed),
    };
    match opened.map_err(|cause| format!("{name}: {cause}"))? {
        (_, [_, size]) if size != launched.size => Err(format!(
            "{name} finds {size} of the {} ranks, so it does not belong to this launcher; EXP_MPI_LIBRARY names another",
            launched.size
        )),
        opened => Ok(opened),
    }
}

impl<H: MpiHandle> Mpi<H> {
    fn boxed(calls: Calls<H>) -> (Box<dyn Transport>, [usize; 2]) {
        let (slot, ranks) = (vec![0.0; HEADER + MOST_ENCLOSED].into(), [calls.rank, calls.size]);
        let lent = ManuallyDrop::new(Lent { slot, next: None, incoming: VecDeque::new(), outgoing: Vec::new() });
        (Box::new(Self { calls, lent, parcels: ParcelPool::default(), closing_barrier: None }), ranks)
    }

    fn start(&mut self, parcel: Parcel, to: usize, tag: c_int) {
        // SAFETY: a parcel's values never change or move, and it is kept until the request is done.
        let slices = parcel.values().chunks(SLICE).map(|slice| unsafe { self.calls.send(slice, to, tag) }).collect();
        self.lent.outgoing.push((slices, parcel));
    }

    fn take_headers(&mut self) {
        let (calls, Lent { slot, next, incoming, .. }) = (&mut self.calls, &mut *self.lent);
        loop {
            // SAFETY: the slot is read only between a request that is done and the next one.
            let request = next.get_or_insert_with(|| unsafe { calls.receive(&raw mut **slot, None, HEADERS) });
            if !calls.is_done(request) {
                return;
            }
            *next = None;
            let MessageHeader { label, from, len, samples } =
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(&slot[..HEADER]));
            let ([from, len, samples], mut body) = ([from, len, samples].map(|number| number as usize), Slices::new());
            let parcel = match len <= MOST_ENCLOSED {
                true => Parcel::new(slot[HEADER..][..len].to_vec(), samples),
                // SAFETY: the parcel keeps its buffer from reuse, and nobody gets it before the request is done.
                false => self.parcels.pack(len, samples, |to| {
                    body.extend(to.chunks_mut(SLICE).map(|slice| unsafe { calls.receive(slice, Some(from), BODIES) }))
                }),
            };
            incoming.push_back(Incoming { from, label, parcel, body });
        }
    }
}

impl<H: MpiHandle> Transport for Mpi<H> {
    fn send(&mut self, to: usize, label: Label, parcel: Parcel) {
        let values = parcel.values();
        let header = MessageHeader {
            label,
            from: self.calls.rank as u64,
            len: values.len() as u64,
            samples: parcel.samples as u64,
        };
        let is_enclosed = values.len() <= MOST_ENCLOSED;
        let words = [bytemuck::cast_slice(&[header]), if is_enclosed { values } else { &[] }].concat();
        self.start(Parcel::new(words, 0), to, HEADERS);
        if !is_enclosed {
            self.start(parcel, to, BODIES);
        }
    }

    fn poll(&mut self, deliver: &mut dyn FnMut(usize, Label, Parcel)) -> bool {
        self.take_headers();
        let (calls, Lent { incoming, outgoing, .. }) = (&mut self.calls, &mut *self.lent);
        let mut held_up = HashSet::new();
        incoming.retain_mut(|Incoming { from, label, parcel, body }| {
            let is_due = are_done(calls, body) && !held_up.contains(&(*from, *label));
            if is_due {
                deliver(*from, *label, parcel.clone())
            } else {
                _ = held_up.insert((*from, *label))
            }
            !is_due
        });
        outgoing.retain_mut(|(slices, _)| !are_done(calls, slices));
        !incoming.is_empty() || !outgoing.is_empty()
    }

    fn tidy(&mut self) {
        self.parcels = ParcelPool::default();
    }

    fn has_closed(&mut self) -> bool {
        let (calls, lent) = (&mut self.calls, &mut *self.lent);
        let is_idle = lent.incoming.is_empty() && lent.outgoing.is_empty();
        let closing_barrier = is_idle.then(|| self.closing_barrier.get_or_insert_with(|| calls.barrier()));
        if !closing_barrier.is_some_and(|closing_barrier| calls.is_done(closing_barrier)) {
            return false;
        }
        // A last beat may have come just before the barrier's end.
        self.take_headers();
        if let Some(next) = &mut self.lent.next {
            self.calls.cancel(next);
            while !self.calls.is_done(next) {}
        }
        self.calls.finalize();
        true
    }

    fn abort(&mut self, status: u8) {
        self.calls.abort(status);
    }
}
