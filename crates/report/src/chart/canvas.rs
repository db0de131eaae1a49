//! The layout and drawing primitives that all charts share. It also minifies plotters' SVG and adapts
//! it to dark mode.

use itertools::Itertools;
use maud::{Html, html};
use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use textwrap::core::display_width;

use super::axis::Axis;
use super::to_hex_color;
use crate::model::formatting::to_single_line;

/// The x and y coordinates of a pixel, as plotters represents them.
pub(super) type PixelPosition = (i32, i32);

/// A placeholder that [`minify_svg`] replaces with the page's text color, in light and in dark mode.
pub(super) const TEXT_COLOR: RGBColor = BLACK;

pub(super) const LINE_HEIGHT_PX: i32 = 14;

/// plotters divides a font's size by this factor when it writes SVG.
const FONT_SCALE: f64 = 1.24;
const FONT_SIZE: f64 = 11.0 * FONT_SCALE;
const CHARACTER_WIDTH_PX: f64 = 6.6;
const LABEL_PADDING_PX: u32 = 12;
const MIN_CHART_WIDTH_PX: u32 = 400;
const MIN_PLOT_WIDTH_PX: u32 = 210;
const TOP_MARGIN_PX: u32 = 10;
/// The space below the plot for the tick labels.
const BOTTOM_MARGIN_PX: u32 = 22;
/// The additional space below the plot for an axis title or a legend.
const FOOTER_HEIGHT_PX: u32 = 16;
const INFALLIBLE_DRAW: &str = "drawing into a string cannot fail";

/// The axes of a chart, and the margins around its plot area.
pub(super) struct ChartLayout {
    pub x_axis: Axis,
    pub y_axis: Axis,
    /// Empty if the tick labels explain the axis.
    pub x_title: String,
    pub plot_height_px: u32,
    pub min_left_margin_px: u32,
    pub min_right_margin_px: u32,
    /// Whether grid lines are horizontal. Otherwise they are vertical.
    pub has_horizontal_grid: bool,
    pub legend: Vec<LegendEntry>,
}

/// A sample stroke and its label, drawn below the plot.
pub(super) struct LegendEntry {
    pub style: StrokeStyle,
    pub label: &'static str,
}

/// A horizontal line segment. With a round cap and zero length, it is a dot.
pub(super) struct Stroke {
    pub start: PixelPosition,
    pub length_px: i32,
}

impl Stroke {
    pub fn new_dot(center: PixelPosition) -> Self {
        Self {
            start: center,
            length_px: 0,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct StrokeStyle {
    pub color: RGBColor,
    pub width_px: u32,
    pub opacity: f64,
    pub has_round_cap: bool,
}

/// The edges of the plot area, in pixels.
pub(super) struct PlotBounds {
    pub left: i32,
    pub right: i32,
    pub top: i32,
    pub bottom: i32,
}

/// The drawing surface of one chart.
pub(super) struct Canvas<'a> {
    area: DrawingArea<SVGBackend<'a>, Shift>,
    chart: ChartContext<'a, SVGBackend<'a>, Cartesian2d<Axis, Axis>>,
    paths_svg: String,
    tooltips_svg: String,
}

impl ChartLayout {
    /// Draws the axes and the legend, then calls `draw_data`.
    pub fn render_svg(self, draw_data: impl FnOnce(&mut Canvas)) -> Html {
        let left_margin = self
            .min_left_margin_px
            .max(estimate_label_width(self.y_axis.iter_labels()));
        let right_margin = self
            .min_right_margin_px
            .max(estimate_label_width(self.x_axis.iter_labels().last()) / 2);
        let title = self.format_axis_title();
        let has_footer = !title.is_empty() || !self.legend.is_empty();
        let bottom_margin = BOTTOM_MARGIN_PX + if has_footer { FOOTER_HEIGHT_PX } else { 0 };
        let width = MIN_CHART_WIDTH_PX.max(left_margin + MIN_PLOT_WIDTH_PX + right_margin);
        let height = TOP_MARGIN_PX + self.plot_height_px + bottom_margin;

        let mut svg = String::new();
        let (paths_svg, tooltips_svg) = {
            let area = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
            let chart = ChartBuilder::on(&area)
                .margin_top(TOP_MARGIN_PX)
                .margin_right(right_margin)
                .x_label_area_size(bottom_margin)
                .y_label_area_size(left_margin)
                .build_cartesian_2d(self.x_axis, self.y_axis)
                .expect(INFALLIBLE_DRAW);
            let mut canvas = Canvas {
                area,
                chart,
                paths_svg: String::new(),
                tooltips_svg: String::new(),
            };
            canvas.draw_grid(self.has_horizontal_grid);
            let footer_y = height as i32 - LINE_HEIGHT_PX / 2;
            if !title.is_empty() {
                canvas.draw_text((width as i32 / 2, footer_y), &title, HPos::Center);
            }
            canvas.draw_legend(&self.legend, footer_y);
            draw_data(&mut canvas);
            (canvas.paths_svg, canvas.tooltips_svg)
        };
        let closing_svg = format!(
            r#"<g fill="none" stroke-width="14" pointer-events="stroke">{tooltips_svg}</g></svg>"#
        );
        Html::from_already_escaped(minify_svg(&svg, &paths_svg).replace("</svg>", &closing_svg))
    }

    /// `x_title`, followed by a note on each logarithmic axis.
    fn format_axis_title(&self) -> String {
        let phrases = [
            (!self.x_title.is_empty()).then_some(self.x_title.as_str()),
            self.x_axis.is_logarithmic().then_some("logarithmic scale"),
            self.y_axis
                .is_logarithmic()
                .then_some("logarithmic vertical scale"),
        ];
        phrases.into_iter().flatten().join("; ")
    }
}

impl Canvas<'_> {
    /// Converts data coordinates to a pixel position.
    pub fn to_pixel(&self, x: f64, y: f64) -> PixelPosition {
        self.chart.backend_coord(&(x, y))
    }

    pub fn get_plot_bounds(&self) -> PlotBounds {
        let axes = self.chart.as_coord_spec();
        let x_range = axes.x_spec().range();
        let y_range = axes.y_spec().range();
        let (right, top) = self.to_pixel(x_range.end, y_range.end);
        let (left, bottom) = self.to_pixel(x_range.start, y_range.start);
        PlotBounds {
            left,
            right,
            top,
            bottom,
        }
    }

    fn draw_grid(&mut self, is_horizontal: bool) {
        let mut mesh = self.chart.configure_mesh();
        if is_horizontal {
            mesh.disable_x_mesh();
        } else {
            mesh.disable_y_mesh();
        }
        mesh.label_style(build_text_style())
            .axis_style(TRANSPARENT)
            .light_line_style(TRANSPARENT)
            .bold_line_style(TEXT_COLOR.mix(0.15))
            .set_all_tick_mark_size(3)
            .draw()
            .expect(INFALLIBLE_DRAW);
    }

    fn draw_legend(&mut self, entries: &[LegendEntry], y: i32) {
        const SPACING_PX: i32 = 4;
        const SAMPLE_LENGTH_PX: i32 = 16;
        let mut x = SPACING_PX;
        for entry in entries {
            self.draw_strokes(
                [Stroke {
                    start: (x, y),
                    length_px: SAMPLE_LENGTH_PX,
                }],
                entry.style,
            );
            x += SAMPLE_LENGTH_PX + SPACING_PX;
            self.draw_text((x, y), entry.label, HPos::Left);
            x += estimate_label_width([entry.label]) as i32;
        }
    }

    pub fn draw_polyline(
        &self,
        points: impl Into<Vec<PixelPosition>>,
        style: impl Into<ShapeStyle>,
    ) {
        self.area
            .draw(&PathElement::new(points, style))
            .expect(INFALLIBLE_DRAW);
    }

    pub fn draw_circle(&self, center: PixelPosition, radius_px: u32, style: ShapeStyle) {
        self.area
            .draw(&Circle::new(center, radius_px, style))
            .expect(INFALLIBLE_DRAW);
    }

    pub fn draw_text(&self, position: PixelPosition, text: &str, anchor: HPos) {
        let style = build_text_style().pos(Pos::new(anchor, VPos::Center));
        self.area
            .draw_text(&to_single_line(text), &style, position)
            .expect(INFALLIBLE_DRAW);
    }

    /// Shows `text` while the pointer is near the polyline through `points`.
    pub fn add_tooltip(&mut self, points: impl IntoIterator<Item = PixelPosition>, text: &str) {
        let points = points
            .into_iter()
            .map(|(x, y)| format!("{x},{y}"))
            .join(" ");
        self.tooltips_svg +=
            &html! { polyline points=(points) { title { (to_single_line(text)) } } }.into_string();
    }

    /// Draws `strokes` as one path, behind all other elements. One element for each, as plotters would
    /// write, takes ten times the space.
    pub fn draw_strokes(&mut self, strokes: impl IntoIterator<Item = Stroke>, style: StrokeStyle) {
        let mut cursor_x = 0;
        let mut cursor_y = 0;
        let mut path = String::new();
        for Stroke {
            start: (x, y),
            length_px,
        } in strokes
        {
            path += &format!("m{} {}h{length_px}", x - cursor_x, y - cursor_y);
            cursor_x = x + length_px;
            cursor_y = y;
        }
        if !path.is_empty() {
            let StrokeStyle {
                width_px, opacity, ..
            } = style;
            let color = to_hex_color(style.color);
            let cap = if style.has_round_cap { "round" } else { "butt" };
            self.paths_svg += &format!(
                r#"<path stroke="{color}" stroke-width="{width_px}" stroke-linecap="{cap}" opacity="{opacity}" d="{path}"/>"#
            );
        }
    }
}

fn build_text_style() -> TextStyle<'static> {
    ("sans-serif", FONT_SIZE).into_font().color(&TEXT_COLOR)
}

/// The width in pixels of the longest of `labels`. No font metrics are available, so it overestimates.
pub(super) fn estimate_label_width<T: AsRef<str>>(labels: impl IntoIterator<Item = T>) -> u32 {
    let max_columns = labels
        .into_iter()
        .map(|label| display_width(label.as_ref()))
        .max();
    (max_columns.unwrap_or(0) as f64 * CHARACTER_WIDTH_PX) as u32 + LABEL_PADDING_PX
}

/// Moves the attributes that plotters repeats on every element to the root, and inserts `paths_svg` as
/// the bottom layer. Each attribute contains a quotation mark, which plotters escapes in text, so no
/// label can match one.
fn minify_svg(svg: &str, paths_svg: &str) -> String {
    let font_attributes = format!(
        r#" font-family="sans-serif" font-size="{}""#,
        FONT_SIZE / FONT_SCALE
    );
    let (root_tag, elements) = svg.split_once('>').unwrap_or_default();
    let mut body = format!("{paths_svg}{elements}");
    for redundant_text in [
        &font_attributes,
        r#" opacity="1""#,
        r##" fill="#000000""##,
        r#" stroke-width="1""#,
        r#" text-anchor="end""#,
        "\n",
    ] {
        body = body.replace(redundant_text, "");
    }
    let body = body.replace(r##""#000000""##, r#""currentColor""#);
    format!(
        r#"{root_tag}{font_attributes} text-anchor="end" fill="currentColor" role="img">{body}"#
    )
}
