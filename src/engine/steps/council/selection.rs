//! Selects the council members from the chairman's request and enforces the composition rules. This
//! module performs no I/O and does not read the clock.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::team::{CouncilParticipation, Persona, PersonaStance};
use crate::util::text::{find_closest_match, slugify};

pub const MAX_MEMBERS: usize = 11;
/// Each domain needs one critic, and one member is the scope-keeper.
const MAX_DOMAINS: usize = MAX_MEMBERS - 1;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemberSelectionRequest {
    /// The domains that the topic belongs to, the most important first.
    pub domains: Vec<String>,
    /// The ids of the roster's personas that are relevant to the topic.
    pub seats: Vec<String>,
    /// Personas for the domains that the roster lacks.
    pub new: Vec<AdHocPersona>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct AdHocPersona {
    pub name: String,
    pub domain: String,
    pub stance: PersonaStance,
    /// The persona's expertise and review criteria, written in the second person.
    pub brief: String,
}

impl MemberSelectionRequest {
    pub fn validate(&self, roster: &[Persona]) -> Result<(), String> {
        if let Some(unknown) =
            self.seats.iter().find(|id| Persona::find_by_mention(roster, id).is_none())
        {
            let suggestion = find_closest_match(unknown, roster.iter().map(|persona| &*persona.id));
            return Err(format!(
                "`{unknown}` is not on the roster; the closest match is `{}`",
                suggestion.unwrap_or_default()
            ));
        }
        Ok(())
    }
}

/// Selects the members. `is_relevant` matches the personas whose clusters or paths the topic
/// affects; the chairman cannot exclude them.
pub fn select_members(
    roster: &[Persona],
    is_relevant: impl Fn(&Persona) -> bool,
    request: &MemberSelectionRequest,
) -> Vec<Persona> {
    let mut selector = MemberSelector { roster, members: Vec::new() };
    let is_required =
        |persona: &&Persona| persona.seat == CouncilParticipation::Always || is_relevant(persona);
    let requested = request.seats.iter().filter_map(|id| Persona::find_by_mention(roster, id));
    roster
        .iter()
        .filter(is_required)
        .chain(requested)
        .for_each(|persona| selector.add_member(persona.clone()));
    for AdHocPersona { name, domain, stance, brief } in &request.new {
        selector.add_ad_hoc_member(Persona::new_ad_hoc(name, domain, *stance, brief));
    }
    if request.seats.is_empty() && request.new.is_empty() {
        let is_requested = |domain: &str| match &request.domains[..] {
            [] => domain == Persona::DEFAULT_DOMAIN,
            candidate_domains => candidate_domains.iter().any(|name| slugify(name) == domain),
        };
        let generalists =
            roster.iter().filter(|persona| persona.paths.is_empty() && persona.clusters.is_empty());
        generalists
            .filter(|persona| is_requested(&persona.domain))
            .for_each(|persona| selector.add_member(persona.clone()));
    }

    // A name such as "security" is a persona's subject, not a domain that needs its own members.
    let find_owner = |name: &str| {
        roster.iter().find(|member| {
            member.id == name || member.last_word.iter().any(|subject| subject == name)
        })
    };
    let mut requested_domains = Vec::new();
    for name in request.domains.iter().map(|name| slugify(name)) {
        let is_domain = roster.iter().chain(&selector.members).any(|member| member.domain == name);
        match find_owner(&name).filter(|_| !is_domain) {
            Some(persona) => selector.add_member(persona.clone()),
            None => requested_domains.push(name),
        }
    }
    let domain_members =
        selector.members.iter().filter(|persona| persona.stance != PersonaStance::ScopeKeeper);
    let (required, others): (Vec<_>, Vec<_>) =
        domain_members.partition(|persona| persona.veto || is_required(persona));
    let get_domain = |persona: &Persona| persona.domain.clone();
    let candidate_domains = required
        .into_iter()
        .map(get_domain)
        .chain(requested_domains)
        .chain(others.into_iter().map(get_domain));
    let mut domains: Vec<String> = Vec::new();
    for domain in candidate_domains {
        if domains.len() < MAX_DOMAINS && !domain.is_empty() && !domains.contains(&domain) {
            domains.push(domain);
        }
    }
    if domains.is_empty() {
        domains.push(Persona::DEFAULT_DOMAIN.to_owned());
    }

    let veto_holders =
        roster.iter().filter(|persona| persona.veto && domains.contains(&persona.domain));
    veto_holders.for_each(|persona| selector.add_member(persona.clone()));

    // Member ids in descending priority, for truncation to `MAX_MEMBERS`.
    let mut priority_ids: Vec<String> = Vec::new();
    for domain in &domains {
        priority_ids.push(selector.ensure_member(PersonaStance::Critic, domain));
    }
    if domains.len() > 1 {
        priority_ids.push(selector.ensure_member(PersonaStance::ScopeKeeper, &domains[0]));
    }
    priority_ids.extend(
        selector
            .members
            .iter()
            .filter(|persona| persona.veto || is_required(persona))
            .map(|persona| persona.id.clone()),
    );
    for domain in &domains {
        priority_ids.push(selector.ensure_member(PersonaStance::Doer, domain));
    }
    let mut members = selector.members;
    members.retain(|persona| {
        persona.stance == PersonaStance::ScopeKeeper || domains.contains(&persona.domain)
    });
    members.sort_by_key(|persona| {
        priority_ids.iter().position(|id| *id == persona.id).unwrap_or(usize::MAX)
    });
    members.truncate(MAX_MEMBERS);
    members.sort_by_key(|persona| persona.stance as u8);
    members
}

struct MemberSelector<'a> {
    roster: &'a [Persona],
    members: Vec<Persona>,
}

impl MemberSelector<'_> {
    fn add_member(&mut self, persona: Persona) {
        if persona.seat != CouncilParticipation::Never
            && !self.members.iter().any(|other| other.id == persona.id)
        {
            self.members.push(persona);
        }
    }

    /// Adds an ad hoc persona with a unique id, and removes the `last_word` subjects that another
    /// member has.
    fn add_ad_hoc_member(&mut self, mut persona: Persona) {
        let others = || self.roster.iter().chain(&self.members);
        let name = persona.name.clone();
        for suffix in 2.. {
            if !persona.id.is_empty()
                && !others()
                    .any(|other| other.id == persona.id || slugify(&other.name) == persona.id)
            {
                break;
            }
            persona.name = format!("{} {suffix}", name.chars().take(30).collect::<String>());
            persona.id = slugify(&persona.name);
        }
        persona
            .last_word
            .retain(|subject| !self.members.iter().any(|other| other.last_word.contains(subject)));
        self.members.push(persona);
    }

    /// Returns the id of a member with `stance` in `domain`, adding one from the roster or creating
    /// one if necessary.
    fn ensure_member(&mut self, stance: PersonaStance, domain: &str) -> String {
        let is_match = |persona: &&Persona| {
            persona.stance == stance
                && persona.seat != CouncilParticipation::Never
                && (stance == PersonaStance::ScopeKeeper || persona.domain == domain)
        };
        let members = self.members.iter().filter(is_match).max_by_key(|persona| persona.veto);
        if let Some(persona) = members.or_else(|| self.roster.iter().find(is_match)).cloned() {
            let id = persona.id.clone();
            self.add_member(persona);
            return id;
        }
        let (name, brief) = match stance {
            PersonaStance::Doer => (
                format!("{domain} doer"),
                format!(
                    "You are an experienced practitioner of {domain}. Say how that part of the topic is best done."
                ),
            ),
            PersonaStance::Critic => (
                format!("{domain} critic"),
                format!(
                    "You are a demanding reviewer of {domain}. Say where that part of the topic could go wrong, and what a good result must have."
                ),
            ),
            PersonaStance::ScopeKeeper => (
                "scope-keeper".to_owned(),
                "You keep the work to what the topic asks: all of it, and no more.".to_owned(),
            ),
        };
        self.add_ad_hoc_member(Persona::new_ad_hoc(&name, domain, stance, &brief));
        self.members[self.members.len() - 1].id.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::team::Roster;
    use crate::policy::DirectoryFiles;

    fn generate_ad_hoc_persona() -> impl Strategy<Value = AdHocPersona> {
        let stance = prop::sample::select(vec![
            PersonaStance::Doer,
            PersonaStance::Critic,
            PersonaStance::ScopeKeeper,
        ]);
        ("Security|PM|Ann|!|a critic", "code|security|[a-n]|", stance).prop_map(
            |(name, domain, stance)| AdHocPersona { name, domain, stance, brief: String::new() },
        )
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn satisfies_composition_rules_for_any_request(
            domains in prop::collection::vec("code|[a-n]", 0..13),
            seats in prop::collection::vec("dev|security|pm|qa|sre", 0..4),
            new in prop::collection::vec(generate_ad_hoc_persona(), 0..16),
        ) {
            let roster = Roster::load(&DirectoryFiles(tempfile::tempdir().unwrap().path())).unwrap().personas;
            let members = select_members(&roster, |_| false, &MemberSelectionRequest { domains: domains.clone(), seats, new });
            let has_member = |stance, domain: &str| members.iter().any(|member| member.stance == stance && member.domain == domain);
            let domain_members = members.iter().filter(|persona| persona.stance != PersonaStance::ScopeKeeper);
            let covered_domains: BTreeSet<&str> = domain_members.map(|persona| &*persona.domain).collect();

            prop_assert!((2..=MAX_MEMBERS).contains(&members.len()));
            prop_assert_eq!(members.iter().map(|persona| &persona.id).collect::<BTreeSet<_>>().len(), members.len());
            prop_assert!(domains.iter().take(MAX_DOMAINS - 1).all(|domain| covered_domains.contains(&**domain)));
            prop_assert!(covered_domains.iter().all(|domain| has_member(PersonaStance::Critic, domain)));
            prop_assert!(covered_domains.len() > 4 || covered_domains.iter().all(|domain| has_member(PersonaStance::Doer, domain)));
            prop_assert!(!covered_domains.contains("code") || members.iter().any(|member| member.veto));
            prop_assert!(covered_domains.len() == 1 || members.iter().any(|member| member.stance == PersonaStance::ScopeKeeper));
            prop_assert!(members.iter().all(|member| !member.is_ad_hoc || (!member.veto && member.id != "security")));
        }
    }
}
