//! One async function, on every runtime.

fn main() -> std::process::ExitCode {
    runoff::Runoff::new().function("greet", greet).main()
}

async fn greet() -> String {
    format!("Hello, {}!", std::hint::black_box("world"))
}
