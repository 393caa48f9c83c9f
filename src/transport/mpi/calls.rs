//! The few functions of MPI that we call. MPI has two binary interfaces, which differ in their handles and constants.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use libloading::Library;

const THREAD_SERIALIZED: c_int = 2;

/// A handle of MPI. Open MPI's are addresses, and those of MPICH and its descendants are integers.
pub trait MpiHandle: Copy + Default + Send + 'static {}

impl MpiHandle for usize {}
impl MpiHandle for c_int {}

type Transfer<H> = unsafe extern "C" fn(*mut c_void, c_int, H, c_int, c_int, H, *mut H) -> c_int;

/// The constants that differ between the two binary interfaces.
#[derive(Clone, Copy)]
pub struct Constants<H> {
    world: H,
    /// A type of four bytes.
    word: H,
    any_source: c_int,
    ignore_status: usize,
}

pub const MPICH: Constants<c_int> =
    Constants { world: 0x4400_0000, word: 0x4c00_0405, any_source: -2, ignore_status: 1 };

/// Finds the constants of Open MPI. It gives `None` for a library of the MPICH family.
pub fn open_mpi(library: &Library) -> Option<Constants<usize>> {
    // SAFETY: only the addresses are taken.
    let address = |name: &str| unsafe { library.get::<*const c_void>(name).ok().map(|symbol| *symbol as usize) };
    let (world, word) = (address("ompi_mpi_comm_world")?, address("ompi_mpi_int")?);
    Some(Constants { world, word, any_source: -1, ignore_status: 0 })
}

/// Loads a library, which stays loaded until the process ends.
pub fn load(name: &str) -> Result<&'static Library, String> {
    // SAFETY: loading runs the library's initialisers, as linking would. Open MPI's plug-ins need global symbols.
    #[cfg(unix)]
    let library = unsafe {
        use libloading::os::unix;
        unix::Library::open(Some(name), unix::RTLD_NOW | unix::RTLD_GLOBAL).map(Library::from)
    };
    // SAFETY: as above.
    #[cfg(not(unix))]
    let library = unsafe { Library::new(name) };
    let cause = |error: libloading::Error| std::error::Error::source(&error).unwrap_or(&error).to_string();
    Ok(Box::leak(Box::new(library.map_err(cause)?)))
}

/// The functions of an MPI library. One that fails ends all ranks with MPI's own message, so none returns a status.
pub struct Calls<H> {
    pub rank: usize,
    pub size: usize,
    constants: Constants<H>,
    send: Transfer<H>,
    receive: Transfer<H>,
    barrier: unsafe extern "C" fn(H, *mut H) -> c_int,
    test: unsafe extern "C" fn(*mut H, *mut c_int, usize) -> c_int,
    cancel: unsafe extern "C" fn(*mut H) -> c_int,
    abort: unsafe extern "C" fn(H, c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// Something that MPI has under way, until a test finds it done.
pub struct MpiRequest<H>(Option<H>);

impl<H: MpiHandle> Calls<H> {
    /// Starts MPI, once in a process. Each other call takes `&mut self`, so no two threads are in MPI together.
    pub fn start(library: &'static Library, constants: Constants<H>) -> Result<Self, String> {
        type Start = unsafe extern "C" fn(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
        type Ask<H> = unsafe extern "C" fn(H, *mut c_int) -> c_int;
        macro_rules! function {
            ($name:literal) => {
                *library.get($name).map_err(|_| concat!("it has no ", $name))?
            };
        }
        // SAFETY: each function has the type that the standard gives it, with the handles of the library's family.
        unsafe {
            let (start, rank, size): (Start, Ask<H>, Ask<H>) =
                (function!("MPI_Init_thread"), function!("MPI_Comm_rank"), function!("MPI_Comm_size"));
            let mut calls = Self {
                rank: 0,
                size: 0,
                constants,
                send: function!("MPI_Isend"),
                receive: function!("MPI_Irecv"),
                barrier: function!("MPI_Ibarrier"),
                test: function!("MPI_Test"),
                cancel: function!("MPI_Cancel"),
                abort: function!("MPI_Abort"),
                finalize: function!("MPI_Finalize"),
            };
            let mut granted = 0;
            if start(null_mut(), null_mut(), THREAD_SERIALIZED, &mut granted) != 0 || granted < THREAD_SERIALIZED {
                return Err("it cannot be started with MPI_THREAD_SERIALIZED".into());
            }
            [calls.rank, calls.size] = [rank, size].map(|ask| {
                let mut answer = 0;
                ask(calls.constants.world, &mut answer);
                answer as usize
            });
            Ok(calls)
        }
    }

    /// # Safety
    /// The `words` must stay where they are, unchanged, until the request is done.
    pub unsafe fn send(&mut self, words: *const [f32], to: usize, tag: c_int) -> MpiRequest<H> {
        // SAFETY: as the caller promises.
        unsafe { self.transfer(self.send, words.cast_mut(), to as c_int, tag) }
    }

    /// Starts to receive from a rank, or without `from` from any rank.
    ///
    /// # Safety
    /// The `words` must stay where they are, unread, until the request is done.
    pub unsafe fn receive(&mut self, words: *mut [f32], from: Option<usize>, tag: c_int) -> MpiRequest<H> {
        let from = from.map_or(self.constants.any_source, |rank| rank as c_int);
        // SAFETY: as the caller promises.
        unsafe { self.transfer(self.receive, words, from, tag) }
    }

    unsafe fn transfer(&mut self, call: Transfer<H>, words: *mut [f32], rank: c_int, tag: c_int) -> MpiRequest<H> {
        let (Constants { world, word, .. }, mut request) = (self.constants, H::default());
        let count = c_int::try_from(words.len()).expect("a tensor has fewer than 2^31 elements");
        // SAFETY: the count is that of the slice, which the caller keeps.
        unsafe { call(words.cast(), count, word, rank, tag, world, &mut request) };
        MpiRequest(Some(request))
    }

    pub fn barrier(&mut self) -> MpiRequest<H> {
        let mut request = H::default();
        // SAFETY: it only writes the handle.
        unsafe { (self.barrier)(self.constants.world, &mut request) };
        MpiRequest(Some(request))
    }

    pub fn is_done(&mut self, MpiRequest(request): &mut MpiRequest<H>) -> bool {
        request.take_if(|handle| {
            let mut is_done = 0;
            // SAFETY: the handle is live, because it is given up with the test that frees it.
            unsafe { (self.test)(handle, &mut is_done, self.constants.ignore_status) };
            is_done != 0
        });
        request.is_none()
    }

    /// Cancels a request, which is done soon after.
    pub fn cancel(&mut self, MpiRequest(request): &mut MpiRequest<H>) {
        // SAFETY: as in `is_done`.
        request.iter_mut().for_each(|handle| _ = unsafe { (self.cancel)(handle) });
    }

    pub fn abort(&mut self, status: u8) {
        // SAFETY: it takes no memory of ours.
        unsafe { (self.abort)(self.constants.world, status.into()) };
    }

    /// No call may follow, or MPI ends the process.
    pub fn finalize(&mut self) {
        // SAFETY: it takes no memory of ours.
        unsafe { (self.finalize)() };
    }
}
