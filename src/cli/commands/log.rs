//! The `orch log` command.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::status::print_topics;
use crate::cli::output::{self, DIM, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs};
use crate::engine::control::event_text::TopicLogEntry;
use crate::util::text::quote_shell_word;

#[derive(Args)]
pub struct LogArgs {
    /// The topic id
    topic: String,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_log_command(LogArgs { topic, json, trunk }: LogArgs) -> Result<CommandStatus> {
    let control = trunk.open_control().await?;
    let id = control.resolve_topic(&topic)?;
    let state_dir = &control.engine.repo.state;
    let entries = control.load_log(&id)?;
    if json {
        return output::print_json(&json!({"id": id, "events": serialize_events(&entries)?}))
            .map(|()| CommandStatus::Success);
    }
    print_log_entries(&entries);
    if !entries.is_empty() {
        print_line(apply_style(
            DIM,
            format_args!(
                "\nPrompts, transcripts and check output: {}",
                state_dir.get_log_path(&id.to_storage_key()).display()
            ),
        ));
    }
    if let Some(work) = control
        .engine
        .journal
        .load_topic_state(&id)?
        .current
        .work
        .filter(|work| work.commit != work.base)
    {
        let git_dir = quote_shell_word(&control.engine.repo.store.git_dir().to_string_lossy());
        print_line(apply_style(
            DIM,
            format_args!(
                "Unlanded work: git fetch {git_dir} {} && git show FETCH_HEAD",
                work.commit
            ),
        ));
    }
    print_topics(&[control.load_topic_status(id, control.engine.is_daemon_running())?]);
    Ok(CommandStatus::Success)
}

pub fn print_log_entries(entries: &[TopicLogEntry]) {
    for TopicLogEntry { at, line, .. } in entries {
        line.iter().for_each(|line| {
            print_line(output::format_event_line(
                &output::format_timestamp(*at, "%b %d %H:%M:%S"),
                line,
            ))
        });
    }
}

pub fn serialize_events(entries: &[TopicLogEntry]) -> Result<Vec<serde_json::Value>> {
    let to_timestamped_json = |TopicLogEntry { at, event, .. }: &TopicLogEntry| {
        let mut event = serde_json::to_value(event)?;
        event["at"] = json!(at);
        Ok(event)
    };
    entries.iter().map(to_timestamped_json).collect()
}
