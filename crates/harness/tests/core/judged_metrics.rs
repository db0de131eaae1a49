//! The planner's decisions for servers and pools: durations, objectives, warnings and spare CPUs.

use runoff_results::{PlannedCase, metric};

use crate::support::{create_default_host, create_host, create_topology, plan_on_host, plan_run};

fn plan_first_case(args: &str) -> PlannedCase {
    plan_run(args).cases.remove(0)
}

fn get_parameter_value<'a>(case: &'a PlannedCase, name: &str) -> &'a str {
    let mut parameters = case.parameters.iter();
    &parameters
        .find(|parameter| parameter.name == name)
        .unwrap()
        .value
}

#[test]
fn judges_p50_and_p99_at_fixed_rate_with_sufficient_duration() {
    for (assignments, expected_duration) in [
        ("rate=20k", "100ms"),
        ("rate=100", "2s"),
        ("rate=1000 --set objective=p99.9<=5ms", "2s"),
    ] {
        let case = plan_first_case(&format!("net/echo --set {assignments}"));
        assert_eq!(get_parameter_value(&case, "duration"), expected_duration);
        assert!(
            case.secondary_metrics
                .starts_with(&[metric::P50, metric::P99])
        );
        assert!(case.warnings.is_empty() && !case.closed_loop && !case.name.contains("duration"));
    }
    let closed_loop_case = plan_first_case("net/echo");
    assert!(closed_loop_case.secondary_metrics.is_empty() && closed_loop_case.closed_loop);
    let large_case = plan_first_case("net/echo --set connections=1000");
    assert_eq!(get_parameter_value(&large_case, "duration"), "1s");
    let short_case = plan_first_case("net/echo --set rate=1000 --set duration=20ms --quick");
    assert!(short_case.warnings[0].contains("too short for p99, which needs 1000 requests"));
}

#[test]
fn judges_objective_at_fixed_rate_and_otherwise_searches_capacity() {
    let search_case = plan_first_case("mixed/service --set objective=5ms");
    assert_eq!(search_case.primary_metric, metric::CAPACITY);
    assert_eq!(search_case.slo, None);
    assert_eq!(search_case.name, "mixed/service objective=5ms workers=1");
    // 5000 is also the job's default rate, which the rerun command must still include.
    let fixed_rate_case = plan_first_case("mixed/service --set objective=5ms --set rate=5000");
    let objective = fixed_rate_case.slo.unwrap();
    assert_eq!(fixed_rate_case.rate, Some(5000.0));
    assert_eq!(
        (objective.metric, objective.max_latency_ns),
        (metric::P99, 5e6)
    );
    assert!(
        fixed_rate_case
            .command
            .contains("--set rate=5000 --set objective=5ms")
    );
}

#[test]
fn assigns_spare_cores_to_pool_only_if_job_measures_pool() {
    let offload_args = "mixed/starvation --set neighbour=offloads";
    for (args, expected_cpus) in [
        ("fs/read-random", Some(vec![1, 2])),
        ("task/blocking --workers 4", Some(vec![])),
        (offload_args, Some(vec![1, 2])),
        ("mixed/starvation", None),
    ] {
        let case = plan_first_case(args);
        assert_eq!(case.cpus.pool, expected_cpus);
        assert_eq!(case.unsupported_reasons.get("one"), None);
    }
    let single_core_host = create_host(create_topology(1, 2, 1, None));
    let plan = plan_on_host(single_core_host, offload_args).unwrap();
    assert!(
        plan.cases[0].unsupported_reasons["one"]
            .reason
            .contains("blocking pool")
    );
}

#[test]
fn warns_about_irq_time_accounting_in_server_cases() {
    let mut host = create_default_host();
    host.has_irq_time_accounting = true;
    let cases = plan_on_host(host, "task/await net/echo").unwrap().cases;
    assert!(cases[0].warnings.is_empty());
    assert!(cases[1].warnings[0].contains("IRQ_TIME_ACCOUNTING"));
}
