//! Criterion's groups, then the paired rounds and the report.

fn main() -> std::process::ExitCode {
    runoff::Runoff::new().bench()
}
