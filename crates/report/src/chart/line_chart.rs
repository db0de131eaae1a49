//! A line for each subject on shared axes, labelled at its end. The x axis is a percentile, a worker
//! count or a request rate.

use itertools::Itertools;
use maud::Html;
use plotters::style::text_anchor::HPos;
use plotters::style::{Color, RGBColor};
use runoff_results::MetricUnit;
use runoff_results::statistics::{Estimate, Interval};

use super::axis::Axis;
use super::canvas::{
    Canvas, ChartLayout, LINE_HEIGHT_PX, PixelPosition, Stroke, StrokeStyle, estimate_label_width,
};
use crate::model::formatting;

const MIN_PLOT_HEIGHT_PX: u32 = 200;
/// The space between the plot and the labels, for the leader lines that connect them.
const LEADER_WIDTH_PX: i32 = 20;
/// The number of distinct horizontal offsets that series cycle through.
const MAX_OFFSET_COUNT: usize = 12;
/// An interval of at most this height is not drawn, because the point's dot would cover it.
const MAX_HIDDEN_INTERVAL_PX: i32 = 4;

/// The points of one subject, from left to right.
pub(crate) struct LineSeries {
    pub name: String,
    pub color: RGBColor,
    pub points: Vec<DataPoint>,
}

/// An estimate and its interval at one x coordinate.
pub(crate) struct DataPoint {
    pub x: f64,
    pub y: Estimate,
    /// An invalid point is drawn as a ring, and the line does not pass through it.
    pub is_valid: bool,
}

impl DataPoint {
    /// A point without a value, at which the line is interrupted.
    pub fn new_missing(x: f64) -> Self {
        Self {
            x,
            y: Estimate {
                value: f64::NAN,
                interval: None,
            },
            is_valid: false,
        }
    }

    /// A valid point without an interval.
    pub fn new_exact(x: f64, value: f64) -> Self {
        Self {
            x,
            y: Estimate {
                value,
                interval: None,
            },
            is_valid: true,
        }
    }

    fn is_finite(&self) -> bool {
        self.x.is_finite() && self.y.value.is_finite()
    }
}

/// Renders `all_series`, whose y values are in `y_unit`. `None` if no point is finite.
pub(crate) fn render_line_chart(
    mut all_series: Vec<LineSeries>,
    x_axis: Axis,
    x_title: &str,
    y_unit: MetricUnit,
) -> Option<Html> {
    all_series.retain(|series| series.points.iter().any(DataPoint::is_finite));
    if all_series.is_empty() {
        return None;
    }
    let y_values = all_series
        .iter()
        .flat_map(|series| &series.points)
        .filter(|point| point.is_finite())
        .flat_map(|point| {
            let Interval { low, high } = point
                .y
                .interval
                .unwrap_or(Interval::from_point(point.y.value));
            [low, high]
        });
    let layout = ChartLayout {
        x_axis,
        y_axis: Axis::from_values(y_values, y_unit),
        x_title: x_title.into(),
        plot_height_px: MIN_PLOT_HEIGHT_PX.max(LINE_HEIGHT_PX as u32 * all_series.len() as u32),
        min_left_margin_px: 0,
        min_right_margin_px: estimate_label_width(all_series.iter().map(|series| &series.name))
            + LEADER_WIDTH_PX as u32,
        has_horizontal_grid: true,
        legend: Vec::new(),
    };
    Some(layout.render_svg(|canvas| {
        // Each series is offset 2 px from the previous one, so that no interval hides another.
        let first_offset_px = 1 - all_series.len().min(MAX_OFFSET_COUNT) as i32;
        let offsets_px = (first_offset_px..)
            .step_by(2)
            .take(MAX_OFFSET_COUNT)
            .cycle();
        let mut line_ends = Vec::new();
        for (series, offset_px) in all_series.iter().zip(offsets_px) {
            line_ends.push((draw_series(canvas, series, offset_px, y_unit), series));
        }
        draw_labels(canvas, line_ends);
    }))
}

/// Draws `series`, and returns the position of its last point.
fn draw_series(
    canvas: &mut Canvas,
    series: &LineSeries,
    x_offset_px: i32,
    y_unit: MetricUnit,
) -> PixelPosition {
    let to_pixel = |x, y| {
        let (pixel_x, pixel_y) = canvas.to_pixel(x, y);
        (pixel_x + x_offset_px, pixel_y)
    };
    let locate_point = |point: &DataPoint| to_pixel(point.x, point.y.value);
    for segment in series
        .points
        .split(|point| !point.is_valid || !point.is_finite())
    {
        if segment.len() > 1 {
            canvas.draw_polyline(
                segment.iter().map(locate_point).collect_vec(),
                series.color.stroke_width(2),
            );
        }
    }
    let finite_points = series.points.iter().filter(|point| point.is_finite());
    let mut dots = Vec::new();
    for point in finite_points.clone() {
        if let Some(Interval { low, high }) = point.y.interval {
            let limits @ [(_, low_y), (_, high_y)] =
                [low, high].map(|limit| to_pixel(point.x, limit));
            if low_y - high_y > MAX_HIDDEN_INTERVAL_PX {
                canvas.draw_polyline(limits, series.color);
            }
        }
        if point.is_valid {
            dots.push(Stroke::new_dot(locate_point(point)));
        } else {
            canvas.draw_circle(locate_point(point), 4, series.color.stroke_width(1));
        }
    }
    let positions = finite_points.clone().map(locate_point).collect_vec();
    let last_position = positions.last().copied().unwrap_or_default();
    let values = finite_points
        .map(|point| formatting::format_value(point.y.value, y_unit))
        .join(", ");
    canvas.add_tooltip(positions, &format!("{}: {values}", series.name));
    canvas.draw_strokes(dots, build_dot_style(series.color, 6));
    last_position
}

/// Draws each series' name as close to the height of its last point as the other names allow.
fn draw_labels(canvas: &mut Canvas, mut line_ends: Vec<(PixelPosition, &LineSeries)>) {
    line_ends.sort_by_key(|((_, y), _)| *y);
    let bounds = canvas.get_plot_bounds();
    let label_x = bounds.right + LEADER_WIDTH_PX;
    let mut previous_label_y = bounds.top - LINE_HEIGHT_PX;
    for (index, &((end_x, end_y), series)) in line_ends.iter().enumerate() {
        let max_label_y = bounds.bottom - LINE_HEIGHT_PX * (line_ends.len() - 1 - index) as i32;
        let label_y = end_y
            .max(previous_label_y + LINE_HEIGHT_PX)
            .min(max_label_y);
        previous_label_y = label_y;
        // The leader is dotted inside the plot, so that it is not mistaken for data.
        let dots = (end_x..bounds.right)
            .step_by(6)
            .skip(1)
            .map(|x| Stroke::new_dot((x, end_y)));
        canvas.draw_strokes(dots, build_dot_style(series.color, 1));
        canvas.draw_polyline(
            [(bounds.right, end_y), (label_x - 8, label_y)],
            series.color.mix(0.35),
        );
        canvas.draw_circle((label_x - 6, label_y), 3, series.color.filled());
        canvas.draw_text((label_x, label_y), &series.name, HPos::Left);
    }
}

fn build_dot_style(color: RGBColor, diameter_px: u32) -> StrokeStyle {
    StrokeStyle {
        color,
        width_px: diameter_px,
        opacity: 1.0,
        has_round_cap: true,
    }
}
