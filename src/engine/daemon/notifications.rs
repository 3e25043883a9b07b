//! Sends one notification when a topic is waiting, has failed or has landed. Sent notifications are
//! recorded in the topic's journal, so a restart neither repeats nor loses them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Daemon;
use super::background_tasks::BackgroundTask;
use crate::engine::backlog::claims::ClaimAccess;
use crate::engine::backlog::{Backlog, StatusDetail, TopicPhase, reconcile};
use crate::engine::runtime::Engine;
use crate::engine::workspace::CommandFailure;
use crate::model::journal::Event;
use crate::model::topic::TopicId;
use crate::policy::{NotifyTrigger, WebhookTarget};
use crate::sandbox::Process;
use crate::util::env::get_env_var;
use crate::util::fs::{load_json, save_json};
use crate::util::text::{Digest, to_single_line};

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
enum Channel {
    Command(String),
    Webhook(WebhookTarget),
}

struct Notification {
    topic: TopicId,
    title: String,
    status: StatusDetail,
    channel: Channel,
    key: Digest,
}

impl Daemon<'_> {
    pub(super) fn notify_if_due(&mut self, backlog: &Backlog) -> Result<()> {
        let Ok(base) = &backlog.base else { return Ok(()) };
        let settings = &base.policy.config.notify;
        let command =
            settings.command.iter().map(|script| Channel::Command(script.as_str().to_owned()));
        let channels: Vec<Channel> =
            command.chain(settings.webhook.clone().map(Channel::Webhook)).collect();
        if channels.is_empty() {
            return Ok(());
        }
        let file = self.engine.repo.state.get_tracked_topics_path();
        let tracked_topics: BTreeSet<TopicId> = load_json(&file).unwrap_or_default();
        let mut next_tracked_topics = BTreeSet::new();
        let mut pending = Vec::new();
        for (id, entry) in &backlog.open_topics {
            let is_claimed_elsewhere = |open_topic| {
                anyhow::Ok(matches!(
                    self.claims.check_access(open_topic)?,
                    ClaimAccess::OtherWorker(_)
                ))
            };
            if entry.as_ref().map_or(Ok(true), |open_topic| {
                is_claimed_elsewhere(open_topic)
                    .map(|has_other_owner| !has_other_owner && open_topic.requires_changes())
            })? {
                next_tracked_topics.insert(id.clone());
            }
        }
        for id in tracked_topics
            .iter()
            .filter(|id| !backlog.open_topics.contains_key(id))
            .chain(&next_tracked_topics.clone())
            .collect::<Vec<_>>()
        {
            let notifications = self.collect_notifications(backlog, id, &channels, &settings.on)?;
            if !notifications.is_empty() {
                next_tracked_topics.insert(id.clone());
            }
            pending.extend(notifications);
        }
        if next_tracked_topics != tracked_topics {
            save_json(&file, &next_tracked_topics)?;
        }
        if !pending.is_empty() && self.background_tasks.can_start(BackgroundTask::Notify) {
            let engine = Arc::clone(&self.engine);
            self.background_tasks.start(BackgroundTask::Notify, async move {
                // A failure on one channel does not prevent delivery on the other.
                let mut result = Ok(());
                for notification in pending {
                    result = notification.send(&engine).await.and(result);
                }
                result
            });
        }
        Ok(())
    }

    fn collect_notifications(
        &self,
        backlog: &Backlog,
        id: &TopicId,
        channels: &[Channel],
        triggers: &[NotifyTrigger],
    ) -> Result<Vec<Notification>> {
        if !backlog.open_topics.contains_key(id) {
            reconcile::confirm_landing(&self.engine, id, backlog.tip)?;
        }
        let topic_state = self.engine.journal.load_topic_state(id)?;
        let status = backlog.compute_status(id, &topic_state);
        let trigger = match status.state {
            TopicPhase::Done if topic_state.finished => NotifyTrigger::Done,
            TopicPhase::Waiting if backlog.open_topics.contains_key(id) => NotifyTrigger::Waiting,
            TopicPhase::Failed if backlog.open_topics.contains_key(id) => NotifyTrigger::Failed,
            _ => return Ok(Vec::new()),
        };
        let title =
            topic_state.version.as_ref().map_or(id.to_string(), |version| version.title.clone());
        let build_notification = |channel: &Channel| {
            let kind = if matches!(channel, Channel::Command(_)) { "command" } else { "webhook" };
            let key = Digest::from_parts([kind, &status.state.to_string(), &status.reason]);
            let is_due =
                triggers.contains(&trigger) && !topic_state.sent_notifications.contains(&key);
            is_due.then(|| Notification {
                topic: id.clone(),
                title: title.clone(),
                status: status.clone(),
                channel: channel.clone(),
                key,
            })
        };
        Ok(channels.iter().filter_map(build_notification).collect())
    }
}

impl Notification {
    async fn send(self, engine: &Engine) -> Result<()> {
        let StatusDetail { state, reason, next } = &self.status;
        let topic = &self.topic;
        let project = engine.repo.checkout.root.file_name().unwrap_or_default().to_string_lossy();
        let verb = match state {
            TopicPhase::Waiting => "needs your action",
            TopicPhase::Failed => "has failed",
            _ => "has landed",
        };
        let mut text = format!("{project}: \"{}\" {verb}", self.title);
        text.extend((!reason.is_empty()).then(|| format!(": {}", to_single_line(reason, 1500))));
        text.extend(next.iter().map(|next| format!("\nNext: {next}")));
        match &self.channel {
            Channel::Command(script) => {
                let argv = ["sh", "-c", script].map(String::from).into();
                let mut process = Process::new(argv, engine.repo.state.path(), NOTIFY_TIMEOUT);
                process.env.extend(std::env::vars_os());
                process.set_env("ORCH_TOPIC", topic.as_str());
                process.set_env("ORCH_STATE", state.to_string());
                process.set_env("ORCH_REASON", to_single_line(reason, 1500));
                process.set_env("ORCH_NEXT", next.clone().unwrap_or_default());
                process.set_env("ORCH_TEXT", text);
                if let Some(failure) = CommandFailure::from_output(
                    &process.run(&CancellationToken::new()).await?,
                    NOTIFY_TIMEOUT,
                    false,
                ) {
                    bail!("notify.command {}", failure.format_summary());
                }
            }
            Channel::Webhook(webhook) => {
                post_to_webhook(webhook, &text).await.context("cannot post to notify.webhook")?
            }
        }
        engine.journal.append(topic, [Event::NotificationSent { key: self.key }])
    }
}

async fn post_to_webhook(webhook: &WebhookTarget, text: &str) -> Result<()> {
    let url = match webhook {
        WebhookTarget::Url(url) => url.to_string(),
        WebhookTarget::Variable(name) => get_env_var(name)
            .with_context(|| format!("the environment variable ${name} is not set"))?,
    };
    // Escape Slack markup such as `<!channel>` and `<url|label>`. Slack supports only these three
    // entities.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(NOTIFY_TIMEOUT)
        .build()?;
    let request =
        client.post(url).json(&json!({"text": text, "mrkdwn": false, "unfurl_links": false}));
    match request.send().await.map_err(reqwest::Error::without_url)?.status() {
        status if status.is_success() => Ok(()),
        status => bail!("the webhook returned HTTP {status}"),
    }
}
