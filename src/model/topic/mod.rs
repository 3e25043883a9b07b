//! Topic files and their plans. The execution state of a topic is stored in the journal.

mod cycles;
pub mod front_matter;
mod keys;
pub mod plan;
mod rewrite;
mod spec;

pub use cycles::find_cycles;
pub use plan::{Milestone, MilestoneDraft, Todo, TodoAction, TodoId};
pub use spec::{Critic, Spec};

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::policy::CouncilMode;
use crate::util::glob::Globs;
use crate::util::text::{
    Diagnostic, Digest, SourceFile, quote_shell_word, slugify, to_single_line,
};
use keys::TopicFrontMatter;

pub const TOPICS_DIR: &str = ".orch/topics";
pub const DONE_DIR: &str = ".orch/topics/done";
/// The heading appended to a finished topic file if its agents reported deviations from the plan.
pub const DEVIATIONS_HEADING: &str = "## Deviations";

pub const DEFAULT_PRIORITY: i32 = 5;
/// The priority of the topic that fixes failing checks on trunk.
pub const URGENT_PRIORITY: i32 = i32::MIN;

/// The stem of a topic's file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(String);

impl TopicId {
    /// Returns the id for the file `name`, or `None` if it has no Markdown extension.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let is_markdown =
            ["md", "markdown"].iter().any(|candidate| extension.eq_ignore_ascii_case(candidate));
        (is_markdown && !stem.is_empty()).then(|| Self(stem.to_owned()))
    }

    /// Parses a user-supplied topic reference: an id, a file name or a path.
    pub fn from_reference(reference: &str) -> Self {
        let name = reference.rsplit('/').next().unwrap_or(reference);
        Self::from_file_name(name).unwrap_or_else(|| Self(name.to_owned()))
    }

    /// Returns the reserved id of the journal for the director's chat with the manager. It cannot
    /// collide with a topic id, which never starts with a dot.
    pub fn for_chat() -> Self {
        Self(".chat".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns a unique key for this topic that is valid as a ref name or a directory name.
    pub fn to_storage_key(&self) -> String {
        let prefix = slugify(&self.0.replace(|c: char| !c.is_ascii(), ""));
        format!("{prefix}-{}", Digest::from_parts([&self.0]).as_short_hex())
            .trim_start_matches('-')
            .to_owned()
    }

    /// Formats the shell command `orch SUBCOMMAND ID`, with the id quoted.
    pub fn format_command(&self, subcommand: &str) -> String {
        let end_of_options = if self.0.starts_with('-') { "-- " } else { "" };
        // An id that has a Markdown extension needs a second one, because `from_reference` strips
        // one.
        let extension = if Self::from_file_name(&self.0).is_some() { ".md" } else { "" };
        format!(
            "orch {subcommand} {end_of_options}{}",
            quote_shell_word(&format!("{self}{extension}"))
        )
    }

    pub fn to_done_path(&self) -> String {
        format!("{DONE_DIR}/{self}.md")
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A requested change, defined in one Markdown file.
#[derive(Debug)]
pub struct Topic {
    pub id: TopicId,
    pub source: SourceFile,
    pub title: String,
    /// The Markdown after the front matter.
    pub body: String,
    /// Lower values are scheduled first.
    pub priority: i32,
    pub after: Vec<TopicId>,
    pub may_change: Globs,
    /// The plan from the front matter, if any.
    pub plan: Option<Vec<Milestone>>,
    /// The parts of the spec that the front matter defines.
    pub spec: Spec,
    pub council: Option<CouncilMode>,
    /// The default assignee of the topic's tasks.
    pub assignee: Option<String>,
}

impl Topic {
    pub fn parse(id: TopicId, path: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        if id.0.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
            let message = "the file name contains a non-printable character; rename the file";
            return Err(Diagnostic::new(&to_single_line(path, 200), None, message));
        }
        let source = SourceFile::decode(path, bytes)?;
        let (fields, body) = front_matter::parse_document::<TopicFrontMatter>(&source)?;
        if let Some(key_line) = find_misplaced_front_matter(&source.text) {
            let message = "front matter is parsed only at the start of the file; move it there";
            return Err(source.create_error_at_match(key_line, message));
        }
        let body = body.trim().to_owned();
        let title = extract_title(&body).unwrap_or_else(|| id.to_string());

        let drafts = match (fields.todos, fields.milestones) {
            (Some(_), Some(_)) => {
                return Err(source.create_error_at_match(
                    "milestones",
                    "set either `todos` or `milestones`, not both",
                ));
            }
            (Some(todos), None) => {
                Some(vec![MilestoneDraft { title: title.clone(), acceptance: Vec::new(), todos }])
            }
            (None, None) if body.is_empty() => {
                return Err(source.create_error_at_offset(
                    0,
                    "the topic is empty; describe the requested change",
                ));
            }
            (None, milestones) => milestones,
        };
        let plan = drafts.as_deref().map(plan::validate_plan).transpose().map_err(|error| {
            let needle = error.todo.as_ref().map(|id| format!("id: {id}"));
            let needle = needle.filter(|needle| source.text.contains(needle));
            source.create_error_at_match(needle.as_deref().unwrap_or("todos"), error)
        })?;
        let may_change = Globs::new(&fields.may_change)
            .map_err(|reason| source.create_error_at_match("may_change", reason))?;
        let after = fields.after.iter().map(|id| TopicId::from_reference(id)).collect();
        let priority = fields.priority.unwrap_or(DEFAULT_PRIORITY);
        let text = fields.spec.unwrap_or_default().trim().to_owned();
        let council = fields.council;
        let spec = Spec { text, constraints: fields.constraints, critics: fields.critics };
        Ok(Self {
            id,
            source,
            title,
            body,
            priority,
            after,
            may_change,
            plan,
            spec,
            council,
            assignee: fields.assignee,
        })
    }

    /// Returns a digest of `body` and `plan`. An edit that changes the digest invalidates the
    /// current plan.
    pub fn compute_intent_digest(&self) -> Digest {
        let plan = serde_json::to_string(&self.plan).expect("a plan always serialises to JSON");
        Digest::from_parts([&self.body, &plan])
    }
}

/// Returns whether `name` is a dotfile or `README.md`, which are ignored in the topics and team
/// directories.
pub fn is_ignored_file(name: &str) -> bool {
    name.starts_with('.') || name == "README.md"
}

/// Returns whether `done_file` is the archived copy of the topic `text`: the same text, optionally
/// followed by a deviations section.
pub fn is_archived_copy(text: &str, done_file: &[u8]) -> bool {
    SourceFile::decode("", done_file).is_ok_and(|done_file| {
        let rest = done_file.text.strip_prefix(text.trim_end()).map(str::trim_start);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(DEVIATIONS_HEADING))
    })
}

/// Returns the first key line of front matter that is preceded by a heading or a code fence. It
/// would otherwise be silently parsed as body text, and the topic would run out of order or be
/// replanned.
fn find_misplaced_front_matter(text: &str) -> Option<&str> {
    const KEYS: [&str; 5] = ["priority", "after", "may_change", "todos", "milestones"];
    let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let first_line = lines.next()?;
    let delimiter = lines.next()?;
    let key_line = lines.next()?;
    let (key, _) = key_line.split_once(':')?;
    (first_line.starts_with(['#', '`']) && delimiter == "---" && KEYS.contains(&key))
        .then_some(key_line)
}

/// Returns the first heading of `body`, falling back to its first line.
fn extract_title(body: &str) -> Option<String> {
    let before_code = body.lines().take_while(|line| !line.starts_with("```"));
    let heading = before_code.clone().find(|line| line.starts_with('#'));
    let line = heading.or_else(|| before_code.clone().next())?;
    Some(to_single_line(line.trim_start_matches('#'), 72)).filter(|title| !title.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_topic(bytes: impl AsRef<[u8]>) -> Result<Topic, Diagnostic> {
        Topic::parse(TopicId::from_reference("t"), "t.md", bytes.as_ref())
    }

    #[test]
    fn parses_front_matter_syntax_variants() {
        for text in [
            "---\npriority: 1\nafter: [base]\n---\n# Title\n",
            "\n--- \npriority: 1 # soon\nafter: base\n---  \n\n#Title",
            "\u{feff}---\r\npriority: 1\r\nafter:\r\n  - base.md\r\nmay_change:\r\n---\r\nTitle\r\n",
        ] {
            let topic = parse_topic(text).unwrap();
            assert_eq!((topic.priority, &*topic.title), (1, "Title"), "{text:?}");
            assert_eq!(topic.after, [TopicId::from_reference("base")]);
        }
        assert_eq!(parse_topic("---\n# nothing yet\n---\nTitle").unwrap().priority, 5);
        assert_eq!(parse_topic("Title\n```\n---\npriority: 1\n---\n```").unwrap().priority, 5);
    }

    #[test]
    fn reports_line_numbers_in_parse_errors() {
        let invalid_inputs = [
            &b"---\npriorty: 1\n---\nx"[..],
            b"---\npriority: soon\n---\nx",
            b"---\npriority: 1\nx",
            b"---\nmay_change: a/**, b/**\n---\nx",
            b"---\ntodos:\n  - id: a\n    task: x\n    after: [b]\n  - id: b\n    run: y\n    after: a\n---\n",
            b"---\ntodos:\n  - id: one\n    task: x\n  - id: two\n    task: y\n    after: [on]\n---\n",
            b"---\ntodos:\n  - id: a\n---\n",
            b"Title\ncaf\xe9",
            b" \n",
            "---\npriority:\u{a0}1\n---\nx".as_bytes(),
            b"# Title\n\n---\nafter: [base]\n---\n",
            b"```markdown\n---\npriority: 1\n---\nx",
        ];
        let messages = invalid_inputs.map(|text| parse_topic(text).unwrap_err().to_string());
        insta::assert_snapshot!(messages.join("\n"), @r"
        t.md:2: unknown key `priorty`; did you mean `priority`? (valid: version, priority, after, may_change, assignee, council, spec, constraints, critics, todos, milestones)
        t.md:2: `priority` must be an integer, such as 1
        t.md:1: the front matter is not terminated; close it with a line of `---`
        t.md:2: expected a list, got a comma-separated string; write it as [a/**, b/**]
        t.md:3: todo `a` is in a dependency cycle (a → b → a); remove one `after`
        t.md:5: todo `two` depends on the unknown id `on`; did you mean `one`?
        t.md:3: todo `a` needs exactly one of `task` and `run`
        t.md:2: the file is not UTF-8; save it as UTF-8
        t.md:1: the topic is empty; describe the requested change
        t.md:2: expected mapping start; the line contains the invisible character U+00A0; replace it with a space or remove it
        t.md:4: front matter is parsed only at the start of the file; move it there
        t.md:3: front matter is parsed only at the start of the file; move it there
        ");
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn parses_arbitrary_yaml_without_panic(yaml in r"(todos|after|id|[-:\[\]{}*&é ]|\n|---){0,30}") {
            if let Err(error) = parse_topic(format!("---\n{yaml}\n---\nTitle")) {
                prop_assert!(error.to_string().starts_with("t.md"));
            }
        }

        #[test]
        fn derives_valid_ref_name_from_any_id(id in "\\PC{1,80}") {
            let name = format!("refs/orch/topics/{}", TopicId(id).to_storage_key());
            prop_assert!(gix::validate::reference::name(name.as_str().into()).is_ok());
        }
    }
}
