//! The `runoff` command.

fn main() -> std::process::ExitCode {
    runoff::Runoff::new().main()
}
