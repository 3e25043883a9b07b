//! Checks that all objects reachable from a commit exist.

use std::collections::HashSet;

use anyhow::{Context as _, Result};
use gix::ObjectId;
use gix::objs::ObjectRef;

use crate::git::{CommitId, ObjectStore};

pub struct ConnectivityChecker {
    repo: gix::Repository,
    /// Commits whose parents are intentionally absent.
    shallow_commits: HashSet<ObjectId>,
    /// Objects from which no missing object is reachable.
    complete: HashSet<ObjectId>,
}

impl ConnectivityChecker {
    pub fn new(store: &ObjectStore) -> Result<Self> {
        let repo = store.to_thread_local();
        let shallow = repo.shallow_commits()?;
        let shallow_commits = shallow.iter().flat_map(|commits| commits.iter().copied()).collect();
        Ok(Self { repo, shallow_commits, complete: HashSet::new() })
    }

    pub fn is_complete(&mut self, commit: CommitId) -> Result<bool> {
        let mut visited = HashSet::new();
        let mut pending = vec![commit.0];
        while let Some(id) = pending.pop() {
            if self.complete.contains(&id) || !visited.insert(id) {
                continue;
            }
            let object =
                self.repo.try_find_object(id).with_context(|| self.format_read_error(id))?;
            let Some(object) = object else { return Ok(false) };
            match ObjectRef::from_bytes(&object.data, object.kind, id.kind())
                .with_context(|| self.format_read_error(id))?
            {
                ObjectRef::Commit(commit) => {
                    if !self.shallow_commits.contains(&id) {
                        pending.extend(commit.parents());
                    }
                    pending.push(commit.tree());
                }
                ObjectRef::Tree(tree) => {
                    for entry in tree.entries.iter().filter(|entry| !entry.mode.is_commit()) {
                        if entry.mode.is_tree() {
                            pending.push(entry.oid.to_owned());
                        } else if !self.complete.contains(entry.oid) {
                            if !self.repo.has_object(entry.oid)? {
                                return Ok(false);
                            }
                            self.complete.insert(entry.oid.to_owned());
                        }
                    }
                }
                ObjectRef::Tag(tag) => pending.push(tag.target()),
                ObjectRef::Blob(_) => {}
            }
        }
        self.complete.extend(visited);
        Ok(true)
    }

    fn format_read_error(&self, id: ObjectId) -> String {
        let objects = self.repo.git_dir().join("objects");
        let loose_path = gix::odb::loose::Store::at(&objects, id.kind()).object_path(&id);
        let path = if loose_path.exists() { loose_path } else { objects.join("pack") };
        format!("cannot read the object {id} from {}", path.display())
    }
}
