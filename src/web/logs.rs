//! Reads a topic's log directory, which exists only on the machine that ran the topic, until
//! cleanup.

use std::io::{BufRead as _, BufReader, Read as _, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};

use fs_err::{self as fs, File};

use super::topic_history::{AgentRunSummary, CheckRunSummary};
use crate::engine::agent::ToolCallRecord;
use crate::engine::runtime::format_log_name;
use crate::sandbox::strip_ansi_codes;

pub struct TopicLogs {
    directory: PathBuf,
    file_names: Vec<String>,
}

impl TopicLogs {
    pub fn from_directory(directory: PathBuf) -> Self {
        let files = fs::read_dir(&directory).into_iter().flatten().flatten();
        let files = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
        let mut names: Vec<_> = files.flat_map(|file| file.file_name().into_string()).collect();
        names.sort();
        Self { directory, file_names: names }
    }

    /// Opens `name` only if it is in `file_names`, since `name` may come from a journal or a URL.
    fn open_file(&self, name: &str) -> Option<File> {
        let index =
            self.file_names.binary_search_by(|listed_name| listed_name.as_str().cmp(name)).ok()?;
        File::open(self.directory.join(&self.file_names[index])).ok()
    }

    /// Returns the file name of the transcript of `run` with its extension replaced by `extension`,
    /// if that file exists.
    pub fn find_run_file(&self, run: &AgentRunSummary, extension: &str) -> Option<String> {
        let name = Path::new(&run.log_name).with_extension(extension).to_str()?.to_owned();
        self.file_names.binary_search(&name).is_ok().then_some(name)
    }

    pub fn read_tool_calls(
        &self,
        run: &AgentRunSummary,
    ) -> Option<impl Iterator<Item = ToolCallRecord>> {
        let lines =
            BufReader::new(self.open_file(&self.find_run_file(run, "calls.jsonl")?)?).lines();
        Some(lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line)))
    }

    /// Returns the log file name of each attempt of `check`.
    pub fn find_check_logs(&self, check: &CheckRunSummary) -> impl Iterator<Item = &str> {
        let [first, last] = [check.started_at, check.ended_at]
            .map(|at| format_log_name(at, &format!("check {}", check.name)));
        let timestamp_length = format_log_name(check.started_at, "").len() - ".log".len();
        let names = self.file_names.iter().map(String::as_str);
        names.filter(move |name| {
            (&*first..=&*last).contains(name)
                && name.get(timestamp_length..) == last.get(timestamp_length..)
        })
    }

    /// Returns the last `max_bytes` of the file `name`, as plain text.
    pub fn read_tail(&self, name: &str, max_bytes: u64) -> Option<String> {
        let mut file = self.open_file(name)?;
        let mut tail = Vec::new();
        let omitted_bytes = file.metadata().ok()?.len().saturating_sub(max_bytes);
        file.seek(SeekFrom::Start(omitted_bytes)).ok()?;
        file.take(max_bytes).read_to_end(&mut tail).ok()?;
        Some(match omitted_bytes {
            0 => strip_ansi_codes(&tail),
            _ => format!("[… {omitted_bytes} bytes omitted …]\n{}", strip_ansi_codes(&tail)),
        })
    }
}
