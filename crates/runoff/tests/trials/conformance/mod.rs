//! The behaviour that every adapter must have. Each check runs on every runtime.

mod files;
mod sockets;
mod tasks;

pub use files::FileChecks;
use libtest_mimic::Trial;
use runoff::{About, Feature, Job, Kind, Param, Plan, Result, Root, Workers};
use runoff_workload::{Method, Primary};
pub use sockets::SocketChecks;
pub use tasks::TaskChecks;

use crate::create_sandbox;
use crate::support::{RUNTIMES, can_run_runtime, count_cpus, create_conditional_test};

pub fn list_tests() -> Vec<Trial> {
    let mut tests = Vec::new();
    for runtime in RUNTIMES {
        for (job, checks) in [
            (TaskChecks::ABOUT.name, tasks::CHECKS),
            (SocketChecks::ABOUT.name, sockets::CHECKS),
            (FileChecks::ABOUT.name, files::CHECKS),
        ] {
            tests.push(create_conditional_test(
                module_path!(),
                &format!("{runtime}::{job}"),
                "has_io_uring",
                || can_run_runtime(runtime),
                move || verify_checks(job, runtime, checks),
            ));
        }
    }
    tests
}

/// Runs each of the `checks` of `job` on one worker and on several.
fn verify_checks(job: &str, runtime: &str, checks: &[&str]) {
    let mut args = format!(
        "run {job} --runtime {runtime} --workers 1,{} --out out",
        count_cpus().min(3)
    );
    for check in checks {
        args += &format!(" --set check={check}");
    }
    let cells = create_sandbox().run_runoff(&args).read_cells();
    assert_eq!(cells.len(), checks.len() * count_cpus().min(2));
    for cell in cells {
        // The name of a case omits a parameter that has its default value.
        let check = cell["case"]
            .split(' ')
            .find_map(|part| part.strip_prefix("check="));
        match (check.unwrap_or(checks[0]), cell["status"].as_str()) {
            ("panic", status) => assert!(
                status == "failed" && cell["reason"].contains("boom"),
                "{cell:?}"
            ),
            // Only an optional feature may be unsupported.
            (check, "unsupported") => assert!(get_required_feature(check).is_some(), "{cell:?}"),
            (_, status) => assert_eq!(status, "ok", "{cell:?}"),
        }
    }
}

fn get_required_feature(check: &str) -> Option<Feature> {
    match check {
        "yield" => Some(Feature::Yield),
        "timeout" => Some(Feature::Timeout),
        "cancel" => Some(Feature::Cancel),
        "blocking" => Some(Feature::BlockingPool),
        _ => None,
    }
}

/// The parameter that selects one of `checks`.
const fn create_check_param(checks: &'static [&'static str]) -> Param {
    Param::new("check", Kind::Choice(checks), checks[0], "")
}

const fn describe_job(name: &'static str, params: &'static [Param]) -> About {
    About {
        name,
        measures: "",
        leaves_out: "",
        operation: "check",
        workers: Workers::Any,
        params,
    }
}

/// A plan with a single trial, and no rounds.
fn create_check_plan() -> Plan {
    let method = Method::Check {
        ideal: Default::default(),
        outcome: Default::default(),
    };
    Plan::new(method, Primary::TimePerOp)
}

/// Returns the expected proof for each batch of `root`, after its check has passed.
async fn complete_root(mut root: Root) -> Result<()> {
    while root.next_batch().await.is_some() {
        root.prove(1, 0);
    }
    Ok(())
}
