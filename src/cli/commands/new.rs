//! The `orch new` command.

use anyhow::Result;
use clap::Args;

use crate::cli::CommandStatus;
use crate::cli::output::{self, print_line};
use crate::git::Checkout;
use crate::setup::{self};

#[derive(Args)]
pub struct NewArgs {
    /// The topic's title
    #[arg(required_unless_present = "interview")]
    title: Vec<String>,
    /// The topic's description
    #[arg(long, short)]
    message: Option<String>,
    /// Generate the topic from your answers to a few questions
    #[arg(long, short)]
    interview: bool,
}

pub async fn run_new_command(
    NewArgs { title, mut message, interview }: NewArgs,
) -> Result<CommandStatus> {
    let current_dir = std::env::current_dir()?;
    let root = Checkout::discover(&current_dir).await?.root;
    let mut title = title.join(" ");
    if interview {
        let (entered_title, body) = super::interview::run_interview(title, message)?;
        // Make the title unique, so that a name collision does not discard the answers.
        title = setup::make_unique_title(&root, &entered_title);
        message = Some(body).filter(|body| !body.is_empty());
    }
    let path = root.join(setup::create_topic(&root, &title, message.as_deref())?);
    print_line(path.trim_prefix(&current_dir).display());
    output::print_status(if interview {
        "Review it, then commit and push it. `orch plan` shows what would be built."
    } else {
        "Add the requirements and acceptance criteria. Then commit and push it."
    });
    Ok(CommandStatus::Success)
}
