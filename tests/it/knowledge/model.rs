//! Tests that use the real embedding model. `.ci/knowledge` downloads the model and runs them.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::download::{MockHub, resolve_model_cache_dir};
use super::mcp::McpTestClient;
use super::{
    KnowledgeTestExt as _, create_env_with_documents, extract_ids, write_sample_documents,
};
use crate::support::{
    CommandOutput, DaemonProcess, TestEnv, TestRepo, assert_contains, wait_until,
};

fn get_model_path() -> PathBuf {
    std::env::var("ORCH_TEST_MODEL")
        .expect("ORCH_TEST_MODEL is not set; run this test with .ci/knowledge")
        .into()
}

fn create_env_with_model() -> TestEnv {
    let env = create_env_with_documents();
    env.write_file(".orch/config.toml", format!("[context]\nmodel = {:?}", get_model_path()));
    env
}

#[test]
#[ignore = "needs the model"]
fn finds_documents_by_semantic_similarity() {
    let env = create_env_with_model();
    let cases = [
        ("bowman with a ranged attack", "game/archers"),
        ("charging clients money", "docs/billing.md"),
        ("player_info", "game/saves"),
    ];
    for fusion in ["scores", "rrf"] {
        let config = format!("[context]\nmodel = {:?}\nfusion = '{fusion}'", get_model_path());
        env.write_file(".orch/config.toml", config);
        cases.iter().for_each(|(query, expected_id)| {
            assert_eq!(env.search_ids(query)[0], *expected_id, "{fusion}")
        });
    }
    assert!(env.search_ids("photosynthesis in ferns").is_empty());
}

#[test]
#[ignore = "needs the model"]
fn embeds_only_new_or_corrupted_entries() {
    let env = create_env_with_model();
    let count_embedded = || env.run_context(&["rebuild"])["embedded"].clone();
    assert_eq!([count_embedded(), count_embedded()], [3, 0]);
    env.write_document("game/archers", "Archers", "They now carry crossbows.");
    env.run_shell("mv docs/billing.md docs/moved.md");
    assert_eq!(count_embedded(), 1);

    let files = fs::read_dir(env.find_state_dir().join("context"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let mut vectors = files
        .filter(|file| file.to_str().unwrap().contains("/vectors") && file.extension().is_none());
    let vectors = vectors.next().unwrap();
    let mut bytes = fs::read(&vectors).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&vectors, [&bytes[..], b"half a record"].concat()).unwrap();
    assert_eq!([count_embedded(), count_embedded()], [1, 0]);
}

#[test]
#[ignore = "needs the model"]
fn server_resumes_interrupted_download_in_background() {
    let env = create_env_with_documents();
    let hub = MockHub::start(|path| fs::read(get_model_path().join(path)).ok());
    let directory = resolve_model_cache_dir(&env);
    let model_bytes = fs::read(get_model_path().join("onnx/model.onnx")).unwrap();
    fs::create_dir_all(directory.join("onnx")).unwrap();
    fs::write(directory.join("tokenizer.part"), "not its start").unwrap();
    fs::write(directory.join("onnx/model.onnx"), &model_bytes[..1000]).unwrap();
    fs::write(directory.join("onnx/model.part"), &model_bytes[..80_000_000]).unwrap();

    let mut client = McpTestClient::start(&mut hub.build_orch_command(&env, &["mcp"]));
    let mut run_search = || client.call_tool("search", json!({"query": "ranged attack"}));
    assert_eq!(run_search()["mode"], "bm25");
    // `rebuild` waits for the server's download and then has nothing left to fetch.
    wait_until("all three download requests", || hub.list_requests().len() == 3);
    CommandOutput::from_command(&mut hub.build_orch_command(&env, &["context", "rebuild"]))
        .assert_exit_code(0);
    assert_eq!(extract_ids(&run_search()["results"])[0], "game/archers");
    let requests = [("tokenizer.json", 13), ("tokenizer.json", 0), ("onnx/model.onnx", 80_000_000)];
    assert_eq!(hub.list_requests(), requests.map(|(file, offset)| (file.to_owned(), offset)));
}

#[test]
#[ignore = "needs the model"]
fn agent_uses_semantic_search_without_engine_loading_model() {
    let repo = TestRepo::new();
    write_sample_documents(&repo);
    repo.push_config(&format!("[context]\nmodel = {:?}", get_model_path()));
    repo.set_role_script(
        "todo",
        r#""$ORCH_BIN" context search ranged attack >"$NOTES/found"; echo done >t.txt"#,
    );
    repo.push_topic("t");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("t", "done");
    assert_contains(repo.read_note("found"), "game/archers");
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let peak_memory_field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_memory_kib: u64 = peak_memory_field.trim_end_matches("kB").trim().parse().unwrap();
    assert!(
        peak_memory_kib < 90_000,
        "the daemon's peak memory is {peak_memory_kib} KiB; 90000 KiB or more indicates that it loaded the model"
    );
}
