//! Actors: threads that own something which cannot leave them, such as a device, and work on it when asked.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope};

use crate::backend::error::{RunError, RunResult};
use crate::runtime::alarm::Alarm;

const STACK_BYTES: usize = 16 << 20;

type ActorCall<'a, S> = Box<dyn FnOnce(&mut S) -> RunResult<()> + Send + 'a>;

/// A thread that owns a state `S`. It ends when this is dropped, or at its first error, which aborts the job.
pub struct Actor<'a, S> {
    calls: Sender<ActorCall<'a, S>>,
    alarm: &'a Alarm,
    device: usize,
}

/// The result that an actor will give.
#[must_use]
pub struct Reply<T>(Receiver<T>);

impl<T> Reply<T> {
    /// It returns `Aborted` if the actor has failed, whose own error the alarm keeps.
    pub fn wait(self) -> RunResult<T> {
        self.0.recv().map_err(|_| RunError::Aborted)
    }
}

impl<'a, S: 'a> Actor<'a, S> {
    /// Starts a thread that calls `make`. Its errors are reported for the `device` with this number.
    pub fn spawn(
        scope: &'a Scope<'a, '_>,
        alarm: &'a Alarm,
        (name, device): (&str, usize),
        make: impl FnOnce() -> RunResult<S> + Send + 'a,
    ) -> RunResult<Self> {
        let (calls, received) = channel::<ActorCall<S>>();
        let serve = move || {
            let mut state = alarm.guard(device, make)?;
            received.into_iter().try_for_each(|call| call(&mut state))
        };
        let thread = Builder::new().name(format!("{name} {device}")).stack_size(STACK_BYTES);
        match thread.spawn_scoped(scope, move || _ = alarm.guard(device, serve)) {
            Ok(_) => Ok(Self { calls, alarm, device }),
            Err(error) => Err(RunError::Device(format!("the system grants no thread for a {name}: {error}"))),
        }
    }

    /// Queues some `work`, and returns at once. An error aborts the job even if nobody waits for the reply.
    pub fn ask<T: Send + 'a>(&self, work: impl FnOnce(&mut S) -> RunResult<T> + Send + 'a) -> Reply<T> {
        let ((answer, reply), alarm, device) = (channel(), self.alarm, self.device);
        _ = self.calls.send(Box::new(move |state| {
            // The error is recorded before the state is dropped, which may make other devices fail in turn.
            _ = answer.send(alarm.guard(device, || work(state))?);
            Ok(())
        }));
        Reply(reply)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::transport::Monitor;

    fn wait_forever(alarm: &Alarm) -> RunResult<()> {
        Ok(Monitor::new((), Duration::ZERO, &alarm.abort).wait_for(|()| None)?)
    }

    #[test]
    fn the_error_of_an_actor_ends_the_wait_of_its_caller() {
        let outcome = Alarm::supervise(|alarm| {
            alarm.scope(|scope| {
                let actor = Actor::spawn(scope, alarm, ("worker", 2), || Ok(()))?;
                drop(actor.ask::<()>(|()| Err(RunError::OutOfMemory)));
                wait_forever(alarm)
            })
        });
        assert!(matches!(outcome, Err((2, RunError::OutOfMemory))));
    }

    #[test]
    fn the_error_of_a_caller_ends_the_wait_of_its_actor() {
        let outcome = Alarm::supervise::<()>(|alarm| {
            alarm.scope(|scope| {
                let actor = Actor::spawn(scope, alarm, ("worker", 2), || Ok(()))?;
                drop(actor.ask(move |()| wait_forever(alarm)));
                Err(RunError::OutOfMemory)
            })
        });
        assert!(matches!(outcome, Err((0, RunError::OutOfMemory))));
    }
}
