//! Detects dependency cycles among todos or topics.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// Maximum number of ids in a formatted cycle; the rest are replaced by an ellipsis.
const MAX_DISPLAYED_IDS: usize = 8;

/// Maps ids that are on a cycle in `graph` to that cycle, formatted as `a → b → a`. Removing the
/// returned ids makes `graph` acyclic.
///
/// Runs a single depth-first search with an explicit stack, since a dependency chain may have
/// thousands of nodes.
pub fn find_cycles<'a, Id: Ord + Display>(
    graph: &BTreeMap<&'a Id, &'a [Id]>,
) -> BTreeMap<&'a Id, String> {
    let iter_dependencies = |id: &Id| graph.get(id).copied().unwrap_or_default().iter();
    let mut cycles_by_id = BTreeMap::new();
    let mut visited = BTreeSet::new();
    for &start in graph.keys() {
        if !visited.insert(start) {
            continue;
        }
        let mut path = vec![start];
        let mut pending_edges = vec![iter_dependencies(start)];
        let mut path_indices = BTreeMap::from([(start, 0)]);
        while let Some(dependency) = pending_edges.last_mut().map(Iterator::next) {
            match dependency {
                None => {
                    pending_edges.pop();
                    path.pop().and_then(|id| path_indices.remove(id));
                }
                Some(id) if visited.insert(id) => {
                    path_indices.insert(id, path.len());
                    path.push(id);
                    pending_edges.push(iter_dependencies(id));
                }
                Some(id) => {
                    let cycle =
                        path_indices.get(id).map_or(&[][..], |&start_index| &path[start_index..]);
                    for (index, &member) in cycle.iter().enumerate().rev() {
                        if cycles_by_id.insert(member, format_cycle(cycle, index)).is_some() {
                            break;
                        }
                    }
                }
            }
        }
    }
    cycles_by_id
}

fn format_cycle<Id: Display>(cycle: &[&Id], start_index: usize) -> String {
    let members = cycle[start_index..].iter().chain(&cycle[..start_index]);
    let mut names: Vec<String> = members.take(MAX_DISPLAYED_IDS).map(ToString::to_string).collect();
    names.extend((cycle.len() > MAX_DISPLAYED_IDS).then(|| "…".to_owned()));
    names.push(cycle[start_index].to_string());
    names.join(" → ")
}
