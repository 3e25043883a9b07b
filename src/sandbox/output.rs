//! Size-bounded capture of process output.

use std::io::Write as _;

use fs_err::File;

const MAX_LOG_BYTES: usize = 32 << 20;
const CAPTURE_LIMIT: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;

/// Buffers the head and tail of a stream in memory, and writes up to `MAX_LOG_BYTES` to a log file.
#[derive(Default)]
pub struct OutputCapture {
    log: Option<File>,
    head: Vec<u8>,
    tail: Vec<u8>,
    total_bytes: usize,
}

impl OutputCapture {
    pub fn new(log: Option<File>) -> Self {
        Self { log, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(log) = self.log.as_mut().filter(|_| self.total_bytes < MAX_LOG_BYTES) {
            // Ignore log write errors, which must not change the outcome of the run.
            log.write_all(bytes).ok();
        }
        self.total_bytes += bytes.len();
        let (head, tail) = bytes.split_at(bytes.len().min(CAPTURE_LIMIT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        if self.tail.len() > 2 * CAPTURE_LIMIT {
            self.tail.drain(..self.tail.len() - CAPTURE_LIMIT);
        }
    }

    pub fn into_text(self) -> String {
        let truncation_marker = match self.total_bytes - self.head.len() - self.tail.len() {
            0 => String::new(),
            omitted_bytes => format!("\n[… {omitted_bytes} bytes left out …]\n"),
        };
        strip_ansi_codes(&[&self.head, truncation_marker.as_bytes(), &self.tail].concat())
    }
}

/// Decodes `bytes` as lossy UTF-8 and removes ANSI escape sequences.
pub fn strip_ansi_codes(bytes: &[u8]) -> String {
    // Split on tabs to preserve them: `strip_ansi_escapes` removes tabs, which compilers use to
    // align column markers.
    let segments = bytes.split(|&byte| byte == b'\t').map(strip_ansi_escapes::strip);
    String::from_utf8_lossy_owned(segments.collect::<Vec<_>>().join(&b'\t'))
}

/// Splits a byte stream into lines, truncating each at about `MAX_LINE_BYTES`.
#[derive(Default)]
pub struct LineSplitter(Vec<u8>);

impl LineSplitter {
    pub fn push(&mut self, bytes: &[u8], mut on_line: impl FnMut(&[u8])) {
        for segment in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.0.len() < MAX_LINE_BYTES {
                self.0.extend(segment);
            }
            if segment.ends_with(b"\n") {
                self.flush(&mut on_line);
            }
        }
    }

    pub fn flush(&mut self, mut on_line: impl FnMut(&[u8])) {
        if !self.0.trim_ascii().is_empty() {
            on_line(self.0.trim_ascii());
        }
        self.0.clear();
    }
}
