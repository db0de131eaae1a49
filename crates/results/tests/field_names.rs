//! The JSON field names of the run file. Stored runs and other builds depend on them, so they must
//! not follow the names of Rust identifiers.

use std::collections::BTreeSet;

use runoff_results::{Run, RunPlan, RunRecord};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Deserializes `stored` as a `T`, and serializes it again.
fn reserialize_json<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    let parsed: T = serde_json::from_value(stored.clone()).unwrap();
    serde_json::to_value(parsed).unwrap()
}

/// The path of every object field in `value`, without array indexes.
fn list_field_paths(value: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    match value {
        Value::Array(items) => paths.extend(items.iter().flat_map(list_field_paths)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let nested_paths = list_field_paths(field).into_iter();
                paths.extend(nested_paths.map(|path| format!("{name}.{path}")));
                paths.insert(name.clone());
            }
        }
        _ => {}
    }
    paths
}

fn make_build_json() -> Value {
    json!({
        "version": "1.0.0", "commit": "abc", "binary_hash": "00ff", "compiler": "rustc",
        "optimised": true,
        "compiled": {
            "opt_level": "3", "lto": true, "codegen_units": "1", "target_cpu": "native",
            "own_allocator": true,
        },
    })
}

fn make_machine_json() -> Value {
    json!({
        "cpu": "EPYC", "cpus": 4, "cores": 2, "memory": 1024, "system": "linux", "kernel": "6.1",
        "quota": 1.5, "pinned": true, "file_system": "ext4",
        "platform": {
            "cpu_model": "family 25", "hypervisor": "KVM", "mitigations": ["retpoline"],
            "timer_slack": 50_000, "c_library": "glibc", "malloc_tunables": ["trim"],
            "fingerprint": "0f",
        },
    })
}

/// One subject for each kind of source.
fn make_subjects_json() -> Value {
    let sources = [
        json!("own"),
        json!({"build": "old"}),
        json!({"program": "0a"}),
        json!({"server": "0b"}),
    ];
    let subjects = sources.map(|source| {
        json!({
            "name": "tokio", "runtime": "tokio", "settings": {"pin": "no"}, "source": source,
            "extra_work": 0.1, "stalls": true, "stretch": 10,
            "crates": [{"label": "tokio", "text": "1.0"}],
            "facts": [{"label": "Driver", "text": "epoll"}],
            "caveats": ["caveat"], "build": make_build_json(),
        })
    });
    json!(subjects)
}

fn make_case_json(category: &str) -> Value {
    let parameters = ["load", "mode"].map(|role| {
        json!({"name": "rate", "value": "10", "default": true, "about": "about", "role": role})
    });
    let checks = [
        ("overloaded", "cell"),
        ("generator_limited", "latency"),
        ("not_steady", "cell"),
        ("other", "cell"),
    ]
    .map(|(state, scope)| {
        json!({
            "metric": "achieved", "at_least": 0.5, "at_most": 1.5, "state": state,
            "reason": "{}", "only_if": ["p50", 2.5], "needs_certainty": true, "scope": scope,
        })
    });
    let censoring_rules = [
        ("at_least", "generator-limited"),
        ("at_most", "starved"),
        ("at_least", "slowed by counting"),
    ]
    .map(|(direction, cause)| {
        json!({"metric": "p99", "side": direction, "when": "missed", "from": 0.5, "state": cause})
    });
    json!({
        "name": "web/hello workers=1", "job": "web/hello", "revision": 2, "category": category,
        "workers": 1, "parameters": parameters, "only_for": "tokio", "measures": "measures",
        "leaves_out": "leaves out", "operation": "request", "held": "connection",
        "primary": "p50", "also_judged": ["p99"], "objective": {"metric": "p99", "at_most": 1.5},
        "closed_loop": true, "cautions": ["caution"], "remarks": ["remark"],
        "contestants": ["tokio"], "of_servers": true,
        "obstacles": {
            "compio": {"reason": "reason", "kind": "inherent"},
            "monoio": {"reason": "reason", "kind": "missing_job"},
            "smol": {"reason": "reason", "kind": "environment"},
        },
        "cpus": {"workers": [0], "generator": [1], "pool": [2]},
        "max_rounds": 96, "min_rounds": 12, "least_seconds": 0.5, "uses_trial_time": true,
        "swept": true, "rate": 10.5, "ideal": {"time_per_op": 1.5, "outcome": "outcome"},
        "guards": checks, "bounds": censoring_rules,
        "challenge": ["allocator", "tuning", "length"], "tuned": {"tokio": "pin=no"},
        "command": "runoff run web/hello",
    })
}

#[test]
fn preserves_every_field_of_format_3_plan() {
    let cases = [
        "http_server",
        "http_stack",
        "tail_latency",
        "cpu",
        "files",
        "storage_server",
        "tasks",
        "timers",
        "messaging",
        "sockets",
    ]
    .map(make_case_json);
    let metrics = [
        ("ns", "lower"),
        ("op/s", "higher"),
        ("B", "lower_tail"),
        ("count", "averaged"),
        ("share", "lower"),
    ]
    .map(|(unit, direction)| {
        json!({"name": "p50", "unit": unit, "label": "label", "direction": direction})
    });
    let plan = json!({
        "format": 3, "title": "title", "started": "2027-01-01T00:00:00Z",
        "options": {
            "quick": true, "budget": "2m", "margin": 2.5, "cpus": "0-3", "seed": 7,
            "trial_time": "10ms", "rounds": 24, "fail_on": "worse", "metric": ["p99"],
            "challenge": true, "oversubscribe": true, "slice_time": "2ms",
        },
        "fingerprint_salt": "01", "key_check": "02", "selection": {"filter": "03"},
        "hidden_values": {"web/custom path=path-1": "04"},
        "spread": true, "thorough": true, "exhaustive": true, "confirms": "05",
        "build": make_build_json(), "machine": make_machine_json(),
        "load_machine": make_machine_json(), "scratch_disk": "06", "metrics": metrics,
        "contestants": make_subjects_json(), "cases": cases,
        "self_race": {"case": make_case_json("tasks"), "contestants": make_subjects_json()},
    });
    assert_eq!(reserialize_json::<RunPlan>(&plan), plan);
}

#[test]
fn preserves_every_field_of_each_record_type() {
    let make_trial_json = |outcome| {
        json!({"trial": {
            "case": "case", "contestant": "tokio", "round": 1, "attempt": 2, "retry": 3,
            "at": 1.5, "took": 0.5, "outcome": outcome,
        }})
    };
    let records = [
        json!({"sweep": {"replaces": ["case"], "at": 1.5, "cases": [make_case_json("cpu")]}}),
        json!({"tuning": {"case": "case", "contestant": "tokio", "at": 1.5, "settings": "pin=no"}}),
        json!({"challenge": {
            "of": "case", "cause": "length", "confirms": true, "case": make_case_json("cpu"),
            "contestants": make_subjects_json(),
        }}),
        json!({"code": {"server": "nginx", "fingerprints": {"01": ["02"]}}}),
        json!({"counts": {
            "case": "case", "contestant": "tokio", "metrics": {"syscalls_per_op": 1.5},
            "calls": {"read": 0.5},
        }}),
        make_trial_json(json!({"ok": {
            "batches": 2, "ops": 3, "metrics": {"p50": 1.5}, "latencies": "AAAA",
            "spoilt": "steal time", "missed_because": "timeout",
        }})),
        make_trial_json(json!({"unsupported": "reason"})),
        make_trial_json(json!({"failed": "reason"})),
        json!({"timeline": {
            "case": "case", "contestant": "tokio", "truncated": true,
            "tracks": [{
                "name": "task",
                "spans": [[{"running": 1}, 0, 1], ["ready", 1, 2], ["waiting", 2, 3]],
            }],
        }}),
        json!({"design": {
            "case": "case", "at": 1.5, "slice_seconds": 0.5, "slice_count": 4,
            "warm_up_seconds": 0.25,
        }}),
        json!({"extension": {
            "at": 1.5, "budget": "2m", "cases": [], "subjects": [], "enforces_time_span": false,
        }}),
        json!({"extension": {
            "at": 1.5, "budget": "2m", "cases": ["case"], "subjects": ["tokio"],
            "enforces_time_span": true,
            "aa_test": {"case": make_case_json("tasks"), "contestants": make_subjects_json()},
        }}),
        json!({"end": {"trials": 3}}),
    ];
    for record in records {
        assert_eq!(reserialize_json::<RunRecord>(&record), record);
    }
}

#[test]
fn preserves_every_field_of_sequential_design() {
    for reason in [
        "single_sample",
        "requested",
        "backlog",
        "recurring_stall",
        "memory",
        "disk_space",
        "busy_while_waiting",
        "start_conflict",
    ] {
        let record = json!({"design": {
            "case": "case", "at": 1.5, "slice_seconds": 0.5, "slice_count": 4,
            "warm_up_seconds": 0.25, "sequential_reason": reason,
            "observation": {"age_seconds": 2.5, "load_seconds": 1.5},
            "stall": {"subject": "tokio", "period_seconds": 0.6, "duration_seconds": 0.1},
        }});
        assert_eq!(reserialize_json::<RunRecord>(&record), record);
    }
}

#[test]
fn preserves_field_names_of_stored_records() {
    let fixtures = [
        include_str!("data/format-1.jsonl"),
        include_str!("data/format-2.jsonl"),
    ];
    for line in fixtures.iter().flat_map(|text| text.lines().skip(1)) {
        let stored: Value = serde_json::from_str(line).unwrap();
        assert_fields_preserved(&stored, &reserialize_json::<RunRecord>(&stored));
    }
}

#[test]
fn preserves_field_names_of_format_2_plan() {
    let line = include_str!("data/format-2.jsonl").lines().next().unwrap();
    let plan = Run::from_bytes(line.as_bytes()).unwrap().plan;
    assert_fields_preserved(&serde_json::from_str(line).unwrap(), &json!(plan));
}

/// Asserts that `written` has each field of `stored`, except the two flags of format 2 that format 3
/// replaces with `kind` and `state`.
fn assert_fields_preserved(stored: &Value, written: &Value) {
    let mut missing_paths = &list_field_paths(stored) - &list_field_paths(written);
    missing_paths.retain(|path| !path.ends_with(".inherent") && !path.ends_with(".overload"));
    assert!(missing_paths.is_empty(), "missing: {missing_paths:?}");
}
