//! Tests for the council, with both valid and invalid agent replies.

mod debate;
mod inputs;
mod planning;
mod review;
mod selection;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::TestRepo;

/// The script for all council roles. It sources the first reply script that exists of
/// `stage.persona.N`, `stage.persona` and `stage`, where `N` is that persona's run count at that
/// stage.
const DISPATCH_SCRIPT: &str = r#"
WHO=${ORCH_STAGE:-research}${ORCH_PERSONA:+.$ORCH_PERSONA}
echo "$WHO" >>"$NOTES/asked"
N=$(grep -cxF "$WHO" "$NOTES/asked")
for name in "$WHO.$N" "$WHO" "${WHO%%.*}"; do
    [ -e "$NOTES/say-$name" ] && { . "$NOTES/say-$name"; exit; }
done
exit 1
"#;

/// A repository whose topic `t` requires a council. By default the members are Dev, Security and
/// PM, and there are no conflicts.
struct CouncilFixture(TestRepo);

impl Deref for CouncilFixture {
    type Target = TestRepo;

    fn deref(&self) -> &TestRepo {
        &self.0
    }
}

impl CouncilFixture {
    fn new() -> Self {
        let council = Self::without_topic();
        council.push_topic_with_front_matter("t", "council: full");
        council
    }

    fn without_topic() -> Self {
        let council = Self(TestRepo::new());
        for role in ["chairman", "specialist", "researcher"] {
            council.set_role_script(role, DISPATCH_SCRIPT);
        }
        council.set_reply("seating", json!({"seats": ["dev", "security", "pm"]}));
        council.set_reply("opinion", build_opinion(&[]));
        council.set_reply("synthesis", json!({"spec": "Build it plainly.", "conflicts": []}));
        council.set_reply("debate", build_satisfied_reply());
        council.set_reply("closing", json!({"spec": "Build it as decided."}));
        council.set_reply("review", json!({"blocking": []}));
        council
    }

    fn set_reply(&self, selector: &str, reply: Value) {
        self.set_script_and_reply(selector, "", reply);
    }

    fn set_script_and_reply(&self, selector: &str, script: &str, reply: Value) {
        let script = format!("{script}\ncat <<'END'\n{reply}\nEND\n");
        std::fs::write(self.resolve_note_path(&format!("say-{selector}")), script).unwrap();
    }

    fn set_conflict(&self, first_persona: &str, second_persona: &str, subject: &str) {
        let conflict = json!({"role_a": first_persona, "role_b": second_persona, "description": "They differ.", "subject": subject, "proposal": "Meet halfway."});
        self.set_reply("synthesis", json!({"spec": "Build it plainly.", "conflicts": [conflict]}));
    }

    /// Returns the persona of each run at `stage`, sorted.
    fn list_stage_runs(&self, stage: &str) -> Vec<String> {
        let run_log = self.read_note("asked");
        let names = run_log.lines().filter_map(|line| line.strip_prefix(stage));
        let mut names: Vec<String> =
            names.map(|name| name.trim_start_matches('.').to_owned()).collect();
        names.sort();
        names
    }

    fn read_council_events(&self, kind: &str) -> Vec<Value> {
        let mut events = self.read_events("t", "council");
        events.retain(|event| event["minute"] == kind);
        events
    }

    fn read_log(&self) -> String {
        self.run_orch(&["log", "t"]).assert_exit_code(0).stdout
    }
}

fn build_opinion(constraints: &[&str]) -> Value {
    json!({"role": "any", "sections": [], "constraints": constraints, "concerns": []})
}

fn build_satisfied_reply() -> Value {
    json!({"status": "satisfied", "reason": "Fine by me."})
}

fn build_blocked_reply(reason: &str, fix: Option<&str>) -> Value {
    json!({"status": "blocked", "reason": reason, "fix": fix})
}
