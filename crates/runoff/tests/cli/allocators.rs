//! Allocators and tuning candidates as subjects, and the sensitivity check that uses them.

use itertools::Itertools;
use libtest_mimic::Trial;
use serde_json::json;

use crate::fixtures::{
    ONE_ROUND, create_sandbox, create_scripted_sandbox, run_fake_runoff, run_one_round, run_runoff,
};
use crate::support::{assert_contains, assert_omits, assert_verified, collect_tests};

const IDLE_CASE: &str = "task/idle --set tasks=2000";
const MAX_SUBJECTS_PER_RUN: usize = 32;

/// A bump allocator that wastes about 4 KiB for each allocation.
const WASTEFUL_ALLOCATOR_SOURCE: &str = "
    static _Alignas(128) char heap[1 << 28];
    static unsigned long used_bytes;
    void *malloc(unsigned long size) { return heap + 128 + __sync_fetch_and_add(&used_bytes, (size + 4095) & ~127UL); }
    void *calloc(unsigned long count, unsigned long size) { return malloc(count * size); }
    int posix_memalign(void **result, unsigned long align, unsigned long size) { *result = malloc(size); return 0; }
    void *realloc(void *old, unsigned long size) { void *new = malloc(size); return old ? __builtin_memmove(new, old, size) : new; }
    void free(void *old) {}";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        summary_names_allocator_of_memory_verdict,
        reports_allocator_dependence_in_every_output,
        detects_allocator_dependence_in_real_trials,
        accepts_library_only_if_it_replaces_malloc,
        runs_every_tuning_candidate,
    ]
}

fn summary_names_allocator_of_memory_verdict() {
    let output = run_fake_runoff(&format!(
        "run {IDLE_CASE} --runtime tokio,tokio:allocator=system,smol {ONE_ROUND}"
    ));
    let output = output.expect_exit_code(0);
    assert_contains(&output.stdout, "glibc");
    assert_contains(&output.stdout, "--challenge");
}

/// smol is better only with the default allocator, since the script does not name its other variants.
fn reports_allocator_dependence_in_every_output() {
    let sandbox = create_scripted_sandbox(json!({"smol": {"primary": 500}}));
    let output = sandbox.run_runoff(&format!(
        "run {IDLE_CASE} --runtime tokio,smol,tokio --challenge --quick --out out"
    ));
    let output = output.expect_exit_code(0);
    assert_eq!(
        output.read_column("depends_on"),
        ["", "allocator", "nothing"]
    );
    assert_contains(
        &output.read_output_file("index.html"),
        "depends on allocator",
    );
    let citation = sandbox
        .run_runoff("cite out task/idle")
        .expect_exit_code(0)
        .stdout;
    for expected in [
        "better: depends on allocator",
        "tie: holds",
        "mimalloc",
        "--challenge",
    ] {
        assert_contains(&citation, expected);
    }
}

/// The primary metric of `task/idle` is memory, which does not depend on the machine's load.
fn detects_allocator_dependence_in_real_trials() {
    let output = run_runoff(&format!(
        "run {IDLE_CASE} --runtime tokio,smol --challenge --quick --budget 1h --out out"
    ));
    let output = output.expect_exit_code(0);
    assert_eq!(
        output.read_column("depends_on"),
        ["", "allocator"],
        "{}",
        output.stdout
    );
}

fn accepts_library_only_if_it_replaces_malloc() {
    let sandbox = create_sandbox();
    for (name, source) in [
        ("wasteful", WASTEFUL_ALLOCATOR_SOURCE),
        ("unrelated", "int unrelated;"),
    ] {
        sandbox.write_file("library.c", source);
        sandbox
            .run_shell(&format!("cc -shared -fPIC -w library.c -o {name}.so"))
            .expect_exit_code(0);
    }
    let directory = sandbox.directory().display().to_string();
    let runtimes = format!(
        "--runtime 'smol,smol:allocator={directory}/wasteful.so,smol:allocator={directory}/unrelated.so'"
    );
    let output = sandbox
        .run_runoff(&format!("run {IDLE_CASE} {runtimes} {ONE_ROUND}"))
        .expect_exit_code(0);
    let [default, wasteful, unrelated] = &output.read_cells()[..] else {
        panic!("{}", output.stdout)
    };
    let [default_bytes, wasteful_bytes] =
        [default, wasteful].map(|cell| cell["value"].parse::<f64>().unwrap());
    assert!(wasteful_bytes > 5.0 * default_bytes);
    assert!(wasteful["runtime"].starts_with("smol:allocator=wasteful.so~"));
    assert_eq!(unrelated["status"], "unsupported");
    assert_contains(&unrelated["reason"], "malloc");
    assert_omits(&output.read_output_file("run.jsonl"), &directory);

    sandbox.truncate_run_file(2);
    assert_contains(
        &sandbox.expect_rejection("run --resume --out out"),
        "--runtime",
    );
    let resumed = sandbox.run_runoff(&format!("run --resume --out out {runtimes}"));
    assert!(!resumed.expect_exit_code(0).read_run().partial);
}

/// Each `RUNTIME:SETTING=VALUE` that `runoff list` shows after the word "tries".
fn list_tuning_candidates() -> Vec<String> {
    let listing = run_runoff("list").expect_exit_code(0).stdout;
    let (_, runtime_sections) = listing.split_once("\nRuntimes").unwrap();
    let mut candidates = Vec::new();
    for section in runtime_sections.split("\n\n") {
        let mut tokens = section.split_whitespace();
        let runtime = tokens.next().unwrap_or_default();
        let settings = tokens.skip_while(|&token| token != "tries").skip(1);
        for setting in settings.take_while_inclusive(|token| token.ends_with(',')) {
            candidates.push(format!(
                "{runtime}:{}",
                setting.trim_end_matches([',', '.'])
            ));
        }
    }
    candidates
}

fn runs_every_tuning_candidate() {
    let mut subjects = list_tuning_candidates();
    assert!(subjects.len() > 15, "{subjects:?}");
    subjects.push("compio:driver=polling".into());
    let case = "net/echo --set duration=10ms --set connections=2 --workers 1";
    for chunk in subjects.chunks(MAX_SUBJECTS_PER_RUN) {
        assert_verified(
            &run_one_round(&format!("{case} --runtime {}", chunk.join(","))).read_cells(),
        );
    }
}
