//! Detects a protected trunk before any budget is spent on work that could not be pushed.

use std::time::Duration;

use anyhow::Result;

use super::{DoctorFinding, FindingStatus};
use crate::forge::{BranchProtection, Forge};
use crate::git::{Checkout, TrunkName};
use crate::policy::config::forge::{ForgeConfig, WEBHOOK_SECRET_VARIABLE};
use crate::policy::{CONFIG_PATH, Config, LandMode};
use crate::util::env::get_env_var;

/// Timeout for the forge query, so that `orch init` does not hang when offline.
const FORGE_TIMEOUT: Duration = Duration::from_secs(8);

/// Returns the default branch of the checkout's forge, if it is known to be protected.
pub async fn find_protected_trunk(checkout: &Checkout) -> Option<String> {
    let query = async {
        let remotes = checkout.git.run_for_text(&["remote"]).await.ok()?;
        let remote = remotes.lines().min_by_key(|name| *name != "origin");
        let forge = Forge::detect(checkout, remote, &ForgeConfig::default()).await.ok()??;
        let branch = forge.fetch_default_branch().await.ok()??;
        (forge.fetch_branch_protection(&branch).await.ok()? != BranchProtection::None)
            .then_some(branch)
    };
    tokio::time::timeout(FORGE_TIMEOUT, query).await.ok()?
}

/// Checks the forge and trunk's branch protection. Returns `None` if no forge is found or required.
pub(super) async fn check_forge(
    checkout: &Checkout,
    trunk: &TrunkName,
    config: &Config,
) -> Option<DoctorFinding> {
    let is_needed = config.resolve_forge_config().is_some();
    match query_forge(checkout, trunk, config).await {
        Ok(finding) => finding,
        Err(error) if is_needed => {
            Some(DoctorFinding::from_error("forge", &error, "correct the token or [forge]"))
        }
        Err(error) => Some(DoctorFinding::new(
            FindingStatus::Warning,
            "forge",
            format!("cannot determine whether {trunk} is protected: {error:#}"),
            "if it is, set `land = \"pr\"` under [watch]",
        )),
    }
}

async fn query_forge(
    checkout: &Checkout,
    trunk: &TrunkName,
    config: &Config,
) -> Result<Option<DoctorFinding>> {
    let remote = trunk.remote.as_deref();
    let settings = config.resolve_forge_config();
    let forge = match &settings {
        Some(settings) => Some(Forge::require_authenticated(checkout, remote, settings).await?),
        None => Forge::detect(checkout, remote, &ForgeConfig::default()).await?,
    };
    let Some(forge) = forge else { return Ok(None) };
    let protection = forge.fetch_branch_protection(&trunk.branch).await?;
    let hides_maintainers = settings.is_some() && forge.has_undetectable_maintainers().await?;
    let is_webhook_secret_missing = settings.is_some_and(|settings| settings.webhook.is_some())
        && get_env_var(WEBHOOK_SECRET_VARIABLE).is_none();
    let pull_request_hint = format!("set `land = \"pr\"` under [watch] in {CONFIG_PATH}");
    let build_finding =
        |status, message: String, fix: String| DoctorFinding::new(status, "forge", message, fix);
    Ok(Some(match (config.watch.land == LandMode::Pr, protection) {
        (false, BranchProtection::RejectsPushes) => build_finding(
            FindingStatus::Broken,
            format!("{trunk} is protected and rejects pushes, so no milestone can land"),
            pull_request_hint,
        ),
        (false, BranchProtection::Unknown) => build_finding(
            FindingStatus::Warning,
            format!("{trunk} is protected"),
            format!("unless orch is allowed to bypass the protection, {pull_request_hint}"),
        ),
        _ if is_webhook_secret_missing => build_finding(
            FindingStatus::Warning,
            "forge.webhook has no secret, so orch only polls the forge".to_owned(),
            format!("set {WEBHOOK_SECRET_VARIABLE}"),
        ),
        _ if hides_maintainers => build_finding(
            FindingStatus::Warning,
            format!(
                "{forge} may not report which users have write access, in which case orch ignores their reviews and comments"
            ),
            "list their logins as `maintainers` under [forge]".to_owned(),
        ),
        (true, _) => DoctorFinding::ok("forge", format!("{forge}; topics land by pull request")),
        (false, BranchProtection::None) => {
            DoctorFinding::ok("forge", format!("{forge}; {trunk} accepts pushes"))
        }
    }))
}
