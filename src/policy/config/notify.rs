//! The `[notify]` table: notifications for topics that are waiting, have failed or have landed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::values::ShellCommandLine;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyConfig {
    /// A command to run outside the sandbox, with the notification text in `$ORCH_TEXT`.
    pub command: Option<ShellCommandLine>,
    /// The URL to post notifications to, or an environment variable that contains it, such as
    /// `$SLACK_WEBHOOK`.
    pub webhook: Option<WebhookTarget>,
    /// The topic states that trigger a notification.
    pub on: Vec<NotifyTrigger>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotifyTrigger {
    Waiting,
    Failed,
    Done,
}

/// A webhook URL, or the environment variable that contains it. The URL is usually a secret and
/// should not be committed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum WebhookTarget {
    Url(url::Url),
    Variable(String),
}

impl Default for NotifyConfig {
    fn default() -> Self {
        Self {
            command: None,
            webhook: None,
            on: vec![NotifyTrigger::Waiting, NotifyTrigger::Failed, NotifyTrigger::Done],
        }
    }
}

impl TryFrom<String> for WebhookTarget {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if let Some(name) = text.strip_prefix('$') {
            return Ok(Self::Variable(name.trim_matches(['{', '}']).to_owned()));
        }
        let url = url::Url::parse(&text).ok().filter(|url| url.scheme().starts_with("http"));
        url.map(Self::Url).ok_or_else(|| format!("`notify.webhook` must be an http(s) URL or an environment variable that contains one, such as \"$SLACK_WEBHOOK\" ({})", super::describe_invalid_url(&text)))
    }
}
