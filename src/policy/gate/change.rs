//! The effect of an edit on a file's content.

use bstr::ByteSlice as _;

/// Limit on the total bytes that the replacements of one edit may scan and produce.
const MAX_REPLACEMENT_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub enum ContentChange {
    /// The complete new content.
    Write(String),
    /// Text appended to the existing content.
    Append(String),
    /// Replacements, applied in order.
    Replace(Vec<Replacement>),
    /// A deletion, or a write with unknown content.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Replacement {
    pub old: String,
    pub new: String,
    pub replace_all: bool,
}

impl ContentChange {
    /// Returns the content after applying this change to `before`, as far as it is known. Returns
    /// `None` if `MAX_REPLACEMENT_BYTES` is exceeded.
    pub(super) fn apply(&self, before: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Write(text) => Some(text.as_bytes().to_vec()),
            Self::Append(text) => Some([before, text.as_bytes()].concat()),
            Self::Unknown => Some(before.to_vec()),
            Self::Replace(replacements) => {
                // Clients match `old` regardless of the file's line endings.
                let mut text = before.replace("\r\n", "\n");
                let mut remaining_bytes = MAX_REPLACEMENT_BYTES;
                for replacement in replacements {
                    text = replacement.apply(&text, &mut remaining_bytes)?;
                }
                Some(text)
            }
        }
    }
}

impl Replacement {
    fn apply(&self, text: &[u8], remaining_bytes: &mut usize) -> Option<Vec<u8>> {
        let old = self.old.replace("\r\n", "\n");
        let limit = if self.replace_all { usize::MAX } else { 1 };
        let count = if old.is_empty() { 0 } else { text.find_iter(&old).take(limit).count() };
        *remaining_bytes =
            remaining_bytes.checked_sub(text.len() + count.max(1).checked_mul(self.new.len())?)?;
        Some(match count {
            // No exact match. The client may match more loosely, so append `new` to have it
            // evaluated anyway.
            0 if !text.is_empty() => [text, b"\n", self.new.as_bytes()].concat(),
            0 => self.new.as_bytes().to_vec(),
            _ => text.replacen(&old, &self.new, count),
        })
    }
}
