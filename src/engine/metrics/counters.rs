//! Monotonic counters that can be summed over any time range and set of topics.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::model::journal::TokenUsage;
use crate::policy::config::role::Role;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub landed: u64,
    /// The number of landed milestones that verification never rejected.
    pub first_pass: u64,
    /// The seconds from opening to completion of each finished topic.
    pub lead_times: Vec<f64>,
    pub failures: u64,
    pub rejections: u64,
    pub spiral_stops: u64,
    pub replans: u64,
    pub restarts: u64,
    pub usage: CounterMap<RunLabels, UsageCounters>,
    pub rules: CounterMap<String, RuleCounters>,
    pub checks: CounterMap<String, VerdictCounters>,
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.landed += other.landed;
        self.first_pass += other.first_pass;
        self.lead_times.extend(&other.lead_times);
        self.failures += other.failures;
        self.rejections += other.rejections;
        self.spiral_stops += other.spiral_stops;
        self.replans += other.replans;
        self.restarts += other.restarts;
        self.usage.merge(&other.usage);
        self.rules.merge(&other.rules);
        self.checks.merge(&other.checks);
    }
}

/// The role and model of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunLabels {
    pub role: Role,
    /// The backend, followed by `/<model>` if a model was specified.
    pub model: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageCounters {
    pub started: u64,
    /// The number of runs that the provider rejected.
    pub refused: u64,
    /// Set only in a report, because the journal cannot distinguish a run in progress from a killed
    /// one.
    #[serde(skip)]
    pub in_progress: u64,
    /// The number of runs that reported a cost. `metered` counts those that reported tokens.
    pub priced: u64,
    pub metered: u64,
    pub usd: f64,
    pub tokens: TokenUsage,
}

impl UsageCounters {
    pub fn run_count(&self) -> u64 {
        self.started - self.refused - self.in_progress
    }
}

impl AddAssign for UsageCounters {
    fn add_assign(&mut self, other: Self) {
        self.started += other.started;
        self.refused += other.refused;
        self.in_progress += other.in_progress;
        self.priced += other.priced;
        self.metered += other.metered;
        self.usd += other.usd;
        self.tokens += other.tokens;
    }
}

/// The denials and violations of one rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleCounters {
    /// Tool calls denied by the gate.
    pub denials: u64,
    /// Violations found in finished work during verification.
    pub violations: u64,
}

impl AddAssign for RuleCounters {
    fn add_assign(&mut self, other: Self) {
        self.denials += other.denials;
        self.violations += other.violations;
    }
}

/// The number of runs of one check with each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerdictCounters {
    pub passed: u64,
    pub cached: u64,
    pub flaky: u64,
    pub failed: u64,
    pub could_not_run: u64,
}

impl VerdictCounters {
    pub fn to_labeled_counts(self) -> [(&'static str, u64); 5] {
        [
            ("passed", self.passed),
            ("cached", self.cached),
            ("flaky", self.flaky),
            ("failed", self.failed),
            ("could_not_run", self.could_not_run),
        ]
    }
}

impl AddAssign for VerdictCounters {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.cached += other.cached;
        self.flaky += other.flaky;
        self.failed += other.failed;
        self.could_not_run += other.could_not_run;
    }
}

/// A map stored as a vector sorted by key. The daemon holds thousands with a few entries each, and
/// the first node of a `BTreeMap` alone has capacity for eleven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterMap<Key, Value>(Vec<(Key, Value)>);

impl<Key, Value> Default for CounterMap<Key, Value> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Key: Ord + Clone, Value: Copy + Default + AddAssign> CounterMap<Key, Value> {
    pub fn get_or_insert_default(&mut self, key: &Key) -> &mut Value {
        let index =
            self.0.binary_search_by(|(entry_key, _)| entry_key.cmp(key)).unwrap_or_else(|index| {
                self.0.insert(index, (key.clone(), Value::default()));
                index
            });
        &mut self.0[index].1
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Key, Value)> {
        self.0.iter()
    }

    pub fn sum_values(&self) -> Value {
        let mut total = Value::default();
        self.iter().for_each(|(_, value)| total += *value);
        total
    }

    /// Sums the values, grouped by `key_fn`.
    pub fn group_by<Part: Ord + Clone>(
        &self,
        key_fn: impl Fn(&Key) -> Part,
    ) -> CounterMap<Part, Value> {
        let mut counts = CounterMap::default();
        self.iter().for_each(|(key, value)| *counts.get_or_insert_default(&key_fn(key)) += *value);
        counts
    }

    fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(key, value)| *self.get_or_insert_default(key) += *value);
    }
}
