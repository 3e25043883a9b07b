//! Terminal output. Results go to stdout; status messages and errors go to stderr.

use std::fmt::Display;
use std::io::{BufRead as _, IsTerminal as _, Write as _};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::logging;
use crate::engine::control::event_text::{EventLevel, EventLine};
use crate::util::text::{HintedError, format_local_time, replace_control_characters};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// Prints `text` to stdout. Write errors, such as a closed pipe, are ignored.
pub fn print_line(text: impl Display) {
    writeln!(anstream::stdout(), "{text}").ok();
}

pub fn print_status(text: impl Display) {
    if logging::is_structured() {
        return tracing::info!("{}", anstream::adapter::strip_str(text.to_string().trim()));
    }
    writeln!(anstream::stderr(), "{text}").ok();
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?).ok();
    Ok(())
}

pub fn print_error(error: &anyhow::Error) {
    if logging::is_structured() {
        return tracing::error!("{error:#}");
    }
    let label = apply_style(get_level_style(EventLevel::Failure).bold(), "error:");
    match error.downcast_ref::<HintedError>().filter(|_| error.chain().count() == 1) {
        Some(HintedError { message, hint }) => {
            print_status(format_args!(
                "{label} {}\n{} {}",
                replace_control_characters(message),
                apply_style(BOLD, "hint:"),
                replace_control_characters(hint)
            ));
        }
        None => print_status(format_args!(
            "{label} {}",
            replace_control_characters(&format!("{error:#}"))
        )),
    }
}

pub fn is_stdout_terminal() -> bool {
    std::io::stdout().is_terminal()
}

/// Returns whether status messages go to a terminal and not to a log.
pub fn is_stderr_interactive() -> bool {
    std::io::stderr().is_terminal() && !logging::is_structured()
}

/// Prompts for a yes-or-no answer. Returns `true` without prompting if stdin is not a terminal.
pub fn prompt_confirmation(question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(true);
    }
    let answer = read_line(&format!("{question} [y/N] "))?.unwrap_or_default();
    Ok(is_affirmative_answer(&answer))
}

pub fn is_affirmative_answer(answer: &str) -> bool {
    matches!(&*answer.to_lowercase(), "y" | "yes")
}

/// Prints `prompt` and returns the next line of stdin, trimmed, or `None` at end of input.
pub fn read_line(prompt: &str) -> Result<Option<String>> {
    write!(anstream::stderr(), "{prompt}")?;
    let mut line = Vec::new();
    let length = std::io::stdin().lock().read_until(b'\n', &mut line)?;
    Ok((length > 0).then(|| String::from_utf8_lossy(&line).trim().to_owned()))
}

/// Formats `text` in `style`, escaping control characters, since agents and topics are untrusted.
pub fn apply_style(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", replace_control_characters(&text.to_string()))
}

pub fn get_level_style(level: EventLevel) -> Style {
    match level {
        EventLevel::Info => Style::new(),
        EventLevel::Success => AnsiColor::Green.on_default(),
        EventLevel::Warning => AnsiColor::Yellow.on_default(),
        EventLevel::Failure => AnsiColor::Red.on_default(),
        EventLevel::Verbose => DIM,
    }
}

pub fn format_level_icon(level: EventLevel) -> String {
    let glyph = match level {
        EventLevel::Info | EventLevel::Verbose => "·",
        EventLevel::Success => "✓",
        EventLevel::Warning => "!",
        EventLevel::Failure => "✗",
    };
    apply_style(get_level_style(level), glyph)
}

/// Formats an event line after `prefix`, with its details indented below.
pub fn format_event_line(prefix: &str, line: &EventLine) -> String {
    let style = if line.level == EventLevel::Verbose { DIM } else { Style::new() };
    let indent = " ".repeat(anstream::adapter::strip_str(prefix).to_string().chars().count() + 5);
    let details = line.details.iter().flat_map(|detail| detail.lines());
    let details: String =
        details.map(|detail| format!("\n{indent}{}", apply_style(DIM, detail))).collect();
    format!(
        "{prefix} {} {}{details}",
        format_level_icon(line.level),
        apply_style(style, &line.text)
    )
}

pub fn format_timestamp(time: Timestamp, format: &str) -> String {
    apply_style(DIM, format_local_time(time, format))
}
