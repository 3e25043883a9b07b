//! Heuristics that decide whether a topic needs a council, without calling a model.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::engine::memory::{self, links};
use crate::engine::runtime::Job;
use crate::model::team::{CouncilParticipation, Persona};
use crate::policy::CouncilMode;
use crate::util::text::{format_truncated_list, split_words};

/// The number of signals that trigger a council in `auto` mode.
const MIN_SIGNALS: usize = 2;
const LONG_TOPIC_WORDS: usize = 200;
const VERY_LONG_TOPIC_WORDS: usize = 600;
const MIN_LIST_ITEMS: usize = 6;
const MIN_CLUSTERS: usize = 3;
/// The number of top search results whose clusters count as affected.
const TOP_RESULT_COUNT: usize = 5;
/// In `auto` mode, a topic with fewer words never triggers a council.
const MIN_TOPIC_WORDS: usize = 25;

/// Prefixes of words that indicate a high-risk change.
const HIGH_RISK_PREFIXES: [&str; 12] = [
    "authenticat",
    "authoris",
    "authoriz",
    "password",
    "credential",
    "encrypt",
    "permission",
    "payment",
    "billing",
    "migrat",
    "protocol",
    "privacy",
];

pub fn get_council_mode(job: &Job) -> CouncilMode {
    job.topic().council.unwrap_or(job.policy().config.planning.council)
}

/// Returns the reasons to run a council. Empty if none is needed.
pub async fn collect_trigger_reasons(job: &Job) -> Result<Vec<String>> {
    let topic = job.topic();
    match get_council_mode(job) {
        CouncilMode::Full if topic.council.is_some() => {
            return Ok(vec!["the topic requests a council".to_owned()]);
        }
        CouncilMode::Full => return Ok(vec!["planning.council is \"full\"".to_owned()]),
        CouncilMode::Auto if count_words(&topic.body) >= MIN_TOPIC_WORDS => {}
        _ => return Ok(Vec::new()),
    }
    let mut signals = collect_text_signals(&topic.body);
    if !topic.may_change.is_empty() {
        signals.push("it may change protected paths".to_owned());
    }
    // Without other signals or stored documents, this signal alone cannot reach `MIN_SIGNALS`.
    if !signals.is_empty() || memory::has_context_documents(job)? {
        signals.extend(
            find_matching_critic(job)?
                .map(|critic| format!("it links to files in the `paths` of {critic}")),
        );
    }

    // Search only if one more signal would reach `MIN_SIGNALS`.
    if signals.len() == MIN_SIGNALS - 1 {
        let results = memory::find_context_documents(job, &topic.body, TOP_RESULT_COUNT, |_| true)
            .await
            .into_iter();
        let clusters: BTreeSet<String> = results.map(|related| related.cluster).collect();
        signals
            .extend((clusters.len() >= MIN_CLUSTERS).then(|| {
                format!("it affects the clusters {}", format_truncated_list(clusters, 4))
            }));
    }
    Ok(if signals.len() >= MIN_SIGNALS { signals } else { Vec::new() })
}

/// Returns the name of a critic whose `paths` match a file that the topic links to.
fn find_matching_critic(job: &Job) -> Result<Option<String>> {
    let mut critics = job.run_context.load_roster()?.personas;
    critics.retain(|persona| {
        persona.is_required_approver()
            && persona.seat != CouncilParticipation::Never
            && !persona.paths.is_empty()
    });
    if critics.is_empty() {
        return Ok(None);
    }
    let linked_files = links::collect_linked_files(job, &[], 1)?.files;
    let matches_linked_file =
        |critic: &Persona| linked_files.iter().any(|file| critic.paths.matches(&file.path));
    Ok(critics.into_iter().find(matches_linked_file).map(|critic| critic.name))
}

/// Counts the words in `text`. Chinese and Japanese have no spaces, so two characters count as one
/// word.
fn count_words(text: &str) -> usize {
    let is_unspaced = |c: char| ('\u{3040}'..='\u{9fff}').contains(&c);
    split_words(text).map(|word| (word.matches(is_unspaced).count() / 2).max(1)).sum()
}

fn collect_text_signals(body: &str) -> Vec<String> {
    // Exclude code blocks: a pasted log adds length but not complexity.
    let mut prose = String::new();
    let mut item_count = 0;
    let mut is_code = false;
    for event in pulldown_cmark::Parser::new(body) {
        use pulldown_cmark::{Event, Tag, TagEnd};
        match event {
            Event::Start(Tag::Item) => item_count += 1,
            Event::Start(Tag::CodeBlock(_)) => is_code = true,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Text(text) | Event::Code(text) if !is_code => prose.extend([&*text, " "]),
            _ => {}
        }
    }
    let word_count = count_words(&prose);
    let high_risk_word = split_words(&prose)
        .find(|word| HIGH_RISK_PREFIXES.iter().any(|prefix| word.starts_with(prefix)));
    let signals = [
        (word_count >= LONG_TOPIC_WORDS).then(|| format!("it has {word_count} words")),
        (word_count >= VERY_LONG_TOPIC_WORDS)
            .then(|| format!("it reaches the threshold of {VERY_LONG_TOPIC_WORDS} words")),
        (item_count >= MIN_LIST_ITEMS).then(|| format!("it has {item_count} list items")),
        high_risk_word.map(|word| format!("it mentions \"{word}\"")),
    ];
    signals.into_iter().flatten().collect()
}
