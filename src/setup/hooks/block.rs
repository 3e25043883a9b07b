//! Adds and removes a marker-delimited block in a user's shell script or YAML file. The file is
//! edited as text, to preserve its comments and formatting.

const BEGIN_MARKER: &str = "# orch: begin";
const END_MARKER: &str = "# orch: end";

pub fn contains_block(text: &str) -> bool {
    text.lines().any(|line| line.trim() == BEGIN_MARKER)
}

pub fn remove_block(text: &str) -> String {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let find = |marker| lines.iter().position(|line| line.trim() == marker);
    match (find(BEGIN_MARKER), find(END_MARKER)) {
        (Some(begin), Some(end)) if begin < end => {
            lines[..begin].concat() + &lines[end + 1..].concat()
        }
        _ => text.to_owned(),
    }
}

/// Returns `script` with `body` inserted before its first command, since any command may exit.
pub fn add_block_to_script(script: &str, body: &str) -> String {
    let lines: Vec<&str> = script.lines().collect();
    let preamble = lines.iter().rposition(|line| line.contains("_/husky.sh"));
    let shebang = script.starts_with("#!").then_some(0);
    insert_block(script, preamble.or(shebang).map_or(0, |line| line + 1), body, "")
}

/// Returns `yaml` with `item` prepended to the top-level list `key`, or `None` if the list is not
/// in block style.
pub fn add_block_to_list(yaml: &str, key: &str, item: &str) -> Option<String> {
    let lines: Vec<&str> = yaml.lines().collect();
    let heading = format!("{key}:");
    let edited = match lines.iter().position(|line| line.starts_with(&heading)) {
        None => insert_block(
            yaml,
            lines.len(),
            &format!("{heading}\n{}", textwrap::indent(item, "  ")),
            "",
        ),
        Some(key_index) => {
            let first_item =
                lines[key_index + 1..].iter().find(|line| line.trim_start().starts_with('-'));
            insert_block(
                yaml,
                key_index + 1,
                item,
                first_item.map_or("", |line| &line[..line.find('-').unwrap_or(0)]),
            )
        }
    };
    let parsed: serde_json::Value = serde_saphyr::from_str(&edited).ok()?;
    parsed[key].is_array().then_some(edited)
}

/// Returns `text` with a block containing `body` inserted after the first `line_count` lines.
fn insert_block(text: &str, line_count: usize, body: &str, indent: &str) -> String {
    let (before, after) =
        text.split_at(text.split_inclusive('\n').take(line_count).map(str::len).sum());
    let separator = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    let block = textwrap::indent(&format!("{BEGIN_MARKER}\n{body}{END_MARKER}\n"), indent);
    format!("{before}{separator}{block}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_and_removes_list_item_preserving_indentation() {
        for yaml in
            ["l:\n- a\n", "l: # note\n\n    -   a\nm: 1\n", "m:\n  - b\n", "l:\r\n  - a\r\n", ""]
        {
            let edited = add_block_to_list(yaml, "l", "- new\n").unwrap();
            let parsed: serde_json::Value = serde_saphyr::from_str(&edited).unwrap();
            assert_eq!(parsed["l"][0], "new", "{edited}");
            assert_eq!(remove_block(&edited), yaml);
        }
    }

    #[test]
    fn rejects_flow_style_list() {
        for yaml in ["l: [a]\n", "{\"l\": []}\n"] {
            assert_eq!(add_block_to_list(yaml, "l", "- new\n"), None, "{yaml}");
        }
    }
}
