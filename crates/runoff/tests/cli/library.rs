//! The programs in the library's documentation, and the CI workflow that gates such a program.

use libtest_mimic::Trial;

use crate::artifacts::find_executable;
use crate::fixtures::ONE_ROUND;
use crate::support::{RUNTIMES, Sandbox, assert_verified, collect_tests, is_blocked_by_io_uring};

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        runs_documented_programs_on_every_runtime,
        compares_mutex_with_actor
    ];
    tests.extend(external_tools::list_tests());
    tests
}

fn runs_documented_programs_on_every_runtime() {
    for (example, metric) in [
        ("function", "throughput"),
        ("server_job", "throughput"),
        ("file_job", "time_per_op"),
        ("memory_job", "memory_per_op"),
    ] {
        let sandbox = Sandbox::new(find_executable("example", example));
        let cells = sandbox
            .run_runoff(&format!("run --budget 1h {ONE_ROUND}"))
            .expect_exit_code(0)
            .read_cells();
        assert_eq!(cells.len(), RUNTIMES.len());
        assert_verified(&cells);
        for cell in cells.iter().filter(|cell| !is_blocked_by_io_uring(cell)) {
            assert_eq!(cell["metric"], metric);
        }
    }
}

fn compares_mutex_with_actor() {
    let sandbox = Sandbox::new(find_executable("example", "mutex_or_actor"));
    let output = sandbox
        .run_runoff(&format!("run --budget 1h {ONE_ROUND}"))
        .expect_exit_code(0);
    assert_verified(&output.read_cells());
    assert_eq!(
        output.read_column("runtime"),
        ["tokio:mutex", "tokio:actor"].repeat(3)
    );
    assert_eq!(output.read_column("metric"), ["time_per_op"; 6]);
}

/// The steps of a workflow need bash.
mod external_tools {
    use std::path::Path;

    use super::*;
    use crate::artifacts::{WORKSPACE_ROOT, find_library_file};
    use crate::fixtures::create_sandbox;
    use crate::support::assert_contains;

    pub fn list_tests() -> Vec<Trial> {
        collect_tests![workflow_stops_at_broken_base_and_trips_on_regression]
    }

    /// A git repository with a user's crate in `service`. Its `cargo build` links the debug build of the
    /// library, since a release build would take minutes.
    fn create_repository() -> Sandbox {
        let sandbox = create_sandbox();
        let build_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug/build");
        let cargo_script = format!(
            "test \"$*\" = 'build --release --package shop --bin shop' && mkdir -p target/release && \
             rustc --edition 2024 src/main.rs -o target/release/shop --extern runoff={} --extern runoff={} \
             $(printf -- '-Ldependency=%s ' {}/*/*/out)",
            find_library_file("runoff", "rlib").display(),
            find_library_file("runoff", "rmeta").display(),
            build_directory.display(),
        );
        sandbox.write_script("bin/cargo", &cargo_script);
        // The real rustup would change the toolchains of the machine that runs the tests.
        sandbox.write_script("bin/rustup", "echo \"$*\" >>\"$RUNNER_TEMP/rustup.log\"");
        let manifest = format!(
            "[workspace]\n[package]\nname = 'shop'\nedition = '2024'\n[dependencies]\nrunoff.path = '{WORKSPACE_ROOT}/crates/runoff'"
        );
        sandbox.write_file("service/Cargo.toml", manifest);
        sandbox.run_shell("git init --quiet .").expect_exit_code(0);
        sandbox
            .clone()
            .with_search_path(&sandbox.resolve_path("bin"))
            .with_variable("CARGO", env!("CARGO"))
            .with_variable("RUNNER_TEMP", sandbox.directory())
            .with_variable("GITHUB_STEP_SUMMARY", sandbox.resolve_path("summary"))
    }

    /// Commits a program whose benchmarked function has this `body`.
    fn commit_function(repository: &Sandbox, body: &str) {
        let source = format!(
            "fn main() -> std::process::ExitCode {{ runoff::Runoff::new().tokio_function(\"price\", || async {{ {body} }}).main() }}"
        );
        repository.write_file("service/src/main.rs", source);
        let line = "git add service/src service/Cargo.toml && git -c user.name=a -c user.email=a@b commit --quiet -m change";
        repository.run_shell(line).expect_exit_code(0);
    }

    /// The script of each `run:` step of a workflow.
    fn parse_workflow_steps(yaml: &str) -> Vec<String> {
        let measure_indent = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
        let mut lines = yaml.lines().peekable();
        let mut steps = Vec::new();
        while let Some(line) = lines.next() {
            let indent = measure_indent(line);
            let Some(value) = line[indent..].strip_prefix("run:").map(str::trim) else {
                continue;
            };
            let mut body = Vec::new();
            while let Some(next_line) =
                lines.next_if(|line| line.is_empty() || measure_indent(line) > indent)
            {
                body.push(next_line.trim());
            }
            steps.push(match value {
                "" => continue,
                "|" | "|-" => body.join("\n"),
                ">" | ">-" => body.join(" "),
                _ => format!("{value} {}", body.join(" ")),
            });
        }
        steps
    }

    /// Runs `steps` for the current commit as GitHub Actions would, and returns their exit codes.
    fn run_workflow_steps(repository: &Sandbox, steps: &[String]) -> Vec<i32> {
        let commit = repository
            .run_shell("git rev-parse HEAD")
            .expect_exit_code(0)
            .stdout;
        let exit_codes = steps.iter().map(|step| {
            let mut command = repository.create_command("bash");
            command
                .args(["-eo", "pipefail", "-c", step])
                .current_dir(repository.resolve_path("service"));
            command
                .env("GITHUB_SHA", commit.trim())
                .env_remove("CARGO_TARGET_DIR");
            repository.run_command(&mut command).exit_code.unwrap()
        });
        exit_codes.collect()
    }

    fn workflow_stops_at_broken_base_and_trips_on_regression() {
        let repository = create_repository();
        commit_function(&repository, "does not compile");
        commit_function(&repository, "std::hint::black_box(())");
        repository
            .run_shell("cd service && \"$RUNOFF\" init --ci")
            .expect_exit_code(0);
        let workflow = repository.read_file(".github/workflows/runoff.yml");
        assert_contains(&workflow, "working-directory: \"./service\"");
        // A citable run would wait for minutes between its rounds.
        let steps =
            parse_workflow_steps(&workflow.replace("--fail-on worse", "--fail-on worse --quick"));
        assert_eq!(run_workflow_steps(&repository, &steps[..2]), [0, 1]);
        assert_contains(
            &repository.read_file("rustup.log"),
            "toolchain install stable",
        );

        repository
            .run_shell("git checkout --quiet -")
            .expect_exit_code(0);
        // The regression is a factor of thousands, which no scheduling delay of the base can hide.
        commit_function(
            &repository,
            "std::thread::sleep(std::time::Duration::from_millis(5))",
        );
        let exit_codes = run_workflow_steps(&repository, &steps);
        let summary = repository.read_file_or_empty("summary");
        assert_eq!(exit_codes, [0, 0, 0, 1, 0], "{summary}");
        assert!(summary.starts_with("**Gate tripped"), "{summary}");
        assert_contains(&summary, "| price ");
    }
}
