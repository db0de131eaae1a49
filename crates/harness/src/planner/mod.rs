//! Converts a request and a suite to a plan, which determines the whole run, and checks whether a
//! stored plan can be resumed or extended.

mod builder;
pub(crate) mod case;
mod comparisons;
mod extension;
mod judged_metrics;
mod remarks;
pub(crate) mod requirements;
pub(crate) mod rerun;
mod resume;
mod validity_checks;

pub(crate) use builder::AA_TEST_NAME;
pub use builder::{Planner, create_plan};
pub use case::find_load_fraction;
pub use extension::{ExtensionAction, check_extensible, list_unstored_arguments, plan_extension};
pub use remarks::describe_core_shortage;
pub use rerun::format_command_line;
pub use resume::{check_request, check_resources};
