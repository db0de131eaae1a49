//! `runoff list`: prints the descriptions of the jobs and the runtimes. The manual's page of jobs is
//! generated from this output.

use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;
use runoff_harness::Registry;
use runoff_workload::{About, Facts, Param, Workers};

use crate::output::{print_result, wrap_paragraph};

const PARAMETER_TABLE_HEADER: &str =
    "\n| Parameter | Default | Meaning | Values |\n| --- | --- | --- | --- |\n";

#[derive(clap::Args)]
pub struct ListArgs {
    /// List only these jobs, by name or part of a name
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,

    /// Print the jobs as Markdown, in the format of the manual
    #[arg(long)]
    markdown: bool,
}

pub fn list_registry(args: &ListArgs, registry: &Registry) -> Result<ExitCode> {
    let matches = args
        .filters
        .iter()
        .map(|filter| registry.select_jobs(filter));
    let mut jobs: Vec<_> = matches.flatten_ok().try_collect()?;
    if args.filters.is_empty() {
        jobs.extend(&registry.jobs);
    }
    let format_job = if args.markdown {
        format_job_as_markdown
    } else {
        format_job_as_text
    };
    let mut sections = jobs.iter().map(|job| format_job(&job.about)).collect_vec();
    if args.filters.is_empty() && !args.markdown {
        sections.push("Runtimes, for --runtime NAME or NAME:SETTING=VALUE\n".into());
        let common_settings =
            "Each also takes :tuned, and :allocator=system, mimalloc or a shared library's path.";
        sections.push(wrap_paragraph(common_settings, "  ", "  "));
        sections.extend(registry.runtimes.iter().map(format_runtime));
        let programs = registry.programs.iter().map(|(name, _)| name).join(", ");
        if !programs.is_empty() {
            sections.push(format!("  Only when named, and for some jobs: {programs}"));
        }
    }
    print_result(&sections.join("\n"))
}

fn format_parameters(params: &[Param]) -> String {
    let format_parameter = |param: &Param| {
        let text = format!(
            "{}={}: {} ({})",
            param.name, param.default, param.about, param.kind
        );
        wrap_paragraph(&text, "    ", "        ")
    };
    params.iter().map(format_parameter).collect()
}

/// What a job excludes, its unit of work and its default worker counts.
fn format_job_scope(about: &About) -> String {
    let workers = match about.workers {
        Workers::One => "1 worker only",
        Workers::Any => "1 worker by default",
        Workers::Scaling => "1 worker and on all cores by default",
    };
    format!(
        "Leaves out: {} One operation is one {}. Runs on {workers}.",
        about.leaves_out, about.operation
    )
}

fn format_job_as_text(about: &About) -> String {
    let description = format!("{} {}", about.measures, format_job_scope(about));
    format!(
        "{}\n{}{}",
        about.name,
        wrap_paragraph(&description, "  ", "  "),
        format_parameters(about.params)
    )
}

fn format_job_as_markdown(about: &About) -> String {
    let mut text = format!(
        "## `{}`\n\n{}\n{}",
        about.name,
        wrap_paragraph(about.measures, "", ""),
        wrap_paragraph(&format_job_scope(about), "", "")
    );
    if !about.params.is_empty() {
        text += PARAMETER_TABLE_HEADER;
    }
    for param in about.params {
        let default = if param.default.is_empty() {
            "none"
        } else {
            param.default
        };
        text += &format!(
            "| `{}` | {default} | {} | {} |\n",
            param.name, param.about, param.kind
        );
    }
    text
}

fn format_runtime(facts: &Facts) -> String {
    let crates = facts
        .crates
        .iter()
        .map(|(name, version)| format!("{name} {version}"))
        .join(", ");
    let notes = facts
        .notes
        .iter()
        .map(|(label, text)| format!("{label}: {text}."));
    let mut description = notes
        .chain(facts.caveats.iter().map(|&caveat| caveat.into()))
        .join(" ");
    let candidates = facts
        .candidates
        .iter()
        .chain(facts.pool_candidates)
        .join(", ");
    if !candidates.is_empty() {
        description += &format!(" :tuned tries {candidates}.");
    }
    format!(
        "{} ({crates})\n{}{}",
        facts.name,
        wrap_paragraph(&description, "  ", "  "),
        format_parameters(facts.settings)
    )
}
