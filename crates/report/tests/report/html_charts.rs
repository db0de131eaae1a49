//! The charts of the HTML report.

use runoff_results::{MetricName, metric};

use crate::support::{
    SPAWN_CASE, SUITE_FILES, SyntheticRun, extract_chart_labels, find_all_between, find_between,
    render_files,
};

#[test]
fn labels_censored_values() {
    assert!(extract_chart_labels(&SUITE_FILES.html).contains(&"at least 120 k/s".into()));
}

#[test]
fn assigns_runtime_color_independently_of_other_subjects() {
    let find_smol_color = |names: &[&str]| {
        let html = render_files(&SyntheticRun::new(names).summarize()).html;
        let index = names.iter().position(|name| *name == "smol").unwrap();
        find_between(&html, &format!(".subject-{index}{{"), "}").to_owned()
    };
    assert_eq!(
        find_smol_color(&["smol"]),
        find_smol_color(&["mine", "tokio", "smol"])
    );
}

fn render_single_case(name: &str, primary_metric: MetricName) -> String {
    render_files(
        &SyntheticRun::new(&["a"])
            .add_case(name, primary_metric, &[9.0])
            .summarize(),
    )
    .html
}

#[test]
fn draws_one_dot_per_round() {
    let html = render_single_case(SPAWN_CASE, metric::TIME_PER_OP);
    assert_eq!(find_between(&html, " d=\"", "\"").matches("h0").count(), 24);
}

#[test]
fn omits_throughput_chart_at_fixed_rate() {
    let title = "throughput, higher is better";
    assert!(render_single_case(SPAWN_CASE, metric::TIME_PER_OP).contains(title));
    assert!(!render_single_case("net/echo rate=100 workers=1", metric::CPU_PER_OP).contains(title));
}

#[test]
fn shares_time_scale_between_modes() {
    let mut run = SyntheticRun::new(&["a"]);
    run.add_chess_scenario("sequential", 6, 2);
    run.add_chess_scenario("concurrent", 6, 2);
    run.run.timelines[1].tracks[0].name = "a board with a long name".into();
    let html = render_files(&run.summarize()).html;
    let section = find_between(&html, "<section id=\"timelines\">", "</section>");
    let panels: Vec<_> = find_all_between(section, "<figure>", "</figure>").collect();
    let find_tick_x = |panel: &str| {
        let label = find_all_between(panel, "<text x=\"", "</text>")
            .find(|label| label.ends_with(">200 ms"));
        label.unwrap().split('"').next().unwrap().to_string()
    };
    assert_eq!(find_tick_x(panels[0]), find_tick_x(panels[1]));
}
