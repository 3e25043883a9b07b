//! The `orch watch` and `orch run` commands.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{status, ui};
use crate::cli::progress::ProgressDisplay;
use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal, output};
use crate::engine::backlog::{LocalTopicFile, TopicPhase};
use crate::engine::control::Control;
use crate::engine::daemon::{Daemon, DaemonExit, DaemonMessage, DaemonOptions};
use crate::engine::runtime::Engine;
use crate::git::{Repo, Trunk, TrunkOptions};
use crate::model::topic::TopicId;

#[derive(Args)]
pub struct WatchArgs {
    /// Exit when no topic can proceed, with code 0 if no topic is open and 1 otherwise
    #[arg(long)]
    once: bool,
    /// A checkout to watch instead of the current one; can be repeated
    #[arg(long = "repo", value_name = "DIR")]
    repos: Vec<PathBuf>,
    #[command(flatten)]
    trunk: TrunkArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// A topic on trunk, or a Markdown file, which need not be pushed
    topic: String,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_watch_command(
    WatchArgs { once, mut repos, trunk }: WatchArgs,
) -> Result<CommandStatus> {
    if repos.is_empty() {
        repos.push(std::env::current_dir()?);
    }
    let session = WatchSession::new()?;
    let trunk_options = trunk.into_trunk_options();
    let mut engines = JoinSet::new();
    for directory in &repos {
        let repo = Repo::open(directory).await?;
        let name = repo.checkout.root.file_name().unwrap_or_default().to_string_lossy();
        let label = if repos.len() > 1 { format!("{name}: ") } else { String::new() };
        let session = session.clone();
        let trunk_options = trunk_options.clone();
        engines.spawn(async move {
            let control = session
                .run_engine(
                    repo,
                    &trunk_options,
                    DaemonOptions { once, ..DaemonOptions::default() },
                    &label,
                )
                .await;
            // Report one repository's error immediately; the other engines continue.
            if let (Err(error), false) = (&control, label.is_empty()) {
                session
                    .display
                    .print_daemon_message(&label, DaemonMessage::Problem(format!("{error:#}")));
            }
            control
        });
    }
    let results = engines.join_all().await;
    session.finish();
    let mut all_finished = true;
    for control in results.into_iter().collect::<Result<Vec<_>>>()?.iter().filter(|_| once) {
        all_finished &= control.as_ref().map_or(Ok(false), report_open_topics)?;
    }
    Ok(all_finished.into())
}

/// Prints the open topics and returns whether all of them are done or cancelled.
fn report_open_topics(control: &Control) -> Result<bool> {
    let open_topics =
        control.backlog.open_topics.keys().map(|id| control.load_topic_status(id.clone(), false));
    let open_topics = open_topics.collect::<Result<Vec<_>>>()?;
    status::print_topics(&open_topics);
    Ok(open_topics
        .iter()
        .all(|topic| matches!(topic.detail.state, TopicPhase::Cancelled | TopicPhase::Done)))
}

pub async fn run_run_command(RunArgs { topic, trunk }: RunArgs) -> Result<CommandStatus> {
    let repo = Repo::open(&std::env::current_dir()?).await?;
    let id = TopicId::from_reference(&topic);
    let is_file = TopicId::from_file_name(&topic).is_some() && Path::new(&topic).is_file();
    let bytes = is_file.then(|| fs_err::read(&topic)).transpose()?;
    let local_topic =
        bytes.map(|bytes| LocalTopicFile { id: id.clone(), name: topic.clone(), bytes });
    let options = DaemonOptions { once: true, only: Some(id), local_topic };
    let Some(control) = run_with_progress(repo, &trunk.into_trunk_options(), options).await? else {
        return Ok(CommandStatus::Failure);
    };
    let status = control.load_topic_status(control.resolve_topic(&topic)?, false)?;
    let is_done = status.detail.state == TopicPhase::Done;
    status::print_topics(&[status]);
    Ok(is_done.into())
}

/// Runs one engine with a progress display. Returns a `Control` for the final state, or `None` if
/// it stopped before reading trunk.
pub async fn run_with_progress(
    repo: Repo,
    trunk_options: &TrunkOptions,
    options: DaemonOptions,
) -> Result<Option<Control>> {
    let session = WatchSession::new()?;
    let control = session.run_engine(repo, trunk_options, options, "").await;
    session.finish();
    control
}

/// The progress display and cancellation token shared by all engines of a process.
#[derive(Clone)]
struct WatchSession {
    display: Arc<ProgressDisplay>,
    cancel_token: CancellationToken,
}

impl WatchSession {
    fn new() -> Result<Self> {
        Ok(Self { display: Arc::new(ProgressDisplay::new()), cancel_token: cancel_on_signal()? })
    }

    /// Runs the engine for `repo`. `label` prefixes its output lines, to distinguish repositories.
    async fn run_engine(
        &self,
        mut repo: Repo,
        trunk_options: &TrunkOptions,
        options: DaemonOptions,
        label: &str,
    ) -> Result<Option<Control>> {
        let notify = |message| self.display.print_daemon_message(label, message);
        let Some(trunk) =
            self.cancel_token.run_until_cancelled(Trunk::resolve(&repo, trunk_options)).await
        else {
            return Ok(None);
        };
        let mut trunk = trunk?;
        let name = trunk.name.clone();
        loop {
            let display = Arc::clone(&self.display);
            let label = label.to_owned();
            let listener = Box::new(move |id: &_, event: &_, previous_state: &_| {
                display.print_event(&label, id, event, previous_state)
            });
            let engine = Arc::new(Engine::new(repo.clone(), trunk, Some(listener)));
            let mut daemon =
                Daemon::new(Arc::clone(&engine), options.clone(), &notify, &self.cancel_token)?;
            let dashboard = ui::serve_with_daemon(
                Arc::clone(&engine),
                daemon.subscribe_first_backlog(),
                &notify,
            );
            let exit_reason = tokio::select! {
                exit_reason = daemon.run() => exit_reason?,
                never = dashboard, if !options.once => never,
            };
            match exit_reason {
                DaemonExit::Finished(None) => return Ok(None),
                DaemonExit::Finished(Some(backlog)) => {
                    if name.remote.is_none() && !repo.checkout.contains_commit(backlog.tip).await? {
                        notify(DaemonMessage::Info(format!(
                            "get the landed commits with `{}`",
                            name.format_pull_command()
                        )));
                    }
                    return Ok(Some(Control::new(engine, backlog)));
                }
                DaemonExit::StateLost => {
                    notify(DaemonMessage::Problem(format!(
                        "{} was deleted; starting again from trunk",
                        repo.state.path().display()
                    )));
                    // The deletion of the state directory may still be in progress.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    repo = repo.recreate_clone().await?;
                    trunk = Trunk::new(&repo, name.clone());
                }
            }
        }
    }

    fn finish(&self) {
        self.display.finish();
        if self.cancel_token.is_cancelled() {
            output::print_status("Stopped. The next run resumes from the saved state.");
        }
    }
}
