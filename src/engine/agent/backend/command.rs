//! The `command` backend: runs any program with the prompt on stdin and parses its last stdout line
//! as the reply.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::BackendOutputParser;
use crate::engine::agent::shell_wrapper::Confinement;
use crate::engine::agent::tools::RunMcpServers;
use crate::engine::agent::{AgentRunOutcome, RunSpec, RunTermination};
use crate::engine::workspace::CommandFailure;
use crate::sandbox::{LivenessDeadline, Process, ProcessExit};

/// `EX_TEMPFAIL`.
const RATE_LIMIT_EXIT_CODE: i32 = 75;

#[derive(Default)]
pub struct CommandOutputParser {
    last_line: Vec<u8>,
}

pub fn configure_process(
    run_spec: &RunSpec<'_>,
    process: &mut Process,
) -> Result<CommandOutputParser> {
    let confinement = Confinement::from_process(process);
    if let Some(servers) =
        RunMcpServers::prepare(run_spec, &confinement, process)?.write_config(run_spec)?
    {
        process.set_env("ORCH_MCP_CONFIG", servers);
    }
    Ok(CommandOutputParser::default())
}

impl BackendOutputParser for CommandOutputParser {
    // The program need not print anything before its last line, so only the total timeout applies.
    fn initial_deadline(&self) -> LivenessDeadline {
        LivenessDeadline::Disabled
    }

    fn parse_line(&mut self, line: &[u8]) -> LivenessDeadline {
        line.clone_into(&mut self.last_line);
        LivenessDeadline::Disabled
    }

    fn into_outcome(
        self: Box<Self>,
        exit: ProcessExit,
        failure: Option<CommandFailure>,
    ) -> AgentRunOutcome {
        let reply: Value = serde_json::from_slice(&self.last_line).unwrap_or_default();
        let cost_usd = reply["cost_usd"].as_f64();
        let tokens = serde_json::from_value(reply["tokens"].clone()).ok();
        let termination = match failure {
            None => RunTermination::Replied(reply),
            Some(_) if exit == ProcessExit::Code(RATE_LIMIT_EXIT_CODE) => {
                let retry_delay = reply["retry_after"]
                    .as_f64()
                    .and_then(|s| SignedDuration::try_from_secs_f64(s).ok());
                let until = retry_delay
                    .filter(SignedDuration::is_positive)
                    .and_then(|retry_delay| Timestamp::now().checked_add(retry_delay).ok());
                RunTermination::Unavailable {
                    reason: "the agent is rate limited".to_owned(),
                    hint: None,
                    until,
                }
            }
            Some(failure) => RunTermination::Failed(failure),
        };
        AgentRunOutcome { termination, cost_usd, tokens }
    }
}
