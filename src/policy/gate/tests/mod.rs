//! Tests of gate decisions in a fixture repository. The commands are only analysed, never executed.

mod clients;
mod commands;
mod operators;
mod path_lists;
mod tools;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::evaluator::Evaluator;
use super::{GateDecision, GateScope, ToolCall};
use crate::policy::{CONFIG_PATH, DirectoryFiles, MANIFEST_PATH, Policy};
use crate::util::glob::Globs;

const RULES: &str = r#"
[[forbid]]
id = "no-hashmap"
paths = ["sim/**/*.rs"]
pattern = '\bHashMap\b'
except = '^\s*//'
message = "use BTreeMap"

[[codegen]]
id = "units"
sources = ["config/units.toml"]
outputs = ["out/generated/**"]
run = "python3 tools/gen.py"

[[protect]]
id = "migrations"
paths = ["db/migrations/**"]
"#;

const FILES: [(&str, &str); 14] = [
    (CONFIG_PATH, "version = 1\n[[check]]\nname = 'test'\nrun = 'sh ci/check.sh'"),
    (".orch/rules/sample.toml", RULES),
    (".git/HEAD", ""),
    (".env", "KEY=1"),
    (".env.example", "KEY="),
    ("README.md", ""),
    ("ci/check.sh", ""),
    ("db/migrations/1.sql", ""),
    ("out/generated/units.rs", ""),
    ("sim/old.rs", "use HashMap;\n// Map\nlet a: Map;\n"),
    ("src/lib.rs", "use HashMap;\n"),
    ("sub/package.json", ""),
    ("../home/.ssh/id", ""),
    ("../scratch/note", ""),
];

const SYMLINKS: [(&str, &str); 7] = [
    ("../home/.aws", "../scratch"),
    ("secret", ".env"),
    ("schema", "db/migrations"),
    ("dangling", ".orch/new.toml"),
    ("away", "../home"),
    ("circle", "circle"),
    ("../scratch/back", "../repo/ci"),
];

struct GateFixture {
    directory: tempfile::TempDir,
    policy: Policy,
    may_change: Globs,
    read_only: bool,
}

impl GateFixture {
    /// Creates a fixture with the default manifest.
    fn new() -> Self {
        let directory = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let root = directory.path().join("repo");
        for (path, text) in FILES {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        for (link, target) in SYMLINKS {
            symlink(target, root.join(link)).unwrap();
        }
        let policy = Policy::load(&DirectoryFiles(&root)).unwrap();
        Self { directory, policy, may_change: Globs::default(), read_only: false }
    }

    fn with_permissions(permissions: Value) -> Self {
        let mut fixture = Self::new();
        let manifest = fixture.get_root_path().join(MANIFEST_PATH);
        fs::create_dir_all(manifest.parent().unwrap()).unwrap();
        fs::write(manifest, json!({ "permissions": permissions }).to_string()).unwrap();
        fixture.policy = Policy::load(&DirectoryFiles(&fixture.get_root_path())).unwrap();
        fixture
    }

    fn get_root_path(&self) -> PathBuf {
        self.directory.path().join("repo")
    }

    /// Evaluates `call` with the fixture's home directory and without `catch_unwind`, so that a
    /// panic fails the test.
    fn evaluate_call(&self, call: &ToolCall) -> GateDecision {
        let [root, home, temp_directory, caches] =
            ["repo", "home", "scratch", "caches"].map(|name| self.directory.path().join(name));
        let Self { policy, may_change, read_only, .. } = self;
        let scope = GateScope {
            read_only: *read_only,
            temp_directory: Some(&temp_directory),
            caches: Some(&caches),
            ..GateScope::for_checkout(policy, &root, may_change)
        };
        Evaluator::new(scope, Some(&home)).evaluate_call(call)
    }

    fn evaluate_command(&self, command: &str) -> GateDecision {
        self.evaluate_call(&ToolCall::from_command(command, &self.get_root_path()))
    }

    fn evaluate_tool(&self, name: &str, input: &Value) -> GateDecision {
        let payload =
            json!({ "cwd": self.get_root_path(), "tool_name": name, "tool_input": input });
        self.evaluate_call(&ToolCall::from_claude(payload.to_string().as_bytes()).unwrap())
    }

    #[track_caller]
    fn assert_outcome(&self, expected: &str, commands: &[&str]) {
        let decisions = commands.iter().map(|command| (command, self.evaluate_command(command)));
        let mismatches: Vec<_> =
            decisions.filter(|(_, decision)| format_outcome(decision) != expected).collect();
        assert!(mismatches.is_empty(), "expected {expected}: {mismatches:#?}");
    }
}

/// Formats `decision` as `allow`, `ask RULE`, or the rule that denied the call.
fn format_outcome(decision: &GateDecision) -> String {
    match decision {
        GateDecision::Allow { .. } => "allow".to_owned(),
        GateDecision::Ask { rule, .. } => format!("ask {rule}"),
        GateDecision::Deny { rule, .. } => rule.clone(),
    }
}
