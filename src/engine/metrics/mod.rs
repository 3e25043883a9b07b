//! Completion, cost, safety and robustness metrics, aggregated from the topic journals.

mod aggregate;
mod cache;
mod counters;
mod format;
pub mod prometheus;
mod report;
mod since;

pub use cache::MetricsCache;
pub use format::{format_compact_number, format_duration, format_percent, format_token_count};
pub use report::{MetricsReport, NamedMetrics, UsageSummary};
pub use since::ReportStartTime;
