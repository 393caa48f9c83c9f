//! Where a trial asks to run, and what a machine offers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// In order of width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isa {
    Portable,
    Avx2,
    Avx512,
}

impl Isa {
    pub const ALL: [Isa; 3] = [Isa::Portable, Isa::Avx2, Isa::Avx512];

    pub fn name(self) -> &'static str {
        match self {
            Isa::Portable => "portable",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|isa| isa.name() == name)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Auto,
    /// What is left out is the machine's own.
    Cpu {
        threads: Option<usize>,
        isa: Option<Isa>,
        memory: Option<u64>,
    },
    Reference,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub processor: String,
    pub threads: usize,
    pub isa: Isa,
    pub memory: Option<u64>,
}

impl Machine {
    pub const MAX_THREADS: usize = 1024;

    /// This machine as a trial at `place` uses it.
    pub fn as_placed(&self, place: Place) -> Machine {
        let mut machine = self.clone();
        if let Place::Cpu { threads, isa, memory } = place {
            machine.threads = threads.unwrap_or(self.threads);
            machine.isa = isa.unwrap_or(self.isa);
            machine.memory = [memory, self.memory].into_iter().flatten().min();
        }
        machine
    }

    /// The `device` of a result.
    pub fn describe(&self, place: Place) -> String {
        let Machine { processor, threads, isa, .. } = self.as_placed(place);
        match place {
            Place::Reference => format!("{processor}, reference"),
            Place::Auto | Place::Cpu { .. } => {
                format!("{processor}, {}, {isa}", crate::diagnostic::plural(threads, "thread"))
            }
        }
    }
}

impl Place {
    /// The kind of device that does the arithmetic.
    pub fn kind(self) -> &'static str {
        match self {
            Place::Auto | Place::Cpu { .. } => "cpu",
            Place::Reference => "reference",
        }
    }
}
