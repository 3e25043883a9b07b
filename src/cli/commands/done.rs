//! The `orch done` command.

use anyhow::Result;
use clap::Args;

use super::topic_args::{TopicArgs, report_resumed};
use crate::cli::CommandStatus;

#[derive(Args)]
pub struct DoneArgs {
    /// The topic id
    #[command(flatten)]
    topic: TopicArgs,
    /// The todo's id; required only if several todos are waiting
    todo: Option<String>,
    /// A summary of the work, for the agents of dependent todos
    #[arg(long, short)]
    message: Option<String>,
}

pub async fn run_done_command(
    DoneArgs { topic, todo, message }: DoneArgs,
) -> Result<CommandStatus> {
    let (control, id) = topic.resolve_topic().await?;
    control.mark_todo_done(&id, todo.as_deref(), message.as_deref()).await?;
    Ok(report_resumed(&control, &id, "Marked as done."))
}
