//! The state of each task of one trial over time, on a scale that several trials can share. It shows
//! why a scenario took as long as it did, which no single value can.

use itertools::Itertools;
use maud::Html;
use plotters::style::RGBColor;
use runoff_results::{MetricUnit, Timeline, TimelineSpan, TimelineState, TimelineTrack};

use super::axis::Axis;
use super::canvas::{
    Canvas, ChartLayout, LINE_HEIGHT_PX, LegendEntry, Stroke, StrokeStyle, TEXT_COLOR,
    estimate_label_width,
};

/// Renders each of `timelines` on the same time scale. Stroke width distinguishes the states.
pub(crate) fn render_timelines(timelines: &[&Timeline], color: RGBColor) -> Vec<Html> {
    let spans = timelines
        .iter()
        .flat_map(|timeline| &timeline.tracks)
        .flat_map(|track| &track.spans);
    let end_ns = spans.map(|span| span.end_ns).max().unwrap_or(0);
    let label_width_px = estimate_label_width(
        timelines
            .iter()
            .flat_map(|timeline| format_track_labels(timeline)),
    );
    timelines
        .iter()
        .map(|timeline| render_timeline(timeline, end_ns, label_width_px, color))
        .collect()
}

/// The name of each task, with its threads if the timeline has several.
fn format_track_labels(timeline: &Timeline) -> impl Iterator<Item = String> {
    let is_multithreaded = !timeline.tracks.iter().flat_map(iter_threads).all_equal();
    timeline.tracks.iter().map(move |track| {
        match iter_threads(track).sorted().dedup().collect_vec()[..] {
            [thread] if is_multithreaded => format!("{} (thread {thread})", track.name),
            ref threads @ [_, _, ..] => format!("{} ({} threads)", track.name, threads.len()),
            _ => track.name.clone(),
        }
    })
}

fn render_timeline(timeline: &Timeline, end_ns: u64, label_width_px: u32, color: RGBColor) -> Html {
    let build_style = |color, width_px, opacity| StrokeStyle {
        color,
        width_px,
        opacity,
        has_round_cap: false,
    };
    let running_style = build_style(color, 11, 1.0);
    let ready_style = build_style(TEXT_COLOR, 5, 0.45);
    let waiting_style = build_style(TEXT_COLOR, 1, 0.5);
    let layout = ChartLayout {
        x_axis: Axis::new_linear(0.0, end_ns as f64, MetricUnit::Nanoseconds),
        y_axis: Axis::from_categories(format_track_labels(timeline)).into_reversed(),
        x_title: String::new(),
        plot_height_px: (LINE_HEIGHT_PX as u32 + 2) * timeline.tracks.len().max(1) as u32,
        min_left_margin_px: label_width_px,
        min_right_margin_px: 0,
        has_horizontal_grid: false,
        legend: vec![
            // A trace cannot distinguish computation from a blocking call, so the label covers both.
            LegendEntry {
                style: running_style,
                label: "holds its thread",
            },
            LegendEntry {
                style: ready_style,
                label: "ready, no thread",
            },
            LegendEntry {
                style: waiting_style,
                label: "waiting",
            },
        ],
    };
    layout.render_svg(|canvas| {
        // One thin stroke spans a task's lifetime, and shows as waiting wherever no other covers it.
        let lifetime_strokes = build_strokes(canvas, timeline, |_| true, 0);
        canvas.draw_strokes(lifetime_strokes, waiting_style);
        let ready_strokes =
            build_strokes(canvas, timeline, |state| state == TimelineState::Ready, 0);
        canvas.draw_strokes(ready_strokes, ready_style);
        // Most polls are far shorter than a pixel, and would be invisible without a minimum length.
        let running_strokes = build_strokes(
            canvas,
            timeline,
            |state| matches!(state, TimelineState::Running(_)),
            1,
        );
        canvas.draw_strokes(running_strokes, running_style);
    })
}

fn iter_threads(track: &TimelineTrack) -> impl Iterator<Item = usize> {
    track.spans.iter().filter_map(|span| match span.state {
        TimelineState::Running(thread) => Some(thread),
        TimelineState::Ready | TimelineState::Waiting => None,
    })
}

/// A stroke of at least `min_length_px` for each span whose state satisfies `predicate`. Strokes that
/// touch are merged.
fn build_strokes(
    canvas: &Canvas,
    timeline: &Timeline,
    predicate: fn(TimelineState) -> bool,
    min_length_px: i32,
) -> Vec<Stroke> {
    let mut strokes: Vec<Stroke> = Vec::new();
    for (track_index, track) in timeline.tracks.iter().enumerate() {
        for &TimelineSpan {
            state,
            start_ns,
            end_ns,
        } in &track.spans
        {
            if !predicate(state) {
                continue;
            }
            let (left, y) = canvas.to_pixel(start_ns as f64, track_index as f64);
            let (right, _) = canvas.to_pixel(end_ns as f64, track_index as f64);
            let right = right.max(left + min_length_px);
            match strokes.last_mut() {
                Some(Stroke {
                    start: (previous_left, previous_y),
                    length_px,
                }) if *previous_y == y && left <= *previous_left + *length_px => {
                    *length_px = (*length_px).max(right - *previous_left);
                }
                _ => strokes.push(Stroke {
                    start: (left, y),
                    length_px: right - left,
                }),
            }
        }
    }
    strokes.retain(|stroke| stroke.length_px > 0);
    strokes
}
