fn main() -> std::process::ExitCode {
    runoff::Runoff::new().job::<own_job::ScatterJob>().main()
}
