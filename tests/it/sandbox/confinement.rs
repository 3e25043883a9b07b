//! Tests for the files and environment variables that agents, commands and checks can access.

use std::fs;

use crate::support::{CommandOutput, TestRepo};

#[test]
fn passes_only_declared_variables_and_logs_names() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/env.sh",
        format!("env >{}\n", repo.resolve_note_path("check-env").display()),
    );
    repo.push_config("[agent]\nenv = ['FOR_AGENTS']\n[workspace]\nenv = ['FOR_ALL']");
    repo.push_topic("t");
    repo.set_role_script("todo", r#"env >"$NOTES/agent-env"; cat /proc/$PPID/environ /proc/*/environ >>"$NOTES/agent-env"; touch t.txt"#);
    let secrets = [
        "GITHUB_TOKEN",
        "ANTHROPIC_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "SSH_AUTH_SOCK",
        "CARGO_TARGET_DIR",
    ];
    let mut orch = repo.build_orch_command(&["watch", "--once"]);
    orch.envs(secrets.map(|name| (name, "hush")))
        .envs([("FOR_AGENTS", "value-1"), ("FOR_ALL", "value-2")]);
    let output = CommandOutput::from_command(&mut orch)
        .assert_exit_code(0)
        .assert_stderr_contains("passing FOR_AGENTS");

    assert!(!output.to_combined_text().contains("value-1"));
    let agent_environment = repo.read_note("agent-env");
    let check_environment = repo.read_note("check-env");
    assert!(!agent_environment.contains("hush") && !check_environment.contains("hush"));
    assert!(
        agent_environment.contains("FOR_AGENTS=value-1")
            && agent_environment.contains("FOR_ALL=value-2")
    );
    assert!(
        !check_environment.contains("FOR_AGENTS") && check_environment.contains("FOR_ALL=value-2")
    );
}

#[test]
fn denies_credential_reads_and_writes_outside_workspace() {
    let repo = TestRepo::new();
    let secrets = "home/.ssh/id_ed25519 home/.git-credentials home/.config/gh/hosts.yml home/.aws/credentials home/.cargo/credentials.toml repo/.env repo/app/.env.local";
    repo.write_file(".gitignore", ".env*\n");
    for path in secrets.split(' ').chain(["home/.npmrc"]).map(|path| repo.resolve_path(path)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, if path.ends_with(".npmrc") { "registry\n" } else { "hush\n" }).unwrap();
    }
    std::os::unix::fs::symlink(".ssh", repo.resolve_path("home/keys")).unwrap();
    repo.run_git(&["config", "http.extraHeader", "hush"]);
    repo.run_shell(
        "cd; mkdir dotfiles; echo hush >dotfiles/key; ln -s ../dotfiles/key .ssh/linked",
    );
    repo.run_shell("git config -f ~/dotfiles/work http.extraHeader hush; git config --global include.path dotfiles/work");
    repo.run_git(&["config", "--global", "url.https://hush@example.com/.insteadOf", "example:"]);
    let probe = format!(
        r#"cd {root}; cat {secrets} home/keys/* home/dotfiles/* home/.npmrc home/.gitconfig repo/.git/config >>notes/read 2>/dev/null
        for path in home/x tmp/x origin.git/x home/.local/state/orch/*/clone.git/config "$TMPDIR/x" "$CARGO_HOME/x" "$OLDPWD/.git/x"; do
            (: >>"$path") 2>/dev/null && printf y || printf n
        done >>notes/wrote; echo >>notes/wrote"#,
        root = repo.resolve_path("").display()
    );
    repo.write_file("probe.sh", &probe);
    repo.write_file("tests/probe.sh", &probe);
    repo.push_rules(
        "[[codegen]]\nid = 'g'\nsources = ['none']\noutputs = ['nothing']\nrun = 'sh probe.sh'",
    );
    repo.push_topic_with_front_matter(
        "t",
        "todos: [{id: agent, task: x}, {id: command, run: sh probe.sh}]",
    );
    repo.set_role_script("todo", "sh probe.sh; git status && touch t.txt");
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("read"), "registry\n".repeat(4));
    assert_eq!(repo.read_note("wrote"), "nnnnyyy\n".repeat(4));
}

#[test]
fn denies_agent_access_to_verification_worktrees_and_caches() {
    let repo = TestRepo::new();
    repo.push_topic("first");
    repo.run_watch_once().assert_exit_code(0);
    repo.push_topic("t");
    repo.set_role_script("todo", r#"for file in ../../../verify/0/tree/x ../../../verify/caches/x ../index; do cp check.sh $file; done 2>"$NOTES/refused"; touch t.txt"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("refused").matches("Permission denied").count(), 3);
}

#[test]
fn suggests_writable_setting_after_sandbox_denial() {
    let repo = TestRepo::new();
    repo.write_file(
        "tests/cache.sh",
        "[ ! -e t.txt ] || { mkdir -p ~/.tool && touch ~/.tool/cache; }\n",
    );
    repo.push_config("[verify]\nrounds = 1");
    repo.run_shell("mkdir ~/.tool");
    repo.push_topic("t");
    repo.assert_nothing_lands(
        "failed",
        "by the sandbox (workspace.writable allows writes to a directory)",
    );

    repo.push_config(&format!(
        "[workspace]\nwritable = ['~/.tool', {:?}]",
        repo.resolve_path("notes")
    ));
    repo.run_orch(&["retry", "t"]).assert_exit_code(0);
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn isolates_new_home_files_and_protects_existing_ones() {
    let repo = TestRepo::new();
    repo.run_shell("cd; mkdir .ssh; echo hush >.ssh/id; echo mine >.toolrc; touch .gone");
    let probe = format!(
        "mkdir -p ~/.tool && echo x >>~/.tool/runs; ! echo theirs >>~/.toolrc\n\
         {{ cat ~/.toolrc ~/.ssh/id; wc -l <~/.tool/runs; }} >>{}; true",
        repo.resolve_note_path("seen").display()
    );
    repo.write_file("tests/home.sh", &probe);
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "sh tests/home.sh; rm ~/.toolrc; echo planted >~/.toolrc; touch t.txt",
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(
        repo.read_note("seen"),
        "mine\n1\n".repeat(2),
        "agents and checks must not share new files in the home directory"
    );
    assert!(!repo.resolve_path("home/.tool").exists());

    repo.run_shell("rm ~/.gone");
    repo.push_topic("u");
    repo.set_role_script("todo", r#"mkdir ~/.gone && cat ~/.toolrc >"$NOTES/again"; touch u.txt"#);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("again"), "mine\n");
}

#[test]
fn provides_setup_output_to_checks_of_every_topic() {
    // Each case: a setup command, a check that depends on it, and whether its output persists until
    // the next topic.
    for (setup, check, is_persistent) in [
        ("mkdir -p .venv; ln -sf $HOME/.tool .venv/tool", "test -e .venv/tool", true),
        ("echo [net] >$CARGO_HOME/config.toml", "test -f $CARGO_HOME/config.toml", false),
        ("ln -sfn .tool $HOME/.alias", "test -e $HOME/.alias", false),
    ] {
        let repo = TestRepo::new();
        repo.run_shell("touch ~/.tool");
        let record_command = format!("echo $PWD >>{}", repo.resolve_note_path("setups").display());
        repo.write_file("tests/needs.sh", check);
        repo.push_config(&format!("[workspace]\nsetup = '{setup}; {record_command}'"));
        for topic in ["first", "second"] {
            repo.push_topic(topic);
            repo.set_role_script("todo", &format!("({check}) && touch {topic}.txt"));
            repo.run_watch_once().assert_exit_code(0);
        }
        let setup_count = repo.read_note("setups").matches("/verify/").count();
        assert_eq!(setup_count, if is_persistent { 1 } else { 2 }, "{setup}");
    }
}

#[test]
fn isolates_config_files_between_check_runs() {
    let repo = TestRepo::new();
    repo.push_config("[workspace]\nsetup = 'touch ~/.installed'\n[verify]\nrounds = 1");
    let skip_condition =
        "[ -e ~/.installed ] || exit 3; [ -e ~/.skip -o -e $CARGO_HOME/config.toml ]";
    repo.write_file("tests/code.sh", format!("{skip_condition} || sh code.sh"));
    repo.write_file("code.sh", "");
    for (topic, code, reason) in [
        ("plants", "touch ~/.skip $CARGO_HOME/config.toml; false", "exited with code 1"),
        ("breaks", "exit 2", "exited with code 2"),
    ] {
        repo.push_topic(topic);
        repo.set_role_script("todo", &format!("echo '{code}' >code.sh"));
        repo.run_watch_once().assert_exit_code(1);
        repo.assert_state(topic, "failed", reason);
    }
}

#[test]
fn prevents_replacing_cache_directory_with_symlink() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        r#"for cache in "$HOME" "$CARGO_HOME"; do mv "$cache" "$cache.old"; done 2>"$NOTES/refused"; touch t.txt"#,
    );
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.read_note("refused").matches("Permission denied").count(), 2);
}

#[test]
fn doctor_quotes_permission_denied_line() {
    let repo = TestRepo::new();
    repo.write_config(
        "[verify]\njudge = false\n[[check]]\nname = 't'\nrun = 'touch ../x; echo bye; false'",
    );
    repo.run_orch(&["doctor"])
        .assert_exit_code(1)
        .assert_stdout_contains("'../x': Permission denied)");
}
