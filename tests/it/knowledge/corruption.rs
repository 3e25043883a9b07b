//! Tests for malformed documents and corrupted cache files.

use std::fs;

use bstr::ByteSlice as _;

use super::{KnowledgeTestExt as _, create_env_with_documents, extract_ids};

#[test]
fn reports_and_skips_malformed_document() {
    let env = create_env_with_documents();
    let oversized_text = format!("# Big\n{}", "arrows ".repeat(200_000));
    let cases: [(&str, &[u8], &str); 6] = [
        (".orch/context/cut.json", b"{\n\"title\": \"x\",\n\"sections\": [", "cut.json:3: EOF"),
        (
            ".orch/context/key.json",
            b"{\n\"titel\": \"x\"}",
            "key.json:2: unknown key `titel`; did you mean `title`?",
        ),
        (".orch/context/half.json", b"{\"title\": \"x\"}", "half.json:1: missing field `sections`"),
        (
            ".orch/context/glob.json",
            b"{\"paths\": [\"../x\"]}",
            "glob.json:1: `../x` is not a path inside",
        ),
        ("latin.md", b"# A\n\ncaf\xe9", "latin.md:3: the file is not UTF-8"),
        ("big.md", oversized_text.as_bytes(), "big.md: the file is over 1 MiB"),
    ];
    cases.iter().for_each(|(file, content, _)| env.write_file(file, content));
    for _ in 0..2 {
        let output = env.run_orch(&["context", "search", "arrows", "--json"]).assert_exit_code(0);
        let output = cases.iter().fold(output, |output, (.., expected_error)| {
            output.assert_stdout_contains(expected_error)
        });
        assert_eq!(extract_ids(&output.parse_json()["results"]), ["game/archers"]);
    }
    env.run_orch(&["context", "fetch", "cut"])
        .assert_exit_code(2)
        .assert_stderr_contains("cut.json:3");
}

#[test]
fn parses_documents_with_bom_crlf_or_utf16() {
    let env = create_env_with_documents();
    let text = "\u{feff}{\r\n\"title\": \"Café\",\r\n\"sections\": []\r\n}\r\n";
    env.write_file(".orch/context/bom.json", text);
    env.write_file(
        ".orch/context/wide.json",
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(env.search_ids("cafe"), ["bom", "wide"]);
}

#[test]
fn rebuilds_any_corrupted_cache_file() {
    let env = create_env_with_documents();
    env.write_document_for_paths("overview", &["docs"]);
    env.commit_all();
    let run_search = || env.run_context(&["search", "arrows invoices overview"]);
    let expected = run_search();
    let list_cache_files = || {
        let entries =
            walkdir::WalkDir::new(env.find_state_dir().join("context")).into_iter().flatten();
        let files = entries
            .filter(|entry| entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
        let mut files: Vec<_> = files.map(walkdir::DirEntry::into_path).collect();
        files.sort_by_key(|file| (file.extension().map(ToOwned::to_owned), file.clone()));
        files
    };
    assert!(list_cache_files().len() > 8);
    for index in 0..list_cache_files().len() {
        for corruption in ["flip", "cut", "remove"] {
            let Some(file) = list_cache_files().into_iter().nth(index) else { continue };
            let mut bytes = fs::read(&file).unwrap();
            let middle = bytes.len() / 2;
            match corruption {
                "flip" => bytes[..middle].iter_mut().for_each(|byte| *byte ^= 0x55),
                _ => bytes.truncate(middle),
            }
            if corruption == "remove" { fs::remove_file(&file) } else { fs::write(&file, bytes) }
                .unwrap();
            assert_eq!(run_search(), expected, "{corruption} {}", file.display());
        }
    }
}

#[test]
fn detects_corruption_in_parseable_cache_files() {
    let env = create_env_with_documents();
    env.write_document_for_paths("overview", &["docs"]);
    env.commit_all();
    env.write_file("docs/billing.md", "# Billing\n\nInvoices.\n");
    env.commit_all();
    let run_search = || env.run_context(&["search", "arrows invoices overview"]);
    let expected = run_search();
    let [document_commit, tip] = ["HEAD~", "HEAD"].map(|name| env.run_git(&["rev-parse", name]));
    let cases = [
        ("checkout-index-1/meta.json", r#""max_doc": 4"#, r#""max_doc": 2"#),
        ("checkout-index-1/meta.json", r#""max_doc": 4"#, r#""max_doc": 9"#),
        ("checkout-catalog-2", "Archers", "Arcxers"),
        ("checkout-history-2", document_commit.trim(), tip.trim()),
    ];
    for (file, original_text, corrupted_text) in cases {
        let file = env.find_state_dir().join("context").join(file);
        let bytes = fs::read(&file).unwrap();
        assert!(bytes.contains_str(original_text), "{original_text}");
        fs::write(&file, bytes.replace(original_text, corrupted_text)).unwrap();
        assert_eq!(run_search(), expected, "{corrupted_text}");
    }
}

#[test]
fn updates_valid_index_without_rebuilding() {
    let env = create_env_with_documents();
    env.search_ids("arrows");
    let marker = env.find_state_dir().join("context/checkout-index-1/marker");
    fs::write(&marker, "").unwrap();
    // Write enough documents to trigger a segment merge.
    for index in 0..12 {
        env.write_document(&format!("new{}", index % 10), "New", &format!("word{index}"));
        assert_eq!(env.search_ids(&format!("word{index}")).len(), 1);
    }
    assert!(marker.exists());
}
