//! The `orch demo` command, and the hidden subcommand that is its scripted agent.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use clap::Args;

use super::watch;
use crate::cli::CommandStatus;
use crate::cli::output::{BOLD, DIM, apply_style, print_line};
use crate::engine::daemon::DaemonOptions;
use crate::git::TrunkOptions;
use crate::setup::{self};
use crate::util::text::{HintedError, quote_shell_word};

#[derive(Args)]
pub struct DemoArgs {
    /// An empty working directory [default: a new temporary directory]
    #[arg(value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

pub async fn run_demo_command(DemoArgs { output_directory }: DemoArgs) -> Result<CommandStatus> {
    let directory = match output_directory {
        Some(directory) => std::path::absolute(directory)?,
        None => tempfile::Builder::new().prefix("orch-demo-").tempdir()?.keep(),
    };
    if directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        bail!(HintedError::new(
            format!("{} is not empty", directory.display()),
            "specify a new directory, or omit the argument"
        ));
    }
    let demo = setup::demo::create_demo_repo(&directory).await?;
    print_line(apply_style(BOLD, "The agent in this demo is a script, not a model."));
    print_line(
        "The engine, gate, generator, checks and git remote are real. This topic has just been pushed:\n",
    );
    print_line(apply_style(DIM, textwrap::indent(setup::demo::TOPIC, "    ")));

    let options = DaemonOptions { once: true, ..DaemonOptions::default() };
    let control =
        watch::run_with_progress(demo.repo.clone(), &TrunkOptions::default(), options).await?;
    if !control
        .with_context(|| {
            format!("the demo in {} was interrupted before trunk was loaded", directory.display())
        })?
        .backlog
        .open_topics
        .is_empty()
    {
        return Ok(CommandStatus::Failure);
    }
    print_line(format_args!("\n{}", apply_style(BOLD, "Commits landed on origin/main:")));
    print_line(textwrap::indent(&demo.pull_landed_commits().await?, "    "));
    let [root, state] = [&demo.repo.checkout.root, &demo.state_home]
        .map(|path| quote_shell_word(&path.to_string_lossy()));
    print_line(format_args!(
        "\nTo inspect the repository:\n    cd {root}\n    XDG_STATE_HOME={state} orch why HEAD"
    ));
    Ok(CommandStatus::Success)
}

pub fn run_demo_agent_command() -> Result<CommandStatus> {
    print_line(setup::demo::agent::run_scripted_agent(
        &std::io::read_to_string(std::io::stdin())?,
    )?);
    Ok(CommandStatus::Success)
}
