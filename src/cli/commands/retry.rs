//! The `orch retry` command.

use anyhow::Result;

use super::topic_args::{TopicArgs, report_no_op, report_resumed};
use crate::cli::CommandStatus;
use crate::engine::control::TopicCommandOutcome;
use crate::model::journal::ApprovalSubject;
use crate::util::text::{format_truncated_list, replace_control_characters};

pub async fn run_retry_command(args: TopicArgs) -> Result<CommandStatus> {
    let (control, id) = args.resolve_topic().await?;
    let decline_note = match control
        .load_pending_approval(&id)
        .ok()
        .flatten()
        .map(|pending| pending.approval.subject)
    {
        Some(ApprovalSubject::Plan) => " Its plan is declined, and will be regenerated.".to_owned(),
        Some(ApprovalSubject::Diff { paths, .. }) => {
            format!(
                " Its edits to {} are reverted.",
                replace_control_characters(&format_truncated_list(paths, 10))
            )
        }
        Some(ApprovalSubject::Council) => {
            " The council retries the stage in which it reached no agreement.".to_owned()
        }
        None => String::new(),
    };
    Ok(match control.retry_topic(&id).await? {
        TopicCommandOutcome::Applied(()) => report_resumed(
            &control,
            &id,
            &format!("Reset the rounds and budget of `{id}`.{decline_note}"),
        ),
        TopicCommandOutcome::NotApplicable(state) => report_no_op("retry", &id, state),
    })
}
