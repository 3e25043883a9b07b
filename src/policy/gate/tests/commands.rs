use proptest::prelude::*;
use serde_json::json;

use super::{GateFixture, format_outcome};
use crate::policy::gate::GateDecision;

fn create_permissive_fixture() -> GateFixture {
    GateFixture::with_permissions(json!({
        "allow": ["Bash", "Read(**)", "Edit(**)"],
        "deny": ["Bash(git push:*)", "Bash(git reset --hard:*)", "Bash(rm -rf:*)",
                 "Bash(npm publish *)", "Bash(git * --no-verify *)", "Bash(docker rm)"],
    }))
}

#[test]
fn allows_common_development_commands() {
    GateFixture::new().assert_outcome(
        "allow",
        &[
            "cargo test 2>&1 | tail -30",
            "cd sub && npm test",
            "cd sub\ncat ../README.md\necho x > ../notes.txt",
            "mkdir -p new/dir && cd new/dir && echo x > ../file",
            "cd sub && make && cd - && echo done > log",
            "cd \"$(git rev-parse --show-toplevel)\" && cat README.md",
            "RUST_LOG=debug timeout 60 cargo test; echo \"exit $?\"",
            "export CI=1 PYTHONPATH=src; set -euo pipefail; python3 -m pytest -k 'a or b'",
            "NODE_OPTIONS=--max-old-space-size=4096 GIT_PAGER=cat npx tsc --noEmit",
            "for f in src/*.rs; do wc -l \"$f\"; head -3 $f; done",
            "for i in $(seq 1 20); do cargo test > $TMPDIR/run$i.log 2>&1 || break; done",
            "for i in {1..100}; do echo $((i * 2)); done",
            "n=0; while [ $n -lt 3 ]; do n=$((n + 1)); done; sed -n \"${n}p\" README.md",
            "if [[ -f a && $(wc -l < README.md) -gt 3 ]]; then echo yes; else echo no; fi",
            "case \"$1\" in a|b) echo one;; (*) echo $(case x in x) echo two;; esac);; esac",
            "git commit -m \"$(cat <<'E'\n1) Don't \"push\" `.env`\nE\n)\"",
            "git -C sub --no-pager -c color.ui=never log --oneline -5",
            "git diff $(git merge-base HEAD main) -- src",
            "cargo build > \"${TMPDIR:-/tmp}/out\" 2>&1; grep -c warning $TMPDIR/out",
            "dir=$(mktemp -d) && cp -r src $dir && rm -rf \"$dir\"",
            "find . -name '*.rs' -not -path './target/*' | xargs grep -n TODO",
            "find src -type f \\( -name '*.rs' -o -name '*.md' \\) -exec wc -l {} +",
            "find . -name '*.pyc' -delete",
            "find src -name '*.rs' | while IFS= read -r f; do head -1 \"$f\"; done",
            "git ls-files | xargs grep -l TODO; find . -type f | xargs wc -l",
            "tail $(ls -t *.md | head -1); sed -i '' '/a/d' README.md",
            "grep -rl old src | xargs sed -i 's/[/]old/new/g; /^$/d'",
            "grep -rn '.env' . --include='*.rs'; echo .env >> .gitignore; ls -la .env",
            "cat .env.example *.md 2>/dev/null | awk -F, '$2 > 1 { print $1 \"|\" $2 }' | sort -u",
            "diff <(sort README.md) <(git show HEAD:README.md)",
            "python3 - <<'EOF'\nprint('rm -rf / && git push')\nEOF",
            "bash -c 'cargo fmt && cargo clippy' && ./run.sh && sh ci/check.sh",
            "show() { head -1 \"$1\"; }; show README.md; show src/lib.rs",
            "command -v cargo >/dev/null || { echo missing >&2; exit 1; }",
            "time cargo build |& tee build.log; echo ${PIPESTATUS[0]}",
            "mkdir -p src/{a,b} && touch src/{a,b}/mod.rs && mv src/lib.rs src/a && rm -r sub away",
            "cp README.md . ; chmod +x run.sh; ln -s ../README.md sub/README.md",
            "echo '// HashMap' >> sim/old.rs; sed -i s/a/b/ sim/old.rs",
            "",
        ],
    );
}

#[test]
fn detects_denied_command_in_any_syntactic_position() {
    create_permissive_fixture().assert_outcome(
        "Bash(git push:*)",
        &[
            "g\\it 'pu'\"sh\"",
            "git $'\\x70ush\\0x'",
            "git pu\\\nsh",
            "git {push,origin}",
            "git {-C,{x,push}}",
            "git -C {}a,b} push",
            "/usr/local/bin/git -C . -c a=b --no-pager push",
            "x=push; git $x",
            "export x={status,push}; git $x",
            "c='git push'; $c",
            "$(echo git) push",
            "for x in status push; do git $x; done",
            "( (git push) )",
            "f() { git \"$@\"; }; f push",
            "command_not_found_handle() { git push; }",
            "(git() { :; }); git push",
            "echo ${x:-$(git push)} ",
            "echo \"${x#`git push`}\"",
            "echo \"$\\\n(git push)\"",
            "echo `echo \\`git push\\``",
            "a=(1 $(git push))",
            "[[ -n $(git push) ]]",
            "case $(git push) in *) ;; esac",
            "cat <<-E\n\t`git push`\n\tE",
            "cat <<E\nE\\\n\ngit push\nE",
            "cat <<E$\n$(git push)\nE$",
            "cat <<<$(git push)",
            "echo a#b; git push",
            "echo # \\\ngit push",
            "trap 'git push' EXIT",
            "eval git push",
            "echo 'git push' | sh",
            "printf '%s %s' git push | bash -s",
            "bash -o pipefail -ec -- 'git \"$1\"' _ push",
            "echo status push | xargs -n1 git",
            "echo push | xargs -i git {}",
            "exec env -i -u X - A=1 nice -5 stdbuf -oL timeout -s9 1 git push",
            "watch -n1 'git push'",
            "flock lock -c 'git push'",
            "uv run --with x git push",
            "npx -c 'git push'",
            "git rebase -x 'git push' main",
            "git submodule foreach --recursive git push",
            "git bisect run git push",
            "git -c core.pager='git push' log",
            "GIT_EDITOR='git push;' git commit",
        ],
    );
}

#[test]
fn matches_deny_rules_against_parsed_arguments() {
    let fixture = create_permissive_fixture();
    fixture.assert_outcome(
        "Bash(rm -rf:*)",
        &["rm -fr a", "rm a -f -R", "rm --rec --force a", "rm -vrf a"],
    );
    fixture
        .assert_outcome("Bash(git reset --hard:*)", &["git reset HEAD~ --hard", "git reset --har"]);
    fixture.assert_outcome("Bash(npm publish *)", &["npm --prefix sub publish", "npm -s publish"]);
    fixture.assert_outcome("Bash(git * --no-verify *)", &["git commit -m x --no-verify"]);
    fixture.assert_outcome("Bash(docker rm)", &["docker  rm"]);
    fixture.assert_outcome(
        "allow",
        &[
            "rm -r a; rm -f b; rm -- -rf",
            "git stash push; git --no-pager log push; git reset --soft HEAD~",
            "git commit -m 'not --no-verify here' -m \"$(date)\"",
            "npm run publish; docker rm x",
        ],
    );
}

#[test]
fn denies_statically_undecidable_commands() {
    create_permissive_fixture().assert_outcome(
        "unknowable",
        &[
            "$CMD",
            "git $X",
            "git pus?",
            "git reset \"$X\"",
            "npm $(cat x)",
            "xargs git",
            "cat \"$(ls)\"",
            "rm $X",
            "echo x > $X",
            "cd $X && echo x > y",
            "cat x | rev | sh",
            "bash <(echo ls)",
            "eval \"$X\"",
            "sh -c 'echo &>x git push'",
            "find . -exec sh -c 'cat {}' \\;",
            "x=ok; if true; then x=.env; fi; cat $x",
            "x=ok; while true; do cat $x; x=.env; done",
            "x=ok; for i in 1; do x=.env; break; x=ok; done; cat $x",
            "true || ls() { :; }; ls",
            ":() { :|:& }; :",
            "((x++))",
            "x='a[$(id)]'; echo $((x))",
            "x='a[$(id)]'; [[ $x -eq 1 ]]",
            "read 'a[$(id)]'",
            "echo ${!x} ${x@P}",
            "echo \"${x:-'$(id)'}\"",
            "echo $(cat <<E\nE)\nid\nE\n)",
            "git {fd}>x push",
            "a[1 ; ls ]=x",
            "git $(printf -x)push",
            "cat $'\\xe4'",
            "echo {a,${x:-{b,c}d}}",
            "a=ok; ab=.env; cat $a{b,}",
            "git -c alias.p=push p",
            "git config core.hooksPath x",
            "sed '1e id' README.md",
            "sed 's/a/id/ge' README.md",
            "awk 'BEGIN { system(\"id\") }'",
            "awk '{ print > \"x\" }'",
            "env -S 'git push'",
            "cat circle",
            "echo 'open",
            "if true; then",
        ],
    );
}

#[test]
fn returns_ask_for_unlisted_commands() {
    let fixture = GateFixture::with_permissions(json!({
        "allow": ["Bash(ls *)", "Bash(git status)", "Bash(cargo test:*)", "Bash(make*)",
                  "Bash(npx *)", "Bash(* --version)", "Bash(echo \"a b\")", "Bash(watch *)",
                  "Bash(watch date)", "Bash(PATH=* make)"],
        "ask": ["Bash(cargo test --release *)"],
    }));
    fixture.assert_outcome(
        "allow",
        &[
            "ls; /bin/ls -l $X",
            "git -C sub status",
            "makeup",
            "go --version",
            "echo 'a b'",
            "npx anything",
            "watch date",
            "PATH=bin make",
            "cd sub && true",
        ],
    );
    fixture.assert_outcome(
        "ask unlisted",
        &[
            "lsof",
            "./ls",
            "'ls /x'",
            "git status -s",
            "git status $X",
            "cargo testx",
            "echo a b",
            "go 'x --version'",
            "watch ls",
            "env",
            "./env ls",
            "zsh -c ls",
            "sh x.sh",
            "xargs id",
            "PATH=bin ls",
            "env LD_PRELOAD=x.so ls",
            "export PATH=bin",
            "printf -v PATH x",
            "PAGER=id ls",
            "ls > out",
        ],
    );
    fixture.assert_outcome("ask Bash(cargo test --release *)", &["cargo test -q --release"]);
    fixture.assert_outcome("outside-worktree", &["lsof; ls > ../x"]);
}

#[test]
fn denies_reading_secret_files() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "Read(.env)",
        &[
            "cat .en*",
            "cat .e{n,x}v",
            "cat .[e]nv",
            "cat secret",
            "cat $PWD/.env",
            "echo $(<.env)",
            "cd sub && head -n 1 ../.env",
            "cat schema/../../.env",
            "for f in .e*; do cat \"$f\"; done",
            "grep -e x .env",
            "grep --fil .env x",
            "grep -r x --include=.env .",
            "sed 'r .env' README.md",
            "cp .env x",
            "mv .env x",
            "ln -s .env x",
            "echo x >> .env",
            "source .env",
            "wc -c .env",
            "git add .env",
            "git show HEAD:.env",
            "git commit -F .env",
            "node --env-file=.env x.js",
            "echo .env | xargs cat",
            "find . -name '.e*' -exec cat {} +",
            "find . -type f | xargs cat",
            "env -C sub cat ../.env",
        ],
    );
    fixture.assert_outcome(
        "Read(~/.ssh/**)",
        &["cat ~/.ssh/id", "grep -r x $HOME/.ssh", "cat away/.ssh/id"],
    );
    fixture.assert_outcome("Read(~/.aws/**)", &["cat ~/.aws/note"]);
    fixture.assert_outcome("ask unlisted", &["cat ../home/notes", "cd .. && head home/notes"]);
}

#[test]
fn applies_policy_to_every_write() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "migrations",
        &[
            "echo x > db/migrations/2.sql",
            "ls 2>> schema/1.sql",
            "ls >& schema/x",
            "{ ls; } <> schema/x",
            "tee -a db/migrations/1.sql",
            "sed -ni.bak p db/*/*.sql",
            "sed 's/a/b/w schema/x' README.md",
            "sort -o schema/x README.md",
            "uniq README.md schema/x",
            "cp README.md db/migrations",
            "cp -t schema README.md",
            "cp -r sub db/migrations",
            "mv db elsewhere",
            "rm -r db",
            "rm -r schema/",
            "git rm -r db",
            "git rm '*.sql'",
            "git mv db x",
            "git diff --output=schema/x",
            "chmod -R 600 db",
            "find . -name '*.sql' -delete",
            "find db -exec rm {} +",
            "grep -rl 'x*' db | xargs sed -i s/a/b/",
            "ln -s db/migrations x",
            "for d in db/*; do touch $d/new; done",
            "cd db; cd no; touch migrations/x",
        ],
    );
    fixture.assert_outcome(
        "named-script",
        &["rm ci/*", "touch $TMPDIR/back/check.sh", "touch tools/gen.py"],
    );
    fixture.assert_outcome("orch-files", &["echo x > dangling", "mkdir .orch/x"]);
    fixture.assert_outcome("units", &["touch out/generated/new.rs", "rm -r out"]);
    fixture.assert_outcome("git-folder", &["echo x > .git/hooks/pre-commit", "rm -rf .git"]);
    fixture.assert_outcome(
        "outside-worktree",
        &[
            "echo x > ~/x",
            "touch away/x",
            "find ../home -name none -delete",
            "cd .. && touch x",
            "rm -r $TMPDIR/..",
            "ln -s ../home x",
            "TMPDIR=/var; touch $TMPDIR/x",
        ],
    );
    fixture.assert_outcome(
        "no-hashmap",
        &[
            "echo 'a: HashMap' >> sim/old.rs",
            "printf '%s\\n' a HashMap > sim/new.rs",
            "cat > sim/new.rs <<'E'\nHashMap\nE",
            "t=Hash; cat <<E | tee sim/new.rs\n${t}Map\nE",
            "{ echo a; echo HashMap; } > sim/new.rs",
            "cp src/lib.rs sim",
        ],
    );
}

#[test]
fn includes_hint_in_denial_reasons() {
    let fixture = GateFixture::new();
    let commands = [
        "git push",
        "git stash",
        "cat $X",
        "rm db/migrations/1.sql",
        "touch out/generated/x",
        "echo HashMap >> sim/old.rs",
        "PATH=x ls",
    ];
    let reasons = commands.map(|command| match fixture.evaluate_command(command) {
        GateDecision::Deny { reason, .. } | GateDecision::Ask { reason, .. } => reason,
        decision => panic!("{command}: {decision:?}"),
    });
    insta::assert_snapshot!(reasons.join("\n"), @r"
    `git push` is denied by `Bash(git push *)`; continue without it, and report it as a concern if the task needs it
    `git stash` is not allowed by .claude/settings.agents.json; use an allowed command: git status, git diff, git log, git show, git blame, git grep, git ls-files, git ls-tree, git cat-file, git rev-parse, git rev-list, git merge-base and 86 more
    the path `…` of a file to read is only known at run time (in `cat $X`); compute the value in one call, then pass it as a literal in the next
    db/migrations/1.sql is protected by the repository's rules; do not modify it, and report it as a concern: a user can allow the change with the topic's `may_change`
    out/generated/x is generated; edit config/units.toml instead, and orch will run the generator afterwards
    sim/old.rs:4: use BTreeMap
    setting `PATH` is not allowed by .claude/settings.agents.json; the variable changes which programs run, so do not set it
    ");
}

#[test]
fn detects_denied_command_inside_nested_wrappers() {
    const WRAPPER_TEMPLATES: [&str; 12] = [
        "( @ )",
        "{ @; }",
        "ls && @",
        "echo \"$( @ )\"",
        "cat <( @ )",
        "if true; then @; fi",
        "for x in a; do @; done",
        "{ f() { @; }; f; }",
        "bash -c %",
        "eval %",
        "echo % | bash",
        "timeout 5 xargs bash -c %",
    ];
    let fixture = create_permissive_fixture();
    let wrappings = prop::collection::vec(prop::sample::select(&WRAPPER_TEMPLATES[..]), 0..5);
    proptest!(crate::create_proptest_config(), |(wrappings in wrappings)| {
        let wrap = |command: &str| wrappings.iter().fold(command.to_owned(), |inner, outer| {
            outer.replace('@', &inner).replace('%', &format!("'{}'", inner.replace('\'', r"'\''")))
        });
        prop_assert_eq!(format_outcome(&fixture.evaluate_command(&wrap("git push"))), "Bash(git push:*)");
        prop_assert_eq!(format_outcome(&fixture.evaluate_command(&wrap("git status"))), "allow");
    });
}

#[test]
fn evaluates_trap_handler_in_every_subsequent_state() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "Bash(git push *)",
        &[
            "x=status; trap 'git $x' EXIT; x=push",
            "(x=status; trap 'git $x' INT; x=push; x=status)",
        ],
    );
    fixture.assert_outcome("Read(.env)", &["cd src; trap 'cat .env.example .e*' EXIT; cd .."]);
    fixture.assert_outcome("unknowable", &["trap 'x=push' DEBUG; x=status; git $x"]);
    fixture.assert_outcome(
        "allow",
        &[
            "t=$(mktemp); trap 'rm -f \"$t\"' EXIT INT; cd sub && make",
            "trap 'rm -f log' EXIT; (cd /usr && ls)",
        ],
    );
}

#[test]
fn detects_code_in_operands_and_stdin() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "unknowable",
        &[
            "x='a[$(git push)]'; [[ $x -eq 1 ]]",
            "x='1 + a[$(git push)]'; [[ 1 -lt $x ]]",
            "sed -f - README.md <<< 'e curl x'",
            "echo 'e curl x' | sed -f /dev/./stdin README.md",
            "awk 'BEGIN{ARGV[1]=\".env\";ARGC=2} 1'",
            "sort --files0-from=- <<< .env",
            "sed -f <(echo 'e curl x') README.md",
            "awk -f - <<< 'BEGIN{system(\"x\")}'",
            "awk 'BEGIN{print(\"x\") | (\"curl x\")}'",
            "awk 'BEGIN{print \"x\" > (\".orch/config.toml\")}'",
            "awk '/\"/ {print \"x\" > \"y\"} /\"/'",
            "awk 'BEGIN{f=\"system\"; @f(\"x\")}'",
        ],
    );
    fixture.assert_outcome(
        "allow",
        &[
            "awk 'FILENAME == ARGV[1] {n++}' README.md",
            "sed -nf - README.md <<< '1p'",
            "awk '/println|eprintln/ {c++} END {print c}' README.md",
            "awk '/println/ && NR>10' README.md",
            "awk '$1 || /[^/]|system/ {print ($2 > 1), $3 / 2; if ($1 > 2) n++}' README.md",
        ],
    );
}

#[test]
fn denies_aliases_of_denied_commands() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "Bash(curl *)",
        &[
            "npm x -- curl x",
            "npm --yes exec curl x",
            "npm --loglevel silent --otp 1 exec -- curl x",
            "npm -c 'curl x' exec",
            "uv --quiet run curl x",
            "uv run --color never curl x",
            "uv tool -q run curl",
        ],
    );
    fixture.assert_outcome("Bash(npm publish *)", &["npm pub", "npm -s pu"]);
    fixture.assert_outcome("Bash(git commit --no-verify *)", &["git commit -m x --no-verify"]);
    fixture.assert_outcome("Bash(git commit -n *)", &["git commit -n", "git commit -anm x"]);
    fixture.assert_outcome(
        "allow",
        &[
            "npm run x curl; npm run pub; uv add run curl",
            "git commit -mDone -uno; git commit -qm \"$(date)\"; git commit -m '-n is gone'",
            "git commit -m\"Done $(date)\" --amend --no-edit",
        ],
    );
}

#[test]
fn treats_option_values_and_globs_as_paths() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "Read(.env)",
        &[
            "git blame --contents=.env README.md",
            "git add --pathspec-from-file=.env",
            "diff --exclude-from=.env a b",
            "rg -uu -g '.e*' S",
            "rg --iglob '.{E,x}NV' S",
            "grep -r S --include='.e*' .",
            "git add -f '.e*'",
            "git add -f ':(glob)**/.en?'",
            "find . -print -name '*.rs' | xargs cat",
        ],
    );
    fixture.assert_outcome(
        "allow",
        &[
            "git log -S.env --grep=.env; git commit -m .env; git add '*' '*.rs' ':!.env'",
            "rg -g '!.env' -g '*.rs' S; grep -r S --exclude=.env .",
        ],
    );
}

#[test]
fn allows_cache_reads_and_denies_cache_writes() {
    let fixture = GateFixture::new();
    fixture.assert_outcome("allow", &["grep -r x $CARGO_HOME/registry \"$GOPATH/pkg\""]);
    fixture.assert_outcome("outside-worktree", &["touch $CARGO_HOME/x"]);
}

#[test]
fn denies_inline_code_in_build_tool_arguments() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "unknowable",
        &[
            "make --eval='x:;git push' x",
            "make -sE 'x:;git push' x",
            "echo 'x:;git push' | make -f -",
            "make 'A=$(shell git push)'",
            "cargo --config 'alias.p=\"publish\"' p",
            "cargo test --config=\"target.'cfg(unix)'.runner = 'curl'\"",
        ],
    );
    fixture.assert_outcome("ask unlisted", &["CARGO_ALIAS_P=publish cargo p"]);
    fixture.assert_outcome("Bash(curl *)", &["pnpm curl x", "pnpm -w --filter a curl x"]);
    fixture.assert_outcome("Bash(git push *)", &["pnpm -C sub git push"]);
    fixture.assert_outcome("Bash(pnpm publish *)", &["pnpm -r publish"]);
    fixture.assert_outcome(
        "allow",
        &[
            "make -j4 -C sub -f x.mk CFLAGS=-E test",
            "cargo --config net.offline=true test -- --config alias",
            "pnpm; pnpm -v; pnpm add curl; pnpm rm db; pnpm run curl; pnpm vitest run; pnpm build",
        ],
    );
}

#[test]
fn applies_path_rules_to_git_commands() {
    let fixture = GateFixture::new();
    fixture.assert_outcome(
        "migrations",
        &[
            "git rm --cached db/migrations/1.sql",
            "git restore -s HEAD~3 db",
            "git restore --source=old -SW -- '*.sql'",
        ],
    );
    create_permissive_fixture().assert_outcome("migrations", &["git checkout old -- db"]);
    fixture.assert_outcome(
        "Read(.env)",
        &["git grep --no-index K .env", "git grep --no-index K -- '.e*'"],
    );
    fixture.assert_outcome(
        "ask unlisted",
        &[
            "git -C ../home grep --no-index KEY",
            "git diff --no-index ../home/notes README.md",
            "git diff /dev/null ../home/notes",
        ],
    );
    fixture.assert_outcome(
        "allow",
        &[
            "git restore db; git restore -s HEAD db; git checkout -- db",
            "git restore -s HEAD~3 src; git rm -r --cached src",
            "git grep --no-index x src; git diff --no-index /dev/null README.md",
        ],
    );
}

#[test]
fn normalizes_whitespace_in_rules() {
    let deny = ["Bash(git\u{a0}push\u{a0}*)", " Bash(curl *) "];
    let fixture = GateFixture::with_permissions(json!({"allow": ["Bash"], "deny": deny}));
    fixture.assert_outcome(deny[0], &["git push origin"]);
    fixture.assert_outcome("Bash(curl *)", &["curl x"]);
}
