//! Renders a milestone's todos as a left-to-right dependency graph.

use std::collections::BTreeMap;

use maud::{Html, html};

use crate::model::topic::{Todo, TodoAction, TodoId};
use crate::util::text::to_single_line;

const NODE_WIDTH: usize = 176;
const NODE_HEIGHT: usize = 46;
const COLUMN_WIDTH: usize = NODE_WIDTH + 36;
const ROW_HEIGHT: usize = NODE_HEIGHT + 10;

pub struct TodoGraphNode<'a> {
    pub todo: &'a Todo,
    pub class: &'static str,
    pub state: &'static str,
}

pub fn render_graph(nodes: &[TodoGraphNode]) -> Html {
    let positions = compute_layout(&nodes.iter().map(|node| node.todo).collect::<Vec<_>>());
    let get_origin = |id: &TodoId| {
        positions.get(id).map(|(column, row)| (column * COLUMN_WIDTH + 1, row * ROW_HEIGHT + 1))
    };
    let (right, bottom) = positions
        .keys()
        .copied()
        .filter_map(get_origin)
        .fold((0, 0), |extent, (x, y)| (x.max(extent.0), y.max(extent.1)));
    html! {
        div.graph tabindex="0" role="img" aria-label="Dependency graph of the todos, with dependencies on the left" {
            svg width=(right + NODE_WIDTH + 1) height=(bottom + NODE_HEIGHT + 1) {
                @for TodoGraphNode { todo, .. } in nodes {
                    @for (from, to) in todo.after.iter().filter_map(|dependency| get_origin(dependency).zip(get_origin(&todo.id))) {
                        (render_edge((from.0 + NODE_WIDTH, from.1 + NODE_HEIGHT / 2), (to.0, to.1 + NODE_HEIGHT / 2)))
                    }
                }
                @for (node, (x, y)) in nodes.iter().filter_map(|node| Some((node, get_origin(&node.todo.id)?))) {
                    g.node.(node.class) transform={ "translate(" (x) " " (y) ")" } {
                        title { (node.todo.id) ", " (node.state) ": " (to_single_line(&node.todo.action.to_string(), 300)) }
                        rect width=(NODE_WIDTH) height=(NODE_HEIGHT) rx="7" {}
                        circle cx="14" cy="16" r="4" {}
                        text.name x="25" y="20" { (to_single_line(&node.todo.id.to_string(), 19)) }
                        text x="10" y="36" { (to_single_line(&node.todo.action.to_string().replace('`', ""), 26)) }
                    }
                }
            }
        }
    }
}

fn render_edge((x1, y1): (usize, usize), (x2, y2): (usize, usize)) -> Html {
    // The edge is horizontal until the last gap between columns, where it curves.
    let start = x2.saturating_sub(COLUMN_WIDTH - NODE_WIDTH);
    let bend = x2.saturating_sub((COLUMN_WIDTH - NODE_WIDTH) / 2);
    html! { path d=(format!("M{x1} {y1}H{start}C{bend} {y1} {bend} {y2} {x2} {y2}m-5 -3.5l5 3.5l-5 3.5")) {} }
}

/// Returns the `(column, row)` of each todo. A todo is placed to the right of its dependencies, and
/// no node overlaps an edge.
fn compute_layout<'a>(todos: &[&'a Todo]) -> BTreeMap<&'a TodoId, (usize, usize)> {
    let mut columns: BTreeMap<&TodoId, usize> = todos.iter().map(|todo| (&todo.id, 0)).collect();
    // Todos may be listed in any order. The graph is acyclic, so the columns converge within
    // `todos.len()` passes.
    for _ in todos {
        let previous_columns = columns.clone();
        for (index, todo) in todos.iter().enumerate() {
            // A repair has no explicit dependencies, because all earlier todos were done when it
            // was added.
            let is_trailing_repair = matches!(todo.action, TodoAction::Repair { .. })
                && !todos[..index].iter().any(|other| other.after.contains(&todo.id));
            let implicit_dependencies =
                todos[..index].iter().filter(|_| is_trailing_repair).map(|other| &other.id);
            let max_dependency_column = todo
                .after
                .iter()
                .chain(implicit_dependencies)
                .filter_map(|id| columns.get(id))
                .max();
            columns.insert(&todo.id, max_dependency_column.map_or(0, |column| column + 1));
        }
        if columns == previous_columns {
            break;
        }
    }
    let mut sorted_todos = todos.to_vec();
    sorted_todos.sort_by_key(|todo| columns[&todo.id]);
    // `first_free_columns` has the first unoccupied column of each row.
    let mut positions = BTreeMap::<_, (usize, usize)>::new();
    let mut first_free_columns = Vec::new();
    for todo in sorted_todos {
        let column = columns[&todo.id];
        let dependents = todos.iter().filter(|dependent| dependent.after.contains(&todo.id));
        let edge_end_column =
            dependents.map(|dependent| columns[&dependent.id]).max().unwrap_or(column + 1);
        let dependency_rows =
            todo.after.iter().filter_map(|id| positions.get(id)).map(|(_, row)| *row);
        let row = dependency_rows
            .chain(0..first_free_columns.len())
            .find(|&row| first_free_columns[row] <= column);
        let row = row.unwrap_or(first_free_columns.len());
        first_free_columns.resize(first_free_columns.len().max(row + 1), 0);
        first_free_columns[row] = edge_end_column;
        positions.insert(&todo.id, (column, row));
    }
    positions
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn computes_layout_without_overlapping_nodes_or_edges(
            dependencies in prop::collection::vec(prop::collection::vec(0..12_usize, 0..3), 1..12),
        ) {
            // Each todo depends only on later ones, which is the worst case for the layout.
            let todos = dependencies.iter().enumerate().map(|(id, after)| {
                let after = after.iter().filter(|&&other| other > id && other < dependencies.len());
                let after: Vec<String> = after.map(usize::to_string).collect();
                let todo = json!({"id": id.to_string(), "action": {"task": ""}, "files": [], "after": after});
                serde_json::from_value(todo).unwrap()
            });
            let todos: Vec<Todo> = todos.collect();
            let positions = compute_layout(&todos.iter().collect::<Vec<_>>());
            let occupied: std::collections::BTreeSet<_> = positions.values().copied().collect();
            prop_assert_eq!(occupied.len(), todos.len());
            for todo in &todos {
                for (column, row) in todo.after.iter().map(|id| positions[id]) {
                    prop_assert!(column < positions[&todo.id].0);
                    prop_assert!((column + 1..positions[&todo.id].0).all(|edge_column| !occupied.contains(&(edge_column, row))));
                }
            }
        }
    }
}
