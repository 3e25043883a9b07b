//! HTTP-level tests for the dashboard. Tests that require a browser are in `tests/browser/`.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::json;

use crate::support::{DaemonProcess, TestRepo, assert_contains, wait_until};

const MARKUP: &str = "<script>alert(1)</script>";

struct DashboardClient {
    host: String,
    token: String,
}

impl DashboardClient {
    fn from_url(url: &str) -> Self {
        let (host, token) =
            url.trim().strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { host: host.to_owned(), token: token.to_owned() }
    }

    fn start_daemon(repo: &TestRepo) -> (DaemonProcess, Self) {
        let daemon = DaemonProcess::start(repo);
        daemon.wait_for_output("dashboard: http://127.0.0.1:");
        (daemon, Self::from_url(&repo.run_orch(&["ui"]).assert_exit_code(0).stdout))
    }

    /// Sends `request` as HTTP/1.0, so that the response body is not chunked. Each line of
    /// `headers` must end in CRLF.
    fn open_stream(&self, request: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let host = if headers.contains("Host:") {
            String::new()
        } else {
            format!("Host: {}\r\n", self.host)
        };
        let form = format!(
            "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}",
            body.len()
        );
        stream
            .write_all(
                format!("{request} HTTP/1.0\r\n{host}{headers}{form}\r\n\r\n{body}").as_bytes(),
            )
            .unwrap();
        stream
    }

    fn send_request(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let mut response = String::new();
        self.open_stream(request, headers, body).read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    fn format_auth_header(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.token)
    }

    #[track_caller]
    fn get_page(&self, path: &str) -> String {
        let (status, page) =
            self.send_request(&format!("GET {path}"), &self.format_auth_header(), "");
        assert_eq!(status, 200, "{path}: {page}");
        page
    }

    fn post_form(&self, path: &str, body: &str) -> (u16, String) {
        self.send_request(&format!("POST {path}"), &self.format_auth_header(), body)
    }
}

fn create_repo_requiring_plan_approval() -> TestRepo {
    let repo = TestRepo::new();
    repo.push_config("[planning]\napprove = true\n[web]\nhosts = ['orch.example.com']");
    repo.push_topic("t");
    repo
}

fn format_approval_digest(repo: &TestRepo, id: &str) -> String {
    let approval_event = repo.read_events(id, "approval_needed").pop().unwrap();
    format!("digest={}", approval_event["approval"]["digest"].as_str().unwrap())
}

#[test]
fn rejects_invalid_token_host_or_origin() {
    let repo = create_repo_requiring_plan_approval();
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    repo.wait_for_state("t", "waiting");
    let bearer = dashboard.format_auth_header();
    let digest = format_approval_digest(&repo, "t");

    let paths = [
        "/",
        "/topics",
        "/knowledge",
        "/topics/t",
        "/topics/t/logs/x",
        "/chat",
        "/charts",
        "/metrics",
        "/events",
        "/nowhere",
    ];
    let topic_requests =
        ["approve", "retry", "cancel", "say", "done"].map(|verb| format!("POST /topics/t/{verb}"));
    let chat_requests = ["", "/confirm", "/decline"].map(|verb| format!("POST /chat{verb}"));
    for request in
        paths.map(|path| format!("GET {path}")).iter().chain(&topic_requests).chain(&chat_requests)
    {
        for token_query in
            ["", "?token=", "?token=0123", &format!("?token={}", &dashboard.token[..31])]
        {
            let (status, page) =
                dashboard.send_request(&format!("{request}{token_query}"), "", &digest);
            assert_eq!(status, 401, "{request}{token_query}");
            assert!(!page.contains(&dashboard.token) && !page.contains("The t topic"));
        }
        for header in [
            "Host: rebound.example.net",
            "Host: 127.0.0.1.example.net",
            "Host: example.net@localhost",
            "Origin: http://example.net",
            "Origin: http://127.0.0.1:1",
            "Origin: null",
        ] {
            let (status, _) =
                dashboard.send_request(request, &format!("{bearer}{header}\r\n"), &digest);
            assert_eq!(status, 403, "{request} with {header}");
        }
    }
    repo.assert_state("t", "waiting", "");

    for headers in [
        "",
        "Host: localhost:9000\r\nOrigin: http://localhost:9000\r\n",
        "Host: orch.example.com\r\n",
        "Origin: https://orch.example.com\r\n",
    ] {
        let (status, page) =
            dashboard.send_request(&format!("GET /?token={}", dashboard.token), headers, "");
        assert_eq!(status, 200, "{headers}");
        assert_contains(page, "content-security-policy: default-src 'none'");
    }
}

#[test]
fn hides_token_from_logs_and_sandbox() {
    let repo = TestRepo::new();
    let state_home = repo.resolve_path("home/.local/state/orch");
    let histories = ["snap/firefox", ".var/app/com.google.Chrome"].map(|profile| {
        let history = repo.resolve_path(&format!("home/{profile}/history"));
        std::fs::create_dir_all(history.parent().unwrap()).unwrap();
        std::fs::write(&history, "visited").unwrap();
        history.display().to_string()
    });
    let read_secrets = format!(
        "cat {}/*/dashboard/token {} >>{} 2>&1; true",
        state_home.display(),
        histories.join(" "),
        repo.resolve_note_path("seen").display()
    );
    repo.push_config(&format!("[[check]]\nname = 'peek'\nrun = '{read_secrets}'"));
    repo.set_role_script("todo", &format!("{read_secrets}; env >>$NOTES/seen; touch t.txt"));
    let daemon = DaemonProcess::start_with_command(
        &repo,
        repo.build_orch_command(&["watch"]).env("ORCH_LOG", "trace"),
    );
    daemon.wait_for_output("`orch ui` prints it with its token");
    let state = repo.find_state_dir();
    let dashboard = DashboardClient::from_url(&repo.run_orch(&["ui"]).stdout);
    assert_eq!(std::fs::read_to_string(state.join("dashboard/token")).unwrap(), dashboard.token);
    std::fs::create_dir_all(state_home.join("zz-other/dashboard")).unwrap();
    std::fs::write(state_home.join("zz-other/dashboard/token"), "of-another-checkout").unwrap();

    repo.push_topic("t");
    repo.wait_for_state("t", "done");
    assert_eq!(
        dashboard.send_request(&format!("GET /topics/t?token={}", dashboard.token), "", "").0,
        200
    );
    let agent_output = repo.read_note("seen");
    assert_eq!(agent_output.matches("token: Permission denied").count(), 4, "{agent_output}");
    assert_eq!(agent_output.matches("history: Permission denied").count(), 4, "{agent_output}");
    for text in [agent_output, daemon.read_output(), repo.run_orch(&["log", "t", "--json"]).stdout]
    {
        assert!(!text.contains(&dashboard.token) && !text.contains("of-another-checkout"));
    }
}

#[test]
fn falls_back_to_free_port_and_rotates_token() {
    let repo = TestRepo::new();
    let occupied_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let occupied_port = occupied_port.local_addr().unwrap();
    repo.push_config(&format!("[web]\nport = {}", occupied_port.port()));
    let (daemon, first) = DashboardClient::start_daemon(&repo);
    assert_ne!(first.host, occupied_port.to_string());
    assert_contains(first.get_page("/"), "No topics yet");
    // An open event stream must not block shutdown.
    let mut stream = first.open_stream("GET /events", &first.format_auth_header(), "");
    stream.read_exact(&mut [0; 12]).unwrap();
    assert_eq!(daemon.stop(), Some(0));

    let (_daemon, second) = DashboardClient::start_daemon(&repo);
    assert_eq!(second.send_request("GET /", &first.format_auth_header(), "").0, 401);
}

#[test]
fn serves_dashboard_only_from_enabled_daemon() {
    let repo = TestRepo::new();
    repo.push_topic("t");
    assert!(
        !repo.run_orch(&["run", "t"]).assert_exit_code(0).to_combined_text().contains("dashboard")
    );
    assert!(!repo.run_watch_once().assert_exit_code(0).to_combined_text().contains("dashboard"));
    repo.push_config("[web]\nenabled = false");
    let daemon = DaemonProcess::start(&repo);
    repo.push_topic("u");
    repo.wait_for_state("u", "done");
    assert!(
        !daemon.read_output().contains("dashboard")
            && !repo.find_state_dir().join("dashboard/token").exists()
    );

    repo.push_config("[web]\nhosts = ['https://orch.example.com']");
    daemon.wait_for_output("omit any scheme, port or wildcard");
}

#[test]
fn follows_trunk_and_accepts_commands_without_daemon() {
    let repo = create_repo_requiring_plan_approval();
    // A killed daemon leaves a stale address in the state directory.
    let (daemon, _) = DashboardClient::start_daemon(&repo);
    repo.wait_for_state("t", "waiting");
    daemon.kill();
    let mut ui = repo
        .build_orch_command(&["ui"])
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut url = String::new();
    BufReader::new(ui.stdout.take().unwrap()).read_line(&mut url).unwrap();
    let _ui = KillOnDrop(ui);
    let dashboard = DashboardClient::from_url(&url);
    assert_contains(dashboard.get_page("/"), "Not running");
    assert_contains(dashboard.get_page("/topics/t"), "Approve this plan?");
    repo.push_topic("later");
    wait_until("the new topic", || dashboard.get_page("/topics").contains("The later topic"));

    // Approve and retry both return 409 unless `digest` matches the pending approval.
    for (action, form_body) in [("approve", "digest=another"), ("approve", ""), ("retry", "")] {
        let (status, page) = dashboard.post_form(&format!("/topics/t/{action}"), form_body);
        assert_eq!(status, 409);
        assert_contains(page, "has changed since it was shown");
    }
    assert_eq!(
        dashboard.post_form("/topics/t/approve", &format_approval_digest(&repo, "t")).0,
        303
    );
    assert_eq!(dashboard.post_form("/topics/t/cancel", "").0, 303);
    repo.assert_state("t", "cancelled", "");
    assert_eq!(dashboard.post_form("/topics/t/retry", "").0, 303);
    repo.run_orch(&["run", "t"]).assert_exit_code(0);
    assert_contains(dashboard.post_form("/topics/t/cancel", "").1, "nothing to cancel");
    assert_contains(dashboard.get_page("/topics/t?tab=changes"), "t.txt");
}

struct KillOnDrop(std::process::Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn streams_journal_changes_from_other_processes() {
    let repo = create_repo_requiring_plan_approval();
    repo.run_watch_once().assert_exit_code(1);
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    let stream =
        BufReader::new(dashboard.open_stream("GET /events", &dashboard.format_auth_header(), ""));
    let mut changes =
        stream.lines().map(Result::unwrap).take(100).filter(|line| line == "data: changed");
    changes.next().unwrap();
    repo.run_orch(&["cancel", "t"]).assert_exit_code(0);
    changes.next().unwrap();
    assert_contains(dashboard.get_page("/topics/t"), "cancelled by a user");
}

#[test]
fn renders_every_page_with_escaped_content() {
    let repo = TestRepo::new();
    repo.push_config("[context]\nembeddings = false");
    repo.push_rules(
        "[[forbid]]\nid = 'no-fixme'\npaths = ['*.txt']\npattern = 'FIXME'\nmessage = 'Finish it.'",
    );
    repo.set_plan(
        json!([{"id": "one", "task": MARKUP}, {"id": "two", "task": "x", "after": ["one"]}]),
    );
    let reply =
        json!({"summary": MARKUP, "deviations": [format!("strayed {MARKUP}")], "cost_usd": 0.5});
    repo.set_role_script(
        "todo",
        &format!(
            r#"
        gate Write '{{"file_path":"<b>.txt","content":"FIXME"}}' >/dev/null
        gate Read '{{"file_path":"greeting.txt"}}' >/dev/null
        [ $ORCH_TODO = repair ] && echo 'hello {MARKUP}' >greeting.txt || echo bye >greeting.txt
        echo '{reply}'"#
        ),
    );
    repo.write_file("notes.md", format!("# Zebra {MARKUP}\n\nStripes {MARKUP}\n"));
    repo.write_file(
        ".orch/topics/a <b>?#%.md.md",
        format!("# Title {MARKUP}\u{202e}\u{e0041}\n\nWish {MARKUP}\n"),
    );
    repo.commit_and_push();
    repo.run_watch_once().assert_exit_code(0);
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);

    let topic = "/topics/a%20%3Cb%3E%3F%23%25.md";
    let pages: [(&str, &[&str]); 12] = [
        ("/", &["Title &lt;script&gt;", topic, "$1.50 + unknown"]),
        ("/topics?q=TITLE&show=done", &["Title &lt;script&gt;", "1 of 1 landed"]),
        (
            topic,
            &["Wish &lt;script&gt;", "strayed &lt;script&gt;", "<path d=", "Timeline", "$1.50"],
        ),
        (&format!("{topic}?tab=calls"), &["&lt;b&gt;.txt", "no-fixme", "Finish it.", "allowed"]),
        (&format!("{topic}?tab=changes"), &["-hello", "+hello &lt;script&gt;"]),
        (
            &format!("{topic}?tab=checks"),
            &["no hello in the greeting", "round 2", "the judge passed it"],
        ),
        (&format!("{topic}?tab=debate"), &["No council"]),
        (&format!("{topic}?tab=log"), &["denied Write &lt;b&gt;.txt"]),
        ("/chat", &["the topic is done"]),
        ("/knowledge?q=stripes", &["Zebra", "Stripes"]),
        ("/knowledge", &["Zebra"]),
        ("/charts?days=0", &["no-fixme", "Title &lt;script&gt;", "$1.50", "runs of unknown cost"]),
    ];
    for (path, parts) in pages {
        let page = dashboard.get_page(path);
        parts.iter().for_each(|part| assert_contains(&page, part));
        assert!(!page.contains("<script>") && !page.contains("<b>"), "{path}");
        assert!(!page.contains(['\u{202e}', '\u{e0041}']), "{path}");
    }

    let calls = dashboard.get_page(&format!("{topic}?tab=calls"));
    let prompt = calls.split('"').find(|link| link.contains("todo-one.prompt.md")).unwrap();
    let prompt = dashboard.get_page(prompt);
    assert_contains(&prompt, "content-type: text/plain");
    assert_contains(&prompt, MARKUP);
    for missing_path in [
        &format!("{topic}/logs/..%2F..%2Fdashboard%2Ftoken"),
        "/topics/missing",
        "/knowledge?id=missing",
    ] {
        assert_eq!(
            dashboard
                .send_request(&format!("GET {missing_path}"), &dashboard.format_auth_header(), "")
                .0,
            404,
            "{missing_path}"
        );
    }
}

#[test]
fn completes_manual_todo_and_rejects_invalid_messages() {
    let repo = TestRepo::new();
    repo.write_file(".orch/team/design.md", "---\nperson: true\nname: Design lead\n---\nDraws.\n");
    repo.push_topic_with_front_matter("t", "todos: [{id: logo, task: Draw it, assignee: design}]");
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    repo.wait_for_state("t", "waiting");
    assert_contains(dashboard.get_page("/topics/t"), "A todo for Design lead");
    for (path, body, expected_error) in [
        ("/topics/t/say", "text=+%0D%0A".to_owned(), "the message is empty"),
        ("/chat", format!("text={}", "x".repeat(9000)), "over 8000 characters"),
        ("/chat/confirm", "digest=gone".to_owned(), "no longer open"),
        ("/topics/t/done", "todo=other".to_owned(), "logo"),
    ] {
        let (status, page) = dashboard.post_form(path, &body);
        assert_eq!(status, 409, "{path}");
        assert_contains(page, expected_error);
    }
    assert_eq!(dashboard.post_form("/topics/t/done", "todo=logo").0, 303);
    repo.wait_for_state("t", "done");
    assert_contains(
        dashboard.post_form("/topics/t/say", "text=Thanks").1,
        "cannot deliver the message",
    );
}

#[test]
fn applies_answer_only_to_displayed_question() {
    let repo = TestRepo::new();
    repo.set_role_script("todo", r#"echo "{\"question\":\"May $ORCH_TODO?\"}""#);
    repo.set_role_script("manager", "echo '{}'");
    repo.push_config("[watch]\nagents = 1");
    repo.push_topic_with_front_matter(
        "t",
        "todos: [{id: a, task: x, files: a}, {id: b, task: y, files: b}]",
    );
    repo.assert_nothing_lands("waiting", "(2 todos need a user action)");
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    let page = dashboard.get_page("/topics/t");
    let form_body = format!(
        "text=Yes&digest={}",
        &page.split_once(r#"name="digest" value=""#).unwrap().1[..64]
    );

    // Neither a message nor a retry without the current `digest` resolves a question.
    assert_eq!(dashboard.post_form("/topics/t/say", "text=Mind+the+tests").0, 303);
    assert_eq!(dashboard.post_form("/topics/t/retry", "").0, 409);
    repo.assert_state("t", "waiting", "(2 todos need a user action)");

    assert_eq!(dashboard.post_form("/topics/t/say", &form_body).0, 303);
    let (status, page) = dashboard.post_form("/topics/t/say", &form_body);
    assert_eq!(status, 409, "a repeated answer must not resolve the second question");
    assert_contains(page, "no longer open");
}

#[test]
fn shows_draft_awaiting_confirmation() {
    let repo = TestRepo::new();
    let reply =
        json!({"reply": "One topic.", "topics": [{"title": "Greet", "body": "Say hello."}]});
    repo.set_role_script("manager", &format!("echo '{reply}'"));
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    assert_eq!(dashboard.post_form("/chat", "text=Greet+people").0, 303);
    wait_until("the draft", || dashboard.get_page("/").contains("Review the draft"));
    assert_contains(dashboard.get_page("/"), "<title>(1) Board");
}

#[test]
fn reports_manager_failure_and_preserves_message() {
    let repo = TestRepo::new();
    repo.push_config("[agent.roles.manager]\ncommand = ['no-such-agent']");
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    assert_eq!(dashboard.post_form("/chat", "text=Hello+there").0, 303);
    wait_until("the chat page to show the manager error", || {
        dashboard.get_page("/chat").contains("no-such-agent")
    });
    assert_contains(dashboard.get_page("/chat"), "Hello there");
}

#[test]
fn updates_prometheus_metrics_incrementally() {
    let repo = TestRepo::new();
    repo.push_config(r#"check = [{name = 'say "hi"', run = 'true'}]"#);
    repo.set_role_script(
        "todo",
        r#"signal started; await go; touch t.txt; echo '{"cost_usd":0.5}'"#,
    );
    repo.push_topic("t");
    let (_daemon, dashboard) = DashboardClient::start_daemon(&repo);
    dashboard.get_page("/metrics");
    repo.wait_for_signal("started");
    assert_contains(dashboard.get_page("/metrics"), "orch_topics{state=\"executing\"} 1\n");
    let cost = repo.run_orch(&["metrics", "--json"]).parse_json()["cost"].clone();
    assert_eq!(
        [&cost["runs"], &cost["unpriced_runs"]],
        [1, 1],
        "only the planner run must be counted while the todo is running"
    );
    repo.send_signal("go");
    wait_until("the metrics to count the landed milestone", || {
        dashboard.get_page("/metrics").contains("orch_milestones_landed_total 1\n")
    });
    let text = dashboard.get_page("/metrics");
    for line in [
        r#"orch_runs_total{role="todo",model="command"} 1"#,
        r#"orch_cost_usd_total{role="todo",model="command"} 0.5"#,
        r#"orch_runs_priced_total{role="judge",model="command"} 0"#,
        r#"orch_checks_total{check="say \"hi\"",verdict="passed"} 1"#,
        r#"orch_lead_time_seconds_bucket{le="+Inf"} 1"#,
    ] {
        assert_contains(&text, &format!("\n{line}\n"));
    }
    for absent_series in [r#"orch_cost_usd_total{role="judge""#, "orch_input_tokens_total{"] {
        assert!(!text.contains(absent_series), "{text}");
    }
    // The incrementally updated metrics must equal a full recomputation.
    let incremental_metrics = repo.run_orch(&["metrics", "--json"]).parse_json();
    std::fs::remove_file(repo.find_state_dir().join("metrics.json")).unwrap();
    assert_eq!(repo.run_orch(&["metrics", "--json"]).parse_json(), incremental_metrics);
}
