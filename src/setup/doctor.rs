//! Verifies a setup end to end: accesses the remote, runs the checks, and runs each configured
//! agent once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{DoctorFinding, FindingStatus};
use crate::engine::agent::{self, RunInput, RunSpec, RunTermination, ToolCallRecord};
use crate::engine::backlog::Backlog;
use crate::engine::runtime::{Engine, RunContext};
use crate::engine::steps::verify::CheckRunner;
use crate::engine::workspace::{CommandOutcome, WorktreePool};
use crate::git::{CommitId, Repo, TreeEntry, Trunk, TrunkOptions};
use crate::model::journal::TodoReport;
use crate::policy::config::role::Role;
use crate::policy::{
    AgentSettings, BackendKind, CONFIG_PATH, DirectoryFiles, FileSource as _, MANIFEST_PATH,
    PathType, Policy, RULES_DIR,
};
use crate::util::glob::Globs;
use crate::util::text::format_count;

/// Budget of each agent probe.
const PROBE_BUDGET_USD: f64 = 0.5;
const MAX_OUTPUT_LINES: usize = 20;

/// Runs the diagnostics and passes each finding to `report`. Stops at a failure that later
/// diagnostics depend on. `on_step` is called before each slow command.
pub async fn run_diagnostics(
    directory: &Path,
    trunk_options: &TrunkOptions,
    cancel_token: &CancellationToken,
    on_step: &dyn Fn(&str),
    report: &mut dyn FnMut(DoctorFinding),
) -> Result<()> {
    let repo = match Repo::open(directory).await {
        Ok(repo) => repo,
        Err(error) => {
            report(DoctorFinding::from_error("git", &error, "install git 2.31 or later"));
            return Ok(());
        }
    };
    report(DoctorFinding::ok("git", repo.checkout.git.run_for_text(&["version"]).await?));

    if let Err(error) = crate::model::journal::repair_clone(&repo).await {
        report(DoctorFinding::from_error("state", &error, "run `orch doctor` again"));
        return Ok(());
    }

    let (trunk, tip) = match connect_to_trunk(&repo, trunk_options).await {
        Ok(connection) => connection,
        Err(error) => {
            report(DoctorFinding::from_error(
                "remote",
                &error,
                "check that `git push` works without a prompt",
            ));
            return Ok(());
        }
    };
    report(DoctorFinding::ok(
        "remote",
        match trunk.name.remote {
            Some(_) => format!("{} can be fetched and pushed", trunk.name),
            None => format!("none, so milestones land on the local branch {}", trunk.name),
        },
    ));

    let policy_commit = match commit_local_policy(&repo, tip).await {
        Ok(commit) => commit,
        Err(error) => {
            report(DoctorFinding::from_error(
                "policy",
                &error,
                "correct the policy error, and run `orch doctor` again",
            ));
            return Ok(());
        }
    };
    if policy_commit != tip {
        let changes = repo.store.diff_trees(
            repo.store.get_commit_tree(tip)?,
            repo.store.get_commit_tree(policy_commit)?,
        )?;
        let message = format!(
            "{} does not have your checkout's policy; the checkout's version of {} is tested below",
            trunk.name,
            crate::util::text::format_truncated_list(changes.iter().map(|change| &change.path), 5)
        );
        report(DoctorFinding::new(
            FindingStatus::Warning,
            "policy",
            message,
            format!("commit it, then {}", trunk.name.format_push_command()),
        ));
    }
    let backlog = Backlog::read_from_trunk(&repo.store, policy_commit, None)?;
    for parse_error in backlog.open_topics.values().filter_map(|entry| entry.as_ref().err()) {
        report(DoctorFinding::new(
            FindingStatus::Broken,
            "topic",
            parse_error.to_string(),
            format!("correct {} and push it", parse_error.file),
        ));
    }
    let base = match backlog.base {
        Ok(base) => base,
        Err(message) => {
            report(DoctorFinding::new(
                FindingStatus::Broken,
                "policy",
                message,
                "correct the policy error, and run `orch doctor` again",
            ));
            return Ok(());
        }
    };
    let config = &base.policy.config;
    let rules = &base.policy.rules;
    let rules =
        format_count(rules.forbid.len() + rules.codegen.len() + rules.protect.len(), "rule");
    let sandbox = if config.workspace.sandbox { "on" } else { "off" };
    report(DoctorFinding::ok(
        "policy",
        format!("{}, {rules}, sandbox {sandbox}", format_count(config.checks.len(), "check")),
    ));

    if let Some(finding) = super::protection::check_forge(&repo.checkout, &trunk.name, config).await
    {
        let is_broken = finding.health == FindingStatus::Broken;
        report(finding);
        if is_broken {
            return Ok(());
        }
    }

    let engine = Arc::new(Engine::new(repo, trunk, None));
    let context = RunContext {
        engine,
        base,
        stop: cancel_token.clone(),
        log_directory_name: "doctor".to_owned(),
    };
    run_checks(&context, on_step, report).await;
    probe_agents(&context, report).await
}

async fn connect_to_trunk(repo: &Repo, trunk_options: &TrunkOptions) -> Result<(Trunk, CommitId)> {
    let trunk = Trunk::load_or_resolve(repo, trunk_options).await?;
    let tip = trunk.fetch().await?;
    trunk.push_dry_run(tip).await?;
    Ok((trunk, tip))
}

/// Returns `tip`, or a child commit of it that adds the checkout's unpushed policy files.
async fn commit_local_policy(repo: &Repo, tip: CommitId) -> Result<CommitId> {
    let store = &repo.store;
    let checkout_files = DirectoryFiles(&repo.checkout.root);
    let tree = repo.store.get_commit_tree(tip)?;
    let rules = checkout_files
        .list_sources(RULES_DIR)?
        .into_iter()
        .filter(|name| Policy::is_rule_file_name(name))
        .map(|name| format!("{RULES_DIR}/{name}"));
    let head = repo.checkout.resolve_revision("HEAD").await?;
    let is_head_pushed = head.map_or(Ok(false), |head| store.is_reachable_from(tip, head))?;
    let mut edits = Vec::new();
    for path in [CONFIG_PATH, MANIFEST_PATH].map(String::from).into_iter().chain(rules) {
        checkout_files.validate_path(&path, PathType::File)?;
        // Skip a file that differs only because the checkout is behind trunk.
        let is_behind = is_head_pushed && repo.checkout.is_unchanged(&path).await?;
        if let Some(bytes) = checkout_files.read_file(&path)?.filter(|_| !is_behind) {
            edits.push((path, Some(TreeEntry::from_blob(store.write_blob(&bytes)?))));
        }
    }
    match store.edit_tree(tree, edits)? {
        edited_tree if edited_tree == tree => Ok(tip),
        edited_tree => store.write_commit(edited_tree, &[tip], "The checkout's policy\n"),
    }
}

async fn run_checks(
    context: &RunContext,
    on_step: &dyn Fn(&str),
    report: &mut dyn FnMut(DoctorFinding),
) {
    let mut runner = CheckRunner::new(context);
    let tree = context.base.tree;
    let logs_hint = format!(
        "the command output is in {}",
        context.engine.repo.state.get_log_path(&context.log_directory_name).display()
    );
    match runner.verify_generated_files(tree).await {
        Ok(None) if context.policy().rules.codegen.is_empty() => {}
        Ok(None) => report(DoctorFinding::ok("codegen", "generated files are up to date")),
        Ok(Some(rejection)) => report(DoctorFinding::new(
            FindingStatus::Broken,
            "codegen",
            rejection.problem,
            "run the generator and commit its output",
        )),
        Err(error) => report(DoctorFinding::new(
            FindingStatus::Broken,
            "codegen",
            error.to_string(),
            &logs_hint,
        )),
    }
    let mut setup = context.policy().config.workspace.setup.as_ref().map(|setup| setup.as_str());
    for check in &context.policy().config.checks {
        let name = format!("check {}", check.name);
        let run = check.run.as_str();
        let setup_suffix =
            setup.take().map(|setup| format!(", after `{setup}` if setup is required"));
        on_step(&format!("running `{run}`{}", setup_suffix.unwrap_or_default()));
        report(match runner.run_check(tree, check).await {
            Ok(CommandOutcome::Succeeded(_)) => {
                DoctorFinding::ok(&name, format!("`{run}` passes on a clean checkout"))
            }
            Ok(CommandOutcome::Failed(failure)) => {
                let fix = format!(
                    "make `{run}` pass on trunk, or correct the command or workspace.setup; {logs_hint}"
                );
                let message = format!("`{run}` {}", failure.format_summary());
                let output = failure.get_last_lines(MAX_OUTPUT_LINES);
                DoctorFinding {
                    output,
                    ..DoctorFinding::new(FindingStatus::Broken, &name, message, fix)
                }
            }
            Err(error) => {
                return report(DoctorFinding::new(
                    FindingStatus::Broken,
                    "setup",
                    error.to_string(),
                    format!("correct the [workspace] table in {CONFIG_PATH}"),
                ));
            }
        });
    }
}

/// Runs one probe for each distinct combination of backend, command and model.
async fn probe_agents(context: &RunContext, report: &mut dyn FnMut(DoctorFinding)) -> Result<()> {
    let config = &context.policy().config;
    if !config.verify.judge && !config.agent.is_configured() {
        report(DoctorFinding::ok(
            "agent",
            "not tested: verify.judge is off and there is no [agent] table",
        ));
        return Ok(());
    }
    let mut probed_configs = Vec::new();
    for role in Role::ALL {
        let settings = config.agent.resolve_role_settings(role);
        let agent_config = (settings.backend, settings.command.clone(), settings.model.clone());
        if !probed_configs.contains(&agent_config) {
            probed_configs.push(agent_config);
            report(probe_agent(context, &settings).await?);
        }
    }
    Ok(())
}

async fn probe_agent(context: &RunContext, settings: &AgentSettings) -> Result<DoctorFinding> {
    let workspace = context.open_workspace(WorktreePool::Agents, context.base.commit).await;
    let workspace = workspace.map_err(|error| anyhow::anyhow!("{error}"))?;
    let log = context.create_log_path("agent")?;
    let denials = Mutex::new(Vec::new());
    let on_call = |call: &ToolCallRecord| denials.lock().push(call.denial.is_some());
    let input = RunInput {
        identity: Role::Todo.into(),
        todo: None,
        prompt: include_str!("doctor.md"),
        schema: agent::generate_schema::<TodoReport>(),
    };
    let allowed_globs = &Globs::default();
    let run_spec = RunSpec {
        input,
        settings,
        workspace: &workspace,
        topic: "doctor",
        allowed_globs,
        budget_usd: PROBE_BUDGET_USD,
        log_path: &log,
        observer: &on_call,
    };
    let outcome = run_spec.run(&context.stop).await?;

    let login = agent::describe_login(settings);
    let denials = denials.into_inner();
    let build_failure = |message: String, fix: &str| {
        DoctorFinding::new(FindingStatus::Broken, "agent", message, fix)
    };
    let transcript = format!("read its transcript in {}", log.display());
    Ok(match outcome.termination {
        RunTermination::Unavailable { reason, hint, .. } => {
            build_failure(reason, hint.as_deref().unwrap_or("try again later"))
        }
        RunTermination::Failed(failure) => {
            build_failure(format!("{login}: the agent {}", failure.format_summary()), &transcript)
        }
        RunTermination::Stalled => build_failure(
            format!("{login}: the run stalled (idle timeout {})", settings.idle_timeout),
            &transcript,
        ),
        RunTermination::OutOfBudget => build_failure(
            format!("{login}: the run exceeded its budget of ${PROBE_BUDGET_USD:.2}"),
            &transcript,
        ),
        RunTermination::Cancelled => {
            build_failure(format!("{login}: the run was cancelled"), &transcript)
        }
        RunTermination::Replied(_)
            if denials.contains(&true) && workspace.list_dirty_paths().await?.is_empty() =>
        {
            let cost = outcome.cost_usd.map_or_default(|usd| format!(" (${usd:.2})"));
            DoctorFinding::ok(
                "agent",
                format!("{login}: the agent replied, and the gate denied its test edit{cost}"),
            )
        }
        RunTermination::Replied(_)
            if settings.backend == BackendKind::Command && denials.is_empty() =>
        {
            let fix = "call `$ORCH_BIN hook pre-tool-use` before each action, to detect rule violations before verification";
            DoctorFinding::new(
                FindingStatus::Warning,
                "agent",
                format!("{login}: the agent replied without calling the gate"),
                fix,
            )
        }
        RunTermination::Replied(_) => build_failure(
            format!("{login}: the gate did not deny the agent's test edit"),
            &transcript,
        ),
    })
}
