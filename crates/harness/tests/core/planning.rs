//! Plans for simulated hosts: CPU assignment, rejected requests and rerun commands.

use itertools::Itertools;
use runoff_harness::machine::{CpuDemand, Topology};
use runoff_harness::planner;
use runoff_results::{CpuPlacement, RunPlan};

use crate::support::{
    call_with_server_request, create_host, create_registry, create_topology, format_messages,
    plan_on_host, plan_run,
};

fn find_unsupported_reason(plan: &RunPlan, subject_index: usize) -> Option<&str> {
    let case = &plan.cases[0];
    let unsupported = case
        .unsupported_reasons
        .get(&case.subjects[subject_index])?;
    Some(&unsupported.reason)
}

fn list_worker_counts(topology: Topology, args: &str) -> Vec<usize> {
    let plan = plan_on_host(create_host(topology), args).unwrap();
    plan.cases.iter().map(|case| case.worker_count).collect()
}

#[test]
fn plans_built_in_suites_on_every_topology() {
    for (core_count, threads_per_core, node_count, cpu_quota) in [
        (1, 1, 1, None),
        (2, 1, 1, None),
        (32, 2, 1, None),
        (96, 2, 2, None),
        (192, 1, 2, Some(3)),
    ] {
        for args in ["--quick", "--suite default", "--suite full"] {
            let topology = create_topology(core_count, threads_per_core, node_count, cpu_quota);
            let plan = plan_on_host(create_host(topology), args).unwrap();
            let max_workers = plan.cases.iter().map(|case| case.worker_count).max();
            assert_eq!(
                max_workers,
                Some(cpu_quota.unwrap_or(core_count)),
                "{core_count} cores, {args}"
            );
            assert!(plan.cases.iter().map(|case| &case.name).all_unique());
        }
    }
}

#[test]
fn includes_every_job_in_full_suite() {
    let plan = plan_run("--suite full");
    for job in create_registry().jobs {
        let name = job.about.name;
        assert!(plan.cases.iter().any(|case| case.job == name), "{name}");
    }
}

#[test]
fn doubles_worker_sweep_up_to_core_count_or_quota() {
    let sweep_args = "cpu/matmul --workers sweep";
    assert_eq!(
        list_worker_counts(create_topology(1, 1, 1, None), sweep_args),
        [1]
    );
    assert_eq!(
        list_worker_counts(create_topology(96, 2, 2, None), sweep_args),
        [1, 2, 4, 8, 16, 32, 64, 96]
    );
    assert_eq!(
        list_worker_counts(create_topology(64, 1, 1, Some(6)), sweep_args),
        [1, 2, 4, 6]
    );
    assert_eq!(
        list_worker_counts(create_topology(64, 1, 1, None), "cpu/matmul --cpus 3,8-9"),
        [1, 3]
    );
    let host_with_quota = create_host(create_topology(64, 1, 1, Some(6)));
    assert!(plan_on_host(host_with_quota, "cpu/matmul --workers 7").is_err());
}

#[test]
fn assigns_workers_by_node_before_smt_siblings() {
    let topology = create_topology(4, 2, 2, None);
    assert_eq!(assign_server_cpus(&topology, 2).workers, [0, 4]);
    assert_eq!(assign_server_cpus(&topology, 6).workers, [0, 4, 2, 6, 1, 5]);
}

fn assign_server_cpus(topology: &Topology, worker_count: usize) -> CpuPlacement {
    topology.assign_cpus(CpuDemand {
        worker_count,
        has_generator: true,
        has_pool: false,
    })
}

#[test]
fn assigns_generator_whole_cores_within_quota() {
    assert_eq!(
        assign_server_cpus(&create_topology(4, 2, 1, None), 1).generator,
        [2, 4]
    );
    assert_eq!(
        assign_server_cpus(&create_topology(8, 1, 1, Some(3)), 2).generator,
        [2]
    );
    for topology in [
        create_topology(1, 1, 1, None),
        create_topology(8, 2, 1, Some(1)),
    ] {
        let plan = plan_on_host(create_host(topology), "net/echo").unwrap();
        assert!(
            find_unsupported_reason(&plan, 0)
                .unwrap()
                .contains("load generator")
        );
    }
}

#[test]
fn marks_protocol_unsupported_if_local_generator_lacks_web_feature() {
    for (parameter, needs_web_feature) in
        [("tls=yes", true), ("protocol=h2", true), ("tls=no", false)]
    {
        let args = format!("--server a=./server web/custom --set {parameter}");
        let plan = call_with_server_request(&args, planner::create_plan).unwrap();
        let reason = find_unsupported_reason(&plan, 0);
        assert_eq!(
            reason.is_some_and(|reason| reason.starts_with("the load generator was built without")),
            needs_web_feature && !runoff_load::HAS_WEB_FEATURE,
            "{parameter}: {reason:?}"
        );
    }
}

#[test]
fn matches_grammatical_number_to_case_count_in_budget_error() {
    for (units, expected) in [
        ("--set unit=1s", "one round of this case takes"),
        (
            "--set unit=1s --set unit=900ms",
            "one round of these 2 cases takes",
        ),
    ] {
        let host = create_host(create_topology(2, 1, 1, None));
        let error = plan_on_host(host, &format!("scenario/chess {units}")).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{error}");
    }
}

#[test]
fn rejects_infeasible_requests() {
    let errors = [
        "task/idle --set tasks=10M",
        "fs/read-seq --set file_size=9GiB --set cache=direct",
        "scenario/chess --set unit=1s",
        "net/echo --set rate=sweep --set objective=2ms",
        "task/await --metric p99",
    ]
    .map(|args| {
        let host = create_host(create_topology(2, 1, 1, None));
        (args, plan_on_host(host, args).unwrap_err())
    });
    insta::assert_snapshot!(format_messages(errors));
}

#[test]
fn marks_runtime_unsupported_above_its_task_limit() {
    let plan = plan_on_host(create_host(create_topology(2, 1, 1, None)), "task/idle").unwrap();
    assert_eq!(find_unsupported_reason(&plan, 0), None);
    assert_eq!(
        find_unsupported_reason(&plan, 1),
        Some("it needs 10000 tasks at once, and it holds 5000")
    );
}

#[test]
fn round_trips_plan_through_json() {
    let plan = plan_run("--suite full --margin 7.5 --trial-time 1500us --fail-on worse --cpus 0-2");
    let json = serde_json::to_string(&plan).unwrap();
    assert_eq!(serde_json::from_str::<RunPlan>(&json).unwrap(), plan);
}

#[test]
fn rerun_command_reproduces_options_and_case() {
    for options in [
        "--quick",
        "--budget 10m --seed 9 --margin 7.5 --trial-time 1500us --rounds 24 --cpus 1-3 --fail-on worse",
    ] {
        let original_plan = plan_run(&format!(
            "net/echo --set size=4KiB --set objective=p90<=5ms --runtime two,one,two {options}"
        ));
        let rerun_plan = plan_run(
            original_plan.cases[0]
                .command
                .strip_prefix("runoff run ")
                .unwrap(),
        );
        assert_eq!(rerun_plan.cases, original_plan.cases);
        assert_eq!(rerun_plan.options, original_plan.options);
    }
    assert_eq!(
        plan_run("task/chain --runtime one").cases[0].command,
        "runoff run task/chain --workers 1 --runtime one --budget 5m"
    );
}

#[test]
fn disables_pacing_for_gate() {
    let args = "task/spawn --runtime one,two --budget 5m";
    assert!(plan_run(args).enforces_time_span);
    assert!(!plan_run(&format!("{args} --fail-on worse")).enforces_time_span);
}
