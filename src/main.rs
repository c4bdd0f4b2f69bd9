//! The `gwhealth` command.

fn main() -> std::process::ExitCode {
    gwhealth::cli::run(std::env::args_os()).into()
}
