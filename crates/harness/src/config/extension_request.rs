//! The command-line arguments of an extension. The doc comments on its fields are the text of `--help`.

use runoff_results::{HumanDuration, parse_time};

use super::{RunRequest, Selection};
use crate::ExternalArgs;

/// The arguments that select the comparisons to extend, and those whose values a run does not store.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ExtensionRequest {
    /// Cases to extend: any part of a job's name, or a full case name [default: all]
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,

    /// Subjects of the run whose comparisons with the baseline get more rounds [default: all]
    #[arg(long, alias = "runtimes", value_name = "A,B,…", value_delimiter = ',')]
    pub runtime: Vec<String>,

    /// The maximum duration of the extension. With 2m or more, a short run becomes citable [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub budget: Option<HumanDuration>,

    /// The run's suite, if it defines servers or private values
    #[arg(long, value_name = "FILE")]
    pub suite: Option<String>,

    /// Each --set of the run, if it has servers or private values
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// The paths, commands and host names that the run was started with.
    #[command(flatten)]
    pub external_args: ExternalArgs,
}

impl ExtensionRequest {
    /// The arguments that must equal those of the run.
    pub fn to_run_request(&self) -> RunRequest {
        RunRequest {
            selection: Selection {
                suite: self.suite.clone(),
                set: self.set.clone(),
                ..Selection::default()
            },
            external_args: self.external_args.clone(),
            ..RunRequest::default()
        }
    }

    /// Whether an option that can have a private value was passed.
    pub(crate) fn may_have_private_values(&self) -> bool {
        let ExternalArgs {
            server, program, ..
        } = &self.external_args;
        !(self.set.is_empty() && server.is_empty() && program.is_empty())
    }
}
