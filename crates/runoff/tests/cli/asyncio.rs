//! The asyncio subject, which needs Python.

pub use external_tools::list_tests;

mod external_tools {
    use libtest_mimic::Trial;

    use crate::fixtures::{ONE_ROUND, create_sandbox, run_one_round};
    use crate::jobs::format_tiny_suite;
    use crate::support::{assert_verified, collect_tests, count_cpus};

    const IMPLEMENTED_JOB_PREFIXES: [&str; 5] = [
        "scenario/",
        "task/spawn",
        "task/idle",
        "net/echo",
        "cpu/fork-join",
    ];

    pub fn list_tests() -> Vec<Trial> {
        collect_tests![
            runs_implemented_jobs_and_no_others,
            applies_parameter_or_reports_unsupported
        ]
    }

    fn runs_implemented_jobs_and_no_others() {
        let sandbox = create_sandbox();
        sandbox.write_file("tiny.toml", format_tiny_suite(&[1]));
        let output = sandbox.run_runoff(&format!(
            "run --suite tiny.toml --runtime asyncio --budget 1h {ONE_ROUND}"
        ));
        let output = output.expect_exit_code(0);
        for cell in output.read_cells() {
            let is_implemented = IMPLEMENTED_JOB_PREFIXES
                .iter()
                .any(|prefix| cell["job"].starts_with(prefix));
            assert_eq!(!cell["value"].is_empty(), is_implemented, "{cell:?}");
        }
        let subjects = output.read_run().plan.subjects;
        let names: Vec<_> = subjects.iter().map(|subject| &subject.name).collect();
        assert_eq!(
            names,
            ["asyncio", "asyncio:cpu=threads", "asyncio:cpu=processes"]
        );
        assert!(subjects[0].crates[0].text.starts_with("3."));
    }

    fn applies_parameter_or_reports_unsupported() {
        let case = format!(
            "cpu/fork-join --set queens=6 --set roots=1 --workers {}",
            count_cpus().min(2)
        );
        assert_verified(&run_one_round(&format!("{case} --runtime asyncio:cpu=loop")).read_cells());
        let cases = "task/spawn --set tasks=5 --set size=0 --set size=1KiB --workers 1";
        let cells = run_one_round(&format!("{cases} --runtime asyncio")).read_cells();
        assert_verified(&cells[..1]);
        assert_eq!(cells[1]["status"], "unsupported");
    }
}
