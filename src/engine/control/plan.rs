//! Plans a topic without executing it. The plan is stored in the topic's journal, so that a daemon
//! reuses it for the same topic text.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Control;
use crate::engine::backlog::{Backlog, LocalTopicFile, StatusDetail, reconcile};
use crate::engine::runtime::{Job, OpenTopic, StepError};
use crate::engine::steps::plan;
use crate::model::journal::Event;
use crate::model::topic::{Milestone, MilestoneDraft, Spec, Topic, TopicId};
use crate::util::text::HintedError;

#[derive(Serialize)]
pub struct TopicPlan {
    pub id: TopicId,
    pub spec: Spec,
    #[serde(serialize_with = "serialize_milestone_drafts")]
    pub milestones: Vec<Milestone>,
    /// Whether the topic's file already contains the plan.
    #[serde(skip)]
    pub is_written: bool,
}

fn serialize_milestone_drafts<S: serde::Serializer>(
    plan: &[Milestone],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(plan.iter().map(MilestoneDraft::from))
}

pub enum PlanOutcome {
    Planned(TopicPlan),
    NoPlan { reason: String },
}

impl Control {
    /// Plans the topic `id` without executing it. `local_topic` is the checkout's version of the
    /// topic file, if any.
    pub async fn plan_topic(
        &self,
        id: &TopicId,
        local_topic: Option<&LocalTopicFile>,
        cancel_token: CancellationToken,
    ) -> Result<PlanOutcome> {
        let open_topic = self.select_version_to_plan(id, local_topic)?;
        let base = self.backlog.base.as_ref().map_err(|message| anyhow!("{message}"))?;
        let job = Job::new(&self.engine, base, &open_topic, cancel_token);
        let journal_id = &open_topic.topic.id;
        self.engine.journal.update(journal_id, |transaction| {
            reconcile::record_topic_version(&open_topic, transaction);
            // For a topic that is not on trunk, running this command again acts as `orch retry`.
            if open_topic.path.is_none()
                && (transaction.is_failed_or_cancelled() || transaction.pending_approval.is_some())
                && transaction.needs_plan()
            {
                transaction.push(Event::Retried);
            }
            anyhow::Ok(())
        })?;
        let initial_state = job.load_topic_state()?;
        if !initial_state.finished && !initial_state.is_failed_or_cancelled() {
            match plan::plan_topic(&job).await {
                Ok(()) => {}
                Err(StepError::Failed(reason)) => job.record_event(Event::Failed { reason })?,
                Err(error) => bail!("{error}"),
            }
        }
        let topic_state = job.load_topic_state()?;
        if topic_state.needs_plan() {
            let StatusDetail { reason, next, .. } =
                self.backlog.compute_status(journal_id, &topic_state);
            let next =
                next.filter(|_| open_topic.path.is_some()).map(|next| format!("next: {next}"));
            let next = next.unwrap_or("change the topic, plan it again, or push it".to_owned());
            return Ok(PlanOutcome::NoPlan { reason: format!("{reason}; {next}") });
        }
        let spec = open_topic.resolve_spec(&topic_state);
        let milestones = topic_state.plan.iter().cloned().collect();
        Ok(PlanOutcome::Planned(TopicPlan {
            id: id.clone(),
            spec,
            milestones,
            is_written: open_topic.topic.plan.is_some(),
        }))
    }

    /// Selects the topic version to plan. A journal tracks one version, so if the journal of `id`
    /// is in use for another text, `local_topic` is planned under a separate draft id.
    fn select_version_to_plan(
        &self,
        id: &TopicId,
        local_topic: Option<&LocalTopicFile>,
    ) -> Result<Arc<OpenTopic>> {
        let backlog = Backlog::load(&self.engine, self.backlog.tip, local_topic)?;
        let Some(entry) = backlog.open_topics.get(id) else {
            self.resolve_topic(id.as_str())?;
            bail!(HintedError::new(
                format!("the topic `{id}` is not open"),
                format!("`{}` shows its history", id.format_command("log"))
            ));
        };
        let open_topic = entry.clone()?;
        let on_trunk = self.backlog.get_valid_topic(id);
        let topic_state = self.engine.journal.load_topic_state(id)?;
        let is_same = |trunk_topic: &OpenTopic| {
            (trunk_topic.topic.compute_intent_digest(), trunk_topic.topic.council)
                == (open_topic.topic.compute_intent_digest(), open_topic.topic.council)
        };
        let is_journal_unused = on_trunk.is_none()
            && topic_state.current.work.is_none()
            && topic_state.version.as_ref().is_none_or(|version| version.is_local);
        match (on_trunk, local_topic) {
            (Some(trunk_topic), _) if is_same(trunk_topic) => Ok(Arc::clone(trunk_topic)),
            (_, Some(local_topic))
                if !is_journal_unused
                    && !topic_state
                        .version
                        .as_ref()
                        .is_some_and(|version| version.blob == open_topic.blob) =>
            {
                let topic = Topic::parse(
                    TopicId::from_reference(&format!(".draft-{id}.md")),
                    &local_topic.name,
                    &local_topic.bytes,
                )?;
                Ok(Arc::new(OpenTopic::new(topic, open_topic.blob, None)))
            }
            _ => Ok(open_topic),
        }
    }
}
