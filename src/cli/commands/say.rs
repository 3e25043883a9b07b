//! The `orch say` command.

use anyhow::Result;
use clap::Args;

use super::topic_args::{TopicArgs, report_no_op, report_resumed};
use crate::cli::{CommandStatus, output};
use crate::engine::control::{MessageDelivery, MessageIntent, TopicCommandOutcome};

#[derive(Args)]
pub struct SayArgs {
    /// The topic id
    #[command(flatten)]
    topic: TopicArgs,
    /// The message for the topic's agents
    #[arg(required = true)]
    text: Vec<String>,
}

pub async fn run_say_command(SayArgs { topic, text }: SayArgs) -> Result<CommandStatus> {
    let (control, id) = topic.resolve_topic().await?;
    match control.send_to_topic(&id, &text.join(" "), MessageIntent::Auto).await? {
        TopicCommandOutcome::Applied(MessageDelivery::Answer) => {
            return Ok(report_resumed(&control, &id, &format!("Sent the answer to `{id}`.")));
        }
        TopicCommandOutcome::Applied(MessageDelivery::NextCall) => {
            output::print_status("Sent. The running agent receives it with its next tool call.")
        }
        TopicCommandOutcome::Applied(MessageDelivery::NextPrompt) => {
            output::print_status(format_args!(
                "Sent. The message is included in the prompt of each later agent run for `{id}`."
            ))
        }
        TopicCommandOutcome::NotApplicable(state) => {
            return Ok(report_no_op("send a message to", &id, state));
        }
    }
    Ok(CommandStatus::Success)
}
