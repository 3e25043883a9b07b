//! The command-line interface: parses arguments, dispatches to the commands and prints their
//! results.

mod commands;
mod diagnostics;
mod logging;
mod output;
mod progress;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::{Args, CommandFactory as _, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::engine::control::Control;
use crate::engine::rule_check::RuleCheckVerdict;
use crate::engine::runtime::Engine;
use crate::git::{Repo, Trunk, TrunkOptions};
use crate::knowledge::worker;
use crate::sandbox::{confinement, supervisor};
use commands::topic_args::TopicArgs;
use commands::{
    approve, cancel, chat, check, completions, context, demo, doctor, done, explain, git_hook,
    hook, hooks, init, log, man, metrics, new, plan, retry, say, schema, status, team, ui, verify,
    watch, why,
};

/// Push a Markdown topic; orch has coding agents build it, and lands only what it has verified.
#[derive(Parser)]
#[command(
    name = "orch",
    version,
    after_help = "Exit codes: 0 is success, 1 is a negative result, 2 is an error."
)]
struct Cli {
    /// Run as if started in this directory
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Log format; json writes one object per line to stderr
    #[arg(
        long,
        global = true,
        env = "ORCH_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: logging::LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the full workflow on a sample repository with a scripted agent, without an API key or
    /// network access
    ///
    /// Creates a small game with a local remote, and runs the real engine on it.
    Demo(demo::DemoArgs),
    /// Write this repository's config and manifest
    ///
    /// Detects your test command, adds JSON Schemas for editor completion, and overwrites nothing.
    /// With `--no-agents`, a topic that needs a plan or a repair still starts an agent.
    Init(init::InitArgs),
    /// Verify the setup, with one real agent run
    ///
    /// Tests git, the remote, the policy, the forge, trunk's branch protection, the checks on a
    /// clean checkout, and one gated run of each configured agent, for up to $0.50 each. If the
    /// policy is not pushed yet, the checkout's version is used. Exit 1 if any test fails.
    Doctor(doctor::DoctorArgs),
    /// Create a topic file
    New(new::NewArgs),
    /// Plan a topic and show the plan, without building anything
    ///
    /// Exit 1 if there is no plan.
    Plan(plan::PlanArgs),
    /// Process trunk's topics until stopped
    ///
    /// Ctrl-C or SIGTERM stops it. Only one engine, `watch` or `run`, can run per checkout. With
    /// `--once`, a cancelled topic does not count as open.
    Watch(watch::WatchArgs),
    /// Process one topic in the foreground
    ///
    /// Exit 1 unless the topic's final state is done.
    Run(watch::RunArgs),
    /// Show each topic's state, what it is waiting for, and the next command to run
    Status(status::StatusArgs),
    /// Show a topic's event history
    ///
    /// Also prints the location of its logs and its unlanded work.
    Log(log::LogArgs),
    /// Show the topic that produced a commit, and how the commit was verified
    ///
    /// Exit 1 if orch did not create the commit, or it was modified after verification.
    Why(why::WhyArgs),
    /// Print the dashboard's URL, and serve it unless `orch watch` already does
    Ui(ui::UiArgs),
    /// Show landed work, costs, and the violations caught by each rule
    Metrics(metrics::MetricsArgs),
    /// Show the plan or diff that awaits approval, and approve it
    ///
    /// The approval applies only to the content shown. In a terminal it prompts for confirmation.
    /// Exit 1 if the topic is not waiting.
    Approve(approve::ApproveArgs),
    /// Reset a topic's rounds and budget, keeping its work; or decline its pending approval
    ///
    /// A declined plan is regenerated, and declined edits are reverted. Exit 1 if the topic is in
    /// progress or done.
    Retry(TopicArgs),
    /// Stop processing a topic, keeping its work
    ///
    /// Exit 1 if the topic is done.
    Cancel(TopicArgs),
    /// Send a message to a topic's agents, or answer its question
    ///
    /// Exit 1 if the topic is done.
    Say(say::SayArgs),
    /// Mark a todo that is assigned to a person as done
    Done(done::DoneArgs),
    /// Chat with the manager, which drafts topics from your requests
    Chat(chat::ChatArgs),
    /// List the personas and people, and the paths that each owns
    Team(team::TeamArgs),
    /// Check changes against the rules and codegen pairs
    ///
    /// Uses the policy in the checkout, and does not run the configured checks. Exit 1 if there is
    /// a violation.
    Check(check::CheckArgs),
    /// Verify a pull request: rules, generated files, checks and judge, on its merge into the base
    ///
    /// Exit 1 if it does not pass.
    Verify(verify::VerifyArgs),
    /// Show the gate's decision for a command or a path, and the matching rule
    ///
    /// Exit 0 only if every action is allowed.
    Explain(explain::ExplainArgs),
    /// Search and read the knowledge base
    Context(context::ContextArgs),
    /// Serve the knowledge base as MCP tools, over stdio
    Mcp,
    /// Install the git hooks, or the gate for your own agent client
    Hooks(hooks::HooksArgs),
    /// Print a shell's completion script
    Completions(completions::CompletionsArgs),
    /// Print or write the man pages
    Man(man::ManArgs),
    /// Print the JSON Schema of the config, or of a rule file
    Schema(schema::SchemaArgs),
    /// Entry point for git hooks and agent client hooks
    #[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Hook {
        #[command(subcommand)]
        git: Option<git_hook::GitEvent>,
        #[command(flatten)]
        agent: Option<hook::HookArgs>,
    },
    #[command(name = supervisor::SUBCOMMAND, hide = true)]
    Supervise,
    #[command(name = confinement::SUBCOMMAND, hide = true)]
    Confine {
        sandbox: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        argv: Vec<String>,
    },
    #[command(name = crate::setup::demo::agent::SUBCOMMAND, hide = true)]
    DemoAgent,
    #[command(name = worker::SUBCOMMAND, hide = true)]
    ContextWorker,
    #[command(name = worker::DOWNLOAD_SUBCOMMAND, hide = true)]
    DownloadModel,
}

#[derive(Args)]
struct TrunkArgs {
    /// The remote that hosts trunk [default: origin]
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// The branch to read topics from and land on [default: the remote's default branch]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
}

impl TrunkArgs {
    fn into_trunk_options(self) -> TrunkOptions {
        TrunkOptions { remote: self.remote, branch: self.branch }
    }

    async fn open_engine(self) -> Result<Arc<Engine>> {
        let repo = Repo::open(&std::env::current_dir()?).await?;
        crate::model::journal::repair_clone(&repo).await?;
        let trunk = Trunk::load_or_resolve(&repo, &self.into_trunk_options()).await?;
        Ok(Arc::new(Engine::new(repo, trunk, None)))
    }

    async fn open_control(self) -> Result<Control> {
        Control::open(self.open_engine().await?).await
    }
}

/// The exit status of a command that has already printed its output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CommandStatus {
    Success,
    Failure,
    Error,
}

impl From<bool> for CommandStatus {
    fn from(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Failure }
    }
}

impl From<RuleCheckVerdict> for CommandStatus {
    fn from(verdict: RuleCheckVerdict) -> Self {
        match verdict {
            RuleCheckVerdict::Pass => Self::Success,
            RuleCheckVerdict::Fail => Self::Failure,
            RuleCheckVerdict::Error => Self::Error,
        }
    }
}

const ERROR_EXIT_CODE: u8 = 2;

/// Builds the command definition without hidden subcommands, which completion scripts would
/// otherwise include.
pub fn build_public_command() -> clap::Command {
    let full_command = Cli::command();
    clap::Command::new("orch")
        .version(env!("CARGO_PKG_VERSION"))
        .about(full_command.get_about().cloned().unwrap_or_default())
        .after_help(full_command.get_after_help().cloned().unwrap_or_default())
        .args(full_command.get_arguments().cloned())
        .subcommands(
            full_command.get_subcommands().filter(|command| !command.is_hide_set()).cloned(),
        )
        .subcommand_required(true)
}

pub fn main() -> ExitCode {
    match dispatch_command() {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            output::print_error(&error);
            if let Err(corruption) = crate::git::diagnose_command_error(&error) {
                output::print_error(&corruption);
            }
            ExitCode::from(ERROR_EXIT_CODE)
        }
    }
}

fn dispatch_command() -> Result<u8> {
    let Cli { directory, log_format, command } = Cli::parse();
    log_format.activate();
    if let Some(directory) = directory {
        std::env::set_current_dir(&directory)
            .with_context(|| format!("cannot change to the directory {}", directory.display()))?;
    }
    let status = match command {
        Command::Demo(args) => block_on(demo::run_demo_command(args)),
        Command::Init(args) => block_on(init::run_init_command(args)),
        Command::Doctor(args) => block_on(doctor::run_doctor_command(args)),
        Command::New(args) => block_on(new::run_new_command(args)),
        Command::Plan(args) => block_on(plan::run_plan_command(args)),
        Command::Watch(args) => block_on(watch::run_watch_command(args)),
        Command::Run(args) => block_on(watch::run_run_command(args)),
        Command::Status(args) => block_on(status::run_status_command(args)),
        Command::Log(args) => block_on(log::run_log_command(args)),
        Command::Why(args) => block_on(why::run_why_command(args)),
        Command::Ui(args) => block_on(ui::run_ui_command(args)),
        Command::Metrics(args) => block_on(metrics::run_metrics_command(args)),
        Command::Approve(args) => block_on(approve::run_approve_command(args)),
        Command::Retry(args) => block_on(retry::run_retry_command(args)),
        Command::Cancel(args) => block_on(cancel::run_cancel_command(args)),
        Command::Verify(args) => block_on(verify::run_verify_command(args)),
        Command::Say(args) => block_on(say::run_say_command(args)),
        Command::Done(args) => block_on(done::run_done_command(args)),
        Command::Chat(args) => block_on(chat::run_chat_command(args)),
        Command::Team(args) => block_on(team::run_team_command(args)),
        Command::Hooks(args) => block_on(hooks::run_hooks_command(args)),
        Command::Mcp => block_on(context::run_mcp_command()),
        Command::Context(args) => context::run_context_command(args),
        Command::ContextWorker => context::run_context_worker_command(),
        Command::DownloadModel => worker::run_download_main().map(|()| CommandStatus::Success),
        Command::Completions(args) => completions::run_completions_command(args),
        Command::Man(args) => man::run_man_command(args),
        Command::Schema(args) => schema::run_schema_command(args),
        // These run for every commit, tool call or process, so they skip the async runtime.
        Command::Check(args) => check::run_check_command(args),
        Command::Explain(args) => explain::run_explain_command(args),
        Command::Hook { git: Some(event), .. } => git_hook::run_git_hook_command(event),
        Command::Hook { agent, .. } => hook::run_agent_hook_command(
            &agent.context("missing the hook event argument; see `orch hook --help`")?,
        ),
        Command::Supervise => return supervisor::run_supervisor().map(|exit_code| exit_code as u8),
        Command::Confine { sandbox, argv } => confinement::exec_in_sandbox(&sandbox, &argv)?,
        Command::DemoAgent => demo::run_demo_agent_command(),
    };
    Ok(match status? {
        CommandStatus::Success => 0,
        CommandStatus::Failure => 1,
        CommandStatus::Error => ERROR_EXIT_CODE,
    })
}

fn block_on(command: impl Future<Output = Result<CommandStatus>>) -> Result<CommandStatus> {
    logging::init_logging();
    crate::util::env::get_orch_executable();
    // Steps run blocking git operations on the worker threads, so use four even on a single core.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let status = runtime.block_on(command);
    // A long disk cleanup must not delay shutdown. Interrupted work is recovered as after a crash.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    status
}

/// Returns a token that is cancelled on SIGINT, SIGTERM or, in a terminal, SIGHUP.
fn cancel_on_signal() -> Result<CancellationToken> {
    let cancel_token = CancellationToken::new();
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Under `nohup`, stdout is not a terminal and SIGHUP must remain ignored.
    kinds.extend(output::is_stdout_terminal().then(SignalKind::hangup));
    for kind in kinds {
        let mut signals = signal(kind)?;
        let cancel_token = cancel_token.clone();
        tokio::spawn(async move { signals.recv().await.inspect(|()| cancel_token.cancel()) });
    }
    Ok(cancel_token)
}
