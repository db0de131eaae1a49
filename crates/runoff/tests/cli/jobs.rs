//! Every job returns a verified result on every runtime, at a minimal size.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{env, fs};

use itertools::Itertools;
use libtest_mimic::Trial;
use runoff_workload::jobs::{self, JobVisitor};
use runoff_workload::{About, Case, Feature, Needs, Params, Plan, Result, local, send};

use crate::artifacts::WORKSPACE_ROOT;
use crate::fixtures::{ONE_ROUND, create_sandbox, run_fake_runoff, run_runoff};
use crate::support::{
    CsvRow, RUNTIMES, collect_tests, count_cpus, create_test, is_blocked_by_io_uring,
};

/// The features that a runtime does not have. They are listed here instead of being read from the
/// adapters, so that an adapter that wrongly declares a feature missing fails the test.
const MISSING_FEATURES: &[(&str, Feature)] = &[
    ("monoio", Feature::Yield),
    ("monoio", Feature::Cancel),
    ("threads", Feature::Cancel),
    ("threads", Feature::Timeout),
    ("threads", Feature::BlockingPool),
];
/// The largest number of tasks that the `threads` runtime supports.
const MAX_THREAD_COUNT: u64 = 12_000;
const WEB_JOBS: [&str; 2] = ["web/hello", "web/gateway"];
const JOBS_WITH_NATIVE_BODIES: [&str; 3] = ["net/echo", "net/http", "net/idle"];
const UPDATE_DOCS_VARIABLE: &str = "RUNOFF_UPDATE_DOCS";

#[derive(Clone, Copy)]
struct JobDefinition {
    about: About,
    create_plan: fn(&Case) -> Result<Plan>,
}

/// The jobs of the workload crate, by name.
#[derive(Default)]
struct JobTable(BTreeMap<&'static str, JobDefinition>);

impl JobVisitor for JobTable {
    fn visit<J: send::Work + local::Work>(&mut self) {
        self.0.insert(
            J::ABOUT.name,
            JobDefinition {
                about: J::ABOUT,
                create_plan: J::plan,
            },
        );
    }
}

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        registers_every_job_file,
        default_build_has_every_runtime,
        manual_has_current_text_of_every_job,
    ];
    let mut table = JobTable::default();
    jobs::visit_jobs(&mut table);
    for job in table.0.keys().copied().chain(WEB_JOBS) {
        let definition = table.0.get(job).copied();
        let name = format!("runs_on_every_runtime::{job}");
        tests.push(create_test(module_path!(), &name, move || {
            verify_job(job, definition)
        }));
    }
    tests
}

/// The text of `tiny.toml`, with `worker_counts` for each case that varies its workers.
pub fn format_tiny_suite(worker_counts: &[usize]) -> String {
    include_str!("tiny.toml").replace("\nWORKERS", &format!("\nworkers = {worker_counts:?}"))
}

/// The cases of `job` in `tiny.toml`, or else one case with the job's defaults.
fn format_job_suite(job: &str) -> String {
    let job_line = format!("\njob = \"{job}\"\n");
    let full_suite = format_tiny_suite(&[1, count_cpus().min(2)]);
    let mut cases = full_suite
        .split("[[case]]")
        .filter(|case| case.starts_with(&job_line))
        .collect_vec();
    if cases.is_empty() {
        cases.push(&job_line);
    }
    format!("[[case]]{}", cases.join("[[case]]"))
}

/// `definition` is `None` for one of [`WEB_JOBS`].
fn verify_job(job: &str, definition: Option<JobDefinition>) {
    let sandbox = create_sandbox();
    sandbox.write_file("suite.toml", format_job_suite(job));
    let output = sandbox.run_runoff(&format!("run --suite suite.toml --budget 1h {ONE_ROUND}"));
    let output = output.expect_exit_code(0);
    let subjects = output.read_column("runtime");
    for runtime in RUNTIMES {
        assert!(
            subjects.iter().any(|subject| subject == runtime),
            "{runtime} is missing"
        );
    }
    assert_eq!(
        subjects.iter().any(|subject| subject == "rayon"),
        job.starts_with("cpu/")
    );
    if JOBS_WITH_NATIVE_BODIES.contains(&job) {
        assert!(
            subjects
                .iter()
                .filter(|subject| subject.ends_with(":body=native"))
                .count()
                >= 4
        );
    }
    for cell in output
        .read_cells()
        .iter()
        .filter(|cell| !is_blocked_by_io_uring(cell))
    {
        let expects_unsupported = match definition {
            Some(definition) => is_unsupported(cell, &compute_needs(cell, definition)),
            None => cell["runtime"] == "threads",
        };
        // A busy machine can fail a validity check, which keeps the verified value.
        assert_eq!(
            cell["status"] == "unsupported",
            expects_unsupported,
            "{cell:?}"
        );
        assert_eq!(cell["value"].is_empty(), expects_unsupported, "{cell:?}");
    }
}

/// The requirements that the job declares for the case of `cell`.
fn compute_needs(cell: &CsvRow, definition: JobDefinition) -> Needs {
    let assignments: HashMap<_, _> = cell["case"]
        .split(' ')
        .filter_map(|part| part.split_once('='))
        .collect();
    let mut params = Params::defaults(definition.about.params).unwrap();
    for param in definition.about.params {
        if let Some(text) = assignments.get(param.name) {
            params
                .0
                .insert(param.name.into(), param.parse(text).unwrap());
        }
    }
    let case = Case {
        params,
        workers: cell["workers"].parse().unwrap(),
        seed: 0,
        file: "".into(),
        further_files: Vec::new(),
        job: String::new(),
        back_end: None,
    };
    (definition.create_plan)(&case).unwrap().needs
}

fn is_unsupported(cell: &CsvRow, needs: &Needs) -> bool {
    let runtime = cell["runtime"].split(':').next().unwrap();
    needs
        .features
        .iter()
        .any(|&feature| MISSING_FEATURES.contains(&(runtime, feature)))
        || needs.workers > cell["workers"].parse().unwrap()
        || (runtime == "threads" && needs.tasks > MAX_THREAD_COUNT)
}

/// A file without a `mod` declaration is never compiled, and no other check would notice.
fn registers_every_job_file() {
    let listing = run_runoff("list").expect_exit_code(0).stdout;
    let entries = fs::read_dir(format!("{WORKSPACE_ROOT}/crates/workload/src/jobs")).unwrap();
    let directories = entries.filter_map(|entry| fs::read_dir(entry.unwrap().path()).ok());
    let mut job_count = 0;
    for entry in directories.flatten() {
        let source = fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
        if let Some((_, about_fields)) = source.split_once("About = About {") {
            let name = about_fields.split('"').nth(1).unwrap();
            assert!(
                listing.lines().any(|line| line == name),
                "{name} has no `pub mod` declaration"
            );
            job_count += 1;
        }
    }
    assert!(job_count > 0);
}

/// The tests that cover every runtime take their list from [`RUNTIMES`], so it must be complete.
fn default_build_has_every_runtime() {
    let output = run_fake_runoff(&format!("run task/chain {ONE_ROUND}")).expect_exit_code(0);
    assert_eq!(output.read_column("runtime"), RUNTIMES);
}

fn manual_has_current_text_of_every_job() {
    let path = Path::new(WORKSPACE_ROOT).join("docs/jobs.md");
    let page = fs::read_to_string(&path).unwrap();
    let (introduction, _) = page.split_once("\n## `").unwrap();
    let job_sections = run_runoff("list --markdown").expect_exit_code(0).stdout;
    let expected = format!("{introduction}\n{job_sections}");
    if env::var_os(UPDATE_DOCS_VARIABLE).is_some_and(|value| value == "1") {
        fs::write(path, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/jobs.md is outdated; run this test with {UPDATE_DOCS_VARIABLE}=1 to rewrite it"
        );
    }
}
