//! Formats numbers and durations compactly.

/// Formats `number` as `950`, `12.3k` or `4.1M`.
pub fn format_compact_number(number: u64) -> String {
    match number as f64 {
        ..1e3 => number.to_string(),
        value @ ..999_950.0 => format!("{:.1}k", value / 1e3),
        value @ ..999_950_000.0 => format!("{:.1}M", value / 1e6),
        value => format!("{:.1}B", value / 1e9),
    }
}

/// Formats `tokens`, with a `+` suffix if `unmetered_runs` is nonzero.
pub fn format_token_count(tokens: Option<u64>, unmetered_runs: u64) -> String {
    let suffix = if unmetered_runs > 0 { "+" } else { "" };
    tokens.map_or("unknown".to_owned(), |tokens| format_compact_number(tokens) + suffix)
}

/// Formats `seconds` as `0.4s`, `42s`, `3m 5s`, `2h 10m` or `4d 1h`.
pub fn format_duration(seconds: f64) -> String {
    let format_two_units = |(large, large_unit), (small, small_unit)| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match seconds.round() as u64 {
        0..10 => format!("{:.1}s", seconds.max(0.0)),
        total_seconds @ 10..60 => format!("{total_seconds}s"),
        total_seconds @ 60..3600 => {
            format_two_units((total_seconds / 60, 'm'), (total_seconds % 60, 's'))
        }
        total_seconds @ 3600..86_400 => {
            format_two_units((total_seconds / 3600, 'h'), (total_seconds / 60 % 60, 'm'))
        }
        total_seconds => {
            format_two_units((total_seconds / 86_400, 'd'), (total_seconds / 3600 % 24, 'h'))
        }
    }
}

pub fn format_percent(rate: f64) -> String {
    format!("{:.0}%", rate * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn switches_unit_at_rounding_boundary() {
        assert_eq!(
            [999, 1000, 999_949, 999_950].map(format_compact_number),
            ["999", "1.0k", "999.9k", "1.0M"]
        );
        assert_eq!(
            [0.04, 59.6, 185.0, 3599.7, 90_000.0].map(format_duration),
            ["0.0s", "1m", "3m 5s", "1h", "1d 1h"]
        );
    }
}
