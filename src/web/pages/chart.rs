//! SVG charts. Lengths are percentages, so that a chart scales to any width without scaling its
//! text.

use maud::{Html, html};

fn format_svg_percent(fraction: f64) -> String {
    format!("{:.2}%", if fraction.is_finite() { fraction.clamp(0.0, 1.0) * 100.0 } else { 0.0 })
}

/// Renders a horizontal bar for a table cell. `from` and `to` are fractions of the cell width.
pub fn render_bar(from: f64, to: f64, class: &str) -> Html {
    // Apply a minimum width, so that every nonempty interval is visible.
    let width = if to > from { (to - from).max(0.006) } else { 0.0 };
    html! {
        svg.bar aria-hidden="true" {
            rect class=(class) x=(format_svg_percent(from.min(1.0 - width))) width=(format_svg_percent(width)) height="100%" rx="2" {}
        }
    }
}

pub struct ChartColumn {
    pub label: String,
    /// Stacked segments from bottom to top, as `(value, CSS class)`.
    pub segments: Vec<(f64, &'static str)>,
    /// Tooltip text that describes the values.
    pub tooltip: String,
}

/// Renders a stacked column chart. `format_tick` formats the y-axis labels.
pub fn render_column_chart(
    name: &str,
    columns: &[ChartColumn],
    format_tick: fn(f64) -> String,
) -> Html {
    let compute_height =
        |column: &ChartColumn| column.segments.iter().map(|(value, _)| value).sum::<f64>();
    let axis_max = round_axis_max(columns.iter().map(compute_height).fold(0.0, f64::max));
    let slot = 1.0 / columns.len() as f64;
    let width = (slot * 0.7).min(0.08);
    html! {
        div.chart {
            div.axis aria-hidden="true" { @for fraction in [1.0, 0.5, 0.0] { span { (format_tick(axis_max * fraction)) } } }
            svg role="img" aria-label=(name) {
                @for fraction in [0.0, 0.5, 1.0] { line x2="100%" y1=(format_svg_percent(fraction)) y2=(format_svg_percent(fraction)) {} }
                @for (index, column) in columns.iter().enumerate() {
                    @let left = index as f64 * slot;
                    g {
                        title { (column.label) ": " (column.tooltip) }
                        rect.slot x=(format_svg_percent(left)) width=(format_svg_percent(slot)) height="100%" {}
                        @for (segment_index, (value, class)) in column.segments.iter().enumerate() {
                            @let cumulative_value: f64 = column.segments[..=segment_index].iter().map(|(value, _)| value).sum();
                            rect class=(class) x=(format_svg_percent(left + (slot - width) / 2.0)) width=(format_svg_percent(width))
                                y=(format_svg_percent(1.0 - cumulative_value / axis_max)) height=(format_svg_percent(value / axis_max)) rx="1.5" {}
                        }
                    }
                }
            }
            div.labels aria-hidden="true" {
                @for column in columns.first().into_iter().chain(columns.iter().skip(1).last()) { span { (column.label) } }
            }
        }
    }
}

/// Rounds `value` up to 2, 4, 6, 8 or 10 times a power of ten, so that the midpoint label is also
/// round.
fn round_axis_max(value: f64) -> f64 {
    if value <= 0.0 {
        return 2.0;
    }
    let magnitude = 10_f64.powf(value.log10().floor());
    let steps = [2.0, 4.0, 6.0, 8.0].map(|step| step * magnitude);
    steps.into_iter().find(|&step| step >= value).unwrap_or(10.0 * magnitude)
}
