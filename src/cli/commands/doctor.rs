//! The `orch doctor` command.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::output::{self, BOLD, DIM, apply_style, print_line};
use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal};
use crate::engine::control::event_text::EventLevel;
use crate::setup::{self, DoctorFinding, FindingStatus};
use crate::util::text::replace_control_characters;

#[derive(Args)]
pub struct DoctorArgs {
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_doctor_command(DoctorArgs { json, trunk }: DoctorArgs) -> Result<CommandStatus> {
    let mut findings = Vec::new();
    let mut report = |finding: DoctorFinding| {
        if !json {
            print_finding(&finding);
        }
        findings.push(finding);
    };
    setup::doctor::run_diagnostics(
        &std::env::current_dir()?,
        &trunk.into_trunk_options(),
        &cancel_on_signal()?,
        &|step| output::print_status(apply_style(DIM, step)),
        &mut report,
    )
    .await?;
    if json {
        output::print_json(&json!({"findings": findings}))?;
    }
    Ok(findings.iter().all(|finding| finding.health != FindingStatus::Broken).into())
}

fn print_finding(DoctorFinding { name, health, message, fix, output }: &DoctorFinding) {
    let level = match health {
        FindingStatus::Ok => EventLevel::Success,
        FindingStatus::Warning => EventLevel::Warning,
        FindingStatus::Broken => EventLevel::Failure,
    };
    print_line(format_args!(
        "{} {}: {}",
        output::format_level_icon(level),
        apply_style(BOLD, name),
        replace_control_characters(message)
    ));
    output.iter().for_each(|line| print_line(apply_style(DIM, format_args!("  | {line}"))));
    fix.iter()
        .for_each(|fix| print_line(format_args!("  fix: {}", replace_control_characters(fix))));
}
