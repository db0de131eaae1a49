//! A job with a selectable fault, which occurs only on smol.

use runoff::{About, Case, Job, Kind, Param, Proof, Result, Root, Workers, job};

const FAULTS: &[&str] = &[
    "abort",
    "panic",
    "hang",
    "checksum",
    "count",
    "return",
    "stdout",
    "environment",
];

pub struct FaultyJob {
    fault: String,
}

impl Job for FaultyJob {
    const ABOUT: About = About {
        name: "test/faulty",
        measures: "",
        leaves_out: "",
        operation: "step",
        workers: Workers::Any,
        params: &[
            Param::new("fault", Kind::Choice(FAULTS), "abort", ""),
            // These two names are also keys of a suite.
            Param::new("bodies", Kind::Count("1", "9"), "1", ""),
            Param::new("challenge", Kind::Count("1", "9"), "1", ""),
        ],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            fault: case.params.word("fault").into(),
        })
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 7).per_root(case)
    }
}

job!({
    impl Work for FaultyJob {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let fault = if R::FACTS.name == "smol" {
                &self.fault
            } else {
                ""
            };
            while let Some(batch) = root.next_batch().await {
                match fault {
                    "abort" => std::process::abort(),
                    "panic" => panic!("cannot open /home/someone/secret/data.bin at 10.0.0.7:80"),
                    "hang" => std::future::pending().await,
                    "checksum" => root.prove(0, 1),
                    "count" => root.prove(1, 0),
                    "return" => break,
                    "stdout" if batch == 0 => println!("{{\"ok\": not a response"),
                    "environment" => assert!(std::env::var_os("SMOL_THREADS").is_none()),
                    _ => {}
                }
                root.prove(1, 7);
            }
            Ok(())
        }
    }
});
