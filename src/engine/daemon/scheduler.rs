//! Selects the steps to start. This module performs no I/O and does not read the clock.

use crate::model::journal::{TodoState, TopicState};
use crate::model::topic::{Todo, TodoId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Plan,
    Todo(TodoId),
    /// Runs the manager on this todo's question.
    Answer(TodoId),
    Synthesize,
    Land,
}

/// A topic that is neither suspended nor blocked.
pub struct SchedulableTopic<'a> {
    pub priority: i32,
    pub is_trunk_fix: bool,
    pub topic_state: &'a TopicState,
    pub running_steps: Vec<&'a Step>,
}

impl SchedulableTopic<'_> {
    /// Returns whether the last milestone is being verified or pushed.
    fn is_landing_last_milestone(&self) -> bool {
        self.topic_state.is_on_last_milestone() && self.running_steps.contains(&&Step::Land)
    }

    /// Returns whether the last milestone is being pushed.
    fn is_pushing_last_milestone(&self) -> bool {
        self.is_landing_last_milestone() && self.topic_state.current.is_pushing
    }

    /// Returns whether a push was attempted and all todos are complete.
    fn has_attempted_push(&self) -> bool {
        let topic_state = self.topic_state;
        !topic_state.current.unconfirmed_commits.is_empty()
            && topic_state.iter_todos().all(|(_, record)| record.state.is_complete())
    }
}

/// The available slots, across all topics.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub topics: usize,
    pub todos: usize,
    /// Only one topic may be active, so a topic keeps its slot during its push.
    pub is_sequential: bool,
}

/// Returns the steps to start, each with its index in `topics`, which must be sorted by id.
pub fn schedule_steps(topics: &[SchedulableTopic<'_>], capacity: Capacity) -> Vec<(usize, Step)> {
    // A topic that is being pushed releases its slot, so that agents do not wait for the push.
    let pushing_count = topics
        .iter()
        .filter(|topic| topic.is_pushing_last_milestone() && !capacity.is_sequential)
        .count();
    allocate_slots(topics, Capacity { topics: capacity.topics + pushing_count, ..capacity })
}

/// Like [`schedule_steps`], but assumes that every last milestone that is being landed has landed.
pub fn schedule_after_landings(
    topics: &[SchedulableTopic<'_>],
    capacity: Capacity,
) -> Vec<(usize, Step)> {
    let landing_count = topics.iter().filter(|topic| topic.is_landing_last_milestone()).count();
    allocate_slots(topics, Capacity { topics: capacity.topics + landing_count, ..capacity })
}

fn allocate_slots(topics: &[SchedulableTopic<'_>], mut capacity: Capacity) -> Vec<(usize, Step)> {
    let mut order: Vec<usize> = (0..topics.len()).collect();
    // A topic whose todos are all waiting for a user does not occupy a slot.
    order.retain(|&index| {
        let SchedulableTopic { topic_state, running_steps: running, .. } = &topics[index];
        !running.is_empty()
            || topic_state.current.waits.is_empty()
            || topic_state.is_runnable_while_waiting()
    });
    // Started topics take precedence over new ones, except for the fix of a failing trunk.
    order.sort_by_key(|&index| {
        let SchedulableTopic { priority, is_trunk_fix, topic_state, running_steps: running } =
            &topics[index];
        let is_new = topic_state.plan.is_empty() && topic_state.landed.is_empty();
        // A topic whose push failed regains the slot that it released for the push.
        let is_retrying_push = !capacity.is_sequential && topics[index].has_attempted_push();
        (!is_retrying_push, running.is_empty(), !is_trunk_fix, is_new, *priority)
    });
    order.truncate(capacity.topics);
    order.sort_by_key(|&index| (topics[index].priority, index));

    let mut steps = Vec::new();
    for index in order {
        for step in list_next_steps(topics[index].topic_state, &topics[index].running_steps) {
            match step {
                Step::Todo(_) if capacity.todos == 0 => continue,
                Step::Todo(_) => capacity.todos -= 1,
                _ => {}
            }
            steps.push((index, step));
        }
    }
    steps
}

/// Returns the steps that one topic can start now. Only `Todo` and `Answer` steps run concurrently.
fn list_next_steps(topic_state: &TopicState, running: &[&Step]) -> Vec<Step> {
    let any_todo = |predicate: fn(TodoState) -> bool| {
        topic_state.iter_todos().any(|(_, record)| predicate(record.state))
    };
    let exclusive_step = if topic_state.needs_plan() {
        Step::Plan
    } else if any_todo(TodoState::needs_synthesis) {
        Step::Synthesize
    } else if any_todo(TodoState::is_open) {
        let only_todos = running.iter().all(|step| matches!(step, Step::Todo(_) | Step::Answer(_)));
        let answers = topic_state
            .iter_manager_questions()
            .map(|todo| Step::Answer(todo.clone()))
            .filter(|step| !running.contains(&step));
        return answers
            .chain(select_todos_to_start(topic_state, running))
            .filter(|_| only_todos)
            .collect();
    } else {
        Step::Land
    };
    running.is_empty().then_some(exclusive_step).into_iter().collect()
}

/// Returns the ready todos whose files overlap neither a running todo nor each other.
fn select_todos_to_start(topic_state: &TopicState, running: &[&Step]) -> Vec<Step> {
    let is_running =
        |todo: &Todo| running.iter().any(|step| matches!(step, Step::Todo(id) if *id == todo.id));
    let mut active_todos: Vec<&Todo> =
        topic_state.iter_todos().map(|(todo, _)| todo).filter(|todo| is_running(todo)).collect();
    let mut steps = Vec::new();
    for todo in topic_state.iter_ready_todos() {
        if !is_running(todo) && !active_todos.iter().any(|other| todo.may_overlap(other)) {
            active_todos.push(todo);
            steps.push(Step::Todo(todo.id.clone()));
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::journal::{Event, TodoOutcome, TodoReport};
    use crate::model::topic::plan;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        /// For any completion order, dependencies, file overlap and the concurrency limit are
        /// respected, and every todo runs once.
        #[test]
        fn schedules_every_todo_once_before_landing(
            todo_specs in prop::collection::vec((prop::option::of(0usize..8), prop::option::of("[abc]")), 1..9),
            completion_order in prop::collection::vec(0usize..3, 9),
        ) {
            let todos = todo_specs.iter().enumerate().map(|(id, (after, file))| {
                let after = after.filter(|after| *after < id).map(|after| after.to_string());
                json!({"id": id.to_string(), "task": "work", "after": after, "files": file})
            });
            let draft = json!({"title": "Title", "todos": todos.collect::<Vec<_>>()});
            let milestones = plan::validate_plan(&[serde_json::from_value(draft).unwrap()]).unwrap();
            let milestone = milestones[0].clone();
            let mut topic_state = TopicState::default();
            topic_state.apply(&Event::Planned { milestones });

            let mut running: Vec<Step> = Vec::new();
            for completed_index in completion_order.into_iter().take(todo_specs.len()) {
                let capacity = Capacity { topics: 1, todos: 3 - running.len(), is_sequential: true };
                let topic = SchedulableTopic { priority: 5, is_trunk_fix: false, topic_state: &topic_state, running_steps: running.iter().collect() };
                let scheduled_steps = schedule_steps(&[topic], capacity);
                running.extend(scheduled_steps.into_iter().map(|(_, step)| step));
                let todos: Vec<&Todo> = running.iter().map(|step| match step {
                    Step::Todo(id) => milestone.find_todo(id).unwrap(),
                    other => panic!("{other:?} was scheduled before the last todo"),
                }).collect();
                prop_assert!((1..=3).contains(&todos.len()));
                for (index, todo) in todos.iter().enumerate() {
                    prop_assert!(todo.after.iter().all(|id| topic_state.get_todo_record(id).state == TodoState::Done));
                    prop_assert!(!todos[..index].iter().any(|other| todo.may_overlap(other)));
                }
                let completed_index = completed_index % todos.len();
                let outcome = TodoOutcome::Done(TodoReport::default());
                topic_state.apply(&Event::TodoEnded { todo: todos[completed_index].id.clone(), outcome, snapshot: None });
                running.remove(completed_index);
            }
            prop_assert_eq!(list_next_steps(&topic_state, &[]), [Step::Land]);
        }
    }
}
