//! Tests of the plans of cases that are too large to run in a test.

use std::time::Duration;

use runoff_workload::jobs::{self, JobVisitor};
use runoff_workload::{Case, Params, Plan, local, send};

/// Plans the job named `job`, with `settings` overriding its defaults.
struct PlanningVisitor<'a> {
    job: &'a str,
    settings: &'a str,
    plan: Option<Plan>,
}

impl JobVisitor for PlanningVisitor<'_> {
    fn visit<J: send::Work + local::Work>(&mut self) {
        if J::ABOUT.name != self.job {
            return;
        }
        let mut params = Params::defaults(J::ABOUT.params).unwrap();
        for setting in self.settings.split(' ') {
            let (name, text) = setting.split_once('=').unwrap();
            let param = J::ABOUT.params.iter().find(|param| param.name == name);
            params
                .0
                .insert(name.into(), param.unwrap().parse(text).unwrap());
        }
        let case = Case {
            params,
            workers: 1,
            seed: 1,
            file: "".into(),
            further_files: Vec::new(),
            job: String::new(),
            back_end: None,
        };
        self.plan = Some(J::plan(&case).unwrap());
    }
}

/// The trial timeout is derived from the plan's estimated batch duration.
#[test]
fn estimates_duration_of_long_batches() {
    for (job, settings) in [
        ("task/yield", "tasks=100k yields=100k"),
        ("time/lateness", "tasks=100k sleeps=10k"),
        (
            "fs/read-seq",
            "file_size=1024GiB size=16MiB depth=4096 cache=direct",
        ),
        (
            "scenario/chess",
            "mode=sequential boards=300 moves=1000 unit=1us",
        ),
        (
            "scenario/crawl",
            "mode=sequential simulated=yes sites=100k delay=1us",
        ),
        ("mixed/service", "cpu=100ms connections=1000 calls=0"),
    ] {
        let mut visitor = PlanningVisitor {
            job,
            settings,
            plan: None,
        };
        jobs::visit_jobs(&mut visitor);
        let batch_duration = visitor.plan.unwrap().lasts;
        assert!(
            batch_duration >= Duration::from_secs(60),
            "{job}: {batch_duration:?}"
        );
    }
}

#[test]
fn gives_first_root_three_times_as_many_connections_if_skewed() {
    use runoff_workload::Distribution::{Even, Skewed};
    assert_eq!(Skewed.weigh_addresses(&[1, 2, 3]), [1, 2, 3, 1, 1]);
    assert_eq!(Even.weigh_addresses(&[1, 2, 3]), [1, 2, 3]);
}
