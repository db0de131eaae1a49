//! Tests of parsing and formatting parameter values.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_workload::{Kind, Param, Value};

const COUNT: Kind = Kind::Count("0", "1000000M");
const BYTES: Kind = Kind::Bytes("0B", "1024GiB");
const TIME: Kind = Kind::Time("0s", "1h");

fn parse_value(kind: Kind, text: &str) -> Option<Value> {
    Param::new("x", kind, "", "").parse(text).ok()
}

#[test]
fn parses_common_notations() {
    for (kind, text, number) in [
        (COUNT, "10_000", 10_000),
        (COUNT, " 10 000 ", 10_000),
        (COUNT, "20k", 20_000),
        (COUNT, "1.1M", 1_100_000),
        (BYTES, "128", 128),
        (BYTES, "4KiB", 4096),
        (BYTES, "4 kib", 4096),
        (BYTES, "1MB", 1_000_000),
        (TIME, "250us", 250_000),
        (TIME, "250 µs", 250_000),
        (TIME, "1.5s", 1_500_000_000),
    ] {
        assert_eq!(
            parse_value(kind, text),
            Some(Value::Number(number)),
            "{text}"
        );
    }
    assert_eq!(
        parse_value(Kind::FLAG, "True"),
        Some(Value::Word("yes".into()))
    );
}

#[test]
fn normalizes_choice_to_declared_spelling() {
    let cases: [(&[&str], _, _); 11] = [
        (&["on", "off"], "on", Some("on")),
        (&["on", "off"], "No", Some("off")),
        (&["True", "False"], "yes", Some("True")),
        (&["no", "yes"], "OFF", Some("no")),
        (&["G1", "ZGC"], "ZGC", Some("ZGC")),
        (&["G1", "ZGC"], "g1", Some("G1")),
        (&["m", "M"], "M", Some("M")),
        (&["yes", "on"], "ON", Some("on")),
        (&["Ärger"], "ärger", Some("Ärger")),
        (&["on", "auto"], "off", None),
        (&["G1", "ZGC"], "yes", None),
    ];
    for (words, text, word) in cases {
        let expected = word.map(|word| Value::Word(word.into()));
        assert_eq!(
            parse_value(Kind::Choice(words), text),
            expected,
            "{text} of {words:?}"
        );
    }
}

#[test]
fn rejects_ambiguous_and_invalid_values() {
    for text in [
        "1,000",
        "1.000",
        "-1",
        "",
        "k",
        "1.5",
        "nank",
        "infM",
        "99999999999999999999",
    ] {
        assert_eq!(parse_value(COUNT, text), None, "{text}");
    }
    for text in ["4k", "4.096", "-1B", "2TiB"] {
        assert_eq!(parse_value(BYTES, text), None, "{text}");
    }
    assert_eq!(parse_value(TIME, "100"), None);
    let error = Param::new("tasks", Kind::Count("1", "5"), "1", "")
        .parse("6")
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "`6` is not valid for `tasks`; expected a whole number from 1 to 5"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn parses_formatted_values(number in 0..1000_u64, scale in prop::sample::select(vec![1, 1000, 1024, 1 << 20, 1_000_000_000])) {
        let value = Value::Number(number * scale);
        for kind in [COUNT, BYTES, TIME] {
            prop_assert_eq!(parse_value(kind, &kind.show(&value)), Some(value.clone()));
        }
    }

    #[test]
    fn accepts_only_values_within_limits(text in "[0-9.e_ kMiBsuµ+-]{0,24}") {
        for kind in [Kind::Count("2", "9k"), Kind::Bytes("2B", "9000B"), Kind::Time("2ns", "9us")] {
            prop_assert!(matches!(parse_value(kind, &text), None | Some(Value::Number(2..=9000))));
        }
    }
}
