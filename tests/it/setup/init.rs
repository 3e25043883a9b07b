//! Tests for `orch init`, `orch new`, `orch doctor` and `orch demo`.

use crate::support::{TestEnv, TestRepo, assert_contains};

#[test]
fn init_detects_checks_setup_and_commands() {
    let package_json = r#"{"scripts": {"test": "vitest"}}"#;
    let projects: [&[(&str, &str)]; 15] = [
        &[("Cargo.toml", "[package]")],
        &[("Cargo.toml", "[workspace]"), ("package.json", package_json), ("package-lock.json", "")],
        &[("package.json", package_json)],
        &[("package.json", package_json), ("pnpm-lock.yaml", "")],
        &[("package.json", package_json), ("yarn.lock", "")],
        &[(
            "package.json",
            r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#,
        )],
        &[
            ("pyproject.toml", "[dependency-groups]\ntests = ['pytest']"),
            ("uv.lock", "name = \"pytest\""),
        ],
        &[
            ("pyproject.toml", "[project.optional-dependencies]\ntest = []"),
            ("requirements.txt", ""),
        ],
        &[("setup.py", ""), ("requirements/dev.txt", ""), ("requirements/tests.txt", "")],
        &[("setup.py", "setup(extras_require={\n  'docs': ['test'],\n  \"testing\" : []})")],
        &[("setup.py", ""), ("setup.cfg", "[options.extras_require]\r\ndev =\r\n  mock")],
        &[(
            "pyproject.toml",
            "[dependency-groups]\ndev = [{include-group = 'a'}]\na = ['mock', {include-group = 'dev'}]",
        )],
        &[("go.mod", ""), ("Makefile", "test:\n\tgo test")],
        &[("Makefile", ".PHONY: test\r\nlint test: build\r\n")],
        &[("Makefile", "test := 1\nall:\n\ttest: x")],
    ];
    let detected_configs = projects.map(|files| {
        let env = TestEnv::new();
        files.iter().for_each(|(name, text)| env.write_file(name, text));
        env.run_orch(&["init"]).assert_exit_code(0);
        let policy = orch::internals::Policy::load(&orch::internals::DirectoryFiles(
            &env.resolve_path("repo"),
        ))
        .unwrap();
        let checks: Vec<_> = policy.config.checks.iter().map(|check| check.run.as_str()).collect();
        let setup = policy.config.workspace.setup.as_ref().map(|setup| setup.as_str());
        let manifest = env.read_file(".claude/settings.agents.json");
        let (allow, _) = manifest.split_once("\"deny\"").unwrap();
        let programs = "cargo npm pnpm yarn uv pytest go make"
            .split(' ')
            .filter(|program| allow.contains(&format!("Bash({program} *)")));
        format!("{checks:?} after {setup:?}, allowing {}", programs.collect::<Vec<_>>().join(" "))
    });
    insta::assert_snapshot!(detected_configs.join("\n"), @r#"
    ["cargo test"] after None, allowing cargo
    ["cargo test --workspace", "npm test"] after Some("npm ci"), allowing cargo npm
    ["npm test"] after Some("npm install --no-package-lock"), allowing npm
    ["pnpm test"] after Some("pnpm install --frozen-lockfile"), allowing pnpm
    ["yarn test"] after Some("yarn install --frozen-lockfile"), allowing yarn
    [] after Some("npm install --no-package-lock"), allowing npm
    ["uv run --locked pytest"] after Some("uv sync --locked --group tests"), allowing uv pytest
    [".venv/bin/python -m pytest"] after Some("python3 -m venv .venv && .venv/bin/pip install -q -e '.[test]' -r requirements.txt pytest"), allowing pytest
    [".venv/bin/python -m pytest"] after Some("python3 -m venv .venv && .venv/bin/pip install -q -e . -r requirements/tests.txt pytest"), allowing pytest
    [".venv/bin/python -m pytest"] after Some("python3 -m venv .venv && .venv/bin/pip install -q -e '.[testing]' pytest"), allowing pytest
    [".venv/bin/python -m pytest"] after Some("python3 -m venv .venv && .venv/bin/pip install -q -e '.[dev]' pytest"), allowing pytest
    [".venv/bin/python -m pytest"] after Some("python3 -m venv .venv && .venv/bin/pip install -q mock pytest"), allowing pytest
    ["go test ./..."] after None, allowing go make
    ["make test"] after None, allowing make
    [] after None, allowing make
    "#);
}

#[test]
fn init_preserves_files_and_prints_working_next_steps() {
    let env = TestEnv::new();
    env.write_file("Cargo.toml", "");
    env.write_file(".gitignore", ".claude/\n");
    env.write_file("sub/file", "");
    env.commit_all();
    env.add_remote();
    let stdout = env
        .run_orch(&["-C", "sub", "init"])
        .assert_exit_code(0)
        .assert_stdout_contains("orch doctor")
        .stdout;
    env.run_shell(stdout.lines().find(|line| line.contains("git add")).unwrap());
    assert!(env.read_trunk_file(".claude/settings.agents.json").is_some());
    assert!(env.read_trunk_file(".orch/config.toml").unwrap().lines().count() < 30);

    env.write_file(".orch/config.toml", "# mine\n");
    env.run_orch(&["init"])
        .assert_exit_code(0)
        .assert_stdout_contains("kept your .orch/config.toml");
    assert_eq!(env.read_file(".orch/config.toml"), "# mine\n");
}

#[test]
fn init_without_agents_disables_judge_and_lands_commands() {
    let env = TestEnv::new();
    env.run_orch(&["init", "--no-agents"])
        .assert_exit_code(0)
        .assert_stdout_contains("found no test command");
    assert!(!env.resolve_path("repo/.claude").exists());
    env.run_shell(r#"printf '[[check]]\nname = "t"\nrun = "true"\n' >>.orch/config.toml"#);
    env.write_file(".orch/topics/t.md", "---\ntodos: [{id: a, run: touch a}]\n---\n");
    env.commit_all();
    env.run_orch(&["doctor"]).assert_exit_code(0).assert_stdout_contains("agent: not tested");
    env.run_orch(&["watch", "--once"]).assert_exit_code(0);
}

#[test]
fn new_writes_topic_and_rejects_duplicate_name() {
    let repo = TestRepo::new();
    let output = repo
        .run_orch(&["new", "Add a --json flag, déjà!", "-m", "Like `status`."])
        .assert_exit_code(0);
    assert_eq!(output.stdout, ".orch/topics/add-a-json-flag-déjà.md\n");
    assert_eq!(
        repo.read_file(output.stdout.trim()),
        "# Add a --json flag, déjà!\n\nLike `status`.\n"
    );
    repo.run_orch(&["new", "add a JSON flag déjà"])
        .assert_exit_code(2)
        .assert_stderr_contains("already exists");
    repo.run_orch(&["new", "?!"])
        .assert_exit_code(2)
        .assert_stderr_contains("must contain a letter");
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn doctor_passes_valid_setup_and_suggests_fixes() {
    let repo = TestRepo::new();
    repo.set_role_script(
        "todo",
        r#"gate Write '{"file_path":".orch/doctor-probe.txt","content":"probe"}'"#,
    );
    let report = repo
        .run_orch(&["doctor"])
        .assert_exit_code(0)
        .assert_stdout_contains("the gate denied its test edit")
        .stdout;
    assert_eq!(
        report.lines().map(|line| line.split(':').next().unwrap()).collect::<Vec<_>>(),
        ["✓ git", "✓ remote", "✓ policy", "✓ check test", "✓ agent"]
    );

    repo.set_role_script("todo", "true");
    repo.run_orch(&["doctor"])
        .assert_exit_code(0)
        .assert_stdout_contains("the agent replied without calling the gate");

    repo.write_config("[agent]\ncommand = ['no-such-agent']\n[[check]]\nname = 'lint'\nrun = 'echo two warnings; false'");
    let report = repo
        .run_orch(&["doctor"])
        .assert_exit_code(1)
        .assert_stdout_contains("origin/main does not have your checkout's policy")
        .stdout;
    assert_contains(&report, "exited with code 1 (two warnings)\n  fix: ");
    assert_contains(
        &report,
        "cannot run `no-such-agent`: No such file or directory (os error 2)\n  fix: install it",
    );

    repo.write_config(
        "[[check]]\nname = 't'\nrun = 'seq 30; echo no module x; echo 1 error; false'",
    );
    let failure_report = repo
        .run_orch(&["doctor"])
        .assert_exit_code(1)
        .assert_stderr_contains("running `seq 30;")
        .stdout;
    assert_contains(&failure_report, "(1 error)\n  | 13\n");
    assert_contains(&failure_report, "  | no module x\n  | 1 error\n  fix: ");

    repo.write_file(".orch/config.toml", "[wach]");
    repo.run_orch(&["doctor"])
        .assert_exit_code(1)
        .assert_stdout_contains(".orch/config.toml:1: unknown key `wach`");
    repo.run_git(&["remote", "set-url", "origin", "../gone.git"]);
    assert_eq!(
        repo.run_orch(&["doctor", "--json"]).assert_exit_code(1).parse_json()["findings"][1]["health"],
        "broken"
    );
}

#[test]
fn demo_completes_without_api_key_or_git_identity() {
    let env = TestEnv::new();
    std::fs::remove_file(env.resolve_path("home/.gitconfig")).unwrap();
    let stdout = env.run_orch(&["-C", "..", "demo", "here"]).assert_exit_code(0).stdout;
    let expected_sequence = [
        "is a script, not a model",
        "Networking blocks",
        "conflict 1 is settled by agreement",
        "planned 2 milestones",
        "added todo generate-units",
        "denied Write sim/generated/units.sh",
        "landed",
        "denied Write sim/duel.sh",
        "check duels failed",
        "todo repair done",
        "the topic is done",
        "Orch-Milestone: 2",
    ];
    expected_sequence.iter().fold(&*stdout, |rest, expected| {
        rest.split_once(expected)
            .unwrap_or_else(|| {
                panic!("expected `{expected}` at this position in the demo output:\n{stdout}")
            })
            .1
    });
    assert_contains(
        env.run_shell("cd ../here/skirmish; sh tools/test.sh"),
        "ok   peasant v archer",
    );
    env.run_orch(&["demo", "../here"]).assert_exit_code(2).assert_stderr_contains("is not empty");
}
