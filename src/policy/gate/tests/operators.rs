//! Tests of deny and ask rules that contain shell operators.

use serde_json::json;

use super::GateFixture;

#[track_caller]
fn assert_rule_matches(rule: &str, denied_commands: &[&str], allowed_commands: &[&str]) {
    let fixture = GateFixture::with_permissions(
        json!({"allow": ["Bash", "Read(**)", "Edit(**)"], "deny": [rule]}),
    );
    fixture.assert_outcome(rule, denied_commands);
    fixture.assert_outcome("allow", allowed_commands);
}

#[test]
fn matches_pipeline_stages() {
    assert_rule_matches(
        "Bash(cat * | wc)",
        &[
            "cat f|wc -l",
            "(cat f | wc)",
            "echo $(cat f | wc)",
            "cat f |& wc",
            "cat f | /usr/bin/wc",
            "sh -c 'cat f | wc'",
            "cat f 2>/dev/null | sort | timeout 5 wc",
            "{ cat f; ls; } | wc",
        ],
        &[
            "cat -n f; ls | wc",
            "git commit -m \"use cat f | wc here\"",
            "cat f || wc",
            "wc f | cat -n",
            "cat f '|' wc",
        ],
    );
    assert_rule_matches("Bash(curl * | sh)", &["curl x | sh -s"], &["curl x | shasum"]);
    assert_rule_matches("Bash(ls|sort|wc)", &["ls | sort | wc"], &["ls | sort; sort | wc"]);
}

#[test]
fn matches_list_operators() {
    assert_rule_matches(
        "Bash(cd * && rm -rf *)",
        &["cd src && ls && rm -f x -R"],
        &["cd src && rm x", "cd src || rm -rf x"],
    );
    assert_rule_matches("Bash(ls; pwd)", &["ls\npwd"], &["pwd; ls"]);
    assert_rule_matches("Bash(sleep * &)", &["sleep 1 &"], &["sleep 1 && ls", "ls & sleep 1"]);
    assert_rule_matches("Bash(ls & pwd)", &["ls & pwd"], &["ls; pwd"]);
}

#[test]
fn matches_redirection_targets() {
    assert_rule_matches(
        "Bash(echo * > /etc/*)",
        &[
            "echo x >/etc/f",
            ">/etc/f echo x",
            "echo x >> /usr/../etc/f",
            "cd /etc && echo x > f",
            "sh -c '{ echo x; } > /etc/f'",
        ],
        &["echo x > f", "echo 'x > /etc/f'"],
    );
    assert_rule_matches("Bash(* > src/*)", &["> src/f", "ls > ./src/f"], &["wc < src/lib.rs"]);
    assert_rule_matches("Bash(* >> ~/.bashrc)", &["echo x >> $HOME/.bashrc"], &["echo x >> f"]);
    assert_rule_matches("Bash(ls 2>&1 | wc)", &["ls 2>&1 | wc"], &["ls | wc"]);
}

#[test]
fn treats_escaped_operator_as_argument() {
    assert_rule_matches(r"Bash(echo * \;)", &[r"echo x \;", "echo x ';'"], &["echo x; ls"]);
}

#[test]
fn applies_ask_rules_and_rejects_unknown_words() {
    let rule = "Bash(echo token | wc)";
    let fixture = GateFixture::with_permissions(json!({"allow": ["Bash"], "ask": [rule]}));
    fixture.assert_outcome(&format!("ask {rule}"), &["(echo token | wc)"]);
    fixture.assert_outcome("unknowable", &["echo $(date) | wc"]);
    fixture.assert_outcome("allow", &["echo $(date)"]);
}
