//! CPU placement on the machines that users have, from two threads of one core to two sockets.

use itertools::Itertools;
use runoff_harness::machine::{Cpu, Topology};
use runoff_results::{CoreKind, CpuSharing, PlannedCase, RunPlan};

use crate::support::{create_host, create_topology, plan_on_host};

/// 6 cores with two threads each, followed by 8 slower ones. Two of the fast cores are favoured.
fn create_hybrid_topology() -> Topology {
    let create_cpu = |id: usize| Cpu {
        id,
        core: if id < 12 { id / 2 } else { id },
        speed: match id {
            0..4 => 5100,
            4..12 => 4900,
            _ => 3900,
        },
        ..Cpu::default()
    };
    Topology::new((0..20).map(create_cpu).collect(), None)
}

fn create_cpuset(ids: &[usize]) -> Topology {
    Topology::new(
        ids.iter()
            .map(|&id| Cpu {
                id,
                core: id,
                ..Cpu::default()
            })
            .collect(),
        None,
    )
}

fn plan_on(topology: Topology, args: &str) -> RunPlan {
    plan_on_host(create_host(topology), args).unwrap()
}

fn plan_case(topology: Topology, args: &str) -> PlannedCase {
    plan_on(topology, args).cases.remove(0)
}

fn get_parameter<'a>(case: &'a PlannedCase, name: &str) -> &'a str {
    &case
        .parameters
        .iter()
        .find(|parameter| parameter.name == name)
        .unwrap()
        .value
}

#[test]
fn places_server_of_default_suite_on_every_topology() {
    // The workers and the generator of the largest server, and what they share.
    let rows = [
        (
            create_topology(1, 2, 1, None),
            vec![0],
            vec![1],
            Some(CpuSharing::Core),
        ),
        (
            create_topology(2, 2, 1, None),
            vec![0, 2],
            vec![1, 3],
            Some(CpuSharing::Core),
        ),
        (
            create_topology(8, 2, 1, None),
            vec![0, 2, 4, 6],
            vec![8, 10, 12, 14],
            None,
        ),
        (
            create_hybrid_topology(),
            vec![0, 2, 4],
            vec![6, 8, 10],
            None,
        ),
        (
            create_topology(64, 1, 2, None),
            (0..16).step_by(2).collect(),
            (16..48).step_by(2).collect(),
            None,
        ),
        (
            create_cpuset(&[1, 4, 5, 9, 17]),
            vec![1, 4],
            vec![5, 9, 17],
            None,
        ),
        (create_topology(64, 1, 1, Some(2)), vec![0], vec![1], None),
    ];
    for (topology, workers, generator, sharing) in rows {
        let cpu_limit = topology.quota.unwrap_or(usize::MAX);
        let plan = plan_on(topology, "--suite default");
        let servers = plan.cases.iter().filter(|case| case.is_server_case());
        let cpus = &servers.max_by_key(|case| case.worker_count).unwrap().cpus;
        assert_eq!(
            (&cpus.workers, &cpus.generator, cpus.generator_sharing),
            (&workers, &generator, sharing)
        );
        for case in &plan.cases {
            assert!(
                case.can_run("one"),
                "{}: {:?}",
                case.name,
                case.unsupported_reasons
            );
            assert!(case.cpus.iter_cpus().all_unique(), "{}", case.name);
            assert!(case.cpus.iter_cpus().count() <= cpu_limit, "{}", case.name);
        }
    }
}

#[test]
fn has_even_and_skewed_server_on_several_workers_only_where_cores_allow() {
    let list_names = |core_count, args| {
        let plan = plan_on(create_topology(core_count, 1, 1, None), args);
        let cases = plan
            .cases
            .into_iter()
            .filter(|case| case.job == "web/hello");
        cases
            .filter(|case| get_parameter(case, "connections") != "32")
            .map(|case| case.name)
            .collect_vec()
    };
    assert_eq!(
        list_names(8, "--suite default"),
        [
            "web/hello tls=yes duration=40ms workers=4",
            "web/hello tls=yes rate=20% duration=40ms workers=4",
            "web/hello tls=yes balance=skewed rate=20% duration=40ms workers=4",
        ]
    );
    assert_eq!(list_names(3, "--suite default"), [""; 0]);
    assert_eq!(list_names(8, "--workers 1"), [""; 0]);
    assert_eq!(list_names(2, "--generator-cpus 0,1").len(), 3);
    let error = plan_on_host(
        create_host(create_topology(2, 1, 1, None)),
        "net/echo --workers several",
    )
    .unwrap_err();
    assert!(error.to_string().contains("--generator-cpus"), "{error}");
}

#[test]
fn scales_default_connections_and_rate_with_workers() {
    let plan_service = |args| {
        plan_case(
            create_topology(192, 1, 2, None),
            &format!("mixed/service --workers 96 {args}"),
        )
    };
    let list_values =
        |case| ["connections", "rate"].map(|name| get_parameter(&case, name).to_owned());
    assert_eq!(list_values(plan_service("")), ["6144", "480000"]);
    assert_eq!(
        list_values(plan_service("--set connections=100 --set rate=1k")),
        ["100", "1000"]
    );
    let closed_loop = plan_case(create_topology(16, 1, 1, None), "net/http --workers 8");
    assert_eq!(
        (&*closed_loop.name, get_parameter(&closed_loop, "duration")),
        ("net/http workers=8", "80ms")
    );
}

#[test]
fn gives_server_with_blocking_pool_spare_core() {
    for (core_count, worker_count, generator, pool) in [
        (8, 1, vec![1, 2], vec![3, 4]),
        (8, 4, vec![4, 5, 6], vec![7]),
        (3, 1, vec![1], vec![2]),
        (2, 1, vec![1], vec![]),
    ] {
        let topology = create_topology(core_count, 1, 1, None);
        let cpus = plan_case(topology, &format!("mixed/log --workers {worker_count}")).cpus;
        assert_eq!((cpus.generator, cpus.pool), (generator, Some(pool)));
    }
}

#[test]
fn keeps_workers_off_requested_generator_cpus_if_possible() {
    let place = |args| {
        let cpus = plan_case(create_topology(4, 1, 1, None), args).cpus;
        (cpus.workers, cpus.generator, cpus.generator_sharing)
    };
    assert_eq!(
        place("net/echo --generator-cpus 0-2"),
        (vec![3], vec![0, 1, 2], None)
    );
    assert_eq!(
        place("net/echo --cpus 0 --generator-cpus 3"),
        (vec![0], vec![3], None)
    );
    assert_eq!(
        place("net/echo --workers 4 --generator-cpus 0"),
        (vec![1, 2, 3, 0], vec![0], Some(CpuSharing::Cpu))
    );
    assert_eq!(
        place("task/chain --generator-cpus 0"),
        (vec![0], vec![], None)
    );
    let error = plan_on_host(
        create_host(create_cpuset(&[0, 1])),
        "net/echo --generator-cpus 1-2",
    )
    .unwrap_err();
    assert!(
        format!("{error:#}").starts_with("--generator-cpus is not valid: `1-2` is outside"),
        "{error:#}"
    );
}

#[test]
fn uses_one_kind_of_core_and_records_it() {
    for (args, workers, kind) in [
        ("", (0..12).step_by(2).collect_vec(), CoreKind::Performance),
        ("--cpus 10-15", vec![10], CoreKind::Performance),
        ("--cpus 12-14", vec![12, 13, 14], CoreKind::Efficiency),
    ] {
        let mut host = create_host(create_hybrid_topology());
        host.governors.insert(workers[0], "powersave".into());
        let plan = plan_on_host(host, &format!("cpu/matmul --workers all {args}")).unwrap();
        assert_eq!(plan.cases[0].cpus.workers, workers);
        assert_eq!(
            (plan.machine.core_kind, plan.machine.core_count),
            (Some(kind), workers.len())
        );
        assert_eq!(plan.machine.governor.as_deref(), Some("powersave"));
    }
    let server = plan_case(create_hybrid_topology(), "net/echo --workers all");
    assert_eq!(server.cpus.generator, (12..20).collect_vec());
    assert_eq!(
        plan_on(create_cpuset(&[0, 1]), "task/chain")
            .machine
            .core_kind,
        None
    );
}

#[test]
fn runs_one_worker_on_isolated_cpus_if_they_are_named() {
    let isolated_cpus = [2, 3].map(|id| Cpu {
        id,
        core: id,
        is_isolated: true,
        ..Cpu::default()
    });
    let topology = create_cpuset(&[0, 1]).with_selectable_cpus(isolated_cpus.into());
    assert_eq!(
        plan_case(topology.clone(), "cpu/matmul --workers all")
            .cpus
            .workers,
        [0, 1]
    );
    let cases = plan_on(topology, "cpu/matmul --cpus 2-3").cases;
    assert_eq!(
        (&cases[0].cpus.workers[..], cases[0].can_run("one")),
        (&[2][..], true)
    );
    assert!(
        cases[1].unsupported_reasons["one"]
            .reason
            .contains("isolated")
    );
}

#[test]
fn ranks_no_file_job_in_memory() {
    for args in ["fs/read-random", "fs/write-random", "mixed/log"] {
        let mut host = create_host(create_topology(4, 1, 1, None));
        host.machine.file_system = Some("tmpfs".into());
        let plan = plan_on_host(host, args).unwrap();
        assert!(
            plan.cases[0].unsupported_reasons["one"]
                .reason
                .contains("--scratch"),
            "{args}"
        );
    }
}
