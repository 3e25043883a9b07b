//! Caches the trees on which a check has passed, so that identical inputs are not checked twice.

use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::engine::runtime::RunContext;
use crate::git::TreeId;
use crate::policy::{CheckConfig, WorkspaceConfig};
use crate::util::fs::{load_json, save_json};
use crate::util::text::Digest;

const MAX_CACHED_TREES: usize = 32;

/// The passing trees of one check, keyed by its command, paths and workspace configuration.
pub struct CheckCache<'a> {
    run_context: &'a RunContext,
    check: &'a CheckConfig,
    file: PathBuf,
}

impl<'a> CheckCache<'a> {
    pub fn new(run_context: &'a RunContext, check: &'a CheckConfig) -> Self {
        let repo = &run_context.engine.repo;
        let workspace = &run_context.policy().config.workspace;
        let mut inputs = vec![serialize_settings(check, workspace).into_bytes()];
        inputs.extend(crate::engine::workspace::format_declared_variables(&workspace.env));
        for copied_path in &workspace.copy {
            append_file_metadata(&repo.checkout.root.join(copied_path.as_str()), &mut inputs);
        }
        let file =
            repo.state.get_check_cache_directory().join(Digest::from_parts(inputs).to_string());
        Self { run_context, check, file }
    }

    /// Returns whether the check has passed on a tree with the same inputs as `tree`.
    pub fn has_passed(&self, tree: TreeId) -> bool {
        self.load_trees()
            .into_iter()
            .rev()
            .any(|cached_tree| self.has_same_inputs(cached_tree, tree))
    }

    pub fn has_same_inputs(&self, left: TreeId, right: TreeId) -> bool {
        let is_input = |path: &[u8]| {
            self.check.has_input(path) || self.run_context.policy().is_check_script(path)
        };
        let changes = self.run_context.store().diff_trees(left, right);
        changes.is_ok_and(|changes| !changes.iter().any(|change| is_input(&change.path)))
    }

    /// Adds `tree` to the cache. Concurrent writers may lose an entry, which only causes an extra
    /// run.
    pub fn insert(&self, tree: TreeId) -> Result<()> {
        let mut trees = self.load_trees();
        trees.push(tree);
        fs_err::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        save_json(&self.file, &&trees[trees.len().saturating_sub(MAX_CACHED_TREES)..])
    }

    pub fn clear(&self) -> Result<()> {
        Ok(crate::util::fs::remove_path(&self.file)?)
    }

    fn load_trees(&self) -> Vec<TreeId> {
        load_json(&self.file).unwrap_or_default()
    }
}

/// Serializes the settings that can change the result of `check`.
fn serialize_settings(check: &CheckConfig, workspace: &WorkspaceConfig) -> String {
    // Exhaustive, so that a new setting does not compile until it is part of the key.
    let WorkspaceConfig { setup, copy, env, writable, keep, sandbox } = workspace;
    json!({
        "run": check.run.as_str(),
        "paths": check.paths,
        "setup": setup.as_ref().map(|script| script.as_str()),
        "copy": copy,
        "env": env,
        "writable": writable,
        "keep": keep,
        "sandbox": sandbox,
    })
    .to_string()
}

/// Appends to `inputs` the path, size and modification time of each file at or below `path`.
fn append_file_metadata(path: &Path, inputs: &mut Vec<Vec<u8>>) {
    let metadata = path.metadata().map_or_default(|metadata| {
        format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec())
    });
    inputs.extend([path.as_os_str().as_encoded_bytes().to_vec(), metadata.into_bytes()]);
    let entries = fs_err::read_dir(path).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().for_each(|path| append_file_metadata(path, inputs));
}
