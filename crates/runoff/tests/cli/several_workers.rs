//! Servers on several workers, and a load generator on several CPUs, in real processes.

use libtest_mimic::Trial;

use crate::fixtures::http_server::{LIGHT_LOAD, SERVER_COMMAND, create_server_sandbox};
use crate::fixtures::run_one_round;
use crate::processes::list_allowed_cpus;
use crate::support::{assert_contains, assert_verified, collect_tests, count_cpus, has_io_uring};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        serves_with_every_balance if has_two_cpus,
        mock_backend_serves_from_every_generator_thread if has_two_cpus,

        passes_worker_count_to_external_server,
        serves_through_alternative_bridges if has_io_uring,
        rejects_tokio_io_uring_files_in_ordinary_build,
    ]
}

fn has_two_cpus() -> bool {
    count_cpus() >= 2
}

fn serves_with_every_balance() {
    let output = run_one_round(
        "net/echo net/udp --workers 2 --runtime tokio,tokio-local --set connections=8 --set duration=20ms \
         --set balance=even --set balance=skewed --set balance=reuseport",
    );
    assert_verified(&output.read_cells());
    for expected in ["dealt evenly", "three times as many", "by SO_REUSEPORT"] {
        assert_contains(&output.read_output_file("index.html"), expected);
    }
}

fn mock_backend_serves_from_every_generator_thread() {
    let cpus = list_allowed_cpus();
    // With one connection, the second thread has only its part of the backend to serve.
    let output = run_one_round(&format!(
        "web/gateway mixed/service --runtime smol --generator-cpus {},{} --set connections=1 --set connections=5 \
         --set calls=16 --set fan_out=yes --set rate=0 --set duration=20ms",
        cpus[0], cpus[1]
    ));
    assert_verified(&output.read_cells());
    assert!(
        output
            .read_run()
            .plan
            .cases
            .iter()
            .all(|case| case.cpus.generator == cpus[..2])
    );
}

fn passes_worker_count_to_external_server() {
    let worker_count = count_cpus().min(2);
    let sandbox = create_server_sandbox();
    let light_load = LIGHT_LOAD.replace("connections=1", "connections=2");
    let args = format!(
        "run --quick --rounds 1 --workers {worker_count} {light_load} --server 'a=echo {{workers}} >count; exec {SERVER_COMMAND}'"
    );
    let output = sandbox.run_runoff(&args).expect_exit_code(0);
    assert_eq!(sandbox.read_file("count"), format!("{worker_count}\n"));
    assert_eq!(output.read_metric("a", "processes"), 1.0);
}

fn serves_through_alternative_bridges() {
    let output = run_one_round(
        "web/gateway --runtime compio:bridge=poll,monoio:bridge=buffered --set tls=no --set tls=yes \
         --set protocol=h1 --set protocol=h2 --set size=300KiB --set depth=1 --set connections=2 --set rate=0 --set duration=20ms",
    );
    assert_verified(&output.read_cells());
    let notes = output.read_run().plan.cases[0].notes.join(" ");
    assert_contains(&notes, "Bridge of compio:bridge=poll: smol-hyper");
    assert_contains(&notes, "through 8 KiB buffers");
}

fn rejects_tokio_io_uring_files_in_ordinary_build() {
    let cells = run_one_round(
        "fs/read-seq --set file_size=1MiB --runtime tokio:busy_io_events=8,tokio:files=io_uring",
    )
    .read_cells();
    assert_verified(&cells[..1]);
    assert_eq!(cells[1]["status"], "unsupported");
    assert_contains(&cells[1]["reason"], "--cfg tokio_unstable");
}
