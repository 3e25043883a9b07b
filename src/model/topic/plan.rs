//! Plans and their validation. A plan is a list of milestones, each a dependency graph of todos.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::find_cycles;
use super::front_matter::{deserialize_prose_list, deserialize_string_list};
use crate::util::glob::Globs;
use crate::util::text::{SourceFile, find_closest_match, to_single_line};

const MAX_MILESTONES: usize = 50;
const MAX_TODOS: usize = 200;
/// A command is passed to `sh -c` as one argument, and Linux limits an argument to less than 128
/// KiB.
const MAX_COMMAND_BYTES: usize = 100 << 10;

/// A group of todos that lands as one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Milestone {
    pub title: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acceptance: Vec<String>,
    pub todos: Vec<Todo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub id: TodoId,
    pub action: TodoAction,
    /// The files that the todo is expected to change. An empty list overlaps every other todo.
    pub files: Globs,
    pub after: Vec<TodoId>,
    /// The id of a persona or person in the roster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignee: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoAction {
    /// Instructions for an agent.
    Task(String),
    /// An agent task that fixes a failed verification or merge.
    #[serde(serialize_with = "serialize_repair", deserialize_with = "deserialize_repair")]
    Repair {
        problem: String,
        evidence: String,
        /// Whether `evidence` lists gaps that the judge found.
        has_judge_gaps: bool,
    },
    /// A shell command.
    Run(String),
    /// Runs the generator of the codegen rule with this id.
    Generate(String),
}

/// The stored form of [`TodoAction::Repair`].
#[derive(Serialize, Deserialize)]
struct StoredRepair {
    problem: String,
    evidence: String,
    /// Release 0.1.0 did not store this field. If absent, it is derived from `problem`.
    #[serde(skip_serializing_if = "Option::is_none")]
    has_judge_gaps: Option<bool>,
}

/// Returns whether release 0.1.0 attributed `problem` to the judge. The prefix is stored text, and
/// must not change with the current messages.
fn has_legacy_judge_prefix(problem: &str) -> bool {
    problem.starts_with("the judge")
}

fn serialize_repair<S: Serializer>(
    problem: &str,
    evidence: &str,
    has_judge_gaps: &bool,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    // Omit `false`, unless a reader would derive `true`.
    let has_judge_gaps =
        (*has_judge_gaps || has_legacy_judge_prefix(problem)).then_some(*has_judge_gaps);
    StoredRepair { problem: problem.into(), evidence: evidence.into(), has_judge_gaps }
        .serialize(serializer)
}

fn deserialize_repair<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(String, String, bool), D::Error> {
    let StoredRepair { problem, evidence, has_judge_gaps } =
        StoredRepair::deserialize(deserializer)?;
    let has_judge_gaps = has_judge_gaps.unwrap_or_else(|| has_legacy_judge_prefix(&problem));
    Ok((problem, evidence, has_judge_gaps))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TodoId(String);

impl fmt::Display for TodoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for TodoAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(task) => f.write_str(task),
            Self::Repair { problem: reason, .. } => write!(f, "Repair: {reason}"),
            Self::Run(command) => write!(f, "Run `{command}`"),
            Self::Generate(rule_id) => write!(f, "Run the generator `{rule_id}`"),
        }
    }
}

impl Todo {
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.files.is_empty() || other.files.is_empty() || self.files.may_overlap(&other.files)
    }

    pub fn needs_agent(&self) -> bool {
        matches!(self.action, TodoAction::Task(_) | TodoAction::Repair { .. })
    }
}

impl Milestone {
    /// Creates an empty milestone, for work that orch generates itself.
    pub fn with_title(title: &str) -> Self {
        Self { title: title.to_owned(), acceptance: Vec::new(), todos: Vec::new() }
    }

    pub fn find_todo(&self, id: &TodoId) -> Option<&Todo> {
        self.todos.iter().find(|todo| todo.id == *id)
    }

    /// Creates a todo with the first unused id among `name`, `name-2`, `name-3`, and so on. Does
    /// not insert it.
    pub fn create_todo(&self, name: &str, action: TodoAction) -> Todo {
        let mut ids =
            (1..).map(|n| TodoId(if n == 1 { name.into() } else { format!("{name}-{n}") }));
        let id = ids
            .find(|id| self.find_todo(id).is_none())
            .expect("the sequence of candidate ids is unbounded");
        Todo { id, action, files: Globs::default(), after: Vec::new(), assignee: None }
    }

    /// Inserts `todo` and adds it as a dependency of each todo in `dependents`.
    pub fn insert_todo(&mut self, todo: Todo, dependents: &[TodoId]) {
        for dependent in
            self.todos.iter_mut().filter(|dependent| dependents.contains(&dependent.id))
        {
            dependent.after.push(todo.id.clone());
        }
        let last_dependency_index =
            self.todos.iter().rposition(|dependency| todo.after.contains(&dependency.id));
        self.todos.insert(last_dependency_index.map_or(self.todos.len(), |index| index + 1), todo);
    }

    /// Returns the todos that depend on `id`, directly or transitively.
    pub fn find_dependents(&self, id: &TodoId) -> BTreeSet<TodoId> {
        let mut dependents = BTreeSet::new();
        let mut frontier = vec![id.clone()];
        while let Some(id) = frontier.pop() {
            for todo in self.todos.iter().filter(|todo| todo.after.contains(&id)) {
                if dependents.insert(todo.id.clone()) {
                    frontier.push(todo.id.clone());
                }
            }
        }
        dependents
    }
}

/// An unvalidated milestone, as written by a user or the planner.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MilestoneDraft {
    /// The subject line of the milestone's commit: imperative, under 70 characters.
    pub title: String,
    /// Observable acceptance criteria for the milestone. The judge verifies each one.
    #[serde(
        default,
        deserialize_with = "deserialize_prose_list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub acceptance: Vec<String>,
    pub todos: Vec<TodoDraft>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TodoDraft {
    /// A short name, unique in the milestone.
    id: String,
    /// Instructions for an agent, including the completion criteria. Set either this or `run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
    /// A shell command that completes the todo without an agent. Set either this or `task`.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
    /// Globs of the files that the todo will change, from the repository's root.
    #[serde(
        default,
        deserialize_with = "deserialize_string_list",
        skip_serializing_if = "Vec::is_empty"
    )]
    files: Vec<String>,
    /// The ids of the todos that this todo depends on.
    #[serde(
        default,
        deserialize_with = "deserialize_string_list",
        skip_serializing_if = "Vec::is_empty"
    )]
    after: Vec<String>,
    /// The id of the persona or person assigned to the task. Usually omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    assignee: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PlanError {
    /// The id of the invalid todo, if the error is specific to one todo.
    pub todo: Option<String>,
    message: String,
}

impl PlanError {
    fn new(message: impl Into<String>) -> Self {
        Self { todo: None, message: message.into() }
    }

    fn for_todo(id: &str, reason: impl fmt::Display) -> Self {
        Self {
            todo: Some(id.to_owned()),
            message: format!("todo `{}` {reason}", to_single_line(id, 100)),
        }
    }
}

/// Validates `drafts` and converts them into milestones whose todos can all be scheduled.
pub fn validate_plan(drafts: &[MilestoneDraft]) -> Result<Vec<Milestone>, PlanError> {
    if !(1..=MAX_MILESTONES).contains(&drafts.len()) {
        return Err(PlanError::new(format!(
            "a plan needs 1 to {MAX_MILESTONES} milestones, got {}",
            drafts.len()
        )));
    }
    // Limit the size, because the plan is included in every prompt and in the journal.
    let text_bytes: usize = drafts.iter().map(MilestoneDraft::count_text_bytes).sum();
    if text_bytes > SourceFile::MAX_BYTES {
        return Err(PlanError::new(format!(
            "the plan has over 1 MiB of text ({text_bytes} bytes); shorten or split it"
        )));
    }
    let mut previous_ids = BTreeSet::new();
    let milestones = drafts.iter().enumerate().map(|(index, draft)| {
        let milestone = draft.validate(index, &previous_ids);
        previous_ids.extend(draft.todos.iter().map(|todo| &*todo.id));
        milestone
    });
    milestones.collect()
}

impl MilestoneDraft {
    fn count_text_bytes(&self) -> usize {
        let todo_fields = self.todos.iter().flat_map(|todo| {
            todo.task
                .iter()
                .chain(&todo.run)
                .chain(&todo.assignee)
                .chain(&todo.files)
                .chain(&todo.after)
        });
        self.acceptance.iter().chain(todo_fields).map(String::len).sum()
    }

    /// Validates this milestone, which is at `index` in the plan. `previous_ids` contains the todo
    /// ids of earlier milestones; dependencies on them are already satisfied.
    fn validate(
        &self,
        index: usize,
        previous_ids: &BTreeSet<&str>,
    ) -> Result<Milestone, PlanError> {
        let title = to_single_line(&self.title, 120);
        if title.is_empty() {
            return Err(PlanError::new(format!(
                "milestone {} requires a non-empty `title`",
                index + 1
            )));
        }
        if !(1..=MAX_TODOS).contains(&self.todos.len()) {
            return Err(PlanError::new(format!(
                "milestone `{title}` needs 1 to {MAX_TODOS} todos, got {}",
                self.todos.len()
            )));
        }
        let mut ids = BTreeSet::new();
        if let Some(duplicate) = self.todos.iter().find(|todo| !ids.insert(&*todo.id)) {
            return Err(PlanError::for_todo(
                &duplicate.id,
                "is defined twice; give each todo a unique `id`",
            ));
        }
        let todos = self.todos.iter().map(|todo| todo.validate(&ids, previous_ids));
        let todos: Vec<Todo> = todos.collect::<Result<_, _>>()?;

        let graph = todos.iter().map(|todo| (&todo.id, &todo.after[..])).collect();
        if let Some((id, cycle)) = find_cycles(&graph).pop_first() {
            let reason = format!("is in a dependency cycle ({cycle}); remove one `after`");
            return Err(PlanError::for_todo(&id.0, reason));
        }
        Ok(Milestone { title, acceptance: self.acceptance.clone(), todos })
    }
}

impl From<&Milestone> for MilestoneDraft {
    /// Converts a milestone to its front-matter form, omitting the `Repair` and `Generate` todos
    /// that orch adds itself.
    fn from(Milestone { title, acceptance, todos }: &Milestone) -> Self {
        let is_user_defined =
            |todo: &Todo| matches!(todo.action, TodoAction::Task(_) | TodoAction::Run(_));
        let to_draft = |todo: &Todo| {
            let (task, run) = match todo.action.clone() {
                TodoAction::Task(task) => (Some(task), None),
                TodoAction::Run(command) => (None, Some(command)),
                _ => return None,
            };
            let after = todos
                .iter()
                .filter(|other| todo.after.contains(&other.id) && is_user_defined(other));
            let after = after.map(|other| other.id.to_string()).collect();
            let files = todo.files.patterns().to_vec();
            Some(TodoDraft {
                id: todo.id.to_string(),
                task,
                run,
                files,
                after,
                assignee: todo.assignee.clone(),
            })
        };
        let todos = todos.iter().filter_map(to_draft).collect();
        Self { title: title.clone(), acceptance: acceptance.clone(), todos }
    }
}

impl TodoDraft {
    fn validate(
        &self,
        ids: &BTreeSet<&str>,
        previous_ids: &BTreeSet<&str>,
    ) -> Result<Todo, PlanError> {
        let error = |reason: String| PlanError::for_todo(&self.id, reason);
        if self.id.is_empty() || self.id != to_single_line(&self.id, 64) {
            return Err(error("needs an id of 1 to 64 characters on one line".to_owned()));
        }
        let non_empty = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let action = match (non_empty(&self.task), non_empty(&self.run)) {
            (Some(task), None) => TodoAction::Task(task),
            (None, Some(command)) if command.len() > MAX_COMMAND_BYTES => {
                return Err(error(format!(
                    "has a command of {} bytes, over the limit of 100 KiB; move it into a script",
                    command.len()
                )));
            }
            (None, Some(command)) => TodoAction::Run(command),
            _ => return Err(error("needs exactly one of `task` and `run`".to_owned())),
        };
        if let Some(unknown_id) =
            self.after.iter().find(|id| !ids.contains(&***id) && !previous_ids.contains(&***id))
        {
            let other_ids = ids.iter().copied().filter(|id| *id != self.id);
            let hint = find_closest_match(unknown_id, other_ids)
                .map(|id| format!("; did you mean `{id}`?"));
            let hint = hint.unwrap_or_else(|| "; remove it".to_owned());
            return Err(error(format!("depends on the unknown id `{unknown_id}`{hint}")));
        }
        let files = Globs::new(&self.files)
            .map_err(|reason| error(format!("has an invalid glob in `files`: {reason}")))?;
        let after = self.after.iter().filter(|id| ids.contains(&***id)).cloned().map(TodoId);
        let assignee = non_empty(&self.assignee);
        if assignee.is_some() && !matches!(action, TodoAction::Task(_)) {
            return Err(error(
                "is a `run` command, which cannot be assigned; remove its `assignee`".to_owned(),
            ));
        }
        Ok(Todo { id: TodoId(self.id.clone()), action, files, after: after.collect(), assignee })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn create_repair(problem: &str, has_judge_gaps: bool) -> TodoAction {
        TodoAction::Repair { problem: problem.into(), evidence: "- gap".into(), has_judge_gaps }
    }

    #[test]
    fn derives_absent_judge_gaps_flag_from_problem() {
        for (problem, expected) in [
            ("the judge found 1 gap: gap", true),
            ("the judge, security found 2 gaps: gap", true),
            ("security found 1 gap: the judge", false),
        ] {
            let record = json!({"repair": {"problem": problem, "evidence": "- gap"}}).to_string();
            assert_eq!(
                serde_json::from_str::<TodoAction>(&record).unwrap(),
                create_repair(problem, expected)
            );
        }
    }

    #[test]
    fn omits_default_judge_gaps_flag() {
        let expected = json!({"repair": {"problem": "other", "evidence": "- gap"}});
        assert_eq!(serde_json::to_value(create_repair("other", false)).unwrap(), expected);
    }

    #[test]
    fn preserves_stored_judge_gaps_flag() {
        for action in [create_repair("the judge's critic", false), create_repair("other", true)] {
            let record = serde_json::to_string(&action).unwrap();
            assert_eq!(serde_json::from_str::<TodoAction>(&record).unwrap(), action);
        }
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn accepts_plan_iff_dependency_graph_is_acyclic(
            edges in prop::collection::vec(prop::collection::vec(0usize..6, 0..2), 6),
        ) {
            let todos = edges.iter().enumerate().map(|(id, after)| {
                let after: Vec<String> = after.iter().map(usize::to_string).collect();
                json!({"id": id.to_string(), "task": "work", "after": after})
            });
            let draft = json!({"title": "Title", "todos": todos.collect::<Vec<_>>()});
            let mut done = BTreeSet::new();
            while let Some(ready) =
                (0..6).find(|id| !done.contains(id) && edges[*id].iter().all(|id| done.contains(id)))
            {
                done.insert(ready);
            }
            let valid = validate_plan(&[serde_json::from_value(draft).unwrap()]).is_ok();
            prop_assert_eq!(valid, done.len() == 6);
        }
    }
}
