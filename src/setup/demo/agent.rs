//! The demo's scripted agent. It performs the same edits on every run, including deliberate
//! mistakes. It uses the `command` backend protocol, so the gate and the checks run normally.

use std::io::Write as _;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use crate::util::env::get_env_var;

pub const SUBCOMMAND: &str = "demo-agent";

/// Delay before each action, so that the output is readable.
const STEP_DELAY: Duration = Duration::from_millis(250);

const DUEL_SCRIPT_PATH: &str = "sim/duel.sh";
const DUEL_LOOP_HEADER: &str = "while :; do";

/// Performs the scripted edits for `ORCH_ROLE` and `ORCH_TODO`, and returns the reply to `prompt`.
pub fn run_scripted_agent(prompt: &str) -> Result<Value> {
    std::thread::sleep(STEP_DELAY);
    let [stage, persona] =
        ["ORCH_STAGE", "ORCH_PERSONA"].map(|name| get_env_var(name).unwrap_or_default());
    if let Some(reply) = super::council::build_council_reply(&stage, &persona, prompt) {
        return Ok(reply);
    }
    let summary = match (get_env_var("ORCH_ROLE").as_deref(), get_env_var("ORCH_TODO").as_deref()) {
        (Some("planner"), _) => return Ok(build_plan_reply()),
        (Some("judge"), _) => return Ok(build_judge_reply(prompt)),
        (Some("todo"), Some("stats")) => add_stats()?,
        (Some("todo"), Some("readme")) => {
            replace_in_file(
                "README.md",
                "- Knight:",
                "- Archer: frail, and deadly from afar.\n- Knight:",
            )?;
            "Listed the archer in the README."
        }
        (Some("todo"), Some("volley")) => add_volley()?,
        (Some("todo"), Some("repair")) if prompt.contains("FAIL peasant v archer") => {
            let second_unit_shots = "[ \"$lead\" -lt 0 ] && health_a=$((health_a + lead * $(stat \"$2\" 2)))\n\
                              [ \"$health_a\" -le 0 ] && echo \"$2\" && exit\n";
            replace_in_file(
                DUEL_SCRIPT_PATH,
                &format!("\n{DUEL_LOOP_HEADER}"),
                &format!("{second_unit_shots}\n{DUEL_LOOP_HEADER}"),
            )?;
            "Gave the free shots to whichever unit has the longer range."
        }
        (role, todo) => bail!(
            "the scripted demo agent has no reply for ORCH_ROLE={} and ORCH_TODO={}; it supports only the demo topic",
            role.unwrap_or_default(),
            todo.unwrap_or_default()
        ),
    };
    Ok(json!({"summary": summary}))
}

fn build_plan_reply() -> Value {
    json!({"milestones": [
        {"title": "Add the archer", "todos": [
            {"id": "stats", "task": "Give the archer its stats", "files": ["config/units.txt"]},
            {"id": "readme", "task": "List the archer among the units", "files": ["README.md"]},
        ]},
        {"title": "Give longer range free shots", "todos": [
            {"id": "volley", "task": "Add free shots to duels, with tests", "files": ["sim/duel.sh", "tests/**"]},
        ]},
    ]})
}

fn build_judge_reply(prompt: &str) -> Value {
    if prompt.contains("+archer") {
        json!({"verdict": "pass"})
    } else {
        json!({"verdict": "gaps", "gaps": ["The diff does not mention the archer."]})
    }
}

fn add_stats() -> Result<&'static str> {
    if !replace_in_file(
        "sim/generated/units.sh",
        "stats_knight",
        "stats_archer() { echo 8 4 3; }\nstats_knight",
    )? {
        replace_in_file("config/units.txt", "knight", "archer  8      4      3\nknight")?;
    }
    Ok("Added the archer to the table of units.")
}

fn add_volley() -> Result<&'static str> {
    let random_damage = "health_b=$((health_b - $RANDOM % 8))\n";
    // Deliberate bug: ignores the case in which the archer is the second unit.
    let first_unit_only = "lead=$(($(stat \"$1\" 3) - $(stat \"$2\" 3)))\n\
                     [ \"$lead\" -gt 0 ] && health_b=$((health_b - lead * $(stat \"$1\" 2)))\n";
    for shots in [random_damage, first_unit_only] {
        if replace_in_file(
            DUEL_SCRIPT_PATH,
            DUEL_LOOP_HEADER,
            &format!("{shots}\n{DUEL_LOOP_HEADER}"),
        )? {
            break;
        }
    }
    write_file_if_allowed(
        "tests/archers.txt",
        "archer peasant archer\npeasant archer archer\narcher knight knight\n",
    )?;
    Ok("Added free shots for the unit with the longer range, with tests.")
}

fn replace_in_file(path: &str, old: &str, new: &str) -> Result<bool> {
    write_file_if_allowed(path, &fs_err::read_to_string(path)?.replacen(old, new, 1))
}

/// Writes `content` to `path` if the gate allows it. Returns whether it was allowed.
fn write_file_if_allowed(path: &str, content: &str) -> Result<bool> {
    std::thread::sleep(STEP_DELAY);
    let cwd = std::env::current_dir()?;
    let call = json!({"cwd": cwd, "tool_name": "Write", "tool_input": {"file_path": cwd.join(path), "content": content}});
    let mut hook = Command::new(get_env_var("ORCH_BIN").context("ORCH_BIN is not set")?)
        .args(["hook", "pre-tool-use"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    hook.stdin
        .take()
        .context("the stdin of `orch hook` is not piped")?
        .write_all(call.to_string().as_bytes())?;
    let reply: Value = serde_json::from_slice(&hook.wait_with_output()?.stdout)?;
    let is_allowed = reply["hookSpecificOutput"]["permissionDecision"] == "allow";
    if is_allowed {
        fs_err::write(path, content)?;
    }
    Ok(is_allowed)
}
