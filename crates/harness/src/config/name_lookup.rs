//! Looks up names that the user typed. The error for an unknown name has the same format
//! everywhere: the most similar valid name, then all valid names.

use anyhow::{Error, Result, anyhow};
use itertools::Itertools;

/// The minimum normalized Damerau-Levenshtein similarity for a "did you mean" suggestion.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.5;

/// Finds the item called `name`, ignoring letter case but preferring an exact match. `kind` describes
/// the items in the error message.
pub fn find_by_name<'a, T>(
    kind: &str,
    name: &str,
    items: &'a [T],
    get_name: impl Fn(&T) -> &str,
) -> Result<&'a T> {
    let mut matches =
        (items.iter()).filter(|item| get_name(item).eq_ignore_ascii_case(name.trim()));
    let exact_match = matches.clone().find(|item| get_name(item) == name.trim());
    (exact_match.or(matches.next()))
        .ok_or_else(|| create_unknown_name_error(kind, name, items.iter().map(&get_name)))
}

/// Creates the error for a `name` that is not in `valid_names`.
pub fn create_unknown_name_error<'a>(
    kind: &str,
    name: &str,
    valid_names: impl IntoIterator<Item = &'a str>,
) -> Error {
    let valid_names = valid_names.into_iter().unique().collect_vec();
    if valid_names.is_empty() {
        return anyhow!("unknown {kind} `{name}`; there are none to choose from");
    }
    let compute_similarity =
        |candidate: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), candidate);
    let suggestion = (valid_names.iter())
        .max_by(|left, right| compute_similarity(left).total_cmp(&compute_similarity(right)))
        .filter(|candidate| compute_similarity(candidate) >= MIN_SUGGESTION_SIMILARITY);
    let hint = match suggestion {
        Some(suggestion) => format!("; did you mean `{suggestion}`?"),
        None => ".".into(),
    };
    anyhow!(
        "unknown {kind} `{name}`{hint} Choose from: {}",
        valid_names.join(", ")
    )
}
