//! Runs real toolchains inside the sandbox, using only the configuration that `orch init` detects.
//! The tests download from package registries. When run as root, each test is repeated as an
//! unprivileged user.

use std::fs;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{CommandOutput, TestEnv, assert_contains};

const NOBODY_UID: u32 = 65534;

/// Environment variables that the host may require to reach its package registries.
const NETWORK_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "PIP_INDEX_URL",
    "npm_config_registry",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// Creates a project from `files` and `prepare_script`, and asserts that a topic lands whose todo
/// and check both run `test_command`.
fn assert_project_lands(
    files: &[(&str, &str)],
    prepare_script: &str,
    test_command: &str,
    expected_output: &str,
    install_toolchain: impl Fn(&TestEnv),
) {
    let is_root = rustix::process::getuid().is_root();
    for user in [None, Some(NOBODY_UID)].into_iter().take(1 + usize::from(is_root)) {
        let env = TestEnv::new();
        install_toolchain(&env);
        fs::copy(env!("CARGO_BIN_EXE_orch"), env.resolve_path("bin/orch")).unwrap();
        files.iter().for_each(|(path, text)| env.write_file(path, text));
        env.write_file(
            ".orch/topics/t.md",
            format!("---\ntodos: [{{id: a, run: '{test_command} && touch NOTES'}}]\n---\n"),
        );
        let run_script = |script: &str| {
            let mut shell = env.build_command("sh");
            shell
                .args(["-ec", script])
                .envs(std::env::vars().filter(|(name, _)| NETWORK_VARIABLES.contains(&&**name)));
            if let Some(user) = user {
                shell.uid(user).gid(user);
            }
            CommandOutput::from_command(&mut shell).assert_exit_code(0).stdout
        };
        if let Some(user) = user {
            // Skip `bin` and `rust`, which link to files of the host.
            let owned_paths = ["home", "repo", "tmp"].map(|name| env.resolve_path(name));
            CommandOutput::from_command(
                Command::new("chown").args(["-R", &format!("{user}:{user}")]).args(owned_paths),
            )
            .assert_exit_code(0);
            std::os::unix::fs::chown(env.resolve_path(""), Some(user), Some(user)).unwrap();
        }
        // Remove the user's caches afterwards, so that the test cannot pass by writing to them.
        run_script(&format!(
            "{prepare_script}; rm -rf ~/.cargo ~/.npm; orch init --no-agents; git add -A; git commit -qm x"
        ));
        assert_contains(run_script("orch watch --once"), "check test passed");
        assert_contains(
            run_script("cat ~/.local/state/orch/*/logs/*/*check-test.log"),
            expected_output,
        );
        assert_eq!(run_script("git diff --name-only main orch/main -- . ':!.orch'"), "NOTES\n");
        assert_eq!(run_script("ls -A ~"), ".gitconfig\n.local\n");
    }
}

fn link_tools(env: &TestEnv, tools: &str) {
    for tool in tools.split(' ') {
        let system_tool_path = which::which_in(tool, Some("/usr/local/bin:/usr/bin:/bin"), "/");
        std::os::unix::fs::symlink(
            system_tool_path.or_else(|_| which::which(tool)).unwrap(),
            env.resolve_path("bin").join(tool),
        )
        .unwrap();
    }
}

#[test]
#[ignore = "downloads from crates.io"]
fn runs_cargo_test_in_sandbox() {
    let files = [
        (
            "Cargo.toml",
            "[package]\nname = 'sample'\nedition = '2021'\n[dependencies]\nitoa = '1'\n",
        ),
        (
            "src/lib.rs",
            "/// ```\n/// assert_eq!(sample::one(), \"1\");\n/// ```\npub fn one() -> String { itoa::Buffer::new().format(1).into() }\n",
        ),
    ];
    assert_project_lands(&files, "cargo generate-lockfile", "cargo test", "1 passed", |env| {
        link_tools(env, "cc as ld");
        // Copy the toolchain, because it may be in a home directory that other users cannot access.
        let sysroot =
            CommandOutput::from_command(Command::new("rustc").args(["--print", "sysroot"]))
                .assert_exit_code(0)
                .stdout;
        let (sysroot, toolchain_copy): (&Path, PathBuf) =
            (sysroot.trim().as_ref(), env.resolve_path("rust"));
        fs::create_dir(&toolchain_copy).unwrap();
        CommandOutput::from_command(Command::new("cp").arg("-r").args([
            sysroot.join("bin"),
            sysroot.join("lib"),
            toolchain_copy.clone(),
        ]))
        .assert_exit_code(0);
        for tool in ["cargo", "rustc", "rustdoc"] {
            std::os::unix::fs::symlink(
                toolchain_copy.join("bin").join(tool),
                env.resolve_path("bin").join(tool),
            )
            .unwrap();
        }
    });
}

#[test]
#[ignore = "downloads from npm"]
fn runs_npm_ci_and_test_in_sandbox() {
    let files = [
        (
            "package.json",
            r#"{"name": "sample", "scripts": {"test": "node --test"}, "dependencies": {"is-number": "7.0.0"}}"#,
        ),
        (
            "a.test.js",
            "require('node:test')('one', () => require('assert')(require('is-number')(1)));\n",
        ),
    ];
    assert_project_lands(
        &files,
        "npm install --package-lock-only",
        "npm ci && npm test",
        "pass 1",
        |env| link_tools(env, "node npm"),
    );
}

#[test]
#[ignore = "downloads from PyPI"]
fn runs_pytest_in_sandbox() {
    let test_source = "import multiprocessing, sample\n\ndef test_one(tmp_path):\n    (tmp_path / 'a').touch()\n    \
                with multiprocessing.Pool(1) as pool:\n        assert pool.map(abs, [-1]) == [sample.ONE]\n";
    let files = [
        ("pyproject.toml", "[project]\nname = 'sample'\nversion = '1'\n"),
        ("src/sample/__init__.py", "ONE = 1\n"),
        ("tests/test_one.py", test_source),
    ];
    assert_project_lands(&files, "true", ".venv/bin/pytest", "1 passed", |env| {
        link_tools(env, "python3")
    });
}
