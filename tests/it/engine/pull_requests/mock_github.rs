//! A stateful mock of GitHub Enterprise on loopback, backed by the remote of a `TestRepo`. It
//! enforces the limits that GitHub documents.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};

use crate::support::{CommandOutput, DaemonProcess, TestRepo, wait_until};

pub const TOKEN: &str = "dummy-forge-token";
const MAINTAINERS: [&str; 2] = ["maintainer", "orch-bot"];

pub struct MockGitHub {
    server: Arc<Server>,
    state: Arc<Mutex<MockGitHubState>>,
}

#[derive(Default)]
pub struct MockGitHubState {
    remote: PathBuf,
    pub pull_requests: Vec<Value>,
    pub comments: Vec<Value>,
    pub reviews: Vec<Value>,
    /// Ordered oldest first, like every list in this struct.
    pub statuses: Vec<Value>,
    pub check_runs: Vec<Value>,
    pub is_protected: bool,
    pub requests: Vec<RecordedForgeRequest>,
    /// Whether to send rate limit headers, which GitHub Enterprise does only if a limit is
    /// configured.
    pub sends_rate_limit_headers: bool,
    /// Receives each request line. If it returns `Some`, that response replaces the default one.
    pub interceptor: Option<RequestInterceptor>,
    /// A pull request that is omitted from listings, as happens when another is closed between two
    /// page requests.
    pub unlisted_number: Option<u64>,
}

type RequestInterceptor = Box<dyn FnMut(&str) -> Option<MockResponse> + Send>;

pub struct RecordedForgeRequest {
    /// `METHOD /path?query`.
    pub request_line: String,
    pub status: u16,
    pub authorization: Option<String>,
    pub received_at: Instant,
}

pub struct MockResponse(pub u16, pub Value, pub Vec<(&'static str, String)>);

impl MockResponse {
    pub fn from_error(status: u16, message: &str) -> Self {
        Self(status, json!({"message": message}), Vec::new())
    }

    fn from_json(body: Value) -> Self {
        Self(200, body, Vec::new())
    }
}

impl MockGitHub {
    pub fn start(repo: &TestRepo) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let state = Arc::new(Mutex::new(MockGitHubState {
            remote: repo.resolve_path("origin.git"),
            ..MockGitHubState::default()
        }));
        let shared = (Arc::clone(&server), Arc::clone(&state));
        std::thread::spawn(move || {
            for request in shared.0.incoming_requests() {
                shared.1.lock().handle_request(request);
            }
        });
        Self { server, state }
    }

    /// Starts the mock and creates a repository whose config has a `[forge]` table for it, followed
    /// by the result of `extra_config`.
    pub fn start_with_repo(extra_config: impl Fn(&TestRepo) -> String) -> (TestRepo, Self) {
        let repo = TestRepo::new();
        let github = Self::start(&repo);
        let forge =
            format!("[forge]\nkind = 'github'\nurl = '{}'\nrepository = 'team/app'", github.url());
        repo.write_file(".orch/rules/test.toml", super::RULE);
        repo.push_config(&format!("{forge}\n{}", extra_config(&repo)));
        (repo, github)
    }

    /// Returns the base URL. It uses a host name, so that the tests cover name resolution.
    pub fn url(&self) -> String {
        format!("http://localhost:{}", self.server.server_addr().to_ip().unwrap().port())
    }

    pub fn lock_state(&self) -> MutexGuard<'_, MockGitHubState> {
        self.state.lock()
    }

    /// Opens a pull request and returns its number. A `branch` that starts with `fork/` is reported
    /// as belonging to a fork.
    pub fn open_pull_request(&self, author: &str, branch: &str, body: &str) -> u64 {
        let fields = json!({"head": branch, "base": "main", "title": "A change", "body": body});
        self.lock_state().open_pull_request(author, &fields)["number"].as_u64().unwrap()
    }

    pub fn set_pull_request_field(&self, number: u64, key: &str, value: impl Into<Value>) {
        self.lock_state().touch_pull_request(number)[key] = value.into();
    }

    pub fn add_comment(&self, number: u64, author: &str, body: &str) {
        self.lock_state().add_comment(number, author, body);
    }

    pub fn add_review(&self, number: u64, author: &str, verdict: &str, body: &str) {
        let mut state = self.lock_state();
        let id = state.reviews.len() + 1;
        let review = json!({"id": id, "pull": number, "user": {"login": author}, "state": verdict, "body": body});
        state.reviews.push(review);
        state.touch_pull_request(number);
    }

    pub fn get_pull_request(&self, number: u64) -> Value {
        let mut state = self.lock_state();
        state.sync_pull_request_heads();
        state.pull_requests.get(number as usize - 1).cloned().unwrap_or_default()
    }

    pub fn get_head(&self, number: u64) -> String {
        self.get_pull_request(number)["head"]["sha"].as_str().unwrap().to_owned()
    }

    /// Returns `state: description` for each status that orch has set on `commit`.
    pub fn list_statuses(&self, commit: &str) -> Vec<String> {
        let state = self.lock_state();
        let orch_statuses = state
            .statuses
            .iter()
            .filter(|status| status["sha"] == commit && status["context"] == "orch/verify");
        orch_statuses
            .map(|status| {
                format!("{}: {}", get_str(&status["state"]), get_str(&status["description"]))
            })
            .collect()
    }

    #[track_caller]
    pub fn wait_for_status(&self, commit: &str, prefix: &str) {
        wait_until(prefix, || {
            self.list_statuses(commit).last().is_some_and(|last| last.starts_with(prefix))
        });
    }

    pub fn list_bot_comments(&self, number: u64) -> Vec<String> {
        let state = self.lock_state();
        let bot_comments = state
            .comments
            .iter()
            .filter(|comment| comment["pull"] == number && comment["user"]["login"] == "orch-bot");
        bot_comments.map(|comment| get_str(&comment["body"]).to_owned()).collect()
    }

    /// Blocks until `count` more polls have started.
    pub fn wait_for_polls(&self, count: usize) {
        let count_polls =
            || self.lock_state().requests.iter().filter(|request| request.is_poll()).count();
        let expected_count = count_polls() + count;
        wait_until(&format!("{count} more polls"), || count_polls() >= expected_count);
    }
}

impl Drop for MockGitHub {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

impl RecordedForgeRequest {
    pub fn is_poll(&self) -> bool {
        self.request_line.contains("sort=updated")
    }
}

impl TestRepo {
    pub fn build_command_with_token(&self, args: &[&str]) -> Command {
        let mut command = self.build_orch_command(args);
        command.env("GH_ENTERPRISE_TOKEN", TOKEN);
        command
    }

    pub fn run_watch_once_with_token(&self) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command_with_token(&["watch", "--once"]))
    }

    pub fn start_daemon_with_token(&self) -> DaemonProcess {
        DaemonProcess::start_with_command(self, &mut self.build_command_with_token(&["watch"]))
    }
}

fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl MockGitHubState {
    fn handle_request(&mut self, mut request: Request) {
        let find_header = |name: &'static str| {
            let matching_header = request.headers().iter().find(|header| header.field.equiv(name));
            matching_header.map(|header| header.value.to_string())
        };
        let authorization = find_header("authorization");
        let etag = find_header("if-none-match");
        let has_user_agent = find_header("user-agent").is_some();
        let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
        let method = request.method().to_string();
        let received_at = Instant::now();
        let request_line = format!("{method} {}", request.url());
        let url: url::Url = format!("http://mock{}", request.url()).parse().unwrap();

        let intercepted_response =
            self.interceptor.as_mut().and_then(|interceptor| interceptor(&request_line));
        let MockResponse(mut status, body, mut headers) =
            match (intercepted_response, &authorization) {
                (Some(reply), _) => reply,
                _ if !has_user_agent => {
                    MockResponse::from_error(403, "Please make sure your request has a User-Agent")
                }
                (_, None) if method == "GET" => self.route_request(&method, &url, &body),
                (_, Some(credentials)) if credentials.ends_with(TOKEN) => {
                    self.route_request(&method, &url, &body)
                }
                _ => MockResponse::from_error(401, "Bad credentials"),
            };
        let mut body = body.to_string();
        if (&*method, status) == ("GET", 200) {
            let current_etag = format!("\"{}\"", orch::internals::Digest::from_parts([&body]));
            if etag.as_ref() == Some(&current_etag) {
                (status, body, headers) = (304, String::new(), Vec::new());
            }
            headers.push(("etag", current_etag));
        }
        if self.sends_rate_limit_headers {
            headers.push(("x-ratelimit-remaining", "4000".to_owned()));
        }
        self.requests.push(RecordedForgeRequest {
            request_line,
            status,
            authorization,
            received_at,
        });
        let mut response = Response::from_string(body).with_status_code(status);
        for (name, value) in headers {
            response.add_header(Header::from_bytes(name, value).unwrap());
        }
        request.respond(response).ok();
    }

    fn route_request(&mut self, method: &str, url: &url::Url, body: &Value) -> MockResponse {
        self.sync_pull_request_heads();
        let path = url.path().trim_start_matches("/api/v3").replace("/repos/team/app", "/repo");
        let query: HashMap<String, String> = url.query_pairs().into_owned().collect();
        let parse_number = |digits: &str| digits.parse::<u64>().unwrap();
        let filter_by = |list: &[Value], key: &str, value: Value| -> Vec<Value> {
            list.iter().filter(|item| item[key] == value).cloned().collect()
        };
        if get_str(&body["body"]).chars().count() > 65_536 {
            return MockResponse::from_error(422, "Body is too long (maximum is 65536 characters)");
        }
        match (method, &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("GET", ["meta"]) => MockResponse::from_json(json!({"installed_version": "3.17.0"})),
            ("GET", ["user"]) => MockResponse::from_json(json!({"login": "orch-bot"})),
            ("GET", ["repo"]) => MockResponse::from_json(json!({"default_branch": "main"})),
            ("GET", ["repo", "branches", "main"]) => {
                MockResponse::from_json(json!({"protected": self.is_protected}))
            }
            ("GET", ["repo", "rules", "branches", _]) => MockResponse::from_json(json!([])),
            ("GET", ["repo", "collaborators", login, "permission"]) => MockResponse::from_json(
                json!({"permission": if MAINTAINERS.contains(login) { "write" } else { "read" }}),
            ),
            ("GET", ["repo", "pulls"]) => {
                let mut pull_requests = self.pull_requests.clone();
                pull_requests.retain(|pull_request| {
                    query["state"] == "all" || pull_request["state"] == *query["state"]
                });
                pull_requests.retain(|pull_request| {
                    query.get("base").is_none_or(|base| pull_request["base"]["ref"] == **base)
                });
                pull_requests
                    .retain(|pull_request| pull_request["number"].as_u64() != self.unlisted_number);
                if query.contains_key("sort") {
                    pull_requests.sort_by_key(|pull_request| {
                        get_str(&pull_request["updated_at"]).to_owned()
                    });
                }
                pull_requests.reverse();
                paginate_items(url, &query, &pull_requests, None)
            }
            ("POST", ["repo", "pulls"]) => {
                let is_duplicate = |pull_request: &Value| {
                    pull_request["head"]["ref"] == body["head"] && pull_request["state"] == "open"
                };
                if self.pull_requests.iter().any(is_duplicate) {
                    MockResponse::from_error(422, "A pull request already exists")
                } else {
                    MockResponse(201, self.open_pull_request("orch-bot", body), Vec::new())
                }
            }
            ("GET", ["repo", "pulls", n])
                if parse_number(n) as usize <= self.pull_requests.len() =>
            {
                MockResponse::from_json(self.pull_requests[parse_number(n) as usize - 1].clone())
            }
            ("PATCH", ["repo", "pulls", n]) => {
                let pull_request = self.touch_pull_request(parse_number(n));
                pull_request["body"] = body["body"].clone();
                MockResponse::from_json(pull_request.clone())
            }
            ("GET", ["repo", "pulls", n, "reviews"]) => paginate_items(
                url,
                &query,
                &filter_by(&self.reviews, "pull", parse_number(n).into()),
                None,
            ),
            ("GET", ["repo", "pulls", _, "reviews", _, "comments"]) => MockResponse::from_json(
                json!([{"path": "t.txt", "body": "This line.", "diff_hunk": "@@ -0,0 +1 @@\n+done"}]),
            ),
            ("GET", ["repo", "issues", n, "comments"]) => paginate_items(
                url,
                &query,
                &filter_by(&self.comments, "pull", parse_number(n).into()),
                None,
            ),
            ("POST", ["repo", "issues", n, "comments"]) => MockResponse(
                201,
                self.add_comment(parse_number(n), "orch-bot", get_str(&body["body"])),
                Vec::new(),
            ),
            ("PATCH", ["repo", "issues", "comments", id]) => {
                let comment = &mut self.comments[parse_number(id) as usize - 1];
                comment["body"] = body["body"].clone();
                MockResponse::from_json(comment.clone())
            }
            ("GET", ["repo", "commits", sha, "status"]) => {
                let all_statuses = filter_by(&self.statuses, "sha", (*sha).into());
                let latest_statuses: std::collections::BTreeMap<_, _> = all_statuses
                    .into_iter()
                    .map(|status| (status["context"].to_string(), status))
                    .collect();
                paginate_items(
                    url,
                    &query,
                    &Vec::from_iter(latest_statuses.into_values()),
                    Some("statuses"),
                )
            }
            ("GET", ["repo", "commits", sha, "check-runs"]) => paginate_items(
                url,
                &query,
                &filter_by(&self.check_runs, "head_sha", (*sha).into()),
                Some("check_runs"),
            ),
            ("POST", ["repo", "statuses", sha]) => {
                let description = get_str(&body["description"]);
                if description.chars().count() > 140
                    || description.chars().any(|c| c > '\u{ffff}')
                    || !["error", "failure", "pending", "success"]
                        .contains(&get_str(&body["state"]))
                    || filter_by(&self.statuses, "sha", (*sha).into()).len() >= 1000
                {
                    return MockResponse::from_error(422, "Validation Failed");
                }
                let mut status = body.clone();
                status["sha"] = (*sha).into();
                self.statuses.push(status.clone());
                MockResponse(201, status, Vec::new())
            }
            _ => MockResponse::from_error(404, "Not Found"),
        }
    }

    fn open_pull_request(&mut self, author: &str, fields: &Value) -> Value {
        let number = self.pull_requests.len() + 1;
        let is_fork = get_str(&fields["head"]).starts_with("fork/");
        self.pull_requests.push(json!({
            "number": number, "state": "open", "merged_at": null, "user": {"login": author},
            "title": fields["title"], "body": fields["body"],
            "html_url": format!("http://mock/team/app/pull/{number}"),
            "head": {"ref": fields["head"], "repo": {"id": if is_fork { 2 } else { 1 }}},
            "base": {"ref": fields["base"], "sha": "0".repeat(40), "repo": {"id": 1}},
        }));
        self.sync_pull_request_heads();
        self.pull_requests[number - 1].clone()
    }

    fn add_comment(&mut self, number: u64, author: &str, body: &str) -> Value {
        let id = self.comments.len() + 1;
        self.comments
            .push(json!({"id": id, "pull": number, "user": {"login": author}, "body": body}));
        self.touch_pull_request(number);
        self.comments[id - 1].clone()
    }

    /// Sets `updated_at` of the pull request `number` to the current time, with one-second
    /// resolution.
    fn touch_pull_request(&mut self, number: u64) -> &mut Value {
        let pull_request = &mut self.pull_requests[number as usize - 1];
        pull_request["updated_at"] = Timestamp::now().strftime("%FT%TZ").to_string().into();
        pull_request
    }

    fn sync_pull_request_heads(&mut self) {
        for number in 1..=self.pull_requests.len() {
            let head = &self.pull_requests[number - 1]["head"];
            let current_head =
                fs::read_to_string(self.remote.join("refs/heads").join(get_str(&head["ref"])));
            if let Some(current_head) =
                current_head.ok().filter(|current_head| head["sha"] != current_head.trim())
            {
                let temp_file = self.remote.join("aside");
                let directory = self.remote.join(format!("refs/pull/{number}"));
                fs::create_dir_all(&directory).unwrap();
                fs::write(&temp_file, &current_head).unwrap();
                fs::rename(temp_file, directory.join("head")).unwrap();
                self.touch_pull_request(number as u64)["head"]["sha"] = current_head.trim().into();
            }
        }
    }
}

/// Returns one page of `items`, as an array or under `key`. Only the query of the `link` header is
/// valid, as behind a reverse proxy.
fn paginate_items(
    url: &url::Url,
    query: &HashMap<String, String>,
    items: &[Value],
    key: Option<&str>,
) -> MockResponse {
    let parse_query_number =
        |name: &str, default| query.get(name).map_or(default, |text| text.parse().unwrap());
    let (page_size, page): (usize, usize) =
        (parse_query_number("per_page", 30).min(100), parse_query_number("page", 1));
    let page_items =
        Value::from_iter(items.iter().skip(page_size * (page - 1)).take(page_size).cloned());
    let mut next_url: url::Url = format!("unused://proxy{}", url.path()).parse().unwrap();
    let other_params = url.query_pairs().filter(|(name, _)| name != "page");
    next_url
        .query_pairs_mut()
        .extend_pairs(other_params)
        .append_pair("page", &(page + 1).to_string());
    let link =
        (items.len() > page_size * page).then(|| ("link", format!("<{next_url}>; rel=\"next\"")));
    MockResponse(
        200,
        key.map_or(page_items.clone(), |key| json!({key: page_items})),
        link.into_iter().collect(),
    )
}
