//! Flushes denormal numbers to zero while a kernel runs. They are many times slower on some CPUs, and a result must not
//! depend on which thread happened to have the flag set.

/// A guard that keeps flush-to-zero on for this thread, and restores the old mode when it is dropped.
pub struct FlushDenormals(Control);

impl FlushDenormals {
    pub fn on_this_thread() -> Self {
        let before = read();
        write(before | FLUSH);
        Self(before)
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        write(self.0);
    }
}

use register::{Control, FLUSH, read, write};

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Control = u32;
    /// The flush-to-zero and denormals-are-zero bits of MXCSR.
    pub const FLUSH: Control = 0x8040;

    pub fn read() -> Control {
        let mut control = 0;
        // SAFETY: writes four bytes to a local of that size.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut control, options(nostack)) };
        control
    }

    pub fn write(control: Control) {
        // SAFETY: the value was read from the register, and differs from that in the flush bits at most.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Control = u64;
    /// The flush-to-zero bit of FPCR.
    pub const FLUSH: Control = 1 << 24;

    pub fn read() -> Control {
        let control;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nostack)) };
        control
    }

    pub fn write(control: Control) {
        // SAFETY: the value was read from the register, and differs from that in the flush bit at most.
        unsafe { asm!("msr fpcr, {}", in(reg) control, options(nostack)) };
    }
}

/// Elsewhere no thread flushes, which is as reproducible.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Control = u32;
    pub const FLUSH: Control = 0;

    pub fn read() -> Control {
        0
    }

    pub fn write(_: Control) {}
}
