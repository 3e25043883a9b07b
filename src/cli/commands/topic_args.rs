//! The arguments and status messages of the commands that act on one topic.

use anyhow::Result;
use clap::Args;

use crate::cli::{CommandStatus, TrunkArgs, output};
use crate::engine::backlog::TopicPhase;
use crate::engine::control::Control;
use crate::model::topic::TopicId;

#[derive(Args)]
pub struct TopicArgs {
    /// The topic id
    topic: String,
    #[command(flatten)]
    trunk: TrunkArgs,
}

impl TopicArgs {
    pub async fn resolve_topic(self) -> Result<(Control, TopicId)> {
        let control = self.trunk.open_control().await?;
        let id = control.resolve_topic(&self.topic)?;
        Ok((control, id))
    }
}

pub fn report_resumed(control: &Control, id: &TopicId, message: &str) -> CommandStatus {
    if control.engine.is_daemon_running() {
        output::print_status(message)
    } else {
        output::print_status(format_args!(
            "{message} It resumes when you run `{}`.",
            control.format_resume_command(id)
        ))
    }
    CommandStatus::Success
}

pub fn report_no_op(verb: &str, id: &TopicId, state: TopicPhase) -> CommandStatus {
    output::print_status(format_args!("Nothing to {verb}: `{id}` is {state}."));
    CommandStatus::Failure
}
