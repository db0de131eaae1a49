//! Parses suite files, which list the cases and defaults of a run. Values use the same parsers as the
//! command line, and every error has a line number.

mod mix;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use itertools::Itertools;
use runoff_results::{HumanDuration, parse_margin, parse_time};
use runoff_workload::{Role, Workers};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::grid::{ParameterGrid, WorkerCount};
use super::name_lookup::{create_unknown_name_error, find_by_name};
use super::subjects::resolve_subjects;
use crate::Resources;
use crate::external_server::command::ServerDefinition;
use crate::machine::Topology;
use crate::planner::AA_TEST_NAME;
use crate::resources::{ServerMap, add_server};
use mix::find_mix_param;

/// The valid top-level keys, in addition to the jobs' limit parameters.
const TOP_LEVEL_KEYS: &str = "title runtimes contestants workers margin budget bodies server case";
const SERVER_KEYS: [&str; 3] = ["name", "command", "env"];

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NAME_LENGTH: usize = 80;

/// A list of cases, with defaults for the run.
#[derive(Debug, Default)]
pub struct Suite {
    pub title: String,
    pub runtimes: Vec<String>,
    pub margin: Option<f64>,
    pub budget: Option<HumanDuration>,
    pub grids: Vec<ParameterGrid>,
    /// Whether native bodies run only if `--runtime` names them.
    pub excludes_native_bodies: bool,
    /// A built-in suite runs on any machine: a case that exceeds the machine's resources is marked
    /// unsupported instead of being rejected.
    pub is_built_in: bool,
    /// Whether the jobs that the suite does not list also run, with their defaults.
    pub includes_all_jobs: bool,
}

fn find_built_in_suite(name: &str) -> Option<&'static str> {
    match name {
        "default" => Some(include_str!("../../suites/default.toml")),
        "full" => Some(include_str!("../../suites/full.toml")),
        _ => None,
    }
}

/// Parses the built-in suite or the file called `name`. If `is_quick`, each case's `quick` table applies.
pub fn load_suite(
    name: &str,
    is_quick: bool,
    resources: &Resources,
    topology: &Topology,
) -> Result<Suite> {
    let text = &read_suite_text(name)?;
    let parser = SuiteParser {
        name,
        text,
        newline_offsets: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        is_quick,
        resources,
        topology,
    };
    parser.parse_suite()
}

/// Returns the text of the built-in suite or the file called `name`.
pub fn read_suite_text(name: &str) -> Result<String> {
    if let Some(text) = find_built_in_suite(name) {
        return Ok(text.into());
    }
    let mut bytes = Vec::new();
    File::open(name)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| {
            format!("cannot read the suite `{name}`; pass default, full or a TOML file")
        })?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{name} is over 1 MiB, too large for a suite"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed,
        "{name} is not Unicode text; save it as UTF-8"
    );
    Ok(text.into_owned())
}

/// An error that begins with its file name and line number.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct LocatedError(String);

struct SuiteParser<'a> {
    name: &'a str,
    text: &'a str,
    newline_offsets: Vec<usize>,
    is_quick: bool,
    resources: &'a Resources<'a>,
    topology: &'a Topology,
}

type TomlValue<'a> = Spanned<DeValue<'a>>;

impl SuiteParser<'_> {
    fn parse_suite(&self) -> Result<Suite> {
        let table = DeTable::parse(self.text).map_err(|error| self.convert_syntax_error(&error))?;
        let file_stem = Path::new(self.name).file_stem().unwrap_or_default();
        let mut suite = Suite {
            title: file_stem.display().to_string(),
            is_built_in: find_built_in_suite(self.name).is_some(),
            includes_all_jobs: self.name == "full",
            ..Suite::default()
        };
        let mut top_level_entries = Vec::new();
        for (key, value) in table.get_ref() {
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("case", DeValue::Array(cases)) => {
                    // A build may omit some of the built-in jobs.
                    suite.grids = (cases.iter())
                        .filter(|case| !suite.is_built_in || self.is_job_registered(case))
                        .map(|case| self.parse_case(case))
                        .try_collect()?;
                }
                ("server", _) => self.register_servers(value)?,
                ("case", _) => suite.grids = vec![self.parse_case(value)?],
                _ => top_level_entries.push((key, value)),
            }
        }
        // Some top-level keys apply to the cases, so they are processed last.
        for (key, value) in top_level_entries {
            let result = self.apply_top_level_key(&mut suite, key.get_ref(), value);
            self.add_location(key.span(), result)?;
        }
        ensure!(
            !suite.grids.is_empty(),
            "{} has no cases; add a [[case]] with a job",
            self.name
        );
        Ok(suite)
    }

    fn convert_syntax_error(&self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.find_line_number(&span) - 1);
        let hint = match line.is_some_and(|line| line.contains('\u{a0}')) {
            true => "the line has a no-break space; replace it with an ASCII space",
            false => "put any value with a unit in straight quotes",
        };
        let location = self.format_location(span);
        anyhow!(
            "{location}{}: this is not valid TOML; {hint}",
            error.message()
        )
    }

    fn list_top_level_keys(&self) -> impl Iterator<Item = &'static str> {
        let limit_names = (self.resources.registry.jobs.iter())
            .flat_map(|job| job.about.params)
            .filter(|param| matches!(param.role, Role::Limit { .. }))
            .map(|param| param.name);
        TOP_LEVEL_KEYS.split(' ').chain(limit_names).unique()
    }

    fn is_top_level_key(&self, key: &str) -> bool {
        self.list_top_level_keys().any(|name| name == key)
    }

    fn apply_top_level_key(
        &self,
        suite: &mut Suite,
        key: &str,
        value: &TomlValue<'_>,
    ) -> Result<()> {
        match key {
            "title" => suite.title = self.read_scalar(value)?,
            "margin" => {
                suite.margin = Some(parse_margin(&self.read_scalar(value)?).map_err(Error::msg)?);
            }
            "budget" => {
                suite.budget = Some(parse_time(&self.read_scalar(value)?).map_err(Error::msg)?);
            }
            "bodies" => suite.excludes_native_bodies = self.is_shared_only(value)?,
            "runtimes" | "contestants" => {
                suite.runtimes = self.read_list(value)?;
                resolve_subjects(&suite.runtimes, self.resources)?;
            }
            _ if self.is_top_level_key(key) => self.apply_default(&mut suite.grids, key, value)?,
            _ => {
                return Err(create_unknown_name_error(
                    "key",
                    key,
                    self.list_top_level_keys(),
                ));
            }
        }
        Ok(())
    }

    /// Applies a top-level `workers` or limit to each of `grids` that inherits it.
    fn apply_default(
        &self,
        grids: &mut [ParameterGrid],
        key: &str,
        value: &TomlValue<'_>,
    ) -> Result<()> {
        let mut inheriting_grids = (grids.iter_mut())
            .filter(|grid| can_inherit_default(grid, key))
            .peekable();
        ensure!(
            inheriting_grids.peek().is_some() || key == "workers",
            "no case uses the {key}; add a server case without a fixed load"
        );
        inheriting_grids.try_for_each(|grid| self.apply_case_key(grid, key, value))
    }

    /// The working directory of the suite's servers, and the base of its relative paths.
    fn get_base_directory(&self) -> &Path {
        Path::new(self.name).parent().unwrap_or(Path::new(""))
    }

    /// Adds each `[[server]]` to the resources, unless they already have servers from `--server`.
    fn register_servers(&self, value: &TomlValue<'_>) -> Result<()> {
        let mut servers = ServerMap::new();
        for table in list_elements(value) {
            let result = (self.parse_server(table))
                .and_then(|(name, server)| add_server(&mut servers, &name, server));
            self.add_location(table.span(), result.context("this server is not valid"))?;
        }
        let mut registered_servers = self.resources.servers.borrow_mut();
        if registered_servers.is_empty() {
            *registered_servers = servers;
        }
        Ok(())
    }

    fn parse_server(&self, value: &TomlValue<'_>) -> Result<(String, ServerDefinition)> {
        let hint =
            "write [[server]], with name = \"old\" and command = \"./gateway --port {port}\"";
        let table = value.get_ref().as_table().context(hint)?;
        let name = self.read_scalar(table.get("name").context(hint)?)?;
        let command = self.read_scalar(table.get("command").context(hint)?)?;
        for key in table.keys() {
            let key = &**key.get_ref();
            ensure!(
                SERVER_KEYS.contains(&key),
                create_unknown_name_error("key", key, SERVER_KEYS)
            );
        }
        let mut environment = Vec::new();
        if let Some(variables) = table.get("env") {
            let variables = variables.get_ref().as_table();
            for (variable, value) in variables.context("write env = { NAME = \"value\" }")? {
                environment.push((variable.get_ref().to_string(), self.read_scalar(value)?));
            }
        }
        let server = ServerDefinition::new(&command, environment, self.get_base_directory())?;
        Ok((name, server))
    }

    fn is_job_registered(&self, case: &TomlValue<'_>) -> bool {
        let job_name = (case.get_ref().get("job")).and_then(|value| value.get_ref().as_str());
        job_name.is_some_and(|name| self.resources.registry.find_job(name).is_ok())
    }

    fn parse_case(&self, case: &TomlValue<'_>) -> Result<ParameterGrid> {
        let table_and_job = (case.get_ref().as_table())
            .and_then(|table| Some((table, table.get("job")?)))
            .context("a case needs a line such as job = \"task/spawn\"");
        let (table, job_value) = self.add_location(case.span(), table_and_job)?;
        let job =
            (self.read_scalar(job_value)).and_then(|name| self.resources.registry.find_job(&name));
        let mut grid = ParameterGrid::new(self.add_location(job_value.span(), job)?);
        grid.location = self.format_location(job_value.span());
        self.apply_case_table(&mut grid, table)?;
        // The `quick` table is validated in every run, so that its errors also appear without `--quick`.
        let mut quick_grid = grid.clone();
        if let Some(value) = table.get("quick") {
            let quick_table = (value.get_ref().as_table())
                .context("`quick` must be a table, such as quick = { tasks = 100 }");
            self.apply_case_table(
                &mut quick_grid,
                self.add_location(value.span(), quick_table)?,
            )?;
        }
        Ok(if self.is_quick { quick_grid } else { grid })
    }

    fn apply_case_table(&self, grid: &mut ParameterGrid, table: &DeTable<'_>) -> Result<()> {
        for (key, value) in table {
            self.add_location(key.span(), self.apply_case_key(grid, key.get_ref(), value))?;
        }
        Ok(())
    }

    fn apply_case_key(
        &self,
        grid: &mut ParameterGrid,
        key: &str,
        value: &TomlValue<'_>,
    ) -> Result<()> {
        let job_name = grid.job.about.name;
        let param_names = grid.job.about.params.iter().map(|param| param.name);
        match key {
            "job" | "quick" => {}
            "workers" => {
                grid.workers = WorkerCount::parse_list(&self.read_list(value)?, self.topology)?;
                let is_supported = grid.job.about.workers != Workers::One
                    || !grid.list_worker_counts(self.topology).is_empty();
                ensure!(is_supported, "{job_name} runs on 1 worker only");
            }
            _ if let Some((param, member_keys)) = find_mix_param(grid, key) => {
                grid.set_mix(param, &self.parse_mix(grid, member_keys, value)?);
            }
            // A parameter of a user-defined job takes precedence over the keys below.
            _ if param_names.clone().any(|name| name == key) => grid.set_parameter(
                key,
                &self.read_list(value)?,
                &self.resources.private_values,
                self.get_base_directory(),
            )?,
            "name" => {
                let name = self.read_scalar(value)?.split_whitespace().join(" ");
                ensure!(
                    (1..=MAX_NAME_LENGTH).contains(&name.chars().count())
                        && !name.contains(char::is_control)
                        && name != AA_TEST_NAME,
                    "a case's name has 1 to {MAX_NAME_LENGTH} printable characters, and is not `{AA_TEST_NAME}`; choose another"
                );
                grid.name = Some(name);
            }
            "bodies" => grid.excludes_native_bodies = Some(self.is_shared_only(value)?),
            "challenge" => {
                grid.checks_sensitivity = value
                    .get_ref()
                    .as_bool()
                    .context("write challenge = true")?;
            }
            _ if self.is_top_level_key(key) => bail!("`{key}` belongs above the first [[case]]"),
            _ => {
                return Err(create_unknown_name_error(
                    &format!("parameter of {job_name}"),
                    key,
                    param_names.chain(["name", "workers", "quick", "challenge", "bodies"]),
                ));
            }
        }
        Ok(())
    }

    /// Whether the value of a `bodies` key is `shared`, as opposed to `all`.
    fn is_shared_only(&self, value: &TomlValue<'_>) -> Result<bool> {
        let text = self.read_scalar(value)?;
        Ok(*find_by_name("choice", &text, &["all", "shared"], |name| name)? == "shared")
    }

    /// Returns the text of each element of an array, or of a single scalar.
    fn read_list(&self, value: &TomlValue<'_>) -> Result<Vec<String>> {
        let elements = list_elements(value);
        ensure!(
            !elements.is_empty(),
            "the list is empty; add a value or remove the line"
        );
        elements
            .iter()
            .map(|element| self.read_scalar(element))
            .collect()
    }

    /// Returns the text of a scalar, so that files and the command line can share their parsers.
    fn read_scalar(&self, value: &TomlValue<'_>) -> Result<String> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => {
                bail!("expected a single value, not a list or a table")
            }
            _ => Ok(self.text[value.span()].into()),
        }
    }

    fn find_line_number(&self, span: &Range<usize>) -> usize {
        self.newline_offsets
            .partition_point(|&offset| offset < span.start)
            + 1
    }

    fn format_location(&self, span: Range<usize>) -> String {
        format!("{}:{}: ", self.name, self.find_line_number(&span))
    }

    /// Prefixes the error in `result` with the file name and the line number of `span`, unless it has a location.
    fn add_location<T>(&self, span: Range<usize>, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error.is::<LocatedError>() {
            true => error,
            false => LocatedError(format!("{}{error:#}", self.format_location(span))).into(),
        })
    }
}

/// Returns the elements of an array. Any other value is its own single element.
fn list_elements<'a, 'text>(value: &'a TomlValue<'text>) -> &'a [TomlValue<'text>] {
    match value.get_ref().as_array() {
        Some(elements) => elements,
        None => std::slice::from_ref(value),
    }
}

/// Whether the top-level `key` applies to `grid`. A limit applies only if the job has that parameter,
/// and the grid sets neither the limit, a load nor a deadline.
fn can_inherit_default(grid: &ParameterGrid, key: &str) -> bool {
    let about = &grid.job.about;
    if key == "workers" {
        return grid.workers.is_empty() && about.workers != Workers::One;
    }
    let is_overridden = (about.params.iter())
        .filter(|param| {
            param.name == key || matches!(param.role, Role::Load { .. } | Role::Deadline)
        })
        .any(|param| grid.values.contains_key(param.name));
    about.params.iter().any(|param| param.name == key) && !is_overridden
}
