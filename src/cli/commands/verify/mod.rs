//! The `orch verify` command.

mod actions;
mod sarif;
mod terminal;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::{Value, json};

use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal, output};
use crate::engine::pull_requests::{
    ForgeStatusReport, IsolatedEngine, ResolvedVerifyTarget, VerifyTargetQuery,
};
use crate::engine::rule_check::{self, RuleCheckVerdict};
use crate::engine::steps::verify::{MergeVerificationRequest, PullRequestReport};
use crate::util::text::to_single_line;

#[derive(Args)]
pub struct VerifyArgs {
    /// The revision to merge into, whose policy applies [default: trunk, after a fetch]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// The revision to verify [default: HEAD, or in a workflow the head commit of its event]
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// Read the base, head and description from this pull request
    #[arg(long, value_name = "N", conflicts_with = "head")]
    pr: Option<u64>,
    /// Also post the result to the pull request, as a status and a comment
    #[arg(long, requires = "pr")]
    post: bool,
    /// The requirements that the judge evaluates [default: the pull request's description, or the
    /// commit messages]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    description: Option<String>,
    /// Skip the judge, for example in a fork's job that has no API key
    #[arg(long)]
    no_judge: bool,
    /// Run checks without the sandbox, on a disposable machine that has no Landlock
    #[arg(long)]
    no_sandbox: bool,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    /// Also write the findings to this file, as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    #[command(flatten)]
    trunk: TrunkArgs,
}

/// Runs `orch verify`. A failure to write or post a report does not change the verdict.
pub async fn run_verify_command(args: VerifyArgs) -> Result<CommandStatus> {
    let json = args.json;
    let sarif = args.sarif.clone();
    let workflow = actions::ActionsWorkflow::detect();
    let stop_commands_guard = workflow
        .as_ref()
        .filter(|_| !json)
        .map(actions::ActionsWorkflow::stop_commands)
        .transpose()?;
    let report = run_verification(args).await.unwrap_or_else(|error| PullRequestReport {
        rule_report: rule_check::RuleCheckReport::from(error),
        ..PullRequestReport::default()
    });
    if json {
        output::print_line(actions::serialize_escaped_json(&serialize_report(&report))?)
    } else {
        terminal::format_report(&report).into_iter().for_each(output::print_line)
    }
    drop(stop_commands_guard);

    if let Some(file) = sarif {
        let write_result = fs_err::write(&file, format!("{:#}\n", sarif::build_sarif_log(&report)));
        warn_on_error(
            write_result.with_context(|| format!("cannot write the SARIF log {}", file.display())),
        );
    }
    if let Some(workflow) = workflow {
        let print =
            |line: String| if json { output::print_status(line) } else { output::print_line(line) };
        actions::format_annotations(&report).into_iter().for_each(print);
        warn_on_error(workflow.write_summary(&report));
    }
    Ok(report.compute_verdict().into())
}

async fn run_verification(args: VerifyArgs) -> Result<PullRequestReport> {
    let VerifyArgs { base, head, pr, description, trunk, .. } = args;
    let query = VerifyTargetQuery {
        base,
        head,
        number: pr,
        description,
        trunk: trunk.into_trunk_options(),
    };
    let ResolvedVerifyTarget { engine, base, head, description, pull_request: forge_pull_request } =
        query.resolve(&std::env::current_dir()?).await?;
    // Without forge data the author of a pull request ref is unknown, so it is untrusted.
    let is_same_repository = forge_pull_request
        .as_ref()
        .is_some_and(|(_, pull_request)| pull_request.get_same_repo_branch().is_some());
    let untrusted_number = pr.filter(|_| !is_same_repository);
    let isolated_engine = match untrusted_number {
        Some(number) => IsolatedEngine::create_ephemeral(&engine, number).await?,
        None => IsolatedEngine::create_persistent(&engine),
    };
    let request = MergeVerificationRequest {
        name: pr.map_or("head".to_owned(), |number| number.to_string()),
        base,
        head,
        description,
        is_untrusted: untrusted_number.is_some(),
        judge: !args.no_judge,
        sandbox: !args.no_sandbox,
        on_step: &|step| {
            output::print_status(output::apply_style(
                output::DIM,
                actions::escape_workflow_commands(&to_single_line(step, 100)),
            ))
        },
    };
    let cancel_token = cancel_on_signal()?;
    let report = request.verify(&isolated_engine.engine, &cancel_token).await;
    anyhow::ensure!(
        !cancel_token.is_cancelled(),
        "verification of commit {head} was cancelled by a signal"
    );
    if args.post {
        warn_on_error(match &forge_pull_request {
            Some((forge, pull_request)) => {
                ForgeStatusReport::from_report(&report).post(forge, pull_request, head).await
            }
            None => Err(anyhow::anyhow!(
                "--post requires a forge; configure one under [forge] in .orch/config.toml"
            )),
        });
    }
    Ok(report)
}

fn warn_on_error(result: Result<()>) {
    if let Err(error) = result {
        output::print_status(format_args!(
            "warning: {}",
            actions::escape_workflow_commands(&to_single_line(&format!("{error:#}"), 600))
        ));
    }
}

fn serialize_report(report: &PullRequestReport) -> Value {
    let judge = report.gaps.as_ref().map(|gaps| {
        json!({"verdict": if gaps.is_empty() { RuleCheckVerdict::Pass } else { RuleCheckVerdict::Fail }, "gaps": gaps})
    });
    json!({
        "verdict": report.compute_verdict(),
        "base": report.commits.map(|commits| commits.base),
        "head": report.commits.map(|commits| commits.head),
        "review": report.for_review,
        "violations": Vec::from_iter(report.iter_violations()),
        "checks": report.checks,
        "judge": judge,
        "errors": Vec::from_iter(report.format_errors()),
        "notes": report.notes,
    })
}
