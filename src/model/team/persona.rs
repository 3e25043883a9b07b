//! Team members. A persona defines an agent's stance, its knowledge clusters and the subjects on
//! which it breaks ties.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::topic::front_matter::{self, deserialize_string_list};
use crate::util::format_version::FormatVersion;
use crate::util::glob::Globs;
use crate::util::text::{Diagnostic, SourceFile, slugify, to_single_line};

const MAX_BRIEF_BYTES: usize = 16 << 10;

/// Part of the journal format: council events store a snapshot of each persona.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Persona {
    /// The identifier used in @mentions.
    pub id: String,
    pub name: String,
    pub domain: String,
    pub stance: PersonaStance,
    pub clusters: Vec<String>,
    pub paths: Globs,
    /// The subjects on which this persona breaks ties.
    pub last_word: Vec<String>,
    pub veto: bool,
    pub seat: CouncilParticipation,
    pub brief: String,
    /// Whether the chairman created this persona for a single topic.
    #[serde(rename = "is_made")]
    pub is_ad_hoc: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PersonaStance {
    #[default]
    Doer,
    Critic,
    ScopeKeeper,
}

/// When a persona is selected for a council.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CouncilParticipation {
    #[default]
    Auto,
    Always,
    Never,
}

/// A human team member, who completes todos manually and is never selected for a council.
#[derive(Clone, Debug, Serialize)]
pub struct Person {
    pub id: String,
    pub name: String,
    /// The paths that this person owns.
    pub paths: Globs,
    pub about: String,
}

#[derive(Clone, Debug)]
pub enum TeamMember {
    Persona(Persona),
    Person(Person),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MemberFrontMatter {
    #[serde(rename = "version")]
    _version: FormatVersion,
    person: bool,
    name: Option<String>,
    domain: Option<String>,
    stance: Option<String>,
    #[serde(deserialize_with = "deserialize_string_list")]
    clusters: Vec<String>,
    #[serde(deserialize_with = "deserialize_string_list")]
    paths: Vec<String>,
    #[serde(deserialize_with = "deserialize_string_list")]
    last_word: Vec<String>,
    veto: Option<bool>,
    seat: CouncilParticipation,
}

impl TeamMember {
    pub fn id(&self) -> &str {
        let (Self::Persona(Persona { id, .. }) | Self::Person(Person { id, .. })) = self;
        id
    }

    /// Parses a member file. Omitted keys default to those of `builtin`, the built-in persona with
    /// the same id, so that overriding only the brief does not remove a veto.
    pub(super) fn parse(
        stem: &str,
        source: &SourceFile,
        builtin: Option<&Persona>,
    ) -> Result<Self, Diagnostic> {
        let (fields, brief) = front_matter::parse_document::<MemberFrontMatter>(source)?;
        let id = slugify(stem);
        let brief = brief.trim().to_owned();
        if id.is_empty() {
            return Err(source.create_error_at_offset(
                0,
                "the file name has no letter or digit; rename the file",
            ));
        }
        if brief.len() > MAX_BRIEF_BYTES {
            let message = format!(
                "the brief is {} bytes, over the limit of 16 KiB; move reference material into context documents",
                brief.len()
            );
            return Err(source.create_error_at_offset(0, message));
        }
        let is_key = |line: &str| {
            ["stance:", "veto:", "last_word:", "person:"].iter().any(|key| line.starts_with(key))
        };
        if let Some(line) = brief
            .lines()
            .find(|line| is_key(line))
            .filter(|_| brief.lines().any(|line| line == "---"))
        {
            return Err(source.create_error_at_match(
                line,
                "front matter is parsed only at the start of the file; move it there",
            ));
        }
        let stance = match fields.stance.as_deref().map(slugify).as_deref() {
            None => builtin.map_or(PersonaStance::Doer, |builtin| builtin.stance),
            Some("doer") => PersonaStance::Doer,
            Some("critic") => PersonaStance::Critic,
            Some("scope-keeper" | "scopekeeper") => PersonaStance::ScopeKeeper,
            Some(invalid_stance) => {
                return Err(source.create_error_at_match(
                    "stance",
                    format!(
                        "`stance` must be doer, critic or scope-keeper, but is `{invalid_stance}`"
                    ),
                ));
            }
        };
        let veto = fields.veto.unwrap_or(builtin.is_some_and(|builtin| builtin.veto));
        let last_word: Vec<String> = match builtin.filter(|_| fields.last_word.is_empty()) {
            Some(builtin) => builtin.last_word.clone(),
            None => fields.last_word.iter().map(|subject| slugify(subject)).collect(),
        };
        if veto && last_word.is_empty() {
            return Err(source.create_error_at_match(
                "veto",
                "`veto` requires a subject; add one to `last_word`",
            ));
        }
        let name = to_single_line(
            fields.name.as_deref().or(builtin.map(|persona| &*persona.name)).unwrap_or(stem),
            40,
        );
        let paths = Globs::new(&fields.paths)
            .map_err(|error| source.create_error_at_match("paths", error))?;
        if fields.person {
            return Ok(Self::Person(Person { id, name, paths, about: brief }));
        }
        Ok(Self::Persona(Persona {
            id,
            name,
            domain: slugify(fields.domain.as_deref().unwrap_or(Persona::DEFAULT_DOMAIN)),
            stance,
            clusters: fields.clusters,
            paths,
            last_word,
            veto,
            seat: fields.seat,
            brief: builtin
                .filter(|_| brief.is_empty())
                .map_or(brief, |persona| persona.brief.clone()),
            is_ad_hoc: false,
        }))
    }
}

impl Persona {
    /// The default `domain`.
    pub const DEFAULT_DOMAIN: &str = "code";

    /// Creates a persona for a single topic. It never has a veto, which only a member file can
    /// grant.
    pub fn new_ad_hoc(name: &str, domain: &str, stance: PersonaStance, brief: &str) -> Self {
        let last_word = match stance {
            PersonaStance::Doer => Vec::new(),
            PersonaStance::Critic => vec![slugify(domain)],
            PersonaStance::ScopeKeeper => vec!["scope".to_owned()],
        };
        Self {
            id: slugify(name),
            name: to_single_line(name, 40),
            domain: slugify(domain),
            stance,
            clusters: Vec::new(),
            paths: Globs::default(),
            last_word,
            veto: false,
            seat: CouncilParticipation::Auto,
            brief: to_single_line(brief, 2000),
            is_ad_hoc: true,
        }
    }

    /// Finds the persona in `personas` whose id or name matches `mention`, ignoring case.
    pub fn find_by_mention<'a>(personas: &'a [Self], mention: &str) -> Option<&'a Self> {
        let mention = slugify(mention);
        let by_id = personas.iter().find(|persona| persona.id == mention);
        by_id.or_else(|| personas.iter().find(|persona| slugify(&persona.name) == mention))
    }

    /// Returns whether this persona must approve explicitly; a missing response does not count as
    /// approval.
    pub fn is_required_approver(&self) -> bool {
        self.stance == PersonaStance::Critic || self.veto
    }

    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|name| slugify(name) == slugify(cluster))
    }
}

impl std::fmt::Display for PersonaStance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Doer => "doer",
            Self::Critic => "critic",
            Self::ScopeKeeper => "scope-keeper",
        })
    }
}
