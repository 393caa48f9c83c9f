//! The `exp` binary.

#[global_allocator]
static ALLOCATOR: exp::Allocator = exp::Allocator;

fn main() -> std::process::ExitCode {
    exp::main()
}
