//! Budgets, enforced before each agent run.

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Job, StepError};
use crate::model::journal::TopicState;
use crate::policy::config::role::Role;

/// Minimum budget of a run. A smaller one would be consumed by the prompt's input tokens.
const MIN_RUN_BUDGET_USD: f64 = 1.0;

impl Job {
    /// Returns the cost limit in USD for the next run of `role`. The remaining budget is divided
    /// among the runs that can execute concurrently.
    pub fn compute_run_budget(
        &self,
        topic_state: &TopicState,
        role: Role,
    ) -> Result<f64, StepError> {
        let config = &self.policy().config;
        let budget = &config.budget;
        let usage = topic_state.budget_usage;
        if usage.run_count >= budget.topic_runs.get() {
            let limit = budget.topic_runs;
            return Err(StepError::Failed(format!(
                "the limit of {limit} agent runs is reached (budget.topic_runs)"
            )));
        }
        let topic_remaining = budget.topic_usd.0 - usage.usd;
        if topic_remaining <= 0.0 {
            let spent_usd = usage.usd;
            let limit = budget.topic_usd.0;
            let reason = format!(
                "the topic budget is exhausted: ${spent_usd:.2} of ${limit:.2} (budget.topic_usd)"
            );
            return Err(StepError::Failed(reason));
        }
        let day_remaining = budget.day_usd.0
            - self.run_context.engine.journal.load_daily_cost(get_current_utc_date())?;
        if day_remaining <= 0.0 {
            // `until` is `None` because raising `budget.day_usd` on trunk also unblocks the topic.
            let limit = budget.day_usd.0;
            let reason = format!(
                "the daily budget of ${limit:.2} is exhausted (budget.day_usd); it resets at 00:00 UTC"
            );
            return Err(StepError::Blocked { reason, until: None });
        }

        let max_agents = config.watch.agents.get();
        let open_todos = topic_state
            .iter_todos()
            .filter(|(todo, record)| todo.needs_agent() && record.state.is_open());
        let concurrent_runs = match (role, &topic_state.council) {
            (Role::Todo, _) => open_todos.count().clamp(1, max_agents),
            (Role::Specialist | Role::Researcher, Some(council)) => council.personas().len().max(1),
            _ => 1,
        };
        let divide_budget = |remaining_usd: f64, run_count: usize| {
            (remaining_usd / run_count as f64).max(MIN_RUN_BUDGET_USD.min(remaining_usd))
        };
        Ok(divide_budget(topic_remaining, concurrent_runs)
            .min(divide_budget(day_remaining, max_agents)))
    }

    pub fn record_daily_cost(&self, usd: f64) -> Result<()> {
        self.run_context.engine.journal.add_daily_cost(get_current_utc_date(), usd)
    }
}

pub fn get_current_utc_date() -> Date {
    to_utc_date(Timestamp::now())
}

/// Returns the UTC date of `time`. Budgets and metrics use UTC days.
pub fn to_utc_date(time: Timestamp) -> Date {
    time.to_zoned_datetime(TimeZone::UTC).date()
}
