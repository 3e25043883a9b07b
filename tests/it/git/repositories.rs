//! Tests for repository variants: object and ref formats, partial clones, signing, submodules and
//! LFS.

use std::fs;
use std::process::Command;

use crate::support::{CommandOutput, DaemonProcess, TestEnv, TestRepo, assert_contains};

/// Pushes the topic `t`, runs it with an agent that uses git, and asserts that it lands.
#[track_caller]
fn assert_topic_lands(repo: &TestRepo) {
    repo.push_topic("t");
    repo.set_role_script(
        "todo",
        "set -e; git log >/dev/null; echo done >t.txt; git status --short | grep t.txt",
    );
    repo.run_watch_once().assert_exit_code(0);
    repo.assert_state("t", "done", "");
    assert_eq!(repo.count_runs("todo"), 1);
    pull_landed_commits(repo);
    assert_eq!(repo.read_file("t.txt"), "done\n");
    repo.run_orch(&["why", "HEAD"]).assert_exit_code(0).assert_stdout_contains("The t topic");
}

/// Fast-forwards the checkout to the landed commits.
#[track_caller]
fn pull_landed_commits(repo: &TestRepo) {
    if repo.resolve_path("origin.git").exists() {
        repo.run_shell("git pull -q --ff-only")
    } else {
        repo.run_shell("git merge -q --ff-only orch/$(git branch --show-current)")
    };
}

/// Creates two repositories with the `git init` `options`: one without a remote and one with a
/// remote.
fn create_local_and_remote_repos(options: &[&str]) -> [TestRepo; 2] {
    let repos = [(); 2].map(|()| TestRepo::from_env(TestEnv::with_init_options(options)));
    repos[1].add_remote();
    repos
}

/// Replaces the checkout with a clone created with the `git clone` `options`.
fn reclone_checkout(repo: &TestRepo, options: &str) {
    repo.run_remote_git(&["config", "uploadpack.allowFilter", "true"]);
    repo.run_shell(&format!(
        "cd ..; rm -rf repo; git clone -q {options} file://$PWD/origin.git repo"
    ));
}

fn install_tool(repo: &TestRepo, tool: &str) {
    let tool_path =
        which::which(tool).unwrap_or_else(|_| panic!("this test requires `{tool}` on PATH"));
    std::os::unix::fs::symlink(tool_path, repo.resolve_path("bin").join(tool)).unwrap();
}

#[test]
fn lands_topic_in_sha256_repository() {
    for repo in create_local_and_remote_repos(&["--object-format=sha256"]) {
        assert_topic_lands(&repo);
        assert_eq!(repo.run_git(&["rev-parse", "HEAD"]).len(), 64);
    }
}

#[test]
fn lands_topic_in_reftable_repository() {
    for repo in create_local_and_remote_repos(&["--ref-format=reftable"]) {
        repo.run_git(&["config", "--global", "init.defaultRefFormat", "reftable"]);
        if repo.resolve_path("origin.git").exists() {
            repo.run_remote_git(&["refs", "migrate", "--ref-format=reftable"]);
        }
        assert_topic_lands(&repo);
        assert_eq!(repo.run_clone_git(&["rev-parse", "--show-ref-format"]), "files");
    }
}

#[test]
fn supports_any_trunk_branch_name() {
    for repo in create_local_and_remote_repos(&["--initial-branch=release/next"]) {
        assert_topic_lands(&repo);
        assert!(!repo.run_git(&["branch", "--all"]).contains("main"));
    }
}

#[test]
fn lands_topic_from_linked_worktree() {
    for repo in create_local_and_remote_repos(&[]) {
        repo.run_shell("git switch -q --detach; cd ..; mv repo first; git -C first worktree add -q ../repo main");
        assert_topic_lands(&repo);
    }
}

#[test]
fn checks_and_preserves_files_outside_sparse_checkout() {
    for options in ["--filter=blob:none --sparse", "--filter=tree:0 --sparse", "--sparse"] {
        let repo = TestRepo::new();
        repo.write_file("far/away.txt", "far\n");
        repo.write_file("tests/far.sh", "grep -q far far/away.txt\n");
        repo.commit_and_push();
        reclone_checkout(&repo, options);
        repo.run_git(&["sparse-checkout", "set", "--sparse-index", ".orch"]);
        assert_topic_lands(&repo);
        assert_eq!(repo.read_trunk_file("far/away.txt").unwrap(), "far\n");
        assert!(!repo.resolve_path("repo/far").exists());
        repo.run_clone_git(&["fsck", "--connectivity-only"]);
    }
}

#[test]
fn lands_topic_from_shallow_clone() {
    for post_clone_script in [
        "",
        "git remote remove origin; rm -rf ../origin.git",
        "rm -rf ../origin.git; git clone -q --bare . ../origin.git",
    ] {
        let repo = TestRepo::new();
        repo.commit_and_push();
        reclone_checkout(&repo, "--depth=1");
        repo.run_shell(post_clone_script);
        assert_topic_lands(&repo);
        assert_eq!(repo.run_git(&["rev-parse", "--is-shallow-repository"]), "true");
    }
}

#[test]
fn reports_missing_merge_base_as_error() {
    let repo = TestRepo::new();
    repo.run_shell("git switch -qc orch/main; touch ours; git add .; git commit -qm Ours; git push -q origin HEAD; git switch -q main");
    repo.push_topic("t");
    reclone_checkout(&repo, "--depth=1 --no-single-branch");
    repo.run_shell("git branch -q orch/main origin/orch/main; git remote remove origin");
    repo.run_orch(&["check", "main..orch/main"])
        .assert_exit_code(2)
        .assert_stderr_contains("git fetch --unshallow");
    repo.run_watch_once().assert_exit_code(2).assert_stderr_contains("git fetch --unshallow");
    assert!(repo.list_runs().is_empty());
}

#[test]
fn reuses_checkout_objects_for_initial_fetch() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    let marker_command = format!("touch {}; exec", repo.resolve_note_path("downloaded").display());
    repo.run_git(&[
        "config",
        "--global",
        "uploadpack.packObjectsHook",
        &format!("case $PWD in *origin.git) {marker_command} \"$@\";; esac; exec"),
    ]);
    repo.run_watch_once().assert_exit_code(0);
    assert!(!repo.resolve_note_path("downloaded").exists());

    // The checkout is now behind trunk, so the missing objects must be fetched from the remote.
    fs::remove_dir_all(repo.find_state_dir()).unwrap();
    repo.run_watch_once().assert_exit_code(0);
    assert!(repo.resolve_note_path("downloaded").exists());
    assert_eq!(repo.list_landed_milestones(), ["t 1"]);
}

#[test]
fn lands_nothing_when_signing_fails() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    repo.run_shell("git config commit.gpgSign true; git config gpg.program false");
    repo.assert_nothing_lands("blocked", "cannot sign the commit");
    repo.run_git(&["config", "commit.gpgSign", "false"]);
    repo.run_watch_once().assert_exit_code(0);
    assert_eq!(repo.count_runs("todo"), 1);
}

#[test]
#[ignore = "needs ssh-keygen"]
fn signs_commits_with_user_key() {
    for repo in create_local_and_remote_repos(&[]) {
        install_tool(&repo, "ssh-keygen");
        repo.run_shell(
            r#"mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key
            echo "tester@example.com $(cat ~/.ssh/key.pub)" >~/signers
            git config gpg.format ssh; git config gpg.ssh.allowedSignersFile ~/signers
            git config user.signingKey ~/.ssh/key; git config commit.gpgSign true"#,
        );
        assert_topic_lands(&repo);
        assert_eq!(repo.run_git(&["log", "-1", "--format=%G? %s"]), "G Do it");
    }
}

/// Adds the submodule `lib` and its nested submodule `inner`, both with relative URLs.
fn add_submodules(repo: &TestRepo) {
    repo.run_shell(
        r#"git config --global protocol.file.allow always
        for name in inner lib; do (
            git init -q ../$name; cd ../$name; echo $name 1 >file; echo built >.gitignore
            [ $name = inner ] || git submodule -q add ../inner
            git add .; git commit -qm Start
        ) done
        git submodule -q add ../lib"#,
    );
    repo.write_file("tests/lib.sh", "grep -q lib lib/file && grep -q inner lib/inner/file\n");
    repo.commit_and_push();
}

#[test]
fn updates_nested_submodules_for_agents_and_checks() {
    for repo in create_local_and_remote_repos(&[]) {
        add_submodules(&repo);
        // The submodules need not be initialized or configured in the checkout.
        repo.run_shell("git submodule -q deinit -f lib; rm -rf .git/modules");
        assert_topic_lands(&repo);

        repo.run_shell("cd ../lib; echo lib 2 >file; git commit -qam Next");
        repo.run_shell("git submodule -q update --init --remote; rm -rf ../lib");
        repo.push_topic("u");
        repo.set_role_script(
            "todo",
            "cat lib/file lib/inner/file >u.txt; touch lib/built; git -C lib log >/dev/null",
        );
        repo.run_watch_once().assert_exit_code(0);
        pull_landed_commits(&repo);
        assert_eq!(repo.read_file("u.txt"), "lib 2\ninner 1\n");

        repo.run_shell("git rm -qf lib tests/lib.sh; mkdir lib; touch lib/plain");
        repo.push_topic("v");
        repo.set_role_script("todo", r#"ls -A lib >"$NOTES/lib"; touch v.txt"#);
        repo.run_watch_once().assert_exit_code(0);
        assert_eq!(repo.read_note("lib"), "plain\n");
    }
}

#[test]
fn blocks_on_unfetchable_submodule_and_reports_name() {
    let repo = TestRepo::new();
    add_submodules(&repo);
    repo.push_topic("t");
    repo.run_shell("git submodule -q deinit -f lib; rm -rf .git/modules; mv ../lib ../moved");
    repo.assert_nothing_lands("blocked", "of the submodule lib");
    repo.run_git(&["config", "submodule.lib.url", "../moved"]);
    repo.run_watch_once().assert_exit_code(0);
}

#[test]
fn never_fetches_submodule_url_written_by_agent() {
    let repo = TestRepo::new();
    add_submodules(&repo);
    let ssh = format!("touch {}; false", repo.resolve_note_path("contacted").display());
    repo.run_git(&["config", "core.sshCommand", &ssh]);
    repo.run_git(&["config", "--remove-section", "submodule.lib"]);
    repo.push_topic_with_front_matter(
        "t",
        "may_change: [.gitmodules]\ntodos: [{id: a, task: x}, {id: b, task: y}]",
    );
    // The tree of the second todo contains the URL written by the first, and orch's clone no longer
    // has the submodule commit.
    repo.set_role_script("todo", r#"[ $ORCH_TODO = b ] || { git config -f .gitmodules submodule.lib.url nowhere.invalid:lib; signal written; await forgotten; }
        cp lib/file $ORCH_TODO.txt"#);
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("written");
    repo.run_shell("rm -rf .git/modules ~/.local/state/orch/*/clone.git/refs/orch/submodules");
    repo.send_signal("forgotten");
    repo.wait_for_state("t", "done");
    assert_eq!(repo.read_trunk_file("b.txt").unwrap(), "lib 1\n");
    assert!(!repo.resolve_note_path("contacted").exists());
}

#[test]
fn saves_submodule_changes_without_landing_gitlink() {
    let cases = [
        ("echo precious >lib/file", "cat lib/file"),
        ("echo precious >lib/inner/new", "cat lib/inner/new"),
        (
            "cd lib; echo precious >file; git commit -qam Mine; cd ..; git add lib",
            "git -C lib show HEAD:file",
        ),
        ("cd lib; echo precious >file; git stash -q", "git -C lib show stash:file"),
    ];
    for (change_script, read_script) in cases {
        let repo = TestRepo::new();
        add_submodules(&repo);
        repo.push_topic("t");
        repo.set_role_script(
            "todo",
            &format!("cp lib/file t.txt; [ $TRY = 2 ] || {{ {change_script}; }}"),
        );
        repo.run_watch_once().assert_exit_code(0);
        assert_contains(repo.read_prompt("synthesizer"), "changed the submodule lib/");
        assert_eq!(
            repo.run_remote_git(&["rev-parse", "HEAD:lib"]),
            repo.run_git(&["rev-parse", "HEAD:lib"])
        );
        assert_eq!(repo.read_trunk_file("t.txt").unwrap(), "lib 1\n");
        assert_eq!(
            repo.run_shell(&format!("cd ~/.local/state/orch/*/rescued/*/*; {read_script}")),
            "precious\n"
        );
    }
}

#[test]
fn preserves_submodule_commit_after_kill() {
    let repo = TestRepo::new();
    add_submodules(&repo);
    repo.push_topic("t");
    repo.set_role_script("todo", "touch t.txt; [ $TRY = 2 ] || { git -C lib commit -q --allow-empty -m Precious; signal committed; sleep 600; }");
    let daemon = DaemonProcess::start(&repo);
    repo.wait_for_signal("committed");
    daemon.kill();
    repo.run_watch_once().assert_exit_code(0).assert_stderr_contains("rescued");
    assert_eq!(
        repo.run_shell("git -C ~/.local/state/orch/*/rescued/*/*/lib log -1 --format=%s"),
        "Precious\n"
    );
}

#[test]
fn blocks_on_lfs_files_without_git_lfs() {
    let repo = TestRepo::new();
    repo.write_file("art/.gitattributes", "*.bin filter=lfs\n");
    repo.write_file(
        "art/a.bin",
        format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 1\n",
            "0".repeat(64)
        ),
    );
    repo.push_topic("t");
    repo.assert_nothing_lands("blocked", "install git-lfs");
}

fn add_lfs_file(repo: &TestRepo) {
    install_tool(repo, "git-lfs");
    if repo.resolve_path("origin.git").exists() {
        repo.run_shell("git remote set-url origin file://$(dirname $PWD)/origin.git");
    }
    repo.run_shell("git lfs install; git lfs track '*.bin'; echo large >old.bin");
    repo.write_file("tests/large.sh", "grep -q large old.bin && grep -q larger new.bin\n");
    repo.push_topic("t");
    repo.set_role_script("todo", "sed s/large/larger/ old.bin >new.bin");
}

#[test]
#[ignore = "needs git-lfs"]
fn downloads_and_uploads_lfs_files() {
    for repo in create_local_and_remote_repos(&[]) {
        add_lfs_file(&repo);
        if repo.resolve_path("origin.git").exists() {
            repo.run_shell("rm -r .git/lfs/objects");
        }
        repo.run_watch_once().assert_exit_code(0);
        fs::remove_dir_all(repo.find_state_dir()).unwrap();
        pull_landed_commits(&repo);
        assert_eq!(repo.read_file("new.bin"), "larger\n");
        assert_contains(repo.run_git(&["show", "HEAD:new.bin"]), "oid sha256:");
    }
}

#[test]
#[ignore = "needs git-lfs"]
fn does_not_update_trunk_until_lfs_upload_succeeds() {
    let repo = TestRepo::new();
    add_lfs_file(&repo);
    repo.run_shell("mv ../origin.git/lfs ../lfs; touch ../origin.git/lfs");
    repo.assert_nothing_lands("blocked", "cannot upload LFS files");
    repo.run_shell("rm ../origin.git/lfs; mv ../lfs ../origin.git/lfs");
    repo.run_watch_once().assert_exit_code(0);
    pull_landed_commits(&repo);
    assert_eq!(repo.read_file("new.bin"), "larger\n");
}

#[test]
#[ignore = "needs git-lfs"]
fn ignores_lfs_url_written_by_agent() {
    let repo = TestRepo::new();
    add_lfs_file(&repo);
    repo.push_topic_with_front_matter("t", "may_change: [.lfsconfig]");
    repo.run_git(&["init", "--quiet", "--bare", "../other.git"]);
    let other_remote_path = repo.resolve_path("other.git");
    repo.set_role_script(
        "todo",
        &format!(
            "echo larger >new.bin; git config -f .lfsconfig lfs.url file://{}",
            other_remote_path.display()
        ),
    );
    repo.run_watch_once().assert_exit_code(0);
    assert!(!other_remote_path.join("lfs").exists());
    assert_eq!(repo.run_shell("cat ../origin.git/lfs/objects/*/*/* | sort"), "large\nlarger\n");
}

#[test]
#[ignore = "needs git-lfs"]
fn downloads_lfs_pointer_after_attributes_change() {
    let repo = TestRepo::new();
    add_lfs_file(&repo);
    repo.run_shell("git rm -q .gitattributes .orch/topics/t.md tests/large.sh; git update-index --assume-unchanged old.bin");
    repo.push_topic("plain");
    repo.set_role_script("todo", "cp old.bin $ORCH_TOPIC.txt");
    let _daemon = DaemonProcess::start(&repo);
    repo.wait_for_state("plain", "done");
    repo.run_shell("git pull -q; git lfs track '*.bin'");
    repo.push_topic("covered");
    repo.wait_for_state("covered", "done");
    assert_eq!(repo.read_trunk_file("covered.txt").unwrap(), "large\n");
}

#[test]
#[ignore = "needs root"]
fn checks_large_file_in_checkout_of_another_user() {
    let repo = TestRepo::new();
    repo.push_rules(
        "[[forbid]]\nid = 'calm'\npaths = ['*.txt']\npattern = '!'\nmessage = 'Stay calm.'",
    );
    repo.write_file("large.txt", [&b"Hello!\n"[..], &vec![b' '; 65 << 20]].concat());
    repo.run_shell("git config --global safe.directory '*'; git add large.txt");
    CommandOutput::from_command(
        Command::new("chown").args(["-R", "65534"]).arg(repo.resolve_path("repo")),
    )
    .assert_exit_code(0);
    repo.run_orch(&["check", "--staged"]).assert_exit_code(1).assert_stdout_contains("Stay calm.");
}
