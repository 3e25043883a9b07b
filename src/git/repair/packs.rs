//! Salvages the corrupt packs of orch's clone, and rebuilds missing pack indexes.

use anyhow::{Context as _, Result};
use fs_err as fs;

use crate::git::Repo;
use crate::util::blocking::run_blocking;
use crate::util::fs::{remove_path, sync_path};

impl Repo {
    /// Quarantines the corrupt pack files, after unpacking the objects that are still readable.
    pub(super) async fn repair_packs(&self) -> Result<()> {
        for file in run_blocking(|| self.store.find_corrupt_pack_files()) {
            if file.extension() == Some("pack".as_ref()) {
                // Git does not unpack an object that an index lists.
                remove_path(&file.with_extension("idx"))?;
                remove_path(&file.with_file_name("multi-pack-index"))?;
                // Exits with an error for a corrupt pack, even if it recovered objects.
                let content = fs::read(&file)?;
                self.git.run_with_stdin(&["unpack-objects", "-q", "-r"], &content).await.ok();
            }
            if file.exists() {
                self.quarantine_file(&file)?;
            }
        }
        self.rebuild_pack_indexes().await
    }

    /// Indexes each pack that has no index, and removes each index that has no pack.
    async fn rebuild_pack_indexes(&self) -> Result<()> {
        let directory = self.store.git_dir().join("objects/pack");
        // The multi-pack index is optional, and may list a quarantined pack.
        remove_path(&directory.join("multi-pack-index"))?;
        for entry in fs::read_dir(&directory)?.collect::<Result<Vec<_>, _>>()? {
            let path = entry.path();
            if !entry.file_name().to_string_lossy().starts_with("pack-") {
                continue;
            }
            let pack = path.with_extension("pack");
            if !pack.exists() {
                remove_path(&path)?;
            } else if path == pack && !pack.with_extension("idx").exists() {
                let result = self.git.run_for_bytes(&["index-pack", &pack.to_string_lossy()]).await;
                result.with_context(|| {
                    format!(
                        "cannot index the pack {}; remove it and run the command again",
                        pack.display()
                    )
                })?;
            }
        }
        Ok(sync_path(&directory)?)
    }
}
