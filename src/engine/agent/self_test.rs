//! Verifies, before an agent starts, that its hook runs in the sandbox and returns a denial.
//! Clients allow a call if the hook is missing, fails or times out.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use fs_err as fs;
use tokio_util::sync::CancellationToken;

use super::RunSpec;
use super::gate_server::GateServer;
use crate::engine::workspace::CommandFailure;
use crate::policy::BackendKind;
use crate::policy::gate::ClientKind;
use crate::policy::gate::hook::{
    HookEvent, HookReply, HookRequest, PROBE_PAYLOAD, SOCKET_VARIABLE,
};
use crate::util::env::get_orch_executable;
use crate::util::text::HintedError;

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run_self_test(run_spec: &RunSpec<'_>, gate_server: &mut GateServer<'_>) -> Result<()> {
    probe_hook(run_spec, gate_server).await.map_err(|error| {
        anyhow!(HintedError::new(
            format!("the gate's hook failed its self-test, so no agent was started ({error:#})"),
            format!(
                "restart orch from a path that is readable in the sandbox (current path: {})",
                get_orch_executable().display()
            ),
        ))
    })
}

async fn probe_hook(run_spec: &RunSpec<'_>, gate_server: &mut GateServer<'_>) -> Result<()> {
    let RunSpec { workspace, settings, .. } = run_spec;
    let client_kind = match settings.backend {
        // A `command` backend invokes the hook itself, so it can detect a hook failure.
        BackendKind::Command => return Ok(()),
        BackendKind::Claude => ClientKind::Claude,
        BackendKind::Codex => ClientKind::Codex,
        BackendKind::Copilot => ClientKind::Copilot,
    };
    let request = HookRequest { event: HookEvent::PreToolUse, client_kind, payload: PROBE_PAYLOAD };
    let mut argv = vec![get_orch_executable().to_string_lossy().into_owned()];
    argv.extend(request.event.build_arguments(client_kind).map(str::to_owned));
    let stdin = workspace.private_dir().join("probe");
    let timeout = PROBE_TIMEOUT.min(settings.idle_timeout.0);
    fs::write(&stdin, PROBE_PAYLOAD)?;

    let mut process = workspace.build_process(argv, &[], timeout)?;
    process.spec.stdin = Some(stdin);
    process.set_env(SOCKET_VARIABLE, gate_server.socket());
    // The probe is not cancellable, so that a cancellation is not reported as a hook failure.
    let unused_token = CancellationToken::new();
    let output = tokio::select! {
        output = process.run(&unused_token) => output?,
        never = gate_server.serve() => never,
    };
    if let Some(failure) = CommandFailure::from_output(&output, timeout, false) {
        bail!("the {} backend's hook {}", settings.backend, failure.format_summary());
    }
    ensure!(
        output.stdout == HookReply::create_probe_denial().render(&request)?,
        "the hook did not return the expected denial for the {} backend's probe request",
        settings.backend
    );
    Ok(())
}
