//! Groups a topic's events into the agent runs, verifications and landed milestones that its page
//! displays.

use jiff::Timestamp;

use crate::engine::control::event_text::TopicLogEntry;
use crate::model::journal::{
    CheckVerdict, Cost, Event, LandedMilestone, RunTracker, TodoOutcome, TodoRecord, TodoState,
    TokenUsage, TopicState,
};
use crate::model::topic::{Todo, TodoId};
use crate::policy::config::role::Role;

#[derive(Default)]
pub struct TopicHistory {
    pub topic_state: TopicState,
    pub runs: Vec<AgentRunSummary>,
    pub verifications: Vec<VerificationSummary>,
    /// Each milestone that landed according to this journal, with the state of its todos at that
    /// time.
    pub landed: Vec<(LandedMilestone, Vec<(Todo, TodoRecord)>)>,
}

pub struct AgentRunSummary {
    pub role: Role,
    pub todo: Option<TodoId>,
    pub persona: Option<String>,
    pub model: Option<String>,
    /// File name of the transcript.
    pub log_name: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub cost: Cost,
    pub tokens: Option<TokenUsage>,
    pub has_failed: bool,
}

pub struct VerificationSummary {
    pub milestone: String,
    pub round: u32,
    pub started_at: Timestamp,
    pub checks: Vec<CheckRunSummary>,
    /// Indices of the log entries for the judge's verdict, the critics' reviews and the outcome.
    pub finding_indices: Vec<usize>,
}

pub struct CheckRunSummary {
    pub name: String,
    pub verdict: CheckVerdict,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
}

impl TopicHistory {
    pub fn from_entries(entries: &[TopicLogEntry]) -> Self {
        let mut history = Self::default();
        let mut open_runs = RunTracker::default();
        for (index, entry) in entries.iter().enumerate() {
            history.apply_run_event(entry, &mut open_runs);
            history.apply_verification_event(index, entry);
            history.topic_state.apply(&entry.event);
        }
        history
    }

    fn apply_run_event(
        &mut self,
        TopicLogEntry { at, event, .. }: &TopicLogEntry,
        open_runs: &mut RunTracker<usize>,
    ) {
        match event {
            Event::RunStarted { role, todo, persona, log, backend, model } => {
                open_runs.start_run(*role, log, self.runs.len());
                self.runs.push(AgentRunSummary {
                    role: *role,
                    todo: todo.clone(),
                    persona: persona.clone(),
                    model: model.clone().or(backend.clone()),
                    log_name: log.rsplit('/').next().unwrap_or_default().to_owned(),
                    started_at: *at,
                    ended_at: None,
                    cost: Cost::from_run(None),
                    tokens: None,
                    has_failed: false,
                });
            }
            Event::RunEnded { cost_usd, counts_toward_limit, tokens, .. } => {
                if let Some(run) = open_runs.end_run(event).map(|index| &mut self.runs[index]) {
                    run.cost = if *counts_toward_limit {
                        Cost::from_run(*cost_usd)
                    } else {
                        Cost::default()
                    };
                    (run.ended_at, run.tokens, run.has_failed) =
                        (Some(*at), *tokens, !counts_toward_limit);
                }
            }
            Event::TodoEnded { todo, outcome: TodoOutcome::Failed { .. }, .. } => {
                let last_run = self.runs.iter_mut().rfind(|run| run.todo.as_ref() == Some(todo));
                last_run.into_iter().for_each(|run| run.has_failed = true);
            }
            _ => {}
        }
    }

    fn apply_verification_event(
        &mut self,
        index: usize,
        TopicLogEntry { at, event, .. }: &TopicLogEntry,
    ) {
        match (event, self.verifications.last_mut()) {
            (Event::VerificationStarted { round }, _) => {
                self.verifications.push(VerificationSummary {
                    milestone: self
                        .topic_state
                        .current_milestone()
                        .map_or_default(|milestone| milestone.title.clone()),
                    round: *round,
                    started_at: *at,
                    checks: Vec::new(),
                    finding_indices: Vec::new(),
                })
            }
            (Event::Checked { name, verdict, .. }, Some(latest)) => {
                let started_at =
                    latest.checks.last().map_or(latest.started_at, |check| check.ended_at);
                let name = name.clone();
                let verdict = *verdict;
                latest.checks.push(CheckRunSummary { name, verdict, started_at, ended_at: *at });
            }
            (
                Event::Judged { .. }
                | Event::Reviewed { .. }
                | Event::Rejected { .. }
                | Event::PushRaceLost
                | Event::BlockedByFailingTrunk
                | Event::Staged { .. }
                | Event::Landed { .. },
                Some(latest),
            ) => latest.finding_indices.push(index),
            _ => {}
        }
        if let Event::Landed { landed } | Event::Staged { landed, .. } = event {
            let todos =
                self.topic_state.iter_todos().map(|(todo, record)| (todo.clone(), record.clone()));
            self.landed.push((landed.clone(), todos.collect()));
        }
    }

    /// Returns whether the run at `index` may still be running. If it is not and has no `ended_at`,
    /// it was killed.
    pub fn is_run_in_progress(&self, index: usize) -> bool {
        let run = &self.runs[index];
        let later_runs = &self.runs[index + 1..];
        let is_superseded = later_runs.iter().any(|other| {
            (other.role, &other.todo, &other.persona) == (run.role, &run.todo, &run.persona)
        });
        let is_todo_running =
            |todo| self.topic_state.get_todo_record(todo).state == TodoState::Running;
        run.ended_at.is_none() && !is_superseded && run.todo.as_ref().is_none_or(is_todo_running)
    }
}
