//! Tests for the knowledge base. Only the `model` module requires the embedding model.

mod agents;
mod corruption;
mod download;
mod mcp;
mod model;
mod search;
mod staleness;

use serde_json::{Value, json};

use crate::support::TestEnv;

/// Knowledge base helpers for `TestEnv`.
trait KnowledgeTestExt {
    /// Writes a context document with one section.
    fn write_document(&self, id: &str, title: &str, content: &str);

    /// Writes a context document that describes `paths`.
    fn write_document_for_paths(&self, id: &str, paths: &[&str]);

    fn run_context(&self, args: &[&str]) -> Value;

    /// Returns the ids of the search results for `query`.
    fn search_ids(&self, query: &str) -> Vec<String> {
        extract_ids(&self.run_context(&["search", "--", query])["results"])
    }
}

impl KnowledgeTestExt for TestEnv {
    fn write_document(&self, id: &str, title: &str, content: &str) {
        let document = json!({"title": title, "sections": [{"title": "", "content": content}]});
        self.write_file(&format!(".orch/context/{id}.json"), document.to_string());
    }

    fn write_document_for_paths(&self, id: &str, paths: &[&str]) {
        let document = json!({"title": id, "sections": [], "paths": paths});
        self.write_file(&format!(".orch/context/{id}.json"), document.to_string());
    }

    #[track_caller]
    fn run_context(&self, args: &[&str]) -> Value {
        self.run_orch(&[&["context", "--json"], args].concat()).assert_exit_code(0).parse_json()
    }
}

fn extract_ids(documents: &Value) -> Vec<String> {
    let documents = documents
        .as_array()
        .unwrap_or_else(|| panic!("expected a JSON array of documents, got {documents}"));
    documents.iter().map(|document| document["id"].as_str().unwrap().to_owned()).collect()
}

/// Creates a checkout with three documents on unrelated subjects.
fn create_env_with_documents() -> TestEnv {
    let env = TestEnv::new();
    write_sample_documents(&env);
    env
}

fn write_sample_documents(env: &TestEnv) {
    env.write_document("game/archers", "Archers", "They shoot arrows at enemies from far away.");
    env.write_document("game/saves", "Saved games", "`PlayerInfo` is written to disk as JSON.");
    env.write_file("docs/billing.md", "# Billing\n\nInvoices are sent to customers each month.\n");
}
