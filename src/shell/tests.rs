use std::path::Path;

use proptest::prelude::*;

use super::{AnalysisError, ShellEffect, ShellEnvironment, ShellValue, analyze_command};

fn analyze_in_test_root(command: &str) -> Vec<ShellEffect> {
    let root = Path::new("/r");
    analyze_command(
        command,
        ShellEnvironment {
            cwd: root,
            root,
            home: None,
            temp: None,
            caches: None,
            is_directory: |_| false,
        },
    )
}

/// Analyses `command` on a thread with a 1 MiB stack, half of the default size.
fn analyze_with_small_stack(command: String) -> Vec<ShellEffect> {
    let thread = std::thread::Builder::new().stack_size(1 << 20);
    thread.spawn(move || analyze_in_test_root(&command)).unwrap().join().unwrap()
}

fn build_nested_command(open: &str, innermost: &str, close: &str, depth: usize) -> String {
    format!("{}{innermost}{}", open.repeat(depth), close.repeat(depth))
}

const NESTING_DELIMITERS: [(&str, &str); 11] = [
    ("$(", ")"),
    ("echo \"$( ", " )\""),
    ("( ", " )"),
    ("{ ", "; }"),
    ("cat <(", ")"),
    ("echo ${x:-", "}"),
    ("echo $((", "))"),
    ("a=(", ")"),
    ("if ", "; then :; fi"),
    ("f() { ", "; }; f"),
    ("case a in a) ", "\nesac"),
];

#[test]
fn rejects_deep_nesting() {
    for (open, close) in NESTING_DELIMITERS.into_iter().chain([("eval ", ""), ("nice ", "")]) {
        for depth in [100, 2_000, 20_000] {
            let effects = analyze_with_small_stack(build_nested_command(open, "ls", close, depth));
            assert!(matches!(effects[0], ShellEffect::Unknown(_)), "{open} {depth}");
        }
    }
}

#[test]
fn analyzes_maximum_nesting_without_stack_overflow() {
    for (open, close) in NESTING_DELIMITERS {
        let nested_command =
            build_nested_command(open, "ls", close, if open.starts_with("case") { 4 } else { 24 });
        let command = format!("{}bash -c '{nested_command}'", "nice ".repeat(60));
        assert!(!analyze_with_small_stack(command).is_empty(), "{open}");
    }
}

#[test]
fn bounds_work_for_exponential_commands() {
    let commands = [
        format!("echo {}", "{a,b}".repeat(40)),
        format!("echo {}", "{".repeat(30_000)),
        format!("x=a; {}", "x=$x$x; ".repeat(60)),
        build_nested_command("for i in 1 2 3 4 5 6 7 8 9; do ", "ls", "; done", 20),
        "f() { f; f; }; f".to_owned(),
        "x='eval $x; eval $x'; eval $x".to_owned(),
    ];
    for command in commands {
        let limit_errors = [AnalysisError::from_size_limit(), AnalysisError::from_nesting_limit()];
        assert!(
            limit_errors.map(ShellEffect::Unknown).contains(&analyze_in_test_root(&command)[0]),
            "{command:.60}"
        );
    }
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]

    #[test]
    fn treats_quoted_text_as_literal(text in r#"[a-z \n\t$`"'\\(){}<>|&;#*?~=,é]{0,30}"#) {
        let single = format!("'{}'", text.replace('\'', r"'\''"));
        let escape = |text: String, c| text.replace(c, &format!("\\{c}"));
        let double = format!("\"{}\"", ['\\', '$', '`', '"'].into_iter().fold(text.clone(), escape));
        let effects = analyze_in_test_root(&format!("echo {single} {double}"));
        let [ShellEffect::Run(run)] = &effects[..] else { panic!("{effects:?}") };
        prop_assert_eq!(&run.words, &["echo", &text, &text].map(ShellValue::from));
    }

    #[test]
    fn reports_command_preceding_arbitrary_input(
        noise in r#"(if |fi|case |esac| in |do |done|for |<<E|\nE\n|\$\(|\$\{|[a \n$`"'\\(){}<>|&;#*=,é]){0,25}"#,
    ) {
        let is_marker = |effect: &ShellEffect| matches!(effect, ShellEffect::Run(run) if run.program() == "marker");
        let effects = analyze_in_test_root(&format!("marker\n{noise}"));
        prop_assert!(effects.iter().any(is_marker));
    }
}
