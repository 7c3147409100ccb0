//! The `warmfront` program. All of its work is in the library.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    warmfront::cli::run(std::env::args_os())
}
