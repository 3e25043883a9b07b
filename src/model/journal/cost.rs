//! Cost and token usage of agent runs. Some backends report neither; an unknown cost is never
//! counted as zero.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The total cost of a set of runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The sum in USD over the runs that reported a cost.
    #[serde(rename = "cost_usd")]
    pub usd: f64,
    pub unpriced_runs: u64,
}

impl Cost {
    pub fn from_run(usd: Option<f64>) -> Self {
        Self { usd: usd.unwrap_or(0.0), unpriced_runs: usd.is_none().into() }
    }

    /// Returns whether the cost is known to be zero.
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.usd += other.usd;
        self.unpriced_runs += other.unpriced_runs;
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = match self.usd {
            usd if usd > 0.0 && usd < 0.005 => format!("${usd:.4}"),
            usd => format!("${usd:.2}"),
        };
        match self.unpriced_runs {
            0 => f.pad(&dollars),
            _ if self.usd > 0.0 => f.pad(&format!("{dollars} + unknown")),
            _ => f.pad("unknown"),
        }
    }
}

/// Token counts of agent runs. A stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenUsage {
    pub input: u64,
    /// The part of `input` that the provider read from its cache.
    #[serde(default)]
    pub cached: u64,
    pub output: u64,
}

impl TokenUsage {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

// Saturating, because the counts are untrusted agent output.
impl AddAssign for TokenUsage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.output = self.output.saturating_add(other.output);
    }
}
