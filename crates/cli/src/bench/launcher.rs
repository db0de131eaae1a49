//! Finds the command that starts this bench target again. Cargo's options select the package, the
//! features and the profile, so a command without them could start another build.

use std::fs;
use std::os::unix::process::parent_id;
use std::path::Path;

use crate::follow_up::Launcher;

/// The parent's `cargo bench` command without the benchmark `filter`. `None` if the parent is another
/// program, or its command line cannot be read.
pub fn find_cargo_launcher(filter: Option<&str>) -> Option<Launcher> {
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", parent_id())).ok()?;
    parse_cargo_command(command_line.split_terminator('\0'), filter).map(Launcher)
}

fn parse_cargo_command<'a>(
    mut words: impl Iterator<Item = &'a str>,
    filter: Option<&str>,
) -> Option<Vec<String>> {
    let is_cargo = Path::new(words.next()?).ends_with("cargo");
    let mut arguments: Vec<_> = words.by_ref().take_while(|&word| word != "--").collect();
    if !is_cargo || !arguments.contains(&"bench") {
        return None;
    }
    if let Some(filter) = filter
        && !words.any(|word| word == filter)
    {
        arguments.remove(arguments.iter().rposition(|&word| word == filter)?);
    }
    let words = ["cargo"].into_iter().chain(arguments).chain(["--"]);
    Some(words.map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::parse_cargo_command;

    #[test]
    fn keeps_cargo_options_and_removes_filter() {
        for (line, filter, expected) in [
            ("/bin/cargo bench", None, Some("cargo bench --")),
            (
                "cargo bench task/ -F tls -- --quick",
                Some("task/"),
                Some("cargo bench -F tls --"),
            ),
            (
                "cargo bench --bench own -- own",
                Some("own"),
                Some("cargo bench --bench own --"),
            ),
            ("cargo criterion", None, None),
            ("sh bench", None, None),
        ] {
            let words = parse_cargo_command(line.split(' '), filter);
            assert_eq!(words.map(|words| words.join(" ")).as_deref(), expected);
        }
    }
}
