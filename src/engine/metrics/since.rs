//! Parses the start time of a report from user input.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportStartTime(pub Timestamp);

impl FromStr for ReportStartTime {
    type Err = String;

    /// Parses a duration, date or timestamp. A time without an offset is in the local time zone.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parse_relative = || {
            let duration =
                humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok()?;
            Some(Timestamp::now().checked_sub(duration).unwrap_or(Timestamp::UNIX_EPOCH))
        };
        let parse_local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        text.parse().ok().or_else(parse_local).or_else(parse_relative).map(Self).ok_or_else(|| {
            "expected a duration such as 7d or 12h, a date such as 2026-08-31, or a time such as \
             2026-08-31T09:00Z"
                .to_owned()
        })
    }
}
