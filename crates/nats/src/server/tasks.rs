//! Keeping values and tasks in step with what they derive from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use meshjoin_agent::Problems;
use tokio::{sync::watch, task::JoinHandle};

/// Wakes the watchers only if `value` is new.
pub(super) fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|held| std::mem::replace(held, value) != *held);
}

/// A task that ends when it is dropped.
pub(super) struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Leaves exactly one task running for each of `wanted`.
pub(super) fn one_for_each<K: Ord + Clone, F: Future<Output = ()> + Send + 'static>(
    tasks: &mut BTreeMap<K, Task>,
    wanted: BTreeSet<K>,
    problems: &Arc<Problems>,
    start: impl Fn(K) -> F,
) {
    tasks.retain(|key, _| wanted.contains(key));
    for key in wanted {
        tasks
            .entry(key.clone())
            .or_insert_with(|| Task(tokio::spawn(problems.clone().essential(start(key)))));
    }
}
