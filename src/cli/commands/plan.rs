//! The `orch plan` command.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::Args;

use crate::cli::output::{self, BOLD, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal};
use crate::engine::backlog::LocalTopicFile;
use crate::engine::control::event_text::{self, EventLevel};
use crate::engine::control::{Control, PlanOutcome, TopicPlan};
use crate::engine::runtime::Engine;
use crate::git::{Repo, Trunk};
use crate::model::journal::JournalListener;
use crate::model::topic::{TOPICS_DIR, Topic, TopicId};
use crate::util::fs::replace_file_atomically;
use crate::util::text::{HintedError, replace_control_characters};

#[derive(Args)]
pub struct PlanArgs {
    /// A topic id, or a Markdown file, which need not be pushed
    topic: String,
    /// Also write the spec and the plan to the file's front matter, for editing
    #[arg(long)]
    write: bool,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_plan_command(
    PlanArgs { topic, write, json, trunk }: PlanArgs,
) -> Result<CommandStatus> {
    let repo = Repo::open(&std::env::current_dir()?).await?;
    let id = TopicId::from_reference(&topic);
    let explicit_path = TopicId::from_file_name(&topic).map(|_| PathBuf::from(&topic));
    let checkout_path = repo.checkout.root.join(format!("{TOPICS_DIR}/{id}.md"));
    let file = explicit_path.into_iter().chain([checkout_path]).find(|file| file.is_file());
    let local_topic = file.as_deref().map(|file| read_topic_file(&id, file)).transpose()?;
    let target = write.then(|| {
        file.as_deref().zip(local_topic.as_ref()).ok_or_else(|| {
            HintedError::new(
                format!(
                    "cannot write the plan: your checkout has no file for `{id}` in {TOPICS_DIR}"
                ),
                "run `git pull`, or omit --write",
            )
        })
    });
    let target = target.transpose()?;

    crate::model::journal::repair_clone(&repo).await?;
    let trunk = Trunk::load_or_resolve(&repo, &trunk.into_trunk_options()).await?;
    let control =
        Control::open(Arc::new(Engine::new(repo, trunk, Some(create_progress_listener())))).await?;
    let plan = match control.plan_topic(&id, local_topic.as_ref(), cancel_on_signal()?).await? {
        PlanOutcome::Planned(plan) => plan,
        PlanOutcome::NoPlan { reason } => {
            output::print_status(format_args!(
                "No plan for `{id}`: {}",
                replace_control_characters(&reason)
            ));
            return Ok(CommandStatus::Failure);
        }
    };
    if json {
        output::print_json(&plan)?;
    } else {
        print_line(replace_control_characters(&event_text::format_full_plan(
            &plan.spec,
            plan.milestones.iter(),
        )));
    }
    if let Some((file, local_topic)) = target.filter(|_| !plan.is_written) {
        write_plan_to_file(file, local_topic, &plan)?;
        output::print_status(format_args!(
            "\nWrote the plan to {}. Edit it, then commit and push.",
            apply_style(BOLD, &local_topic.name)
        ));
    }
    Ok(CommandStatus::Success)
}

fn read_topic_file(id: &TopicId, file: &Path) -> Result<LocalTopicFile> {
    let current_dir = std::env::current_dir()?;
    let name = file.trim_prefix(current_dir).display().to_string();
    let bytes = fs_err::read(file)?;
    Ok(LocalTopicFile { id: id.clone(), name, bytes })
}

/// Returns a listener that prints planning events to stderr, except `Planned`.
fn create_progress_listener() -> JournalListener {
    Box::new(|id, event, previous_state| {
        let is_plan_event = matches!(event, crate::model::journal::Event::Planned { .. });
        if let Some(line) = event_text::format_event(id, event, previous_state)
            .filter(|line| line.level != EventLevel::Verbose && !is_plan_event)
        {
            output::print_status(output::format_event_line("", &line));
        }
    })
}

fn write_plan_to_file(file: &Path, original: &LocalTopicFile, plan: &TopicPlan) -> Result<()> {
    // Planning takes minutes, so the file may have been edited since it was read.
    if read_topic_file(&original.id, file)?.bytes != original.bytes {
        return Err(HintedError::new(
            format!("{} has changed during planning, and was not overwritten", original.name),
            "run `orch plan` again",
        )
        .into());
    }
    let topic = Topic::parse(original.id.clone(), &original.name, &original.bytes)?;
    let mut text = topic.render_with_plan(&plan.spec, &plan.milestones)?;
    if original.bytes.windows(2).any(|pair| pair == b"\r\n") {
        text = text.replace('\n', "\r\n");
    }
    let file = fs_err::canonicalize(file)?;
    replace_file_atomically(&file, |temp_file| {
        temp_file.write_all(text.as_bytes())?;
        temp_file.set_permissions(fs_err::metadata(&file)?.permissions())
    })?;
    Ok(())
}
