//! Control group limits, read from simulated hierarchies, and the limits on the size of a run.

use std::fs;

use itertools::Itertools;
use runoff_harness::machine::ControlGroups;
use runoff_harness::{ProcessRunner, planner};
use runoff_workload::{Method, Protocol, Traffic};

use crate::support::{call_with_server_request, format_messages};

struct CgroupState {
    free_memory_bytes: Option<u64>,
    throttle_count: u64,
}

/// Creates a cgroup hierarchy from the paths and contents in `files`, and reads the state of `group`.
fn read_cgroup_state(group: &str, files: &[(&str, &str)]) -> CgroupState {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let groups = ControlGroups::from_paths(root.path(), &[group.into()]);
    CgroupState {
        free_memory_bytes: groups.read_free_memory(),
        throttle_count: groups.count_throttles(),
    }
}

#[test]
fn applies_lowest_limit_among_cgroup_ancestors() {
    let job_files = [
        ("slice/job/memory.max", "1000\n"),
        ("slice/job/memory.stat", "anon_thp 7\nanon 100\nfile 800\n"),
        ("slice/job/cpu.stat", "nr_periods 9\nnr_throttled 2\n"),
        ("slice/memory.max", "max\n"),
        ("slice/other/memory.max", "1\n"),
    ];
    let job_state = read_cgroup_state("slice/job", &job_files);
    assert_eq!(job_state.free_memory_bytes, Some(900));
    assert_eq!(job_state.throttle_count, 2);
    let parent_state = read_cgroup_state("slice", &job_files);
    assert_eq!(parent_state.free_memory_bytes, None);
    assert_eq!(parent_state.throttle_count, 0);

    let parent_files = [
        ("slice/memory.high", "600\n"),
        ("slice/memory.stat", "anon 250\n"),
    ];
    let nested_state = read_cgroup_state("slice/job", &[&job_files[..], &parent_files].concat());
    assert_eq!(nested_state.free_memory_bytes, Some(350));
    // In a container, the path refers to a cgroup of the host, which is mounted as the root.
    let container_state = read_cgroup_state("docker/abc", &[("memory.max", "500\n")]);
    assert_eq!(container_state.free_memory_bytes, Some(500));
    let v1_files = [
        ("memory/slurm/memory.limit_in_bytes", "700\n"),
        ("memory/slurm/memory.stat", "rss 1\ntotal_rss 200\n"),
    ];
    let v1_state = read_cgroup_state("memory/slurm/step", &v1_files);
    assert_eq!(v1_state.free_memory_bytes, Some(500));
}

#[test]
fn counts_only_participants_towards_subject_limit() {
    let count_subjects = |server_count: usize, args: &str| {
        let mut servers = (0..server_count).map(|index| format!("--server s{index}=./server"));
        call_with_server_request(
            &format!("{} {args}", servers.join(" ")),
            planner::create_plan,
        )
        .map(|plan| plan.subjects.len())
    };
    assert_eq!(count_subjects(32, "").unwrap(), 32);
    assert_eq!(count_subjects(40, "--runtime s1,s39").unwrap(), 2);
    // The five runtimes take part in task/chain.
    assert_eq!(count_subjects(27, "web/custom task/chain").unwrap(), 32);
    let errors = [(33, ""), (28, "web/custom task/chain")].map(|(server_count, args)| {
        let error = count_subjects(server_count, args).unwrap_err();
        (format!("{server_count} servers, filters `{args}`"), error)
    });
    insta::assert_snapshot!(format_messages(errors));
}

#[test]
fn shares_one_request_body_buffer_among_cases() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("body"), "{}").unwrap();
    let cases = [("@body", 200), ("@./body", 202), ("{}", 204)].map(|(body, count)| {
        let counts = [count, count + 1];
        format!("[[case]]\njob = 'web/custom'\nbody = '{body}'\nconnections = {counts:?}\n")
    });
    let suite_path = directory.path().join("suite.toml");
    fs::write(&suite_path, cases.concat()).unwrap();
    let args = format!("--server a=./server --suite {}", suite_path.display());
    let addresses = call_with_server_request(&args, |request, resources| {
        let plan = planner::create_plan(request, resources)?;
        let mut runner = ProcessRunner::new(resources, &plan.options);
        let mut addresses = Vec::new();
        for case in &plan.cases {
            let instance = runner.get_job_instance(case)?;
            let Method::Served(Traffic {
                protocol: Protocol::Web(call),
                ..
            }) = &instance.plan.method
            else {
                panic!("{} has no HTTP request", case.name)
            };
            assert_eq!(call.body.bytes, b"{}");
            addresses.extend([
                call.body.bytes.as_ptr(),
                instance.case.params.bytes("body").as_ptr(),
            ]);
        }
        Ok(addresses)
    })
    .unwrap();
    assert_eq!(addresses.len(), 12);
    assert!(addresses.iter().all_equal(), "{addresses:?}");
}
