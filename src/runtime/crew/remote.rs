//! A thread that owns something which cannot leave it, such as a device, and works on it when asked.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope};

use crate::runtime::fault::{self, Alarm, Fault};

const STACK_BYTES: usize = 16 << 20;

type Order<'a, S> = Box<dyn FnOnce(&mut S) + Send + 'a>;

/// The thread ends when this is dropped.
pub struct Remote<'a, S>(Sender<Order<'a, S>>);

#[must_use]
pub struct Reply<T>(Receiver<T>);

impl<T> Reply<T> {
    pub fn wait(self) -> T {
        self.0.recv().unwrap_or_else(|_| fault::raise(Fault::Elsewhere))
    }
}

impl<'a, S: 'a> Remote<'a, S> {
    /// Its faults are those of the `device` with this number.
    pub fn spawn(
        scope: &'a Scope<'a, '_>,
        alarm: &'a Alarm,
        (name, device): (&str, usize),
        make: impl FnOnce() -> S + Send + 'a,
    ) -> Self {
        let (give, orders) = channel::<Order<S>>();
        let serve = move || {
            let mut own = make();
            orders.into_iter().for_each(|order| order(&mut own));
        };
        let thread = Builder::new().name(format!("{name} {device}")).stack_size(STACK_BYTES);
        match thread.spawn_scoped(scope, move || _ = alarm.guard(device, serve)) {
            Ok(_) => Self(give),
            Err(error) => fault::raise(Fault::Device(format!("the system grants no thread for a {name}: {error}"))),
        }
    }

    /// It returns at once.
    pub fn ask<T: Send + 'a>(&self, work: impl FnOnce(&mut S) -> T + Send + 'a) -> Reply<T> {
        let (answer, reply) = channel();
        _ = self.0.send(Box::new(move |own| _ = answer.send(work(own))));
        Reply(reply)
    }
}
