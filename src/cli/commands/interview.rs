//! `orch new --interview`: builds a topic from the answers to fixed questions, without a model.

use anyhow::{Result, bail};

use crate::cli::output::{self, BOLD, DIM, apply_style};
use crate::util::text::HintedError;

struct InterviewQuestion {
    prompt: &'static str,
    /// Section heading for the answer. With `None`, the answer is the topic's first paragraph.
    heading: Option<&'static str>,
}

const QUESTIONS: [InterviewQuestion; 5] = [
    InterviewQuestion { prompt: "What should change, and for which users?", heading: None },
    InterviewQuestion { prompt: "What are the acceptance criteria?", heading: Some("Done when") },
    InterviewQuestion {
        prompt: "What must not change, or is out of scope?",
        heading: Some("Limits"),
    },
    InterviewQuestion {
        prompt: "Which files or documents should be read first?",
        heading: Some("Start from"),
    },
    InterviewQuestion { prompt: "What are the non-obvious risks?", heading: Some("Take care") },
];

/// Prompts for a topic and returns its title and body. Skips the prompts for a `title` or `message`
/// that is already given.
pub fn run_interview(mut title: String, message: Option<String>) -> Result<(String, String)> {
    if title.is_empty() {
        output::print_status(apply_style(BOLD, "Enter a short title for the topic."));
        title = output::read_line("> ")?.unwrap_or_default();
    }
    if crate::util::text::slugify(&title).is_empty() {
        bail!(HintedError::new(
            format!(
                "a topic needs a title with a letter or digit, got {title:?}; nothing was written"
            ),
            "run the command again and enter a title"
        ));
    }
    output::print_status(apply_style(
        DIM,
        "Enter one item per line. An empty line ends an answer, or skips the question.",
    ));
    let mut sections: Vec<String> = message.into_iter().collect();
    for InterviewQuestion { prompt, heading } in &QUESTIONS[sections.len()..] {
        output::print_status(format_args!("\n{}", apply_style(BOLD, prompt)));
        let mut lines = Vec::new();
        while let Some(line) = output::read_line("> ")?.filter(|line| !line.is_empty()) {
            lines.push(line);
        }
        sections.extend(match heading {
            _ if lines.is_empty() => None,
            None => Some(lines.join("\n")),
            Some(heading) => {
                let list_items = lines.iter().map(|line| format!("\n- {}", line.trim_prefix("- ")));
                Some(format!("## {heading}\n{}", list_items.collect::<String>()))
            }
        });
    }
    Ok((title, sections.join("\n\n")))
}
