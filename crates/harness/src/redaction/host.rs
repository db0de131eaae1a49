//! Redacts user and host identifiers from text that is stored in a run's files. Error messages and the
//! output of other programs can contain anything, and a run directory is meant to be shared.

use std::sync::LazyLock;

use itertools::Itertools;
use nix::unistd::{Uid, User, gethostname};
use regex::Regex;

/// The maximum length of a redacted text, in characters.
const MAX_TEXT_LENGTH: usize = 600;

struct RedactionRule {
    pattern: Regex,
    replacement: &'static str,
}

impl RedactionRule {
    fn new(pattern: &str, replacement: &'static str) -> Self {
        let pattern = Regex::new(pattern).expect("the pattern is a valid regular expression");
        Self {
            pattern,
            replacement,
        }
    }
}

static RULES: LazyLock<Vec<RedactionRule>> = LazyLock::new(|| {
    let host_name = gethostname().ok().and_then(|name| name.into_string().ok());
    let user = User::from_uid(Uid::effective()).ok().flatten();
    // "root" identifies no person, and occurs in runoff's own messages.
    let user_name = user.map(|user| user.name).filter(|name| name != "root");
    create_rules(host_name.into_iter().chain(user_name))
});

/// Creates the rules for paths, IP addresses and each of `names`.
fn create_rules(names: impl Iterator<Item = String>) -> Vec<RedactionRule> {
    let mut rules = vec![
        RedactionRule::new(r#"(["'`])/[^"'`]*/"#, "$1"),
        RedactionRule::new(
            r#"(^|[\s"'`(\[=:,])/+(?:[^\s"'`/]+(?: [^\s"'`/]+)?/+)*([^\s/])"#,
            "$1$2",
        ),
        RedactionRule::new(r"\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b", "<address>"),
        RedactionRule::new(
            r"(?i)\[[0-9a-f:]*:[0-9a-f:%]+\](:\d+)?|\b([0-9a-f]{1,4}:{1,2}){3,7}[0-9a-f]{1,4}\b",
            "<address>",
        ),
    ];
    for name in names.filter(|name| !name.is_empty()) {
        rules.push(RedactionRule::new(
            &format!(r"\b{}\b", regex::escape(&name)),
            "<name>",
        ));
    }
    rules
}

fn apply_rules(rules: &[RedactionRule], text: &str) -> String {
    let mut line = text
        .split_whitespace()
        .join(" ")
        .replace(char::is_control, "");
    for rule in rules {
        line = rule.pattern.replace_all(&line, rule.replacement).into();
    }
    line.chars().take(MAX_TEXT_LENGTH).collect()
}

/// Returns `text` as one line of limited length, without host names, user names or IP addresses, and with
/// only the last component of each path.
pub fn redact_host_identifiers(text: &str) -> String {
    apply_rules(&RULES, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_paths_addresses_and_names() {
        let rules = create_rules(["buildbox".to_owned(), "ada".to_owned()].into_iter());
        for (text, expected) in [
            ("at /home/ada/src/job.rs:3:9", "at job.rs:3:9"),
            (
                "open \"/srv/my old data/x.bin\" failed",
                "open \"x.bin\" failed",
            ),
            ("open /srv/My Files/x.bin failed", "open x.bin failed"),
            ("in /home/ada and /tmp", "in <name> and tmp"),
            (
                "peer 10.1.2.3:80 or [fe80::1]:80",
                "peer <address> or <address>",
            ),
            ("2001:db8:0:1::7 is down", "<address> is down"),
            ("ada on buildbox,\nadapter", "<name> on <name>, adapter"),
            (
                "task/spawn at 5 op/s in std::io",
                "task/spawn at 5 op/s in std::io",
            ),
        ] {
            assert_eq!(apply_rules(&rules, text), expected);
        }
    }
}
