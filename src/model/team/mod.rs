//! The team roster: the built-in personas, plus the personas and people defined in `.orch/team/`.

mod persona;

pub use persona::{CouncilParticipation, Person, Persona, PersonaStance, TeamMember};

use std::sync::LazyLock;

use anyhow::Result;

use crate::model::topic::{self, Critic, TopicId};
use crate::policy::FileSource;
use crate::util::text::{
    Diagnostic, HintedError, SourceFile, find_closest_match, format_truncated_list, slugify,
    to_single_line,
};

pub const TEAM_DIR: &str = ".orch/team";
pub const CHARTER_PATH: &str = ".orch/charter.md";

const MAX_PERSONAS: usize = 100;

macro_rules! include_personas {
    ($($id:literal),*) => { [$(($id, include_str!(concat!("builtin/", $id, ".md")))),*] };
}

static BUILTIN_PERSONAS: LazyLock<[Persona; 5]> =
    LazyLock::new(|| {
        include_personas!["dev", "security", "pm", "qa", "sre"].map(|(id, text)| {
            match TeamMember::parse(id, &SourceFile { name: id.into(), text: text.into() }, None) {
                Ok(TeamMember::Persona(persona)) => persona,
                other => unreachable!("the built-in persona `{id}` is invalid: {other:?}"),
            }
        })
    });

pub struct Roster {
    pub personas: Vec<Persona>,
    pub people: Vec<Person>,
}

impl Roster {
    /// Loads the roster from `files`. A file with the id of a built-in persona overrides that
    /// persona.
    pub fn load(files: &impl FileSource) -> Result<Self> {
        let mut members: Vec<TeamMember> = Vec::new();
        for name in
            files.list_sources(TEAM_DIR)?.iter().filter(|name| !topic::is_ignored_file(name))
        {
            let path = format!("{TEAM_DIR}/{name}");
            let Some(stem) = TopicId::from_file_name(name) else { continue };
            let Some(source) = files.read_source(&path)? else { continue };
            let member = TeamMember::parse(
                stem.as_str(),
                &source,
                Persona::find_by_mention(&*BUILTIN_PERSONAS, stem.as_str()),
            )?;
            let file_error = |message: String| Err(Diagnostic::new(&path, None, message).into());
            if members.iter().any(|other| other.id() == member.id()) {
                return file_error(format!(
                    "another file also defines the member `{}`; rename one of the files",
                    member.id()
                ));
            }
            if members.len() == MAX_PERSONAS {
                return file_error(format!(
                    "{TEAM_DIR}/ exceeds the limit of {MAX_PERSONAS} member files; remove unused files"
                ));
            }
            members.push(member);
        }
        let remaining_builtins: Vec<_> = BUILTIN_PERSONAS
            .iter()
            .filter(|persona| members.iter().all(|member| member.id() != persona.id))
            .collect();
        members.extend(remaining_builtins.into_iter().cloned().map(TeamMember::Persona));
        let mut roster = Self { personas: Vec::new(), people: Vec::new() };
        for member in members {
            match member {
                TeamMember::Persona(persona) => roster.personas.push(persona),
                TeamMember::Person(person) => roster.people.push(person),
            }
        }
        Ok(roster)
    }

    /// Finds the member whose id or name matches `mention`.
    pub fn find_member(&self, mention: &str) -> Result<TeamMember, HintedError> {
        let matches_mention =
            |person: &&Person| [&person.id, &slugify(&person.name)].contains(&&slugify(mention));
        let persona =
            Persona::find_by_mention(&self.personas, mention).cloned().map(TeamMember::Persona);
        persona
            .or_else(|| self.people.iter().find(matches_mention).cloned().map(TeamMember::Person))
            .ok_or_else(|| {
                let ids = self
                    .personas
                    .iter()
                    .map(|member| &*member.id)
                    .chain(self.people.iter().map(|member| &*member.id));
                let hint = format!(
                    "the closest match is `{}`",
                    find_closest_match(mention, ids).unwrap_or_default()
                );
                HintedError::new(
                    format!("`{}` is not in {TEAM_DIR}/", to_single_line(mention, 80)),
                    hint,
                )
            })
    }

    /// Resolves a spec's `critic` to a roster persona or an ad hoc persona.
    pub fn resolve_critic(&self, critic: &Critic) -> Result<Persona, HintedError> {
        match critic {
            Critic::AdHoc { name, brief } => {
                Ok(Persona::new_ad_hoc(name, &slugify(name), PersonaStance::Critic, brief))
            }
            Critic::Named(name) => match self.find_member(name)? {
                TeamMember::Persona(persona) => Ok(persona),
                TeamMember::Person(_) => Err(HintedError::new(
                    format!("the team member `{name}` is a person, not a persona"),
                    "a critic must be a persona",
                )),
            },
        }
    }

    /// Formats one line for each member, with its id, name and owned paths.
    pub fn format_members(&self) -> Vec<String> {
        let format_clause = |label: &str, items: &[String]| match items {
            [] => String::new(),
            items => format!("; {label} {}", to_single_line(&format_truncated_list(items, 8), 300)),
        };
        let people = self.people.iter().map(|Person { id, name, paths, about: description }| {
            let description = Some(to_single_line(description, 200))
                .filter(|description| !description.is_empty());
            format!(
                "{id}: {name}, a person{}{}",
                format_clause("owns", paths.patterns()),
                description.map_or_default(|description| format!(". {description}"))
            )
        });
        let personas = self.personas.iter().map(|persona| {
            let clauses = [
                format_clause("owns", persona.paths.patterns()),
                format_clause("knows", &persona.clusters),
                format_clause("last word on", &persona.last_word),
            ];
            let veto = if persona.veto { ", with a veto" } else { "" };
            format!(
                "{}: {}, a {} in {}{}{veto}",
                persona.id,
                persona.name,
                persona.stance,
                persona.domain,
                clauses.concat()
            )
        });
        people.chain(personas).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::policy::DirectoryFiles;

    #[test]
    fn rejects_broken_symlinks() {
        for path in [TEAM_DIR, ".orch/team/security.md"] {
            let file_name = path.rsplit('/').next().unwrap();
            for target in ["missing", file_name, "link-0"] {
                let root = tempfile::tempdir().unwrap();
                let link = root.path().join(path);
                let directory = link.parent().unwrap();
                fs_err::create_dir_all(directory).unwrap();
                symlink(target, &link).unwrap();
                for index in 0..9 {
                    symlink(format!("link-{}", index + 1), directory.join(format!("link-{index}")))
                        .unwrap();
                }
                fs_err::write(directory.join("link-9"), "").unwrap();
                let error = Roster::load(&DirectoryFiles(root.path())).err().unwrap().to_string();
                assert!(
                    error.contains(&format!("cannot read {path}: the symbolic link")),
                    "{error}"
                );
            }
        }
    }
}
