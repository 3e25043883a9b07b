//! The agent hook handler of `orch hook`. Every failure must exit with code 2, the only code that
//! all clients treat as a denial.

use std::io::{Read as _, Write as _};
use std::panic::{UnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use crate::cli::{CommandStatus, ERROR_EXIT_CODE, output};
use crate::policy::gate::ClientKind;
use crate::policy::gate::hook::{
    self, HookEvent, HookRequest, MAX_MESSAGE_BYTES, UnlistedCallMode,
};

#[derive(Args, Clone, Copy)]
pub struct HookArgs {
    /// The hook event; its payload is read from stdin
    event: HookEvent,
    /// The agent client that calls the hook
    #[arg(long, value_enum, default_value_t)]
    client: ClientKind,
    /// How to handle a call that the manifest does not allow, outside a run
    #[arg(long, value_enum, default_value_t)]
    unlisted: UnlistedCallMode,
    /// Deny the call if there is no decision within this time [default: 20s; in a run, 100s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    deadline: Option<Duration>,
}

pub fn run_agent_hook_command(args: &HookArgs) -> Result<CommandStatus> {
    let HookArgs { event, client: client_kind, unlisted, deadline } = *args;
    let reply = match hook::find_gate_socket() {
        // The socket timeout enforces the deadline, so no watchdog thread is needed.
        Some(socket) => catch_panic(|| {
            HookRequest { event, client_kind, payload: &read_payload()? }
                .relay_to_engine(&socket, deadline.unwrap_or(hook::RELAY_TIMEOUT))
        }),
        None => {
            spawn_watchdog(deadline.unwrap_or(hook::STANDALONE_TIMEOUT))?;
            catch_panic(|| {
                HookRequest { event, client_kind, payload: &read_payload()? }
                    .evaluate_standalone(unlisted)
            })
        }
    };
    let mut stdout = std::io::stdout();
    stdout.write_all(reply?.as_bytes())?;
    stdout.flush()?;
    Ok(CommandStatus::Success)
}

fn read_payload() -> Result<Vec<u8>> {
    let mut payload = Vec::with_capacity(4 << 10);
    std::io::stdin().take(MAX_MESSAGE_BYTES).read_to_end(&mut payload)?;
    ensure!(
        (payload.len() as u64) < MAX_MESSAGE_BYTES,
        "the call is too large to evaluate: the hook payload reaches the limit of {MAX_MESSAGE_BYTES} bytes; split it into smaller calls"
    );
    Ok(payload)
}

/// Converts a panic in `handler` to an error. Clients allow the call on a panic's exit code.
fn catch_panic(handler: impl FnOnce() -> Result<String> + UnwindSafe) -> Result<String> {
    catch_unwind(handler).map_err(|_| {
        anyhow!("the gate panicked while evaluating the tool call, so the call is denied")
    })?
}

/// Exits with a denial after `timeout`. Clients allow the call if their own hook timeout expires
/// first.
fn spawn_watchdog(timeout: Duration) -> Result<()> {
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(timeout);
        let timeout = humantime::format_duration(timeout);
        output::print_error(&anyhow!("the gate timed out after {timeout}, so the call is denied"));
        std::process::exit(ERROR_EXIT_CODE.into())
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn converts_panic_to_error() {
        let error = super::catch_panic(|| panic!("test panic")).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the gate panicked while evaluating the tool call, so the call is denied"
        );
    }
}
