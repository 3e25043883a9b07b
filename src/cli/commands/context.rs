//! The `orch context` and `orch mcp` commands, and the knowledge base worker subcommand.

use std::io::Write as _;

use anyhow::Result;
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, from_value};

use crate::cli::CommandStatus;
use crate::cli::output::{self, BOLD, DIM, apply_style};
use crate::engine::agent::tools::relay::{self, ToolRequest};
use crate::engine::control::event_text::EventLevel;
use crate::knowledge::{
    BrowseRequest, BrowseResponse, DocumentSummary, FetchRequest, FetchResponse, IndexingMode,
    IndexingProgress, KnowledgeBaseLocation, KnowledgeRequest, KnowledgeSession, RebuildResponse,
    SearchRequest, SearchResponse, worker,
};
use crate::util::text::{format_count, replace_control_characters};

#[derive(Args)]
pub struct ContextArgs {
    #[command(subcommand)]
    command: ContextCommand,
    /// Print the output as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum ContextCommand {
    /// Search documents by keyword and semantic similarity
    Search {
        /// The search query, as plain text without operators
        #[arg(required = true)]
        query: Vec<String>,
        /// Maximum number of documents to show
        #[arg(long, short = 'n', value_name = "N", default_value_t = SearchRequest::default_limit())]
        limit: usize,
    },
    /// List the clusters and their documents
    Browse {
        /// List only this cluster and its subclusters
        cluster: Option<String>,
    },
    /// Print a document
    Fetch {
        /// The document id, as printed by `search` and `browse`
        id: String,
        /// Print only the sections with this title, and their subsections
        #[arg(long, value_name = "TITLE")]
        section: Option<String>,
    },
    /// Rebuild the index, downloading the model if necessary
    Rebuild,
}

impl From<ContextCommand> for KnowledgeRequest {
    fn from(command: ContextCommand) -> Self {
        match command {
            ContextCommand::Search { query, limit } => {
                Self::Search(SearchRequest { query: query.join(" "), limit })
            }
            ContextCommand::Browse { cluster } => {
                Self::Browse(BrowseRequest { cluster, ..BrowseRequest::ALL_DOCUMENTS })
            }
            ContextCommand::Fetch { id, section } => Self::Fetch(FetchRequest { id, section }),
            ContextCommand::Rebuild => Self::Rebuild {},
        }
    }
}

pub fn run_context_command(ContextArgs { command, json }: ContextArgs) -> Result<CommandStatus> {
    crate::cli::logging::init_logging();
    let request = KnowledgeRequest::from(command);
    let response = execute_request(&request)?;
    for skip_reason in
        response["skipped"].as_array().into_iter().flatten().filter_map(Value::as_str)
    {
        output::print_status(format_args!(
            "{} skipped {}",
            output::format_level_icon(EventLevel::Warning),
            replace_control_characters(skip_reason)
        ));
    }
    if let Some(notice) = response["notice"].as_str() {
        output::print_status(format_args!(
            "{} {}",
            output::format_level_icon(EventLevel::Warning),
            replace_control_characters(notice)
        ));
    }
    match request {
        _ if json => output::print_json(&response)?,
        KnowledgeRequest::Search(_) => print_search_results(&from_value(response)?),
        KnowledgeRequest::Browse(_) => print_listing(&from_value(response)?),
        KnowledgeRequest::Fetch(_) => print_document(&from_value(response)?),
        KnowledgeRequest::Rebuild {} => print_rebuild_summary(&from_value(response)?),
    }
    Ok(CommandStatus::Success)
}

fn execute_request(request: &KnowledgeRequest) -> Result<Value> {
    if let Some(socket) = relay::find_tool_socket() {
        let mut call = serde_json::to_value(request)?;
        let name = from_value(call["name"].take())?;
        let arguments = call["arguments"].take();
        return relay::send_tool_request(&socket, &ToolRequest::Call { name, arguments });
    }
    let location = KnowledgeBaseLocation::from_checkout(&std::env::current_dir()?)?;
    let mut session = KnowledgeSession::new(
        location,
        IndexingMode::Complete(Box::new(create_progress_callback())),
    );
    let response = session.handle_request(request)?;
    if response["pending"] == true {
        worker::spawn_detached_download()?;
    }
    Ok(response)
}

/// Returns a callback that draws a progress bar on stderr, if it is a terminal.
fn create_progress_callback() -> impl Fn(IndexingProgress) + Send {
    let active_bar = std::cell::RefCell::new(None::<ProgressBar>);
    move |progress| {
        let (template, completed, total) = match progress {
            IndexingProgress::Downloading { done: completed, total } => {
                ("Downloading the model {wide_bar} {bytes}/{total_bytes}", completed, total)
            }
            IndexingProgress::Embedding { done: completed, total } => {
                ("Embedding {wide_bar} {pos}/{len}, {eta} left", completed, total)
            }
        };
        let style = || {
            ProgressStyle::with_template(template).expect("the progress bar template must be valid")
        };
        let mut active_bar = active_bar.borrow_mut();
        active_bar
            .get_or_insert_with(|| ProgressBar::new(total).with_style(style()))
            .set_position(completed);
        if let Some(bar) = active_bar.take_if(|_| completed >= total) {
            bar.finish_and_clear();
        }
    }
}

fn format_heading(DocumentSummary { id, title, stale, .. }: &DocumentSummary) -> String {
    let stale = if *stale {
        apply_style(output::get_level_style(EventLevel::Warning), "  stale")
    } else {
        String::new()
    };
    format!("{}  {}{stale}", apply_style(BOLD, id), replace_control_characters(title))
}

fn print_search_results(SearchResponse { results, .. }: &SearchResponse) {
    if results.is_empty() {
        output::print_status("No document matches.");
    }
    for hit in results {
        let has_section_title = !hit.section.is_empty() && hit.section != hit.document.title;
        let section = if has_section_title { format!("{}: ", hit.section) } else { String::new() };
        output::print_line(format_args!("{:.2}  {}", hit.score, format_heading(&hit.document)));
        let excerpt = crate::util::text::to_single_line(&format!("{section}{}", hit.excerpt), 110);
        output::print_line(format_args!("      {}", apply_style(DIM, excerpt)));
    }
}

fn print_listing(BrowseResponse { clusters, .. }: &BrowseResponse) {
    if clusters.is_empty() {
        output::print_status("There are no documents in .orch/context/, and no Markdown files.");
    }
    for cluster in clusters {
        let total = apply_style(DIM, format_count(cluster.total, "document"));
        output::print_line(format_args!("{}  {total}", replace_control_characters(&cluster.name)));
        for document in &cluster.documents {
            output::print_line(format_args!("  {}", format_heading(document)));
        }
    }
}

fn print_document(FetchResponse { document, sections, .. }: &FetchResponse) {
    output::print_line(apply_style(BOLD, format_args!("# {}", document.title)));
    if !document.paths.is_empty() {
        let stale = if document.stale {
            " Stale: these files have changed since the document was written."
        } else {
            ""
        };
        output::print_line(apply_style(
            DIM,
            format_args!("\nDescribes {}.{stale}", document.paths.join(", ")),
        ));
    }
    for section in sections {
        if !section.title.is_empty() {
            output::print_line(apply_style(BOLD, format_args!("\n## {}", section.title)));
        }
        if !section.content.is_empty() {
            output::print_line(format_args!("\n{}", replace_control_characters(&section.content)));
        }
    }
}

fn print_rebuild_summary(RebuildResponse { documents, passages, embedded, .. }: &RebuildResponse) {
    let documents = format_count(*documents, "document");
    let passages = format_count(*passages, "passage");
    output::print_line(format_args!(
        "Indexed {documents} in {passages}, and embedded {}.",
        format_count(*embedded, "new text")
    ));
}

pub async fn run_mcp_command() -> Result<CommandStatus> {
    crate::mcp::serve_stdio().await.map(|()| CommandStatus::Success)
}

pub fn run_context_worker_command() -> Result<CommandStatus> {
    writeln!(
        std::io::stdout(),
        "{}",
        worker::run_worker_main(&std::io::read_to_string(std::io::stdin())?)?
    )?;
    Ok(CommandStatus::Success)
}
