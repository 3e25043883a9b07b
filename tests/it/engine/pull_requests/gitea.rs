//! Tests against a real Gitea server, which `.ci/pull-requests` starts.

use std::process::Command;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::RULE;
use crate::support::{CommandOutput, DaemonProcess, TestRepo, assert_contains, wait_until};

const PASSWORD: &str = "dummy-password";

/// A repository that belongs to the user `owner`, with write access for `bot` and read access for
/// `stranger`.
struct GiteaFixture {
    url: String,
    /// Appended to each user name, so that tests can share one server.
    suffix: String,
    bot_token: String,
    /// The role of the repository's current owner.
    owner_role: &'static str,
    client: Client,
}

impl GiteaFixture {
    fn create_with_repo(config: &str) -> (TestRepo, Self) {
        let repo = TestRepo::new();
        let url = std::env::var("ORCH_TEST_GITEA")
            .expect("ORCH_TEST_GITEA is not set; run this test with .ci/pull-requests");
        let suffix = repo
            .resolve_path("")
            .to_string_lossy()
            .rsplit('-')
            .next()
            .unwrap()
            .replace('/', "")
            .to_lowercase();
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut gitea = Self { url, suffix, bot_token: String::new(), owner_role: "owner", client };
        for name in ["owner", "bot", "stranger"].map(|role| gitea.format_user_name(role)) {
            let user = json!({"username": name, "email": format!("{name}@example.com"), "password": PASSWORD, "must_change_password": false});
            gitea.send_request("admin", "POST /admin/users", user);
        }
        let scopes = ["write:repository", "write:issue", "read:user", "read:organization"];
        let scopes = json!({"name": "orch", "scopes": scopes});
        let token = gitea.send_request(
            "bot",
            &format!("POST /users/{}/tokens", gitea.format_user_name("bot")),
            scopes,
        );
        gitea.bot_token = token["sha1"].as_str().unwrap().to_owned();
        gitea.send_request(
            "owner",
            "POST /user/repos",
            json!({"name": "app", "default_branch": "main"}),
        );
        gitea.send_request(
            "owner",
            &format!("PUT collaborators/{}", gitea.format_user_name("bot")),
            json!({"permission": "write"}),
        );

        repo.run_git(&["remote", "set-url", "origin", &gitea.format_remote_url("bot", "owner")]);
        repo.write_file(".orch/rules/test.toml", RULE);
        repo.push_config(&format!("{config}\n{}", repo.build_recording_check("")));
        // Gitea returns 500 for branch queries until its queue has processed the first push.
        let repository = format!("/repos/{}/app", gitea.format_user_name("owner"));
        wait_until("Gitea to process the first push", || {
            gitea.get_json(&repository)["empty"] == false
        });
        (repo, gitea)
    }

    fn format_user_name(&self, role: &str) -> String {
        if role == "admin" { "site-admin".to_owned() } else { format!("{role}-{}", self.suffix) }
    }

    fn format_remote_url(&self, role: &str, owner: &str) -> String {
        let login = format!("://{}:{PASSWORD}@", self.format_user_name(role));
        format!("{}/{}/app.git", self.url.replace("://", &login), self.format_user_name(owner))
    }

    /// Sends `request_line` (`METHOD path`) as `role`. A path without a leading slash is relative
    /// to the repository's API URL.
    fn try_send_request(
        &self,
        role: &str,
        request_line: &str,
        body: Value,
    ) -> Result<Value, String> {
        let (method, path) = request_line.split_once(' ').unwrap();
        let repository = format!("/repos/{}/app/", self.format_user_name(self.owner_role));
        let url = format!(
            "{}/api/v1{}{path}",
            self.url,
            if path.starts_with('/') { "" } else { &repository }
        );
        let request = self.client.request(method.parse::<Method>().unwrap(), url).json(&body);
        let response =
            request.basic_auth(self.format_user_name(role), Some(PASSWORD)).send().unwrap();
        if response.status().is_success() {
            Ok(response.json().unwrap_or_default())
        } else {
            Err(format!(
                "{request_line} failed with status {}: {}",
                response.status(),
                response.text().unwrap()
            ))
        }
    }

    #[track_caller]
    fn send_request(&self, role: &str, request_line: &str, body: Value) -> Value {
        self.try_send_request(role, request_line, body).unwrap()
    }

    #[track_caller]
    fn get_json(&self, path: &str) -> Value {
        self.send_request("owner", &format!("GET {path}"), Value::Null)
    }

    /// Opens a pull request for `head`, retrying until Gitea has indexed the branch.
    fn open_pull_request(&self, role: &str, head: &str) {
        let fields = json!({"head": head, "base": "main", "title": "A change"});
        wait_until("the pull request to open", || {
            self.try_send_request(role, "POST pulls", fields.clone()).is_ok()
        });
    }

    #[track_caller]
    fn wait_for_status(&self, commit: &str, prefix: &str) {
        wait_until(prefix, || {
            let combined_status = self.get_json(&format!("commits/{commit}/status"));
            let mut statuses = combined_status["statuses"].as_array().into_iter().flatten();
            statuses.any(|status| {
                format!("{} {} {}", status["context"], status["status"], status["description"])
                    .replace('"', "")
                    .starts_with(&format!("orch/verify {prefix}"))
            })
        });
    }

    fn build_orch_command(&self, repo: &TestRepo, args: &[&str]) -> Command {
        let mut command = repo.build_orch_command(args);
        command.envs([("GITEA_TOKEN", &*self.bot_token), ("ORCH_WEBHOOK_SECRET", "dummy-secret")]);
        command
    }
}

#[test]
#[ignore = "needs a real Gitea"]
fn reports_failure_then_success_via_webhook() {
    let (repo, gitea) =
        GiteaFixture::create_with_repo("watch.poll = '1h'\nforge.webhook = '127.0.0.1:0'");
    let daemon =
        DaemonProcess::start_with_command(&repo, &mut gitea.build_orch_command(&repo, &["watch"]));
    daemon.wait_for_output("/webhook");
    let output = daemon.read_output();
    let url = output.split_whitespace().find(|word| word.ends_with("/webhook")).unwrap();
    let config = json!({"url": url, "content_type": "json", "secret": "dummy-secret"});
    gitea.send_request("owner", "POST hooks", json!({"type": "gitea", "active": true, "events": ["push", "pull_request"], "config": config}));

    let failing_head = repo.push_branch("work", "echo SHOUT >>greeting.txt");
    gitea.open_pull_request("owner", "work");
    gitea.wait_for_status(&failing_head, "failure no-shouting at greeting.txt:2: Say it quietly.");
    assert_contains(gitea.get_json("issues/1/comments")[0]["body"].to_string(), "`greeting.txt:2`");

    let passing_head = repo.push_branch("work", "echo 'hello you' >greeting.txt");
    gitea.wait_for_status(&passing_head, "success");
    let comments = gitea.get_json("issues/1/comments");
    assert_eq!(comments.as_array().unwrap().len(), 1);
    assert_contains(comments[0]["body"].to_string(), "orch verify passed");
    assert_eq!(
        CommandOutput::from_command(
            &mut gitea.build_orch_command(&repo, &["verify", "--pr", "1", "--json"])
        )
        .assert_exit_code(0)
        .parse_json()["head"],
        passing_head
    );
}

#[test]
#[ignore = "needs a real Gitea"]
fn requires_approval_for_external_fork_or_review_push() {
    let (repo, gitea) = GiteaFixture::create_with_repo("watch.poll = '500ms'\nforge.verify = true");
    gitea.send_request("stranger", "POST forks", json!({}));
    let fork_head = repo.commit_to_branch("forked", "echo x >x.txt");
    repo.run_git(&["push", "-q", &gitea.format_remote_url("stranger", "stranger"), "forked"]);
    gitea.open_pull_request("stranger", &format!("{}:forked", gitea.format_user_name("stranger")));
    let review_push_head = repo.commit_to_branch("pushed", "echo y >y.txt");
    repo.run_git(&[
        "push",
        "-q",
        &gitea.format_remote_url("stranger", "owner"),
        "HEAD:refs/for/main/pushed",
    ]);
    gitea.send_request(
        "stranger",
        "POST issues/1/comments",
        json!({"body": format!("/orch verify {fork_head}")}),
    );

    let _daemon =
        DaemonProcess::start_with_command(&repo, &mut gitea.build_orch_command(&repo, &["watch"]));
    [&fork_head, &review_push_head]
        .iter()
        .for_each(|head| gitea.wait_for_status(head, "pending waits for a maintainer"));
    assert_eq!(repo.count_check_runs(), 0);
    gitea.send_request(
        "owner",
        "POST issues/1/comments",
        json!({"body": format!("/orch verify {fork_head}")}),
    );
    gitea.wait_for_status(&fork_head, "success");
    assert_eq!(repo.count_check_runs(), 1);
}

#[test]
#[ignore = "needs a real Gitea"]
fn lands_on_protected_trunk_via_squashed_pull_request() {
    let (repo, gitea) = GiteaFixture::create_with_repo("watch = {poll = '500ms', land = 'pr'}");
    repo.push_topic("t");
    repo.push_topic_with_front_matter("u", "after: [t]");
    let rule = json!({"rule_name": "main", "required_approvals": 1, "block_admin_merge_override": true, "enable_status_check": true, "status_check_contexts": ["orch/verify"]});
    gitea.send_request("owner", "POST branch_protections", rule);
    CommandOutput::from_command(&mut gitea.build_orch_command(&repo, &["doctor"]))
        .assert_exit_code(0)
        .assert_stdout_contains("topics land by pull request");
    let _daemon =
        DaemonProcess::start_with_command(&repo, &mut gitea.build_orch_command(&repo, &["watch"]));
    repo.wait_for_state("t", "waiting");
    assert_contains(gitea.get_json("pulls/1")["body"].to_string(), "Check `test` passed");

    let get_head = || gitea.get_json("pulls/1")["head"]["sha"].as_str().unwrap().to_owned();
    let assert_repaired_after = |action: &dyn Fn(&str)| {
        let old_head = get_head();
        action(&old_head);
        wait_until("a repair commit on pull request #1", || get_head() != old_head);
        gitea.wait_for_status(&get_head(), "success");
    };
    repo.set_role_script("todo", r#"echo "$ORCH_TODO" >>"$ORCH_TOPIC.txt""#);
    let review_comment = json!({"path": "t.txt", "new_position": 1, "body": "Too short."});
    let review =
        json!({"event": "REQUEST_CHANGES", "body": "Say more.", "comments": [review_comment]});
    assert_repaired_after(&|_| {
        drop(gitea.send_request("owner", "POST pulls/1/reviews", review.clone()))
    });
    assert_contains(repo.read_prompt("repair"), "Say more.\n\nIn t.txt, at `done`:\nToo short.");
    let failed_status =
        json!({"context": "lint", "state": "failure", "description": "t.txt is too short"});
    assert_repaired_after(&|head| {
        drop(gitea.send_request("owner", &format!("POST statuses/{head}"), failed_status.clone()))
    });
    assert_contains(repo.read_prompt("repair"), "t.txt is too short");

    let squash_merge = || {
        gitea.try_send_request(
            "owner",
            "POST pulls/1/merge",
            json!({"Do": "squash", "delete_branch_after_merge": true}),
        )
    };
    assert!(squash_merge().is_err());
    gitea.send_request("owner", "POST pulls/1/reviews", json!({"event": "APPROVED"}));
    wait_until("pull request #1 to be merged", || squash_merge().is_ok());
    repo.wait_for_state("t", "done");
    repo.run_git(&["pull", "-q"]);
    assert_eq!(repo.read_file("t.txt"), "done\nrepair\nrepair\n");

    repo.wait_for_state("u", "waiting");
    gitea.send_request("owner", "PATCH pulls/2", json!({"state": "closed"}));
    repo.wait_for_state("u", "cancelled");
}

#[test]
#[ignore = "needs a real Gitea"]
fn init_and_doctor_detect_protected_trunk() {
    let (repo, gitea) = GiteaFixture::create_with_repo("");
    gitea.send_request("owner", "POST branch_protections", json!({"rule_name": "main"}));
    CommandOutput::from_command(&mut gitea.build_orch_command(&repo, &["doctor"]))
        .assert_exit_code(1)
        .assert_stdout_contains("is protected and rejects pushes");
    assert_eq!(repo.list_runs(), [""; 0]);
    repo.run_shell("rm -r .orch");
    repo.run_orch(&["init"]).assert_exit_code(0).assert_stdout_contains("main is protected");
}

#[test]
#[ignore = "needs a real Gitea"]
fn accepts_approval_only_from_team_with_write_access() {
    let (repo, mut gitea) = GiteaFixture::create_with_repo("forge.verify = true");
    let organization = gitea.format_user_name("org");
    gitea.send_request("owner", "POST /orgs", json!({"username": organization}));
    gitea.send_request("owner", "POST transfer", json!({"new_owner": organization}));
    gitea.owner_role = "org";
    repo.run_git(&["remote", "set-url", "origin", &gitea.format_remote_url("bot", "org")]);
    let [_, add_writer_request] = [("read", "stranger"), ("write", "bot")].map(|(access, member)| {
        let units = json!({"repo.code": access, "repo.pulls": access, "repo.issues": access});
        let team = json!({"name": access, "permission": "read", "units_map": units, "includes_all_repositories": true});
        let team = gitea.send_request("owner", &format!("POST /orgs/{organization}/teams"), team);
        let add_member_request = format!("PUT /teams/{}/members", team["id"]);
        gitea.send_request("owner", &format!("{add_member_request}/{}", gitea.format_user_name(member)), Value::Null);
        add_member_request
    });
    CommandOutput::from_command(&mut gitea.build_orch_command(&repo, &["doctor"]))
        .assert_stdout_contains("`maintainers` under [forge]");

    let head = repo.push_branch("work", "echo x >x.txt");
    gitea.open_pull_request("stranger", "work");
    let approval = json!({"body": format!("/orch verify {head}")});
    gitea.send_request("stranger", "POST issues/1/comments", approval);
    let check_count = repo.count_check_runs();
    CommandOutput::from_command(&mut gitea.build_orch_command(&repo, &["watch", "--once"]))
        .assert_exit_code(0);
    gitea.wait_for_status(&head, "pending waits for a maintainer");
    assert_eq!(repo.count_check_runs(), check_count);

    gitea.send_request(
        "owner",
        &format!("{add_writer_request}/{}", gitea.format_user_name("stranger")),
        Value::Null,
    );
    // A team change does not update the pull request, so push to trunk to trigger reprocessing.
    repo.write_file("other.txt", "");
    repo.commit_and_push();
    CommandOutput::from_command(&mut gitea.build_orch_command(&repo, &["watch", "--once"]))
        .assert_exit_code(0);
    gitea.wait_for_status(&head, "success");
}
