//! Guarded files: tests and test runner configuration, which determine what a check verifies.

use std::sync::LazyLock;

use crate::git::TreeChange;
use crate::util::glob::Globs;

const TEST_PATTERNS: &[&str] = &[
    "**/{test,tests,__tests__,spec,testdata,__snapshots__,snapshots}/**",
    "**/{test_*,*_test,*_tests,*_spec,test,tests}.*",
    "**/*.{test,spec}.*",
    "**/{run_tests,run-tests,runtests}*",
    "{script,scripts,tools,bin}/{test,check,lint,ci}*",
    "ci/**",
];

/// Test runner configuration files. Adding a new one is enough to disable tests.
const RUNNER_CONFIG_PATTERNS: &[&str] = &[
    "**/{Makefile,GNUmakefile,makefile,*.mk,justfile,Justfile,Rakefile,CMakeLists.txt}",
    "**/{Cargo.toml,build.rs,rust-toolchain,rust-toolchain.toml}",
    "**/{clippy,.clippy,rustfmt,.rustfmt}.toml",
    "**/{.cargo/config,.cargo/config.toml,.config/nextest.toml}",
    "**/{package.json,.npmrc,.yarnrc,.yarnrc.yml,pnpm-workspace.yaml,tsconfig*.json}",
    "**/{jest,vitest,vite,playwright,ava,eslint}.config.*",
    "**/.{mocharc,eslintrc,nycrc,c8rc}*",
    "**/{pyproject.toml,setup.cfg,tox.ini,noxfile.py,conftest.py,.coveragerc}",
    "**/{pytest,.pytest}.{ini,toml}",
    // `python -m pytest` searches the current directory first.
    "{pytest,unittest,sitecustomize,usercustomize}{.py,/**}",
    "**/{go.mod,go.work,.golangci.*}",
    "**/{pom.xml,build.gradle,build.gradle.kts,.rspec}",
];

// Static, because a policy is loaded for each commit and these globs take milliseconds to compile.
static RUNNER_CONFIG_GLOBS: LazyLock<Globs> =
    LazyLock::new(|| Globs::from_builtin(RUNNER_CONFIG_PATTERNS));
static DEFAULT_GUARDED_GLOBS: LazyLock<Globs> =
    LazyLock::new(|| Globs::from_builtin(&[TEST_PATTERNS, RUNNER_CONFIG_PATTERNS].concat()));

#[derive(Debug)]
pub struct GuardedPaths {
    /// The `verify.guarded` setting, which replaces the default list.
    configured: Option<Globs>,
}

impl GuardedPaths {
    pub fn new(configured: Option<&Globs>) -> Self {
        Self { configured: configured.cloned() }
    }

    pub fn matches_path(&self, path: &[u8]) -> bool {
        self.configured.as_ref().unwrap_or_else(|| &DEFAULT_GUARDED_GLOBS).matches(path)
    }

    /// Returns whether the change could weaken a check: it modifies or deletes a guarded file, or
    /// adds runner configuration. Adding a test cannot weaken a check.
    pub fn is_weakened_by(&self, TreeChange { path, before, .. }: &TreeChange) -> bool {
        self.matches_path(path) && (before.is_some() || RUNNER_CONFIG_GLOBS.matches(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_globs_match_common_test_layouts() {
        let guarded = GuardedPaths::new(None);
        let guarded_paths = "tests/a.rs crates/x/tests/a.rs pkg/a_test.go test_a.py src/a.test.ts test.js \
                       Makefile sub/conftest.py package.json .cargo/config.toml pytest.py";
        for path in guarded_paths.split_whitespace() {
            assert!(guarded.matches_path(path.as_bytes()), "{path}");
        }
        for path in ["src/lib.rs", "src/contest.py", "README.md"] {
            assert!(!guarded.matches_path(path.as_bytes()), "{path}");
        }
    }
}
