//! Writes a plan into a topic's front matter, preserving all other content verbatim.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Critic, Milestone, MilestoneDraft, Spec, Topic, front_matter};
use crate::util::text::HintedError;

const PLAN_KEYS: [&str; 5] = ["spec", "constraints", "critics", "todos", "milestones"];

#[derive(Serialize)]
struct PlanFrontMatter<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    spec: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    constraints: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    critics: &'a [Critic],
    milestones: Vec<MilestoneDraft>,
}

impl Topic {
    /// Returns the text of the topic file with `spec` and `milestones` replacing any existing spec
    /// and plan.
    pub fn render_with_plan(&self, spec: &Spec, milestones: &[Milestone]) -> Result<String> {
        let source = &self.source;
        let Spec { text, constraints, critics } = spec;
        let (yaml, body) = front_matter::find_yaml_range(source)?.unwrap_or((0..0, 0));
        let mut is_replaced = false;
        let retained_yaml = source.text[yaml].split_inclusive('\n').filter(|line| {
            if line.starts_with(|c: char| c.is_alphabetic() || c == '#') {
                is_replaced = line
                    .split_once(':')
                    .is_some_and(|(key, _)| PLAN_KEYS.contains(&key.trim_end()));
            }
            !is_replaced
        });
        let retained_yaml: String = retained_yaml.collect();
        let milestones = milestones.iter().map(MilestoneDraft::from).collect();
        let plan_yaml = serde_saphyr::to_string(&PlanFrontMatter {
            spec: text,
            constraints,
            critics,
            milestones,
        })?;
        let text =
            format!("---\n{retained_yaml}{}\n---\n{}", plan_yaml.trim_end(), &source.text[body..]);

        let reparsed = Self::parse(self.id.clone(), &source.name, text.as_bytes());
        ensure!(
            reparsed.is_ok_and(|topic| topic.plan.is_some()
                && topic.spec == *spec
                && topic.body == self.body),
            HintedError::new(
                format!(
                    "cannot add the plan to the front matter of {}; the file is unchanged",
                    source.name
                ),
                "write the front matter with each top-level key at the start of a line",
            )
        );
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::topic::{TopicId, plan};

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn round_trips_plan_through_front_matter(
            front in "|---\n---\n|---\n# why\npriority: 1\nconstraints:\n- old\n\nafter: a\n---\n",
            words in r#"a(---|\.\.\.|\n|: | #|[-*&"' é]|no|1){0,12}z"#,
        ) {
            let parse = |text: &str| Topic::parse(TopicId::from_reference("t"), "t.md", text.as_bytes()).unwrap();
            let topic = parse(&format!("{front}# Title\n"));
            let draft = json!({"title": "One", "acceptance": [words], "todos": [{"id": "1", "task": words, "files": ["*.rs"]}]});
            let milestones = plan::validate_plan(&[serde_json::from_value(draft).unwrap()]).unwrap();
            let critics = vec![Critic::Named("qa".into()), Critic::AdHoc { name: "Ed".into(), brief: words.clone() }];
            let spec = Spec { text: words.clone(), constraints: vec![words], critics };

            let text = topic.render_with_plan(&spec, &milestones).unwrap();
            let reparsed = parse(&text);
            prop_assert_eq!(reparsed.plan, Some(milestones));
            prop_assert_eq!((reparsed.priority, reparsed.after), (topic.priority, topic.after));
            prop_assert_eq!(text.contains("# why"), front.contains("# why"));
        }
    }
}
