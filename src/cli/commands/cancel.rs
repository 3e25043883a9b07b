//! The `orch cancel` command.

use anyhow::Result;

use super::topic_args::{TopicArgs, report_no_op};
use crate::cli::{CommandStatus, output};
use crate::engine::control::TopicCommandOutcome;

pub async fn run_cancel_command(args: TopicArgs) -> Result<CommandStatus> {
    let (control, id) = args.resolve_topic().await?;
    if let TopicCommandOutcome::NotApplicable(state) = control.cancel_topic(&id).await? {
        return Ok(report_no_op("cancel", &id, state));
    }
    output::print_status(format_args!(
        "Cancelled `{id}`. Its work is kept, and `{}` resumes it.",
        id.format_command("retry")
    ));
    if control.engine.journal.load_topic_state(&id)?.current.is_pushing {
        output::print_status(
            "A push of the current milestone was already in progress, so it may still land.",
        );
    }
    Ok(CommandStatus::Success)
}
