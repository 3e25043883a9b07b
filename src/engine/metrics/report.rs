//! The metrics report for users and programs. Unknown values are `None`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::aggregate::TopicMetrics;
use super::counters::{Counters, RuleCounters, UsageCounters, VerdictCounters};
use crate::engine::runtime::to_utc_date;
use crate::model::journal::{Cost, TokenUsage};
use crate::model::topic::TopicId;
use crate::policy::Rules;

#[derive(Serialize)]
pub struct MetricsReport {
    pub since: Option<Timestamp>,
    pub completion: CompletionMetrics,
    pub cost: CostMetrics,
    pub safety: SafetyMetrics,
    pub robustness: RobustnessMetrics,
    /// `topics`, `roles` and `models` are each sorted by descending cost.
    pub topics: Vec<TopicMetricsRow>,
    pub roles: Vec<NamedMetrics<UsageSummary>>,
    pub models: Vec<NamedMetrics<UsageSummary>>,
    /// The days that have recorded events, oldest first.
    pub days: Vec<DailyMetricsRow>,
    #[serde(skip)]
    pub(super) counters: Counters,
}

#[derive(Serialize)]
pub struct CompletionMetrics {
    pub topics_done: usize,
    pub failures: u64,
    pub milestones_landed: u64,
    pub first_pass_rate: Option<f64>,
    pub lead_time_seconds: Option<LeadTime>,
}

#[derive(Clone, Copy, Serialize)]
pub struct LeadTime {
    pub median: f64,
    pub p90: f64,
}

#[derive(Serialize)]
pub struct CostMetrics {
    #[serde(flatten)]
    pub total: UsageSummary,
    pub per_milestone: Option<UsagePerMilestone>,
}

#[derive(Clone, Copy, Serialize)]
pub struct UsageSummary {
    pub runs: u64,
    /// The total of the runs that reported a cost; `None` if there were runs and none did.
    pub usd: Option<f64>,
    pub unpriced_runs: u64,
    pub tokens: Option<TokenUsage>,
    pub unmetered_runs: u64,
}

/// Total usage, including failed work, divided by the number of landed milestones.
#[derive(Clone, Copy, Serialize)]
pub struct UsagePerMilestone {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub runs: f64,
}

#[derive(Serialize)]
pub struct SafetyMetrics {
    #[serde(flatten)]
    pub total: RuleCounters,
    /// Sorted by descending sum of denials and violations.
    pub rules: Vec<NamedMetrics<RuleCounters>>,
}

#[derive(Serialize)]
pub struct RobustnessMetrics {
    pub spiral_stops: u64,
    pub replans: u64,
    pub flaky_checks: u64,
    pub restarts: u64,
    pub rejections: u64,
    pub checks: Vec<NamedMetrics<VerdictCounters>>,
}

#[derive(Serialize)]
pub struct NamedMetrics<Figures> {
    pub name: String,
    #[serde(flatten)]
    pub values: Figures,
}

#[derive(Serialize)]
pub struct TopicMetricsRow {
    pub id: TopicId,
    pub title: String,
    pub milestones_landed: u64,
    pub rejections: u64,
    pub lead_time_seconds: Option<f64>,
    #[serde(flatten)]
    pub usage: UsageSummary,
}

#[derive(Serialize)]
pub struct DailyMetricsRow {
    pub date: Date,
    pub milestones_landed: u64,
    pub first_pass: u64,
    #[serde(flatten)]
    pub usage: UsageSummary,
}

impl MetricsReport {
    /// Builds a report from `topic_metrics`, none of which may have a daily bucket that spans
    /// `since`.
    pub(super) fn from_topic_metrics<'a>(
        topic_metrics: impl Iterator<Item = &'a TopicMetrics>,
        since: Option<Timestamp>,
    ) -> Self {
        let mut by_date = BTreeMap::<Date, Counters>::new();
        let mut topics = Vec::new();
        for metrics in topic_metrics {
            let mut topic_counters = None;
            for day in metrics.days.iter().filter(|day| Some(day.first) >= since) {
                *by_date.entry(to_utc_date(day.first)).or_default() += &day.counters;
                *topic_counters.get_or_insert_with(Counters::default) += &day.counters;
            }
            topics.extend(topic_counters.zip(metrics.topic.clone()).map(|(counters, id)| {
                TopicMetricsRow {
                    id,
                    title: metrics.title.clone(),
                    milestones_landed: counters.landed,
                    rejections: counters.rejections,
                    lead_time_seconds: counters.lead_times.last().copied(),
                    usage: counters.usage.sum_values().into(),
                }
            }));
        }
        topics.sort_by_key(|topic| topic.usage.sort_key());

        let mut counters = Counters::default();
        by_date.values().for_each(|day| counters += day);
        counters.lead_times.sort_by(f64::total_cmp);
        let days = by_date.into_iter().map(|(date, counters)| DailyMetricsRow {
            date,
            milestones_landed: counters.landed,
            first_pass: counters.first_pass,
            usage: counters.usage.sum_values().into(),
        });
        Self {
            since,
            completion: CompletionMetrics::from_counters(&counters),
            cost: CostMetrics::from_counters(&counters),
            safety: SafetyMetrics::from_counters(&counters),
            robustness: RobustnessMetrics::from_counters(&counters),
            topics,
            roles: build_rows_by_cost(
                counters.usage.group_by(|labels| labels.role.to_string()).iter(),
            ),
            models: build_rows_by_cost(
                counters.usage.group_by(|labels| labels.model.clone()).iter(),
            ),
            days: days.collect(),
            counters,
        }
    }

    /// Adds a row for every rule, so that rules with no violations are visible too.
    pub(super) fn with_rules(mut self, Rules { forbid, codegen, protect, .. }: &Rules) -> Self {
        let forbid = forbid.iter().map(|r| &r.id);
        let codegen = codegen.iter().map(|r| &r.id);
        for id in forbid.chain(codegen).chain(protect.iter().map(|rule| &rule.id)) {
            self.counters.rules.get_or_insert_default(&id.to_string());
        }
        Self { safety: SafetyMetrics::from_counters(&self.counters), ..self }
    }
}

impl CompletionMetrics {
    fn from_counters(counters: &Counters) -> Self {
        let lead_times = &counters.lead_times;
        let percentile =
            |percent: usize| lead_times[(lead_times.len() * percent).div_ceil(100) - 1];
        let median = || f64::midpoint(percentile(50), lead_times[lead_times.len() / 2]);
        Self {
            topics_done: lead_times.len(),
            failures: counters.failures,
            milestones_landed: counters.landed,
            first_pass_rate: (counters.landed > 0)
                .then(|| counters.first_pass as f64 / counters.landed as f64),
            lead_time_seconds: (!lead_times.is_empty())
                .then(|| LeadTime { median: median(), p90: percentile(90) }),
        }
    }
}

impl CostMetrics {
    fn from_counters(counters: &Counters) -> Self {
        let total = UsageSummary::from(counters.usage.sum_values());
        let landed = counters.landed;
        let per_milestone = (landed > 0).then(|| UsagePerMilestone {
            usd: total.usd.map(|usd| usd / landed as f64),
            tokens: total.tokens.map(|tokens| tokens.total() / landed),
            runs: total.runs as f64 / landed as f64,
        });
        Self { total, per_milestone }
    }

    pub fn get_cost_per_milestone(&self) -> Option<Cost> {
        let average = self.per_milestone?;
        Some(Cost { usd: average.usd.unwrap_or(0.0), ..self.total.to_cost() })
    }
}

impl SafetyMetrics {
    fn from_counters(counters: &Counters) -> Self {
        let mut rules = build_named_rows(counters.rules.iter());
        rules.sort_by_key(|rule: &NamedMetrics<RuleCounters>| {
            Reverse(rule.values.denials + rule.values.violations)
        });
        Self { total: counters.rules.sum_values(), rules }
    }
}

impl RobustnessMetrics {
    fn from_counters(counters: &Counters) -> Self {
        Self {
            spiral_stops: counters.spiral_stops,
            replans: counters.replans,
            flaky_checks: counters.checks.sum_values().flaky,
            restarts: counters.restarts,
            rejections: counters.rejections,
            checks: build_named_rows(counters.checks.iter()),
        }
    }
}

impl From<UsageCounters> for UsageSummary {
    fn from(usage: UsageCounters) -> Self {
        let runs = usage.run_count();
        Self {
            runs,
            usd: (usage.priced > 0 || runs == 0).then_some(usage.usd),
            unpriced_runs: runs - usage.priced,
            tokens: (usage.metered > 0 || runs == 0).then_some(usage.tokens),
            unmetered_runs: runs - usage.metered,
        }
    }
}

impl UsageSummary {
    pub fn to_cost(self) -> Cost {
        Cost { usd: self.usd.unwrap_or(0.0), unpriced_runs: self.unpriced_runs }
    }

    pub fn format_token_count(&self) -> String {
        super::format_token_count(self.tokens.map(|tokens| tokens.total()), self.unmetered_runs)
    }

    fn sort_key(&self) -> impl Ord + use<> {
        let microdollars = (self.to_cost().usd * 1e6) as u64;
        Reverse((microdollars, self.tokens.map(|tokens| tokens.total()), self.runs))
    }
}

fn build_named_rows<'a, Counted: Copy + Into<Figures> + 'a, Figures>(
    counts: impl Iterator<Item = &'a (String, Counted)>,
) -> Vec<NamedMetrics<Figures>> {
    counts
        .map(|(name, value)| NamedMetrics { name: name.clone(), values: (*value).into() })
        .collect()
}

fn build_rows_by_cost<'a>(
    usage: impl Iterator<Item = &'a (String, UsageCounters)>,
) -> Vec<NamedMetrics<UsageSummary>> {
    let mut rows: Vec<NamedMetrics<UsageSummary>> = build_named_rows(usage);
    rows.sort_by_key(|row| row.values.sort_key());
    rows
}
