//! Lists the files of a tree that could be documents under any config. The list is cached, so the
//! cost for the next tree depends on the diff and not on the tree size.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice as _;
use serde::{Deserialize, Serialize};

use super::{CONTEXT_DIR, cache_file, markdown};
use crate::git::{BlobId, ObjectStore, TreeChange, TreeEntry, TreeId};
use crate::util::glob::is_within;

#[derive(Serialize, Deserialize)]
struct CandidateCache {
    tree: TreeId,
    files: BTreeMap<String, BlobId>,
}

/// Lists the candidate files in `tree`. Symlinks are excluded because they can point to any path.
pub fn list_candidates(
    store: &ObjectStore,
    tree: TreeId,
    cache: &Path,
) -> Result<BTreeMap<String, BlobId>> {
    let (mut files, changes) = match cache_file::load_with_checksum::<CandidateCache>(cache) {
        Some(cached) if cached.tree == tree => return Ok(cached.files),
        // The cached tree may have been garbage-collected.
        Some(cached) if let Ok(changes) = store.diff_trees(cached.tree, tree) => {
            (cached.files, changes)
        }
        _ => (BTreeMap::new(), store.diff_trees(tree.to_empty_tree(), tree)?),
    };
    for TreeChange { path, after, .. } in changes {
        let Some(path) = path.to_str().ok().filter(|path| is_candidate(path)) else { continue };
        match after.filter(TreeEntry::is_file) {
            Some(file) => files.insert(path.to_owned(), file.id),
            None => files.remove(path),
        };
    }
    let updated = CandidateCache { tree, files };
    cache_file::save_with_checksum(cache, &updated).map(|()| updated.files)
}

fn is_candidate(path: &str) -> bool {
    is_within(path.as_bytes(), CONTEXT_DIR) || markdown::is_markdown(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::git::EntryKind;

    /// Pairs of a path and whether it is a candidate.
    const PATHS: [(&str, bool); 5] = [
        ("a.md", true),
        ("docs/b.MD", true),
        (".orch/context/c.json", true),
        ("d.json", false),
        ("docs/e.md/f.rs", false),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::create_proptest_config() })]

        #[test]
        fn cached_listing_matches_full_listing(
            trees in prop::collection::vec(prop::array::uniform5(0..4u8), 1..6),
        ) {
            let directory = tempfile::tempdir().unwrap();
            gix::init_bare(directory.path()).unwrap();
            let (store, cache) = (ObjectStore::open(directory.path()).unwrap(), directory.path().join("cache"));
            for contents in trees {
                let (mut edits, mut expected) = (Vec::new(), BTreeMap::new());
                for ((path, is_candidate), content) in PATHS.into_iter().zip(contents) {
                    let id = store.write_blob(&[content]).unwrap();
                    let kind = if content == 1 { EntryKind::Link } else { EntryKind::Blob };
                    edits.push((path, (content > 0).then_some(TreeEntry { kind, id })));
                    expected.extend((is_candidate && content > 1).then(|| (path.to_owned(), id)));
                }
                let tree = store.edit_tree(store.write_empty_tree().unwrap(), edits).unwrap();
                prop_assert_eq!(list_candidates(&store, tree, &cache).unwrap(), expected);
            }
        }
    }
}
