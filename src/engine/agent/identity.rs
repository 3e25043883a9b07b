//! The role, persona and stage of an agent in one run.

use crate::policy::config::role::Role;

#[derive(Clone, Copy)]
pub struct AgentIdentity<'a> {
    pub role: Role,
    pub persona: Option<&'a str>,
    /// The stage, for a role that has several prompts.
    pub stage: Option<&'static str>,
}

impl<'a> AgentIdentity<'a> {
    pub fn new(role: Role, stage: &'static str) -> Self {
        Self { role, persona: None, stage: Some(stage) }
    }

    pub fn with_persona(self, persona: &'a str) -> Self {
        Self { persona: Some(persona), ..self }
    }

    /// Formats the label used in the log file name, such as `specialist security debate`.
    pub(super) fn format_label(&self) -> String {
        let role = self.role.to_string();
        [Some(&*role), self.persona, self.stage].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl From<Role> for AgentIdentity<'_> {
    fn from(role: Role) -> Self {
        Self { role, persona: None, stage: None }
    }
}
