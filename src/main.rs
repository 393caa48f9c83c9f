//! The `exp` binary.

fn main() -> std::process::ExitCode {
    exp::main()
}
