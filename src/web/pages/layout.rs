//! The layout shared by all pages.

use maud::{DOCTYPE, Html, html};

use super::components::{render_empty_state, render_text};
use crate::util::text::replace_control_characters;
use crate::web::error::{HtmlPage, HttpError};
use crate::web::state::AppState;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NavSection {
    Board,
    Topics,
    Chat,
    Knowledge,
    Metrics,
}

/// Each section's name, path, and the shortcut key that follows `g`.
const SECTIONS: [(NavSection, &str, &str, &str); 5] = [
    (NavSection::Board, "Board", "/", "b"),
    (NavSection::Topics, "Topics", "/topics", "t"),
    (NavSection::Chat, "Chat", "/chat", "c"),
    (NavSection::Knowledge, "Knowledge", "/knowledge", "k"),
    (NavSection::Metrics, "Metrics", "/charts", "m"),
];

pub fn render_page(
    app: &AppState,
    section: impl Into<Option<NavSection>>,
    title: &str,
    content: Html,
) -> HtmlPage {
    let section = section.into();
    let engine = &app.engine;
    let repository = engine.repo.checkout.root.file_name().unwrap_or_default().to_string_lossy();
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            a.brand href=(app.build_url("/")) {
                img src="/icon.svg" alt="orch" width="20" height="20";
                strong { (repository) }
                span.mono.faint { (engine.trunk.name) }
            }
            nav aria-label="Sections" {
                @for (nav_section, name, path, key) in SECTIONS {
                    a href=(app.build_url(path)) data-go=(key) aria-current=[(section == Some(nav_section)).then_some("page")] { (name) }
                }
            }
            @if app.is_engine_running() {
                span.engine.good { span.dot {} "Running" }
            } @else {
                span.engine.warning title="Start it with `orch watch`" { span.dot {} "Not running" }
            }
        }
        main #main data-events=(app.build_url("/events")) { (content) }
    };
    render_document(
        &format!("{title} · {repository}"),
        html! {
            div #page { (body) }
            p #notice role="alert" hidden {}
            (render_shortcuts())
        },
    )
}

fn render_document(title: &str, body: Html) -> HtmlPage {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · orch" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/app.css";
                script type="module" src="/app.js" {}
            }
            body { (body) }
        }
    };
    axum::response::Html(replace_invisible_characters(&document.into_string()))
}

/// Replaces the invisible characters in `text`: control characters, bidirectional overrides, and
/// Unicode tag characters, which a model can read but a user cannot see.
fn replace_invisible_characters(text: &str) -> String {
    let is_invisible = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}');
    replace_control_characters(&text.replace("\r\n", "\n")).replace(is_invisible, "\u{fffd}")
}

fn render_shortcuts() -> Html {
    html! {
        footer { button.quiet #help type="button" { kbd { "?" } " Keyboard shortcuts" } }
        dialog #shortcuts aria-label="Keyboard shortcuts" {
            h2 { "Keyboard shortcuts" }
            dl {
                @for (_, name, _, key) in SECTIONS {
                    dt { kbd { "g" } " " kbd { (key) } } dd { (name) }
                }
                dt { kbd { "j" } " " kbd { "k" } } dd { "Next and previous item" }
                dt { kbd { "[" } " " kbd { "]" } } dd { "Previous and next tab" }
                dt { kbd { "/" } } dd { "Search, or write a message" }
                dt { kbd { "Ctrl" } " " kbd { "Enter" } } dd { "Send the message" }
            }
            form method="dialog" { button { "Close" } }
        }
    }
}

pub fn render_error_page(app: &AppState, HttpError { status, message }: &HttpError) -> HtmlPage {
    let title = status.canonical_reason().unwrap_or("Error");
    render_page(
        app,
        None,
        title,
        html! { div.empty { h1 { (title) } p #problem { (render_text(message)) } } },
    )
}

/// Renders the page for a request without a valid token. It contains no repository data.
pub fn render_unauthorized_page() -> HtmlPage {
    let hint = "The token is missing, or was issued before orch restarted. Run `orch ui` in your checkout to print the current URL.";
    render_document(
        "Unauthorized",
        html! { main { (render_empty_state("Invalid or missing dashboard token", hint)) } },
    )
}
