//! A speculative merge queue: each milestone is stacked on the preceding entry.
//!
//! Each entry is verified on the tree that it would land with, so all entries can be verified
//! concurrently. Removing an entry invalidates all later entries, which then enqueue again. All
//! verified entries at the front of the queue land in one push.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::engine::backlog::reconcile::confirm_landing;
use crate::engine::runtime::{Engine, Job, StepError};
use crate::engine::steps::verify::Candidate;
use crate::git::{CommitId, PushOutcome, TreeId};
use crate::model::journal::{Event, Work};
use crate::model::topic::TopicId;
use crate::policy::BaseCommit;
use crate::util::blocking::run_blocking;

/// How long a verified entry waits for other entries, so that they land in a single push.
const BATCH_WINDOW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct MergeQueue {
    /// Locked on async threads, so never held across git or file I/O.
    state: Mutex<QueueState>,
    /// Serializes calls to `enqueue`, so that concurrent calls do not invalidate each other's
    /// merges.
    enqueue_lock: tokio::sync::Mutex<()>,
    /// Held during a push, so that orch's own update of trunk is not mistaken for a lost race.
    push_lock: tokio::sync::Mutex<()>,
    /// Notified when an entry passes verification and when a push starts.
    pub changed: Notify,
}

#[derive(Default)]
struct QueueState {
    /// The trunk commit on which the first entry is based.
    root: Option<CommitId>,
    entries: VecDeque<QueueEntry>,
    last_entry_id: u64,
}

struct QueueEntry {
    id: u64,
    topic: TopicId,
    /// The tree that the entry was stacked on. Committing `tree` on any other parent would revert
    /// the difference.
    base_tree: TreeId,
    tree: TreeId,
    /// The entry changes the policy, so no entry can be stacked on it until it lands.
    is_barrier: bool,
    commit_spec: Option<CommitSpec>,
    outcome: watch::Sender<Option<LandOutcome>>,
    cancellation: CancellationToken,
}

/// The parameters for committing a verified tree.
#[derive(Clone)]
pub struct CommitSpec {
    pub message: String,
    pub finishes_topic: bool,
    /// Whether the topic's claim is removed in the same push.
    pub releases_claim: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LandOutcome {
    Landed(CommitId),
    /// This entry or a preceding one was removed from the queue.
    Dropped,
    /// Another push reached trunk first.
    PushRaceLost,
    /// The push failed, for this reason.
    Blocked(String),
}

/// A receiver for the outcome of a queue entry.
pub struct PendingOutcome(watch::Receiver<Option<LandOutcome>>);

impl PendingOutcome {
    pub async fn wait_for_outcome(
        &mut self,
        stop: &CancellationToken,
    ) -> Result<LandOutcome, StepError> {
        let result = stop.run_until_cancelled(self.0.wait_for(Option::is_some)).await;
        Ok(result
            .ok_or(StepError::Cancelled)?
            .ok()
            .and_then(|outcome| outcome.clone())
            .unwrap_or(LandOutcome::Dropped))
    }
}

pub enum EnqueueOutcome<'a> {
    Enqueued(EntryGuard<'a>),
    /// The work cannot be stacked on the last entry, because they conflict or that entry is a
    /// barrier.
    Deferred(PendingOutcome),
    /// The trunk tip differs from the base commit of the job.
    Stale,
}

/// A guard that removes its entry from the queue on drop.
pub struct EntryGuard<'a> {
    queue: &'a MergeQueue,
    entry_id: u64,
    /// The state of trunk after all preceding entries land.
    pub base: Arc<BaseCommit>,
    pub candidate: Candidate,
    /// Cancelled when the entry is removed and its checks are no longer needed.
    pub cancellation: CancellationToken,
    predecessor: Option<PendingOutcome>,
    outcome: PendingOutcome,
}

/// A snapshot of the last entry in the queue.
struct QueueTail {
    entry_id: u64,
    tree: TreeId,
    is_barrier: bool,
    outcome: PendingOutcome,
}

/// The fields of an entry that the caller of [`QueueState::append`] provides.
struct NewQueueEntry {
    topic: TopicId,
    base_tree: TreeId,
    tree: TreeId,
    is_barrier: bool,
    cancellation: CancellationToken,
}

/// A milestone's work, merged onto the entries ahead of it.
struct StackedWork {
    base: Arc<BaseCommit>,
    candidate: Candidate,
    is_barrier: bool,
}

/// Merges `work` onto `tail`, or onto trunk if the queue is empty. Returns `None` if `tail` is a
/// barrier or conflicts with `work`.
fn stack_work(
    job: &Job,
    work: Work,
    tail: Option<&QueueTail>,
    finalize: impl Fn(TreeId) -> Result<TreeId>,
) -> Result<Option<StackedWork>> {
    let store = job.store();
    let trunk = &job.run_context.base;
    let (base, merged) = match tail {
        None => (Arc::clone(trunk), work.tree),
        Some(tail) if tail.is_barrier => return Ok(None),
        Some(tail) => {
            let merge = store.merge_trees(trunk.tree, [tail.tree, work.tree], ["", ""])?;
            if !merge.conflicts.is_empty() {
                return Ok(None);
            }
            let commit = Work::from_tree(store, trunk.commit, tail.tree)?.commit;
            (Arc::new(BaseCommit::load(store, commit)?), merge.tree)
        }
    };
    let candidate = Candidate { work: merged, tree: finalize(merged)? };
    let is_barrier =
        base.diff_tree(merged)?.iter().any(|change| trunk.policy.depends_on_path(&change.path));
    Ok(Some(StackedWork { base, candidate, is_barrier }))
}

impl MergeQueue {
    /// Appends `work`, which must be based on the job's base, to the queue. `finalize` converts the
    /// merged tree to the tree to commit.
    pub async fn enqueue(
        &self,
        job: &Job,
        work: Work,
        finalize: impl Fn(TreeId) -> Result<TreeId>,
    ) -> Result<EnqueueOutcome<'_>> {
        let root = job.run_context.base.commit;
        let is_trunk_tip = || anyhow::Ok(job.run_context.engine.trunk.read_tip()? == Some(root));
        // During a push the queue can be appended to, but its root must not change.
        if self.lock_state().root != Some(root) {
            let _push_guard = self.push_lock.lock().await;
            if !is_trunk_tip()? {
                return Ok(EnqueueOutcome::Stale);
            }
            self.lock_state().set_root(root);
        }

        let _enqueue_guard = self.enqueue_lock.lock().await;
        // The merge runs without the state lock, and is repeated if the tail has changed meanwhile.
        while is_trunk_tip()? && self.lock_state().root == Some(root) {
            let tail = self.lock_state().get_tail();
            let tail_id = tail.as_ref().map(|tail| tail.entry_id);
            let stacked = run_blocking(|| stack_work(job, work, tail.as_ref(), &finalize))?;
            let predecessor = tail.map(|tail| tail.outcome);
            let Some(StackedWork { base, candidate, is_barrier }) = stacked else {
                return Ok(predecessor.map_or(EnqueueOutcome::Stale, EnqueueOutcome::Deferred));
            };

            let mut state = self.lock_state();
            if state.has_root_and_tail(root, tail_id) {
                let cancellation = job.run_context.stop.child_token();
                let (entry_id, receiver) = state.append(NewQueueEntry {
                    topic: job.topic().id.clone(),
                    base_tree: base.tree,
                    tree: candidate.tree,
                    is_barrier,
                    cancellation: cancellation.clone(),
                });
                let entry_guard = EntryGuard {
                    queue: self,
                    entry_id,
                    base,
                    candidate,
                    cancellation,
                    predecessor,
                    outcome: receiver,
                };
                return Ok(EnqueueOutcome::Enqueued(entry_guard));
            }
        }
        Ok(EnqueueOutcome::Stale)
    }

    /// Returns whether the last milestone of any topic is verified and about to land.
    pub fn has_finishing_topic(&self) -> bool {
        self.lock_state()
            .entries
            .iter()
            .flat_map(|entry| &entry.commit_spec)
            .any(|commit_spec| commit_spec.finishes_topic)
    }

    fn lock_state(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock()
    }

    /// Pushes the verified entries at the front of the queue and sets their outcomes.
    async fn flush_batches(&self, engine: &Engine) {
        let _push_guard = self.push_lock.lock().await;
        let mut batch_size = usize::MAX;
        let (blocked_count, reason) = loop {
            match self.push_verified_entries(engine, batch_size).await {
                Ok(Some((PushOutcome::Accepted, _))) if batch_size == 1 => {}
                // An entry that was verified during the push calls `flush_batches` itself after
                // `BATCH_WINDOW`.
                Ok(Some((PushOutcome::Accepted, _)) | None) => return,
                Ok(Some((PushOutcome::RemoteMoved, _))) => {
                    return self.lock_state().invalidate_entries();
                }
                // The remote may be rejecting only one commit, so retry them one at a time.
                Ok(Some((PushOutcome::Rejected(_), 2..))) => batch_size = 1,
                Ok(Some((PushOutcome::Rejected(rejection), _))) => {
                    break (
                        1,
                        format!(
                            "{} rejected the push ({rejection}); grant orch push access, or pass --branch",
                            engine.trunk.name
                        ),
                    );
                }
                Err(error) => break (batch_size, format!("{error:#}")),
            }
        };
        let mut state = self.lock_state();
        let verified_entries = state
            .entries
            .iter()
            .take(blocked_count)
            .take_while(|entry| entry.commit_spec.is_some());
        verified_entries.for_each(|entry| entry.set_outcome(LandOutcome::Blocked(reason.clone())));
        // The remaining entries are stacked on commits that could not be pushed.
        state.truncate_entries(0);
    }

    /// Pushes up to `batch_size` commits. Returns the push outcome and the commit count, or `None`
    /// if no entry is ready.
    async fn push_verified_entries(
        &self,
        engine: &Engine,
        batch_size: usize,
    ) -> Result<Option<(PushOutcome, usize)>> {
        let Some(root) = engine.trunk.read_tip()? else { return Ok(None) };
        self.lock_state().set_root(root);
        let mut commits: Vec<(u64, TopicId, CommitId)> = Vec::new();
        let mut released_claims = Vec::new();
        let mut base_tree = engine.repo.store.get_commit_tree(root)?;
        while commits.len() < batch_size
            && let Some((entry_id, topic, tree, CommitSpec { message, releases_claim, .. })) =
                self.find_next_verified(commits.last().map(|(entry_id, ..)| *entry_id), base_tree)
        {
            let parent = commits.last().map_or(root, |(.., commit)| *commit);
            let commit = engine.repo.create_commit(tree, &[parent], &message).await?;
            // This is the last point at which `orch cancel` can prevent the push.
            let should_push = engine.journal.update(&topic, |transaction| {
                let should_push = !transaction.is_failed_or_cancelled()
                    && !transaction.rollback.is_unacknowledged
                    && self.lock_state().find_index(entry_id).is_some();
                if should_push {
                    transaction.push(Event::Committed { commit });
                }
                anyhow::Ok(should_push)
            })?;
            if !should_push {
                self.lock_state().remove_entry(entry_id);
                break;
            }
            released_claims.extend(releases_claim.then(|| topic.to_storage_key()));
            base_tree = tree;
            commits.push((entry_id, topic, commit));
        }
        let Some(&(.., last)) = commits.last() else { return Ok(None) };

        self.changed.notify_one();
        let push = engine.trunk.push(last, root, &released_claims).await?;
        let commit_count = commits.len();
        for (entry_id, topic, commit) in
            commits.into_iter().filter(|_| push == PushOutcome::Accepted)
        {
            confirm_landing(engine, &topic, commit)?;
            let mut state = self.lock_state();
            state.root = Some(commit);
            match state.entries.pop_front_if(|entry| entry.id == entry_id) {
                Some(entry) => entry.set_outcome(LandOutcome::Landed(commit)),
                // The entry was removed during the push, so later entries are not stacked on its
                // commit.
                None => state.truncate_entries(0),
            }
        }
        Ok(Some((push, commit_count)))
    }

    /// Returns the entry that follows the id `after` (the first entry for `None`), if it is
    /// verified on `base_tree`.
    fn find_next_verified(
        &self,
        after: Option<u64>,
        base_tree: TreeId,
    ) -> Option<(u64, TopicId, TreeId, CommitSpec)> {
        let mut state = self.lock_state();
        let index = after.map_or(Some(0), |entry_id| Some(state.find_index(entry_id)? + 1))?;
        if state.entries.get(index)?.base_tree != base_tree {
            state.truncate_entries(index);
        }
        let entry = state.entries.get(index)?;
        Some((entry.id, entry.topic.clone(), entry.tree, entry.commit_spec.clone()?))
    }
}

impl QueueState {
    fn get_tail(&self) -> Option<QueueTail> {
        self.entries.back().map(|entry| QueueTail {
            entry_id: entry.id,
            tree: entry.tree,
            is_barrier: entry.is_barrier,
            outcome: PendingOutcome(entry.outcome.subscribe()),
        })
    }

    /// Returns whether the queue is based on `root` and the id of its last entry is `tail_id`.
    fn has_root_and_tail(&self, root: CommitId, tail_id: Option<u64>) -> bool {
        self.root == Some(root) && self.entries.back().map(|entry| entry.id) == tail_id
    }

    /// Appends `entry`, and returns its id and the receiver of its outcome.
    fn append(&mut self, entry: NewQueueEntry) -> (u64, PendingOutcome) {
        let NewQueueEntry { topic, base_tree, tree, is_barrier, cancellation } = entry;
        let (sender, receiver) = watch::channel(None);
        self.last_entry_id += 1;
        let entry_id = self.last_entry_id;
        self.entries.push_back(QueueEntry {
            id: entry_id,
            topic,
            base_tree,
            tree,
            is_barrier,
            commit_spec: None,
            outcome: sender,
            cancellation,
        });
        (entry_id, PendingOutcome(receiver))
    }

    fn find_index(&self, entry_id: u64) -> Option<usize> {
        self.entries.iter().position(|entry| entry.id == entry_id)
    }

    fn set_root(&mut self, tip: CommitId) {
        if self.root.replace(tip) != Some(tip) {
            self.invalidate_entries();
        }
    }

    /// Removes all entries with `PushRaceLost`. Running checks are not cancelled: their results
    /// stay valid if the new commits do not change their inputs.
    fn invalidate_entries(&mut self) {
        self.entries.drain(..).for_each(|entry| entry.set_outcome(LandOutcome::PushRaceLost));
    }

    fn remove_entry(&mut self, entry_id: u64) {
        if let Some(index) = self.find_index(entry_id) {
            self.truncate_entries(index);
        }
    }

    fn truncate_entries(&mut self, index: usize) {
        for entry in self.entries.drain(index..) {
            entry.set_outcome(LandOutcome::Dropped);
            entry.cancellation.cancel();
        }
    }
}

impl QueueEntry {
    /// Sets the outcome unless it is already set.
    fn set_outcome(&self, outcome: LandOutcome) {
        if self.outcome.borrow().is_none() {
            self.outcome.send_replace(Some(outcome));
        }
    }
}

impl EntryGuard<'_> {
    /// Lands the candidate once all preceding entries are also verified.
    pub async fn land_candidate(
        mut self,
        job: &Job,
        commit_spec: CommitSpec,
    ) -> Result<LandOutcome, StepError> {
        let is_last_to_pass = {
            let mut state = self.queue.lock_state();
            if let Some(index) = state.find_index(self.entry_id) {
                state.entries[index].commit_spec = Some(commit_spec);
            }
            state.entries.iter().all(|entry| entry.commit_spec.is_some())
        };
        self.queue.changed.notify_one();
        if !is_last_to_pass
            && let Ok(outcome) = tokio::time::timeout(
                BATCH_WINDOW,
                self.outcome.wait_for_outcome(&job.run_context.stop),
            )
            .await
        {
            return outcome;
        }
        self.queue.flush_batches(&job.run_context.engine).await;
        self.outcome.wait_for_outcome(&job.run_context.stop).await
    }

    /// Removes the entry and returns the trunk commit with the tree that it was verified on.
    /// Returns `None` if that tree will not land, in which case the verdict is invalid.
    pub async fn dequeue(mut self, job: &Job) -> Result<Option<CommitId>, StepError> {
        self.queue.lock_state().remove_entry(self.entry_id);
        let Some(predecessor) = &mut self.predecessor else { return Ok(Some(self.base.commit)) };
        Ok(match predecessor.wait_for_outcome(&job.run_context.stop).await? {
            LandOutcome::Landed(commit) => Some(commit),
            _ => None,
        })
    }
}

impl Drop for EntryGuard<'_> {
    fn drop(&mut self) {
        self.queue.lock_state().remove_entry(self.entry_id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_id<Id: TryFrom<String, Error = anyhow::Error>>(entry_id: u64) -> Id {
        Id::try_from(format!("{entry_id:040}")).unwrap()
    }

    /// The state of an entry that is visible to the step that owns it.
    struct EntryHandle {
        entry_id: u64,
        outcome: PendingOutcome,
        cancellation: CancellationToken,
    }

    impl EntryHandle {
        fn get_outcome(&self) -> Option<LandOutcome> {
            self.outcome.0.borrow().clone()
        }
    }

    /// Appends an entry that changes the tree `base_tree` into `base_tree + 1`.
    fn append_entry(queue: &MergeQueue, base_tree: u64) -> EntryHandle {
        let cancellation = CancellationToken::new();
        let (entry_id, outcome) = queue.lock_state().append(NewQueueEntry {
            topic: TopicId::from_reference("topic"),
            base_tree: make_id(base_tree),
            tree: make_id(base_tree + 1),
            is_barrier: false,
            cancellation: cancellation.clone(),
        });
        EntryHandle { entry_id, outcome, cancellation }
    }

    /// Returns a queue on commit 0, with the stacked trees 1, 2 and 3.
    fn create_queue() -> (MergeQueue, [EntryHandle; 3]) {
        let queue = MergeQueue::default();
        queue.lock_state().set_root(make_id(0));
        let entries = [0, 1, 2].map(|base_tree| append_entry(&queue, base_tree));
        (queue, entries)
    }

    fn mark_passed(queue: &MergeQueue, index: usize, finishes_topic: bool) {
        let commit_spec =
            CommitSpec { message: String::new(), finishes_topic, releases_claim: false };
        queue.lock_state().entries[index].commit_spec = Some(commit_spec);
    }

    fn find_pushable_entry_id(
        queue: &MergeQueue,
        after: Option<u64>,
        base_tree: u64,
    ) -> Option<u64> {
        queue.find_next_verified(after, make_id(base_tree)).map(|(entry_id, ..)| entry_id)
    }

    #[test]
    fn removal_cancels_only_that_entry_and_its_successors() {
        let (queue, [first, second, third]) = create_queue();
        queue.lock_state().remove_entry(second.entry_id);

        assert_eq!(first.get_outcome(), None);
        assert!(!first.cancellation.is_cancelled());
        for entry in [second, third] {
            assert_eq!(entry.get_outcome(), Some(LandOutcome::Dropped));
            assert!(entry.cancellation.is_cancelled());
        }
        assert!(queue.lock_state().has_root_and_tail(make_id(0), Some(first.entry_id)));
    }

    #[test]
    fn repeated_removal_does_not_affect_replacement_entry() {
        let (queue, [_, _, third]) = create_queue();
        queue.lock_state().remove_entry(third.entry_id);
        let replacement = append_entry(&queue, 2);
        queue.lock_state().remove_entry(third.entry_id);

        assert_eq!(queue.lock_state().find_index(replacement.entry_id), Some(2));
        assert_eq!(replacement.get_outcome(), None);
    }

    #[test]
    fn clears_queue_on_new_root_without_cancelling_checks() {
        let (queue, entries) = create_queue();
        queue.lock_state().set_root(make_id(0));
        assert_eq!(queue.lock_state().entries.len(), 3);

        queue.lock_state().set_root(make_id(9));
        assert!(queue.lock_state().has_root_and_tail(make_id(9), None));
        for entry in entries {
            assert_eq!(entry.get_outcome(), Some(LandOutcome::PushRaceLost));
            assert!(!entry.cancellation.is_cancelled());
        }
    }

    #[test]
    fn keeps_first_outcome_of_entry() {
        let (queue, [first, second, _]) = create_queue();
        let blocked_outcome = LandOutcome::Blocked("push rejected".to_owned());
        queue.lock_state().entries[0].set_outcome(blocked_outcome.clone());
        queue.lock_state().truncate_entries(0);

        assert_eq!(first.get_outcome(), Some(blocked_outcome));
        assert_eq!(second.get_outcome(), Some(LandOutcome::Dropped));
    }

    #[test]
    fn pushes_only_verified_prefix() {
        let (queue, [first, second, third]) = create_queue();
        mark_passed(&queue, 2, false);
        assert_eq!(find_pushable_entry_id(&queue, None, 0), None);

        mark_passed(&queue, 0, false);
        assert_eq!(find_pushable_entry_id(&queue, None, 0), Some(first.entry_id));
        assert_eq!(find_pushable_entry_id(&queue, Some(first.entry_id), 1), None);

        mark_passed(&queue, 1, false);
        assert_eq!(find_pushable_entry_id(&queue, Some(first.entry_id), 1), Some(second.entry_id));
        assert_eq!(find_pushable_entry_id(&queue, Some(second.entry_id), 2), Some(third.entry_id));
        assert_eq!(find_pushable_entry_id(&queue, Some(third.entry_id), 3), None);
    }

    #[test]
    fn drops_entry_verified_on_different_base_tree() {
        let (queue, [first, second, third]) = create_queue();
        mark_passed(&queue, 1, false);

        assert_eq!(find_pushable_entry_id(&queue, Some(first.entry_id), 9), None);
        assert_eq!(first.get_outcome(), None);
        assert_eq!(second.get_outcome(), Some(LandOutcome::Dropped));
        assert_eq!(third.get_outcome(), Some(LandOutcome::Dropped));
    }

    #[test]
    fn invalidates_tail_snapshot_on_new_tail_or_root() {
        let (queue, [_, _, third]) = create_queue();
        let tail_id = queue.lock_state().get_tail().map(|tail| tail.entry_id);
        assert!(queue.lock_state().has_root_and_tail(make_id(0), tail_id));
        assert!(!queue.lock_state().has_root_and_tail(make_id(9), tail_id));

        queue.lock_state().remove_entry(third.entry_id);
        append_entry(&queue, 2);
        assert!(!queue.lock_state().has_root_and_tail(make_id(0), tail_id));
    }

    #[test]
    fn reports_finishing_topic_only_for_verified_last_milestone() {
        let (queue, _entries) = create_queue();
        mark_passed(&queue, 0, false);
        assert!(!queue.has_finishing_topic());
        mark_passed(&queue, 1, true);
        assert!(queue.has_finishing_topic());
    }
}
