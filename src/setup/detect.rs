//! Detects a repository's setup and test commands from the files in its root directory.

use std::path::Path;

use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub struct Toolchain {
    pub name: &'static str,
    pub setup: Option<String>,
    pub check: Option<String>,
    /// The subset of [`TOOLCHAIN_PROGRAMS`] that agents need for this toolchain, space-separated.
    pub programs: &'static str,
}

/// The toolchain-specific programs that the default manifest allows.
pub const TOOLCHAIN_PROGRAMS: &str = "cargo rustc rustfmt go gofmt make npm pnpm yarn npx node tsc python python3 uv pytest ruff mypy";

/// Conventional names of Python test dependency groups, most specific first.
const TEST_GROUP_NAMES: [&str; 4] = ["test", "tests", "testing", "dev"];

pub fn detect_toolchains(root: &Path) -> Vec<Toolchain> {
    let root = ProjectRoot(root);
    let mut detected_toolchains: Vec<_> = [detect_cargo, detect_node, detect_python, detect_go]
        .iter()
        .filter_map(|detect| detect(&root))
        .collect();
    if let Some(mut make) = detect_make(&root) {
        // If a language toolchain has a test command, `make test` would run the same tests twice.
        make.check.take_if(|_| detected_toolchains.iter().any(|other| other.check.is_some()));
        detected_toolchains.push(make);
    }
    detected_toolchains
}

struct ProjectRoot<'a>(&'a Path);

impl ProjectRoot<'_> {
    fn has_file(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn read_text(&self, name: &str) -> Option<String> {
        Some(encoding_rs::UTF_8.decode(&fs_err::read(self.0.join(name)).ok()?).0.into_owned())
    }

    /// Parses the TOML file `name` into a JSON value for indexing. Returns `Null` if it is missing
    /// or invalid.
    fn read_toml(&self, name: &str) -> Value {
        self.read_text(name).and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
    }
}

fn detect_cargo(root: &ProjectRoot<'_>) -> Option<Toolchain> {
    let scope =
        if root.read_toml("Cargo.toml")["workspace"].is_null() { "" } else { " --workspace" };
    root.has_file("Cargo.toml").then(|| Toolchain {
        name: "cargo",
        setup: None,
        check: Some(format!("cargo test{scope}")),
        programs: "cargo rustc rustfmt",
    })
}

fn detect_node(root: &ProjectRoot<'_>) -> Option<Toolchain> {
    let package: Value = serde_json::from_str(&root.read_text("package.json")?).unwrap_or_default();
    let (name, setup, programs) = if root.has_file("pnpm-lock.yaml") {
        ("pnpm", "pnpm install --frozen-lockfile", "pnpm npx node tsc")
    } else if root.has_file("yarn.lock") {
        let setup = if root.has_file(".yarnrc.yml") {
            "yarn install --immutable"
        } else {
            "yarn install --frozen-lockfile"
        };
        ("yarn", setup, "yarn npx node tsc")
    } else {
        let locked = root.has_file("package-lock.json") || root.has_file("npm-shrinkwrap.json");
        let setup = if locked { "npm ci" } else { "npm install --no-package-lock" };
        ("npm", setup, "npm npx node tsc")
    };
    // `npm init` generates a placeholder test script that prints "no test specified".
    let has_tests =
        package["scripts"]["test"].as_str().is_some_and(|test| !test.contains("no test specified"));
    Some(Toolchain {
        name,
        setup: Some(setup.to_owned()),
        check: has_tests.then(|| format!("{name} test")),
        programs,
    })
}

fn detect_python(root: &ProjectRoot<'_>) -> Option<Toolchain> {
    let project = root.read_toml("pyproject.toml");
    let find_test_group =
        |table: &Value| TEST_GROUP_NAMES.into_iter().find(|name| !table[name].is_null());
    let extra = find_test_group(&project["project"]["optional-dependencies"]);
    let group = find_test_group(&project["dependency-groups"]);

    if let Some(lock) = root.read_text("uv.lock") {
        let options = [("--extra", extra), ("--group", group)]
            .map(|(flag, name)| name.map(|name| format!(" {flag} {name}")));
        let pytest_option = if lock.contains("name = \"pytest\"") { "" } else { " --with pytest" };
        return Some(Toolchain {
            name: "uv",
            setup: Some(format!(
                "uv sync --locked{}",
                options.into_iter().flatten().collect::<String>()
            )),
            check: Some(format!("uv run --locked{pytest_option} pytest")),
            programs: "uv python python3 pytest ruff mypy",
        });
    }

    let mut requirements: Vec<String> = Vec::new();
    if root.has_file("setup.py")
        || !project["project"].is_null()
        || !project["build-system"].is_null()
    {
        let extra = extra.or_else(|| find_setuptools_extra(root));
        requirements.push(extra.map_or("-e .".to_owned(), |extra| format!("-e '.[{extra}]'")));
    }
    let group_requirements =
        group.map(|group| collect_group_requirements(&project["dependency-groups"], group));
    requirements
        .extend(group_requirements.into_iter().flatten().map(crate::util::text::quote_shell_word));
    requirements.extend(find_requirements_files(root).map(|file_name| format!("-r {file_name}")));
    if requirements.is_empty()
        && !["pyproject.toml", "pytest.ini", "conftest.py", "tox.ini"]
            .iter()
            .any(|file| root.has_file(file))
    {
        return None;
    }
    requirements.push("pytest".to_owned());
    Some(Toolchain {
        name: "pytest",
        setup: Some(format!(
            "python3 -m venv .venv && .venv/bin/pip install -q {}",
            requirements.join(" ")
        )),
        check: Some(".venv/bin/python -m pytest".to_owned()),
        programs: "python python3 pytest ruff mypy",
    })
}

/// Finds the name of the test extra by a text search after `extras_require`, since `setup.py`
/// cannot be parsed without running it.
fn find_setuptools_extra(root: &ProjectRoot<'_>) -> Option<&'static str> {
    ["setup.cfg", "setup.py"].into_iter().find_map(|file| {
        let text = root.read_text(file)?.replace(['"', '\'', ' '], "");
        let (_, extras) = text.split_once("extras_require")?;
        TEST_GROUP_NAMES.into_iter().find(|name| {
            extras
                .split(['\n', '{', ',', '('])
                .any(|entry| entry.split([':', '=']).next() == Some(name))
        })
    })
}

/// Collects the requirements of the dependency group `group` and of the groups that it includes.
fn collect_group_requirements<'a>(groups: &'a Value, group: &'a str) -> Vec<&'a str> {
    let mut names = vec![group];
    let mut requirements = Vec::new();
    let mut index = 0;
    while let Some(&name) = names.get(index) {
        for entry in groups[name].as_array().into_iter().flatten() {
            requirements.extend(entry.as_str());
            let included = entry["include-group"].as_str().filter(|name| !names.contains(name));
            names.extend(included);
        }
        index += 1;
    }
    requirements
}

/// Returns `requirements.txt` and the most specific test requirements file, if they exist.
fn find_requirements_files(root: &ProjectRoot<'_>) -> impl Iterator<Item = String> {
    let test_candidates = TEST_GROUP_NAMES.into_iter().flat_map(|name| {
        [
            "requirements-@",
            "requirements_@",
            "requirements/@",
            "@-requirements",
            "@_requirements",
            "@/requirements",
        ]
        .map(|pattern| format!("{}.txt", pattern.replace('@', name)))
    });
    let main_file =
        Some("requirements.txt".to_owned()).filter(|file_name| root.has_file(file_name));
    main_file
        .into_iter()
        .chain(test_candidates.filter(|file_name| root.has_file(file_name)).take(1))
}

fn detect_go(root: &ProjectRoot<'_>) -> Option<Toolchain> {
    root.has_file("go.mod").then(|| Toolchain {
        name: "go",
        setup: None,
        check: Some("go test ./...".to_owned()),
        programs: "go gofmt",
    })
}

fn detect_make(root: &ProjectRoot<'_>) -> Option<Toolchain> {
    let makefile = ["GNUmakefile", "makefile", "Makefile"]
        .into_iter()
        .find_map(|name| root.read_text(name))?;
    let is_test_rule = |line: &str| {
        let rule = line.split_once(':').filter(|(targets, rest)| {
            !targets.contains(['=', '#', '\t']) && !rest.starts_with('=')
        });
        rule.is_some_and(|(targets, _)| targets.split_whitespace().any(|target| target == "test"))
    };
    let check = makefile.lines().any(is_test_rule).then(|| "make test".to_owned());
    Some(Toolchain { name: "make", setup: None, check, programs: "make" })
}
