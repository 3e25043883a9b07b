//! The `orch ui` command, and the dashboard server that `orch watch` runs.

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use tokio::sync::oneshot;

use crate::cli::{CommandStatus, TrunkArgs, cancel_on_signal, output};
use crate::engine::backlog::Backlog;
use crate::engine::control::Control;
use crate::engine::daemon::DaemonMessage;
use crate::engine::runtime::Engine;
use crate::policy::Config;
use crate::web::{Dashboard, DashboardAddress};

#[derive(Args)]
pub struct UiArgs {
    /// Serve on this port, even if `orch watch` already serves the dashboard [default: web.port]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    trunk: TrunkArgs,
}

pub async fn run_ui_command(UiArgs { port, trunk }: UiArgs) -> Result<CommandStatus> {
    let engine = trunk.open_engine().await?;
    if let Some(address) =
        DashboardAddress::load_published(&engine.repo.state).filter(|_| port.is_none())
    {
        output::print_line(address.format_url());
        return Ok(CommandStatus::Success);
    }
    let cancel_token = cancel_on_signal()?;
    let control = Control::open(Arc::clone(&engine)).await?;
    let mut config = Dashboard::resolve_config(&control.backlog);
    config.port = port.unwrap_or(config.port);
    let dashboard = Dashboard::bind(engine, config).await?;
    output::print_line(dashboard.address.format_url());
    output::print_status(
        "Serving the dashboard until Ctrl-C. This starts no work; run `orch watch` to process topics.",
    );
    tokio::select! {
        result = dashboard.serve() => result?,
        () = poll_trunk(&control) => {}
        () = cancel_token.cancelled() => {}
    }
    Ok(CommandStatus::Success)
}

/// Fetches trunk every `watch.poll` interval while no engine is running.
async fn poll_trunk(Control { engine, backlog, .. }: &Control) {
    let default_config = Config::default();
    let poll_interval =
        backlog.base.as_ref().map_or(&default_config, |base| &base.policy.config).watch.poll.0;
    let mut has_failed = false;
    loop {
        tokio::time::sleep(poll_interval).await;
        if !engine.is_daemon_running() {
            let fetch_error = engine.trunk.fetch().await.err();
            if let Some(error) = fetch_error.as_ref().filter(|_| !has_failed) {
                tracing::warn!(
                    "cannot fetch trunk, so the dashboard may be out of date: {error:#}"
                );
            }
            has_failed = fetch_error.is_some();
        }
    }
}

/// Serves the dashboard until the future is dropped. Errors are reported through `notify` and do
/// not stop the engine.
pub async fn serve_with_daemon(
    engine: Arc<Engine>,
    initial_backlog: oneshot::Receiver<Arc<Backlog>>,
    notify: &(dyn Fn(DaemonMessage) + Sync),
) -> ! {
    let serve = async {
        // The sender is dropped if the engine exits before it reads trunk.
        let Ok(config) = initial_backlog.await.map(|backlog| Dashboard::resolve_config(&backlog))
        else {
            return Ok(());
        };
        if !config.enabled {
            return Ok(());
        }
        let state = engine.repo.state.clone();
        let dashboard = Dashboard::bind(engine, config).await?;
        let address = &dashboard.address;
        let _address_lock = dashboard.address.write_address_files(&state)?;
        // Print the token only to a terminal: agents may be able to read a log file or the system
        // journal.
        notify(DaemonMessage::Info(if output::is_stderr_interactive() {
            format!("dashboard: {}", address.format_url())
        } else {
            format!("dashboard: {}; `orch ui` prints it with its token", address.format_origin())
        }));
        dashboard.serve().await
    };
    if let Err(error) = serve.await {
        notify(DaemonMessage::Problem(format!("cannot serve the dashboard: {error:#}")));
    }
    std::future::pending().await
}
