//! Detects an agent that repeatedly searches or runs commands without editing a file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;
use std::time::SystemTime;

use anyhow::Result;
use bstr::ByteSlice as _;
use fs_err::File;

use crate::engine::workspace::Workspace;
use crate::policy::SpiralLimits;
use crate::policy::gate::CallKind;

/// A file system timestamp as `(seconds, nanoseconds)`.
type FileTime = (i64, i64);

pub struct SpiralMonitor {
    limits: SpiralLimits,
    /// Kind and start time of each search or shell call since the last detected edit.
    calls_since_edit: Vec<(CallKind, FileTime)>,
    /// File whose ctime provides the current time, because file timestamps lag the system clock.
    clock_file: File,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SpiralAlert {
    Warn { calls: usize, limit: usize },
    Stop { calls: usize },
}

impl SpiralMonitor {
    pub fn new(limits: SpiralLimits, workspace: &Workspace) -> Result<Self> {
        let clock_file = File::create(workspace.slot.directory.join("clock"))?;
        Ok(Self { limits, calls_since_edit: Vec::new(), clock_file })
    }

    pub async fn record_call(
        &mut self,
        kind: CallKind,
        is_allowed: bool,
        workspace: &Workspace,
    ) -> Result<Option<SpiralAlert>> {
        match kind {
            CallKind::Edit if is_allowed => self.calls_since_edit.clear(),
            CallKind::Search | CallKind::Shell => {
                // Scanning the worktree costs more than the gate evaluation, so it is deferred
                // until the `warn` threshold.
                if self.calls_since_edit.len() + 1 >= self.limits.warn {
                    self.discard_calls_before_last_edit(workspace).await?;
                }
                self.calls_since_edit.push((kind, self.read_file_system_time()?));
                let call_count = self.calls_since_edit.len();
                let SpiralLimits { warn, kill } = self.limits;
                return Ok(match call_count {
                    _ if call_count >= kill => Some(SpiralAlert::Stop { calls: call_count }),
                    _ if call_count >= warn => {
                        Some(SpiralAlert::Warn { calls: call_count, limit: kill })
                    }
                    _ => None,
                });
            }
            _ => {}
        }
        Ok(None)
    }

    /// Removes the calls up to and including the last shell call that modified a file, which counts
    /// as an edit.
    async fn discard_calls_before_last_edit(&mut self, workspace: &Workspace) -> Result<()> {
        let dirty_paths = workspace.list_dirty_paths().await?;
        let paths = dirty_paths.iter().map(|path| workspace.root().join(path.to_os_str_lossy()));
        // For a deleted file, use the ctime of its nearest existing ancestor directory.
        let metadata =
            paths.filter_map(|path| path.ancestors().find_map(|path| path.symlink_metadata().ok()));
        let latest_ctime = metadata.map(|file| get_ctime(&file)).max();
        let edit_index = self.calls_since_edit.iter().rposition(|&(kind, start_time)| {
            kind == CallKind::Shell && Some(start_time) <= latest_ctime
        });
        self.calls_since_edit.drain(..edit_index.map_or(0, |index| index + 1));
        Ok(())
    }

    fn read_file_system_time(&self) -> Result<FileTime> {
        self.clock_file.set_modified(SystemTime::UNIX_EPOCH)?;
        Ok(get_ctime(&self.clock_file.metadata()?))
    }
}

fn get_ctime(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}
