//! Starts an agent process with the gate server and waits for it to exit. Does not write to the
//! journal.

use anyhow::Result;
use fs_err as fs;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::backend::{self, BackendOutputParser};
use super::gate_server::GateServer;
use super::tools::ToolServer;
use super::{AgentRunOutcome, RunSpec, RunTermination, self_test};
use crate::engine::workspace::CommandFailure;
use crate::policy::gate::hook;
use crate::sandbox::{Process, ProcessExit, ProcessOutput};
use crate::util::env::get_orch_executable;

impl RunSpec<'_> {
    pub async fn run(&self, cancel_token: &CancellationToken) -> Result<AgentRunOutcome> {
        let run_token = cancel_token.child_token();
        let mut gate_server = GateServer::bind(self, &run_token)?;
        let tool_server =
            self.input.identity.role.can_edit_files().then(|| ToolServer::bind(self)).transpose();
        let prepared =
            async { anyhow::Ok((tool_server?, self.prepare_process(&mut gate_server).await?)) };
        let (tool_server, (process, mut parser)) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(AgentRunOutcome::from_startup_error(&error)),
        };
        let sandboxed = process.spec.sandbox.is_some();
        let output: ProcessOutput = tokio::select! {
            output = process.run_streaming(&run_token, parser.initial_deadline(), |line| parser.parse_line(line)) => output?,
            never = gate_server.serve() => never,
            Some(never) = OptionFuture::from(tool_server.as_ref().map(ToolServer::serve)) => never,
        };

        let failure = CommandFailure::from_output(&output, self.settings.timeout.0, sandboxed);
        let mut outcome = parser.into_outcome(output.exit, failure);
        if let Some(reason) = gate_server.into_abort_reason() {
            outcome.termination = RunTermination::Failed(CommandFailure::new(reason));
        } else if output.exit == ProcessExit::Cancelled {
            outcome.termination = RunTermination::Cancelled;
        } else if output.exit == ProcessExit::Stalled
            && matches!(outcome.termination, RunTermination::Failed(_))
        {
            outcome.termination = RunTermination::Stalled;
        } else if let Some(spawn_error) = &output.spawn_error {
            outcome.termination = RunTermination::Unavailable {
                reason: spawn_error.to_string(),
                hint: Some("install it, or correct agent.command".to_owned()),
                until: None,
            };
        }
        // Discard a negative or non-finite cost, which would corrupt the budget.
        outcome.cost_usd.take_if(|usd| !usd.is_finite() || *usd < 0.0);
        Ok(outcome)
    }

    async fn prepare_process(
        &self,
        gate_server: &mut GateServer<'_>,
    ) -> Result<(Process, Box<dyn BackendOutputParser>)> {
        self_test::run_self_test(self, gate_server).await?;
        let mut process = self.build_process()?;
        process.set_env(hook::SOCKET_VARIABLE, gate_server.socket());
        let parser = backend::configure_process(self, &mut process, gate_server)?;
        Ok((process, parser))
    }

    /// Builds the process configuration common to all backends.
    fn build_process(&self) -> Result<Process> {
        let Self { input, settings, workspace, .. } = self;
        let prompt = self.log_path.with_extension("prompt.md");
        let schema = workspace.private_dir().join("schema.json");
        fs::write(&prompt, input.prompt)?;
        fs::write(&schema, input.schema.to_string())?;

        let mut process =
            workspace.build_process(settings.command.clone(), &settings.env, settings.timeout.0)?;
        process.spec.stdin = Some(prompt);
        process.log = Some(self.log_path.to_owned());
        process.set_env("ORCH_ROLE", input.identity.role.to_string());
        process.set_env("ORCH_TOPIC", self.topic);
        process.set_env("ORCH_TODO", input.todo.map_or_default(|todo| todo.id.to_string()));
        process.set_env("ORCH_PERSONA", input.identity.persona.unwrap_or_default());
        process.set_env("ORCH_STAGE", input.identity.stage.unwrap_or_default());
        process.set_env("ORCH_MODEL", settings.model.clone().unwrap_or_default());
        process.set_env("ORCH_SCHEMA", schema);
        process.set_env("ORCH_BIN", get_orch_executable());
        if let Some(sandbox) =
            process.spec.sandbox.as_mut().filter(|_| !input.identity.role.can_edit_files())
        {
            sandbox.writable.retain(|directory| !directory.starts_with(workspace.root()));
            sandbox.writable.retain(|directory| !directory.starts_with(workspace.get_cache_dir()));
        }
        Ok(process)
    }
}
