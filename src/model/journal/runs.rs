//! Matches each `RunEnded` event to its `RunStarted` event.

use super::Event;
use super::cost::Cost;
use crate::model::topic::TodoId;
use crate::policy::config::role::Role;

/// Runs that have started and not ended, each with caller-defined data. A killed run is never
/// removed.
#[derive(Clone, Debug)]
pub struct RunTracker<T>(Vec<(Role, String, T)>);

impl<T> Default for RunTracker<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> RunTracker<T> {
    pub fn start_run(&mut self, role: Role, log: &str, data: T) {
        self.0.push((role, log.to_owned(), data));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(.., data)| data)
    }

    /// Removes the run that `event` ends, if any, and returns its data.
    pub fn end_run(&mut self, event: &Event) -> Option<T> {
        let Event::RunEnded { role, log, .. } = event else { return None };
        // An event without `log` matches the latest run of its role.
        let index = self.0.iter().rposition(|(run_role, run_log, _)| {
            run_role == role && log.as_ref().is_none_or(|log| log == run_log)
        })?;
        Some(self.0.remove(index).2)
    }
}

/// The agent runs of a topic that are in progress.
///
/// A run that is killed writes no `RunEnded`, so it is removed by the first later event that cannot
/// be written while the run is in progress.
#[derive(Clone, Debug, Default)]
pub struct ActiveRuns(RunTracker<Option<TodoId>>);

impl ActiveRuns {
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub fn contains_role(&self, role: Role) -> bool {
        self.0.0.iter().any(|(run_role, ..)| *run_role == role)
    }

    pub(super) fn apply(&mut self, event: &Event) {
        let runs = &mut self.0;
        match event {
            Event::RunStarted { role, todo, log, .. } => {
                match role {
                    // These never run concurrently with another agent of the topic.
                    Role::Planner | Role::Synthesizer => runs.0.clear(),
                    // These have at most one run at a time.
                    Role::Judge | Role::Chairman => runs.0.retain(|(other, ..)| other != role),
                    Role::Todo | Role::Specialist | Role::Researcher | Role::Manager => {}
                }
                runs.start_run(*role, log, todo.clone());
            }
            Event::RunEnded { .. } => drop(runs.end_run(event)),
            Event::TodoStarted { todo } | Event::TodoEnded { todo, .. } => {
                runs.0.retain(|(.., run_todo)| run_todo.as_ref() != Some(todo));
            }
            // Written by an exclusive step, before its first run or after its last.
            Event::Planned { .. }
            | Event::VerificationStarted { .. }
            | Event::Rejected { .. }
            | Event::ApprovalNeeded { .. }
            | Event::Staged { .. }
            | Event::Landed { .. } => runs.0.clear(),
            _ => {}
        }
    }
}

/// A run's role, todo and persona.
type TaskKey = (Role, Option<TodoId>, Option<String>);

/// Accumulates a topic's cost. A killed run has no `RunEnded` event, so when the same task starts
/// again, the earlier run is counted as unpriced and its task is set to `None`.
#[derive(Clone, Debug, Default)]
pub struct CostTracker(RunTracker<Option<TaskKey>>);

impl CostTracker {
    pub(super) fn apply_event(&mut self, event: &Event, cost: &mut Cost) {
        match event {
            Event::RunStarted { role, todo, persona, log, .. } => {
                let task = (*role, todo.clone(), persona.clone());
                for (.., earlier_task) in &mut self.0.0 {
                    cost.unpriced_runs +=
                        u64::from(earlier_task.take_if(|run_task| *run_task == task).is_some());
                }
                self.0.start_run(*role, log, Some(task));
            }
            Event::RunEnded { cost_usd, counts_toward_limit, .. } => {
                // The run was concurrent with the later one, not killed, so it is no longer counted
                // as unpriced.
                cost.unpriced_runs -= u64::from(self.0.end_run(event) == Some(None));
                if *counts_toward_limit {
                    *cost += Cost::from_run(*cost_usd);
                }
            }
            _ => {}
        }
    }
}
