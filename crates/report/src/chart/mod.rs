//! SVG charts. They take values, names and colors, and do not depend on cases or verdicts.

mod axis;
mod canvas;
mod dot_plot;
mod line_chart;
mod timeline;

pub(crate) use axis::Axis;
pub(crate) use dot_plot::{DotPlotRow, ReferenceLine, render_dot_plot};
pub(crate) use line_chart::{DataPoint, LineSeries, render_line_chart};
pub(crate) use timeline::render_timelines;

pub(crate) use plotters::style::RGBColor;

/// The colors of subjects that are not built-in runtimes. They repeat, so a color always has a label.
const FALLBACK_COLORS: [RGBColor; 5] = [
    RGBColor(0xAA, 0x44, 0x99),
    RGBColor(0x2A, 0xA1, 0xB3),
    RGBColor(0xA6, 0x6B, 0x3F),
    RGBColor(0xDC, 0x26, 0x7F),
    RGBColor(0x5F, 0xA0, 0x2B),
];

/// The color of a series that is not a subject, such as ideal scaling.
pub(crate) const NEUTRAL_COLOR: RGBColor = RGBColor(0xB0, 0xB0, 0xB0);

/// The fixed color of a built-in runtime. The hues are distinguishable with the common kinds of color
/// blindness, on white and on near-black. The first six are from Okabe and Ito's palette.
fn find_runtime_color(name: &str) -> Option<RGBColor> {
    Some(match name {
        "tokio" => RGBColor(0x00, 0x72, 0xB2),
        "tokio-local" => RGBColor(0x56, 0xB4, 0xE9),
        "async-std" => RGBColor(0xE6, 0x9F, 0x00),
        "smol" => RGBColor(0x00, 0x9E, 0x73),
        "glommio" => RGBColor(0xD5, 0x5E, 0x00),
        "monoio" => RGBColor(0xCC, 0x79, 0xA7),
        "compio" => RGBColor(0x78, 0x5E, 0xF0),
        "threads" => RGBColor(0x8A, 0x8A, 0x8A),
        "rayon" => RGBColor(0x99, 0x99, 0x33),
        _ => return None,
    })
}

/// A color for each of `subject_names`. A built-in runtime has the same color in every report.
pub(crate) fn assign_colors(subject_names: &[&str]) -> Vec<RGBColor> {
    let mut fallback_colors = FALLBACK_COLORS.into_iter().cycle();
    subject_names
        .iter()
        .filter_map(|name| find_runtime_color(name).or_else(|| fallback_colors.next()))
        .collect()
}

/// Formats a color as `#RRGGBB`, for CSS and SVG.
pub(crate) fn to_hex_color(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02X}{green:02X}{blue:02X}")
}
