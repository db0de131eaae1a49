//! A row for each subject: its estimate and interval, over a dot for each round or over a bar. The
//! rounds are drawn because a median alone would hide a bimodal cell.

use itertools::Itertools;
use maud::Html;
use plotters::style::text_anchor::HPos;
use plotters::style::{Color, RGBColor};
use runoff_results::MetricUnit;
use runoff_results::statistics::{Estimate, Interval};

use super::axis::Axis;
use super::canvas::{Canvas, ChartLayout, Stroke, StrokeStyle, TEXT_COLOR, estimate_label_width};
use crate::model::formatting::format_interval;

const ROW_HEIGHT_PX: u32 = 25;
const BAR_HEIGHT_PX: u32 = 14;
const DOT_DIAMETER_PX: u32 = 3;
/// The maximum vertical offset of a dot from the center of its row.
const MAX_JITTER_PX: i32 = 7;

/// The data of one subject.
pub(crate) struct DotPlotRow {
    pub name: String,
    pub color: RGBColor,
    pub estimate: Estimate,
    /// The formatted estimate.
    pub value_label: String,
    /// Drawn as dots. If it is empty, the estimate is drawn as a bar.
    pub round_values: Vec<f64>,
}

/// A labelled vertical line.
#[derive(Clone, Copy)]
pub(crate) struct ReferenceLine {
    pub label: &'static str,
    pub value: f64,
}

/// Renders `rows` from top to bottom.
pub(crate) fn render_dot_plot(
    rows: &[DotPlotRow],
    unit: MetricUnit,
    reference: Option<ReferenceLine>,
) -> Html {
    let estimate_values = rows.iter().flat_map(|row| {
        let Estimate { value, interval } = row.estimate;
        [value, interval.map_or(value, |interval| interval.high)]
    });
    let round_values = rows.iter().flat_map(|row| row.round_values.iter().copied());
    let x_axis = Axis::from_values(
        estimate_values
            .chain(round_values)
            .chain(reference.map(|line| line.value)),
        unit,
    );
    // A logarithmic axis has no zero for a bar to start from, so its length would mislead.
    let can_draw_bars = !x_axis.is_logarithmic();
    let layout = ChartLayout {
        x_axis,
        y_axis: Axis::from_categories(rows.iter().map(|row| row.name.clone())).into_reversed(),
        x_title: reference
            .map(|line| format!("the vertical line is {}", line.label))
            .unwrap_or_default(),
        plot_height_px: ROW_HEIGHT_PX * rows.len().max(1) as u32,
        min_left_margin_px: 0,
        min_right_margin_px: estimate_label_width(rows.iter().map(|row| &row.value_label)),
        has_horizontal_grid: false,
        legend: Vec::new(),
    };
    layout.render_svg(|canvas| {
        for (index, row) in rows.iter().enumerate() {
            draw_row(canvas, row, index as f64, unit, can_draw_bars);
        }
        if let Some(line) = reference {
            let bounds = canvas.get_plot_bounds();
            let (x, _) = canvas.to_pixel(line.value, 0.0);
            canvas.draw_polyline([(x, bounds.top), (x, bounds.bottom)], TEXT_COLOR.mix(0.7));
        }
    })
}

fn draw_row(
    canvas: &mut Canvas,
    row: &DotPlotRow,
    row_coordinate: f64,
    unit: MetricUnit,
    can_draw_bar: bool,
) {
    let bounds = canvas.get_plot_bounds();
    let Estimate { value, interval } = row.estimate;
    let (estimate_x, y) = canvas.to_pixel(value, row_coordinate);
    canvas.draw_text((bounds.right + 8, y), &row.value_label, HPos::Left);
    if !value.is_finite() {
        return;
    }
    let tooltip = format!(
        "{}: {} ({})",
        row.name,
        row.value_label,
        format_interval(row.estimate, unit)
    );
    canvas.add_tooltip([(bounds.left, y), (bounds.right, y)], &tooltip);
    let bar_style = StrokeStyle {
        color: row.color,
        width_px: BAR_HEIGHT_PX,
        opacity: 0.85,
        has_round_cap: false,
    };
    if !row.round_values.is_empty() {
        let finite_values = row.round_values.iter().filter(|value| value.is_finite());
        let dots = finite_values.zip(1..).map(|(&round_value, round_number)| {
            let (x, _) = canvas.to_pixel(round_value, row_coordinate);
            // Deterministic jitter keeps equal values from hiding each other.
            let jitter_px = round_number * MAX_JITTER_PX % (2 * MAX_JITTER_PX + 1) - MAX_JITTER_PX;
            Stroke::new_dot((x, y + jitter_px))
        });
        let dots = dots.collect_vec();
        canvas.draw_strokes(
            dots,
            StrokeStyle {
                width_px: DOT_DIAMETER_PX,
                has_round_cap: true,
                ..bar_style
            },
        );
    } else if can_draw_bar {
        canvas.draw_strokes(
            [Stroke {
                start: (bounds.left, y),
                length_px: estimate_x - bounds.left,
            }],
            bar_style,
        );
    } else {
        canvas.draw_strokes(
            [Stroke::new_dot((estimate_x, y))],
            StrokeStyle {
                has_round_cap: true,
                ..bar_style
            },
        );
    }
    let Interval { low, high } = interval.unwrap_or(Interval::from_point(value));
    let [low, high] = [low, high].map(|limit| canvas.to_pixel(limit, row_coordinate));
    let cross = [
        low,
        high,
        (estimate_x, y),
        (estimate_x, y - 5),
        (estimate_x, y + 5),
    ];
    canvas.draw_polyline(cross, TEXT_COLOR.stroke_width(1));
}
