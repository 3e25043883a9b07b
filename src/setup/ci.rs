//! The workflows that `orch init --ci` writes.

use std::path::Path;

const GITHUB_WORKFLOW: &str = include_str!("../../hooks/ci/github.yml");
const GITLAB_JOB_PATH: &str = ".gitlab/ci/orch.yml";
const GITLAB_PIPELINE_PATH: &str = ".gitlab-ci.yml";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum CiProvider {
    Github,
    #[value(alias = "forgejo")]
    Gitea,
    Gitlab,
}

impl CiProvider {
    /// Returns the path and content of each CI file for the checkout at `root`.
    pub(super) fn generate_files(self, root: &Path) -> Vec<(&'static str, String)> {
        match self {
            Self::Github => vec![(".github/workflows/orch-verify.yml", GITHUB_WORKFLOW.to_owned())],
            Self::Gitea => {
                // The forge reads only the first of these directories that exists, so creating
                // another could hide existing workflows.
                let paths = [
                    ".forgejo/workflows/orch-verify.yml",
                    ".gitea/workflows/orch-verify.yml",
                    ".github/workflows/orch-verify.yml",
                ];
                let existing_path =
                    paths.into_iter().find(|path| root.join(path).with_file_name("").is_dir());
                vec![(
                    existing_path.unwrap_or(paths[1]),
                    GITHUB_WORKFLOW.replace("  merge_group:\n", ""),
                )]
            }
            Self::Gitlab => vec![
                (GITLAB_JOB_PATH, include_str!("../../hooks/ci/gitlab.yml").to_owned()),
                (GITLAB_PIPELINE_PATH, format!("include:\n  - local: {GITLAB_JOB_PATH}\n")),
            ],
        }
    }

    /// Returns the manual steps that remain after the files are written.
    pub fn list_manual_steps(self, root: &Path) -> Vec<String> {
        let image_step =
            "set the CI variable ORCH_IMAGE to an image that has orch and your toolchain";
        let pipeline = fs_err::read_to_string(root.join(GITLAB_PIPELINE_PATH)).unwrap_or_default();
        let required_check_step = match self {
            Self::Github | Self::Gitea => "make the job orch-verify a required check".to_owned(),
            Self::Gitlab if pipeline.contains(GITLAB_JOB_PATH) => {
                "require pipelines to succeed".to_owned()
            }
            Self::Gitlab => {
                format!(
                    "add `- local: {GITLAB_JOB_PATH}` under `include:` in {GITLAB_PIPELINE_PATH}"
                )
            }
        };
        vec![image_step.to_owned(), required_check_step]
    }
}
