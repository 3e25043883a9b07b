//! Pages to search, browse and read the knowledge base on trunk.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Query, State};
use maud::{Html, html};
use serde::Deserialize;

use super::components::{self, render_badge, render_empty_state, render_text};
use super::layout::{self, NavSection};
use crate::knowledge::{
    BrowseRequest, BrowseResponse, DocumentSummary, FetchResponse, KnowledgeClient, SearchResponse,
};
use crate::web::error::{HttpError, HttpResult};
use crate::web::state::AppState;

const MAX_RESULTS: usize = 20;
const PAGE_SIZE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct KnowledgePageQuery {
    q: String,
    id: String,
    offset: usize,
}

pub async fn handle_knowledge_page(
    State(app): State<Arc<AppState>>,
    Query(KnowledgePageQuery { q, id, offset }): Query<KnowledgePageQuery>,
) -> HttpResult {
    let base = app.open_control()?.backlog.base.clone().map_err(|message| anyhow!(message))?;
    let knowledge = KnowledgeClient::open(&app.engine.repo, &base)?;
    if !id.is_empty() {
        let response =
            knowledge.fetch(&id).map_err(|error| HttpError::not_found(format!("{error:#}")))?;
        return Ok(layout::render_page(
            &app,
            NavSection::Knowledge,
            &response.document.title,
            render_document(&response),
        ));
    }
    let body = match q.trim() {
        "" => render_listing(
            &app,
            &knowledge.list_documents(&BrowseRequest {
                cluster: None,
                offset,
                limit: PAGE_SIZE,
            })?,
        ),
        query => render_search_results(&app, &knowledge.search(query, MAX_RESULTS).await?),
    };
    let content = html! {
        div.heading {
            h1 { "Knowledge" }
            (components::render_search_form(&app, "/knowledge", "Question, file name or identifier", &q, &[]))
        }
        // `data-still` disables automatic refresh, because each search spawns a process.
        div.stack.below data-still[!q.trim().is_empty()] { (body) }
    };
    Ok(layout::render_page(&app, NavSection::Knowledge, "Knowledge", content))
}

fn render_listing(
    app: &AppState,
    BrowseResponse { clusters, next, skipped }: &BrowseResponse,
) -> Html {
    html! {
        (render_notes(skipped))
        @if clusters.is_empty() {
            (render_empty_state("No documents yet", "Topics write documents and lessons to `.orch/context/`. You can add your own documents there."))
        }
        @for cluster in clusters {
            section.stack.tight {
                h2 { (cluster.name) " " span.count { (cluster.total) } }
                ul.rows { @for document in &cluster.documents { (render_document_row(app, document, html! { span.mono { (document.id) } })) } }
            }
        }
        @if let Some(next) = next {
            nav.pager { a.button rel="next" href=(app.build_url_with_query("/knowledge", &[("offset", &next.to_string())])) { "Next" } }
        }
    }
}

fn render_search_results(app: &AppState, response: &SearchResponse) -> Html {
    html! {
        (render_notes(response.notice.iter().chain(&response.skipped)))
        @if response.results.is_empty() {
            (render_empty_state("Nothing matches", "Change the query, or clear the search to browse every document."))
        } @else {
            ul.rows #results {
                @for hit in &response.results {
                    (render_document_row(app, &hit.document, html! { @if !hit.section.is_empty() { (hit.section) ": " } (render_text(&hit.excerpt)) }))
                }
            }
        }
    }
}

fn render_notes<'a>(texts: impl IntoIterator<Item = &'a String>) -> Html {
    html! { @for text in texts { p.faint { (render_text(text)) } } }
}

fn render_document_row(app: &AppState, document: &DocumentSummary, subtitle: Html) -> Html {
    html! {
        li {
            a.document data-item href=(app.build_url_with_query("/knowledge", &[("id", &document.id)])) {
                span.what { strong { (document.title) } span.reason { (subtitle) } }
                (render_stale_badge(document))
            }
        }
    }
}

fn render_stale_badge(document: &DocumentSummary) -> Html {
    html! { @if document.stale { span title="Its files have changed since it was written" { (render_badge("warning", "may be stale")) } } }
}

fn render_document(FetchResponse { document, sections, .. }: &FetchResponse) -> Html {
    html! {
        h1 { (document.title) }
        p.facts { (render_badge("aside", &document.cluster)) span.mono { (document.file) } (render_stale_badge(document)) }
        div.split.below {
            div.stack { @for item in sections { section.panel { h3 { (item.title) } p.text { (render_text(&item.content)) } } } }
            @if !document.paths.is_empty() {
                aside.panel { h3 { "Related paths" } ul { @for path in &document.paths { li.mono { (path) } } } }
            }
        }
    }
}
