//! Parses the manifest file, which may be a complete Claude Code settings file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Manifest, ManifestRule, RuleEffect};
use crate::util::text::{Diagnostic, SourceFile, find_closest_match};

const PERMISSION_LIST_KEYS: [&str; 3] = ["allow", "ask", "deny"];

#[derive(Deserialize)]
#[serde(expecting = "an object with a `permissions` key")]
struct ClaudeSettingsFile {
    #[serde(default)]
    permissions: Permissions,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `allow`, `ask` and `deny` lists")]
struct Permissions {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

pub fn parse_manifest(source: &SourceFile) -> Result<Manifest, Diagnostic> {
    let ClaudeSettingsFile { permissions, others } = source.parse_json()?;
    let create_error = |text: &str, message: String| {
        source.create_error_at_match(&serde_json::Value::from(text).to_string(), message)
    };

    // Claude Code has many other settings and adds more over time, so reject only misplaced or
    // misspelled keys.
    for key in others.keys() {
        if PERMISSION_LIST_KEYS.contains(&key.as_str()) {
            return Err(create_error(
                key,
                format!("`{key}` is not valid at the top level; move it into `permissions`"),
            ));
        }
        if strsim::damerau_levenshtein(&key.to_lowercase(), "permissions") <= 2 {
            return Err(create_error(
                key,
                format!("unknown key `{key}`; did you mean `permissions`?"),
            ));
        }
    }
    if let Some(key) = permissions.others.keys().find(|key| !is_client_setting(key)) {
        let suggestion = find_closest_match(key, PERMISSION_LIST_KEYS).unwrap_or_default();
        return Err(create_error(
            key,
            format!("unknown key `{key}`; did you mean `{suggestion}`?"),
        ));
    }

    let parse_rules = |list: &[String], effect| {
        let parse = |text: &String| {
            ManifestRule::parse(text.trim(), effect)
                .map_err(|reason| create_error(text, format!("`{text}` {reason}")))
        };
        list.iter().map(parse).collect::<Result<_, _>>()
    };
    Ok(Manifest {
        allow: parse_rules(&permissions.allow, RuleEffect::Grant)?,
        ask: parse_rules(&permissions.ask, RuleEffect::Restrict)?,
        deny: parse_rules(&permissions.deny, RuleEffect::Restrict)?,
    })
}

/// Returns whether `key` is a Claude Code setting under `permissions`, such as `defaultMode`.
fn is_client_setting(key: &str) -> bool {
    ["default", "additional", "disable", "skip"].iter().any(|prefix| key.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Result<Manifest, Diagnostic> {
        parse_manifest(&SourceFile { name: "m.json".to_owned(), text: text.to_owned() })
    }

    fn get_parse_error(permissions: &str) -> String {
        parse_text(&format!("{{\"permissions\": {{\n{permissions}\n}}}}")).unwrap_err().to_string()
    }

    #[test]
    fn parses_complete_claude_settings_file() {
        let manifest = parse_text(
            r#"{"$schema": "x", "model": "opus", "hooks": {"Stop": []}, "env": {"A": "1"},
                "permissions": {"defaultMode": "plan", "additionalDirectories": ["../docs"],
                "allow": ["Bash(npm run:*)", "mcp__docs__*", "Write(src/**)", "TodoWrite"],
                "deny": ["mcp__*", "Bash(run_in_background:true)", "Agent(model:opus)"]}}"#,
        );
        assert_eq!(manifest.map(|m| (m.allow.len(), m.deny.len())), Ok((4, 3)));
    }

    #[test]
    fn reports_invalid_rules_with_line_numbers() {
        let cases = [
            (r#""alow": []"#, "did you mean `allow`?"),
            (r#""allow": "Bash""#, "expected a sequence"),
            (r#""deny": ["Bash(git push"]"#, "has no closing `)`"),
            (r#""deny": ["Bash()"]"#, "has empty parentheses"),
            (r#""deny": ["bash(rm *)"]"#, "did you mean `Bash`?"),
            (r#""deny": ["Raed(.env)"]"#, "did you mean `Read`?"),
            (r#""deny": ["git push"]"#, "write `Tool` or `Tool(specifier)`"),
            (r#""allow": ["mcp__*"]"#, "name the tool"),
            (r#""deny": ["WebFetch(example.com)"]"#, "domain:"),
            (r#""deny": ["Read(!.env.example)"]"#, "cannot be negated"),
        ];
        for (permissions, expected) in cases {
            let message = get_parse_error(permissions);
            assert!(message.starts_with("m.json:2: ") && message.contains(expected), "{message}");
        }
        for text in [r#"{"permission": {}}"#, r#"{"deny": []}"#] {
            assert!(parse_text(text).unwrap_err().message.contains("`permissions`"), "{text}");
        }
    }
}
