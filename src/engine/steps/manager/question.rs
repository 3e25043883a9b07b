//! The manager answers an agent's question from the repository, or escalates it to the director.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::engine::agent::{self, AgentIdentity, prompt};
use crate::engine::memory::RetrievalQuery;
use crate::engine::runtime::{Job, StepError};
use crate::engine::workspace::WorktreePool;
use crate::model::journal::messages::{
    Message, MessageEvent, Participant, TodoWait, WaitCondition,
};
use crate::model::journal::{Event, TopicState};
use crate::model::topic::{TodoId, TopicId};
use crate::policy::config::role::Role;
use crate::util::text::normalize_optional_text;

/// Further questions from the same todo are escalated to the director.
const MAX_ANSWERS_PER_TODO: usize = 3;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct QuestionReply {
    /// The answer for the agent, with its source. Omit it to escalate the question.
    answer: Option<String>,
    /// For the director, if you escalate: the status of the work, in one sentence.
    summary: Option<String>,
}

pub async fn answer_question(job: &Job, todo: &TodoId) -> Result<(), StepError> {
    let topic_state = job.load_topic_state()?;
    let Some(condition @ WaitCondition::Manager { question }) = topic_state.current.waits.get(todo)
    else {
        return Ok(());
    };
    let previous_answers = topic_state
        .mailbox
        .iter_guidance()
        .filter(|message| message.from == Participant::Manager && message.in_reply_to.is_some());
    let reply = if previous_answers.filter(|message| message.is_addressed_to(todo)).count()
        < MAX_ANSWERS_PER_TODO
    {
        run_manager(job, &topic_state, todo, question).await?
    } else {
        QuestionReply::default()
    };
    let topic = job.topic().id.clone();
    let answer = normalize_optional_text(reply.answer.as_deref());
    let summary = normalize_optional_text(reply.summary.as_deref())
        .unwrap_or_else(|| format!("todo {todo} has a question"));
    let notice = format!(
        "`{topic}` needs your answer: {summary}\n\n{question}\n\nAnswer here, or with `{} ANSWER`.",
        topic.format_command("say")
    );
    let is_escalated = job.update_journal(|transaction| {
        // The director may have answered during the manager's run.
        if transaction.current.waits.get(todo) != Some(condition) {
            return Ok(false);
        }
        let Some(answer) = answer else {
            let escalated_condition =
                WaitCondition::Director { summary, question: question.clone() };
            transaction.push(Event::Message(MessageEvent::WaitStarted(TodoWait {
                todo: todo.clone(),
                condition: escalated_condition,
            })));
            return Ok(true);
        };
        transaction.answer_question(Participant::Manager, &topic, todo, &answer);
        Ok(false)
    })?;
    if is_escalated {
        let message = Message::new(Participant::Manager, Some(Participant::Director), notice);
        job.run_context
            .engine
            .journal
            .append(&TopicId::for_chat(), [Event::Message(MessageEvent::Sent(message))])?;
    }
    Ok(())
}

async fn run_manager(
    job: &Job,
    topic_state: &TopicState,
    todo: &TodoId,
    question: &str,
) -> Result<QuestionReply, StepError> {
    let retrieval_query = RetrievalQuery::new(question);
    let fields = json!({"todo": todo, "question": question});
    let prompt = prompt::render_with_knowledge(
        include_str!("question.md"),
        retrieval_query,
        job,
        topic_state,
        fields,
    )
    .await?;
    let workspace = job
        .run_context
        .open_workspace(WorktreePool::Readers, job.get_current_work(topic_state).commit)
        .await?;
    Ok(agent::request_reply(
        job,
        &workspace,
        AgentIdentity::new(Role::Manager, "question"),
        &prompt,
        Ok,
    )
    .await?
    .into_option()
    .unwrap_or_default())
}
