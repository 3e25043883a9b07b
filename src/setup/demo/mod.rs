//! A sample repository with a remote and one topic, which the real engine processes with a scripted
//! agent.

pub mod agent;
mod council;

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;

use crate::git::{Checkout, Git, Repo};
use crate::policy::CONFIG_PATH;
use crate::sandbox::Sandbox;
use crate::util::env::get_orch_executable;
use crate::util::state_dir::StateDir;

macro_rules! fixture {
    ($path:expr) => {
        include_str!(concat!("../../../fixtures/demo/", $path))
    };
}

macro_rules! game {
    ($($path:literal),*) => { [$(($path, fixture!(concat!("game/", $path)))),*] };
}

pub const TOPIC: &str = fixture!("orch/archers.md");

pub struct DemoRepo {
    pub repo: Repo,
    /// The value of `$XDG_STATE_HOME` with which other commands find the demo's journals.
    pub state_home: PathBuf,
}

/// Creates the sample repository, its remote and orch's state in the empty `directory`.
pub async fn create_demo_repo(directory: &Path) -> Result<DemoRepo> {
    let root = directory.join("skirmish");
    let game = game![
        "README.md",
        "config/units.txt",
        "sim/duel.sh",
        "sim/generated/units.sh",
        "tests/melee.txt",
        "tools/gen-units.sh",
        "tools/test.sh"
    ];
    let config = render_demo_config();
    let policy = [
        (CONFIG_PATH, &*config),
        (".orch/rules/game.toml", fixture!("orch/rules.toml")),
        (".orch/team/simulation.md", fixture!("orch/team/simulation.md")),
        (".orch/team/networking.md", fixture!("orch/team/networking.md")),
        (".orch/context/combat.json", fixture!("orch/context/combat.json")),
        (".orch/context/replays.json", fixture!("orch/context/replays.json")),
    ];
    let write = |(path, text): (&str, &str)| {
        let file = root.join(path);
        fs::create_dir_all(file.parent().unwrap_or(&root)).and_then(|()| fs::write(file, text))
    };
    game.into_iter().chain(policy).try_for_each(write)?;

    // Ignore the user's global hooks, signing and ignore rules.
    let git = Git::new(&root).with_env("GIT_CONFIG_GLOBAL", "/dev/null");
    for args in [
        &["init", "--quiet", "--bare", "--initial-branch=main", "../origin.git"][..],
        &["--git-dir=../origin.git", "config", "core.hooksPath", "hooks"],
        &["init", "--quiet", "--initial-branch=main"],
        &["config", "user.name", "orch demo"],
        &["config", "user.email", "demo@orch.invalid"],
        &["config", "commit.gpgSign", "false"],
        &["remote", "add", "origin", "../origin.git"],
        &["add", "--all", "--force"],
        &["commit", "--quiet", "--message=Start the game"],
    ] {
        git.run_for_bytes(args).await?;
    }
    write((".orch/topics/archers.md", TOPIC))?;
    git.run_for_bytes(&["add", "--all", "--force"]).await?;
    git.run_for_bytes(&["commit", "--quiet", "--message=Ask for archers"]).await?;
    git.run_for_bytes(&["push", "--quiet", "--set-upstream", "origin", "main"]).await?;

    let checkout = Checkout::discover(&root).await?;
    let state_home = directory.join("state");
    let state = StateDir::from_state_home(&state_home, &checkout.root);
    Ok(DemoRepo { repo: Repo::open_with_state_dir(checkout, state).await?, state_home })
}

fn render_demo_config() -> String {
    let command =
        toml::Value::from(vec![&*get_orch_executable().to_string_lossy(), agent::SUBCOMMAND]);
    let checks = fixture!("orch/config.toml");
    let sandbox = Sandbox::is_available();
    format!(
        "{checks}\n[agent]\nbackend = \"command\"\ncommand = {command}\n\n\
         [context]\nembeddings = false\n\n[workspace]\nsandbox = {sandbox}\n"
    )
}

impl DemoRepo {
    /// Pulls the landed commits into the demo's checkout and returns their `git log` output.
    pub async fn pull_landed_commits(&self) -> Result<String> {
        let git = self.repo.checkout.git.clone().with_env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.run_for_bytes(&["pull", "--quiet", "--ff-only"]).await?;
        git.run_for_text(&[
            "log",
            "--reverse",
            "--stat=72",
            "--format=%n%h %s%n%(trailers)",
            "ORIG_HEAD..",
        ])
        .await
    }
}
