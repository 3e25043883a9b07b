//! Observes one run of a topic's agent: journals gate denials, records lessons from them, and
//! delivers pending messages and lesson hints to the agent.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::messaging::RunMessages;
use super::{AgentIdentity, GateObserver, Prompt, ToolCallRecord};
use crate::engine::memory::{LessonHints, lesson};
use crate::engine::runtime::Job;
use crate::model::journal::{Event, Lesson, SPIRAL_RULE_ID};
use crate::model::topic::Todo;
use crate::policy::Violation;
use crate::util::text::to_single_line;

/// Maximum number of denials journaled per run. Further denials appear only in the local call log.
const MAX_JOURNALED_DENIALS: usize = 25;

pub struct JournalingObserver<'a> {
    job: &'a Job,
    todo: Option<&'a Todo>,
    denial_count: AtomicUsize,
    lesson_hints: LessonHints<'a>,
    messages: RunMessages<'a>,
}

impl<'a> JournalingObserver<'a> {
    pub fn new(
        job: &'a Job,
        identity: AgentIdentity<'_>,
        todo: Option<&'a Todo>,
        prompt: &Prompt,
    ) -> Result<Self> {
        let lesson_hints = LessonHints::new(job, prompt.omitted_lessons.clone());
        let messages = RunMessages::open(job, identity, todo, prompt.message_count)?;
        Ok(Self { job, todo, denial_count: AtomicUsize::new(0), lesson_hints, messages })
    }

    fn derive_lesson(&self, call: &ToolCallRecord, rule: &str) -> Option<Lesson> {
        match self.todo? {
            todo if rule == SPIRAL_RULE_ID => {
                lesson::build_spiral_lesson(todo, &self.lesson_hints.get_opened_paths())
            }
            _ => lesson::build_rule_lesson(self.job.policy(), rule, &call.paths),
        }
    }
}

// Journal write errors are ignored: they must not change the gate's decision.
impl GateObserver for JournalingObserver<'_> {
    fn handle_tool_call(&self, call: &ToolCallRecord) -> Option<String> {
        if let Some((rule, reason)) = &call.denial
            && self.denial_count.fetch_add(1, Ordering::Relaxed) < MAX_JOURNALED_DENIALS
        {
            let event = Event::CallDenied {
                todo: self.todo.map(|todo| todo.id.clone()),
                tool: call.tool.clone(),
                call: call.summary.clone(),
                rule: rule.clone(),
                reason: to_single_line(reason, 500),
            };
            self.job
                .update_journal(|transaction| {
                    transaction.push(event);
                    lesson::add_lessons(transaction, self.derive_lesson(call, rule));
                    Ok(())
                })
                .ok();
        }
        let notes =
            [self.take_unread_messages(), self.lesson_hints.take_hints_for_paths(&call.paths)];
        notes
            .into_iter()
            .flatten()
            .reduce(|message_text, lessons| format!("{message_text}\n\n{lessons}"))
    }

    fn messages(&self) -> Option<&RunMessages<'_>> {
        Some(&self.messages)
    }

    fn handle_stop_blocked(&self, violations: &[Violation]) {
        lesson::record_lessons(
            self.job,
            lesson::build_violation_lessons(self.job.policy(), violations),
        )
        .ok();
    }
}
