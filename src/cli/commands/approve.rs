//! The `orch approve` command.

use anyhow::Result;
use clap::Args;

use super::topic_args::{TopicArgs, report_no_op, report_resumed};
use crate::cli::{CommandStatus, output};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::PendingApproval;
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct ApproveArgs {
    /// The topic id
    #[command(flatten)]
    topic: TopicArgs,
    /// Skip the confirmation prompt
    #[arg(long, short)]
    yes: bool,
}

pub async fn run_approve_command(ApproveArgs { topic, yes }: ApproveArgs) -> Result<CommandStatus> {
    let (control, id) = topic.resolve_topic().await?;
    let Some(PendingApproval { approval, content }) = control.load_pending_approval(&id)? else {
        let detail = control.load_topic_status(id.clone(), true)?.detail;
        let status = report_no_op("approve", &id, detail.state);
        // A topic that is waiting on a pull request must be approved on the forge.
        let next = detail.next.filter(|_| detail.state == TopicPhase::Waiting);
        next.iter().for_each(|next| {
            output::print_status(format_args!("Next: {}", replace_control_characters(next)))
        });
        return Ok(status);
    };
    output::print_line(replace_control_characters(content.replace("\r\n", "\n").trim_end()));
    output::print_status(format_args!(
        "\n`{id}` requires approval because {}.",
        replace_control_characters(&approval.reason)
    ));
    if !yes && !output::prompt_confirmation("Approve exactly this?")? {
        output::print_status(format_args!(
            "Not approved. `{}` declines the request, and `{}` cancels the topic.",
            id.format_command("retry"),
            id.format_command("cancel")
        ));
        return Ok(CommandStatus::Failure);
    }
    control.approve_topic(&id, &approval).await?;
    Ok(report_resumed(&control, &id, &format!("Approved `{id}`.")))
}
