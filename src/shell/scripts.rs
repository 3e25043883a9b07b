//! Finds the script files that a command executes.

use std::path::Path;

use super::{
    FileAccess, ShellEffect, ShellEnvironment, ShellValue, analyze_command,
    normalize_path_lexically,
};

/// Placeholder for the repository root. It contains a control character, so it cannot collide with
/// a path in a command.
const ROOT_PLACEHOLDER: &str = "/\u{1}";

/// Returns the normalised, repository-relative paths of the scripts that `command` executes when
/// run from the repository root. Does not access the file system.
pub fn find_executed_scripts(command: &str) -> Vec<String> {
    let root = Path::new(ROOT_PLACEHOLDER);
    let environment = ShellEnvironment {
        cwd: root,
        root,
        home: None,
        temp: None,
        caches: None,
        is_directory: |_| true,
    };
    let mut scripts = Vec::new();
    for effect in analyze_command(command, environment) {
        if let ShellEffect::File { path: ShellValue::Text(path), access: FileAccess::Execute } =
            effect
            && let Ok(path) = normalize_path_lexically(Path::new(&path)).strip_prefix(root)
            && let Some(path) = path.to_str().filter(|path| !path.is_empty())
            && !scripts.iter().any(|script| script == path)
        {
            scripts.push(path.to_owned());
        }
    }
    scripts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_executed_scripts_and_ignores_data_files() {
        let cases = [
            ("./check.sh", "check.sh"),
            ("scripts/check --fast data.txt", "scripts/check"),
            ("sh scripts/../ci/check.sh", "ci/check.sh"),
            ("bash -euo pipefail x.sh", "x.sh"),
            ("sh check", "check"),
            ("sh < x.sh", "x.sh"),
            ("cat x.sh | bash", "x.sh"),
            (". ./env.sh && source more.sh", "env.sh more.sh"),
            ("python3.12 -u tools/gen.py in.toml", "tools/gen.py"),
            ("python -m tools.gen", "tools/gen.py tools/gen/__main__.py"),
            ("node --test run.js", "run.js"),
            ("awk -f gen.awk in.txt > out.txt", "gen.awk"),
            ("make -C sub -f x.mk all", "sub/x.mk"),
            ("uv run --with rich python a.py; uv run b.py", "a.py b.py"),
            ("npx -y tsx gen.ts", "gen.ts"),
            ("go run ./gen/main.go", "gen/main.go"),
            ("timeout 60 env CI=1 sh -c './a.sh | ./b.sh'", "a.sh b.sh"),
            ("cd sub && ./x.sh && ../y.sh", "sub/x.sh y.sh"),
            ("(cd sub; sh x.sh); sh y.sh", "sub/x.sh y.sh"),
            ("for s in a b; do sh $s.sh; done", "a.sh b.sh"),
            ("\"$(git rev-parse --show-toplevel)/x.sh\"", "x.sh"),
            ("${PYTHON:-python3} gen.py && $X && ./x.sh \"$(cat list)\"", "gen.py x.sh"),
            ("cd \"$DIR\" && ./x.sh", "x.sh"),
            ("if ((n > 1)); then sh \"x.sh\"; fi; ./y.sh '", "x.sh y.sh"),
            ("bash -c '((n++)); ./x.sh'", "x.sh"),
            ("grep -q hi greeting.txt; test -f out; pytest tests/a.py; cargo test", ""),
            ("python -c 'print(1)' a.py; go test a_test.go; /usr/bin/true; ../x.sh", ""),
        ];
        for (command, expected) in cases {
            assert_eq!(find_executed_scripts(command).join(" "), expected, "{command}");
        }
    }
}
