//! The `orch check` command.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::{CommandStatus, diagnostics, output};
use crate::engine::control::event_text::EventLevel;
use crate::engine::rule_check::{
    self, CheckTarget, CommitRange, RuleCheckReport, RuleCheckVerdict,
};
use crate::git::UserRepo;
use crate::util::text::format_count;

#[derive(Args)]
pub struct CheckArgs {
    /// Check staged changes [default: all uncommitted changes]
    #[arg(long, group = "subject")]
    staged: bool,
    /// Check every file, treating each line as added
    #[arg(long, group = "subject")]
    all: bool,
    /// Check the changes in HEAD since its merge base with BASE
    #[arg(value_name = "BASE..HEAD", group = "subject")]
    range: Option<CommitRange>,
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
}

pub fn run_check_command(
    CheckArgs { staged, all, range, json }: CheckArgs,
) -> Result<CommandStatus> {
    let target = match range {
        Some(range) => CheckTarget::Range(range),
        None if staged => CheckTarget::Staged,
        None if all => CheckTarget::All,
        None => CheckTarget::Uncommitted,
    };
    let result = UserRepo::open_current_checkout()
        .and_then(|user_repo| rule_check::check_target(user_repo, &target));
    let report = result.unwrap_or_else(RuleCheckReport::from);
    if json {
        let violations: Vec<_> = report.findings.iter().map(|finding| &finding.violation).collect();
        let errors: Vec<_> = report.errors.iter().map(|error| format!("{error:#}")).collect();
        let verdict = report.verdict();
        output::print_json(
            &json!({"verdict": verdict, "violations": violations, "checks": [], "errors": errors}),
        )?;
    } else if report.verdict() == RuleCheckVerdict::Pass {
        let files = format_count(report.file_count, "file");
        output::print_line(format_args!(
            "{} no violations in {files}",
            output::format_level_icon(EventLevel::Success)
        ));
    } else {
        diagnostics::render_diagnostics(&report).into_iter().for_each(output::print_line);
    }
    report.errors.iter().for_each(output::print_error);
    Ok(report.verdict().into())
}
