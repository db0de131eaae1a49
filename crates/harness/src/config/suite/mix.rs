//! Parses the tables of a weighted mix, such as `[[case.request]]`.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runoff_workload::{Kind, MAX_MIX_SIZE, Param, Role, Value};

use super::{SuiteParser, TomlValue, list_elements};
use crate::config::grid::ParameterGrid;
use crate::config::name_lookup::create_unknown_name_error;
use crate::redaction::private_values::MixMember;
use crate::resources::is_valid_name;

const WEIGHT: Param = Param::new("weight", Kind::Count("1", "1M"), "1", "");
const MAX_NAME_LENGTH: usize = 40;

/// The parameter `key` of the job of `grid` with the keys of its tables, if it is a mix.
pub fn find_mix_param(
    grid: &ParameterGrid,
    key: &str,
) -> Option<(&'static Param, &'static [&'static str])> {
    grid.job
        .about
        .params
        .iter()
        .find_map(|param| match param.role {
            Role::Mix(member_keys) if param.name == key => Some((param, member_keys)),
            _ => None,
        })
}

impl SuiteParser<'_> {
    pub(super) fn parse_mix(
        &self,
        grid: &ParameterGrid,
        member_keys: &[&str],
        value: &TomlValue<'_>,
    ) -> Result<Vec<MixMember>> {
        let tables = list_elements(value);
        ensure!(
            (1..=MAX_MIX_SIZE).contains(&tables.len()),
            "a mix has 1 to {MAX_MIX_SIZE} tables, and this one has {}; merge similar ones with a placeholder",
            tables.len()
        );
        let mut members: Vec<MixMember> = Vec::new();
        for (table, ordinal) in tables.iter().zip(1..) {
            let member = self
                .parse_member(grid, member_keys, table, ordinal)
                .and_then(|member| {
                    ensure!(
                        members.iter().all(|other| other.name != member.name),
                        "two tables of the mix are called `{}`; rename one",
                        member.name
                    );
                    Ok(member)
                });
            members.push(self.add_location(table.span(), member)?);
        }
        Ok(members)
    }

    fn parse_member(
        &self,
        grid: &ParameterGrid,
        member_keys: &[&str],
        table: &TomlValue<'_>,
        ordinal: usize,
    ) -> Result<MixMember> {
        let table =
            (table.get_ref().as_table()).context("expected a table with a name and a weight")?;
        let mut member_grid = ParameterGrid::new(&grid.job);
        let mut name = format!("request-{ordinal}");
        let mut weight = 1;
        for (key, value) in table {
            let mut apply_key = || {
                match &**key.get_ref() {
                    "name" => {
                        name = self.read_scalar(value)?.split_whitespace().join(" ");
                        ensure!(
                            is_valid_name(&name, " ._-") && name.len() <= MAX_NAME_LENGTH,
                            "this name has 1 to {MAX_NAME_LENGTH} letters, digits, spaces, '.', '_' and '-'; choose another"
                        );
                    }
                    "weight" => {
                        if let Value::Number(number) =
                            WEIGHT.parse(self.read_scalar(value)?.trim_end_matches('%'))?
                        {
                            weight = number;
                        }
                    }
                    key if member_keys.contains(&key) => {
                        self.apply_case_key(&mut member_grid, key, value)?
                    }
                    key => {
                        let valid_keys = ["name", "weight"].iter().chain(member_keys).copied();
                        return Err(create_unknown_name_error("key", key, valid_keys));
                    }
                }
                Ok(())
            };
            self.add_location(key.span(), apply_key())?;
        }
        member_grid.into_mix_member(name, weight)
    }
}
