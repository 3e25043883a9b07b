//! Tests for pull requests: `orch verify`, the daemon as a required check, and `land = "pr"`.

mod ci;
mod daemon;
mod forge_client;
mod gitea;
mod landing;
mod mock_github;
mod verify;

use crate::support::TestRepo;

const RULE: &str = r#"
[[forbid]]
id = "no-shouting"
paths = ["**"]
exclude = [".orch/**"]
pattern = 'SHOUT'
message = "Say it quietly."
"#;

impl TestRepo {
    /// Runs `script` on the branch `name`, created from main if necessary, and commits the result.
    /// Leaves the branch checked out and returns the commit id.
    fn commit_to_branch(&self, name: &str, script: &str) -> String {
        self.run_shell(&format!(
            "git checkout -q {name} 2>/dev/null || git checkout -qb {name} main\n{script}"
        ));
        self.commit_all();
        self.run_git(&["rev-parse", "HEAD"])
    }

    /// Like [`commit_to_branch`](Self::commit_to_branch), but also pushes the branch and checks out
    /// main.
    fn push_branch(&self, name: &str, script: &str) -> String {
        let head = self.commit_to_branch(name, script);
        self.run_shell(&format!("git push -q origin {name} 2>&1; git checkout -q main"));
        head
    }

    /// Returns a config whose check appends its working directory to `$NOTES/checked`, then runs
    /// `prelude` and the tests.
    fn build_recording_check(&self, prelude: &str) -> String {
        let notes = self.resolve_note_path("");
        let run = format!("NOTES={notes:?}; pwd >>$NOTES/checked; {prelude}\nsh check.sh");
        format!("[[check]]\nname = 'test'\nrun = '''{run}'''\n")
    }

    fn count_check_runs(&self) -> usize {
        self.read_note("checked").lines().count()
    }
}
