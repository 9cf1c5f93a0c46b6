//! The rules of the storage quota, apart from any store or clock.

use crate::ledger::Marks;

/// What a reading makes the controller tell the sender and the audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Near,
    Over,
    Stopped,
}

/// From here on a reading can change a sender's marks.
pub(crate) fn warning_level(limit: u64) -> u64 {
    (limit * 9).div_ceil(10)
}

/// Between readings, no send may take a sender past this.
pub(crate) fn ceiling(limit: u64) -> u64 {
    2 * limit
}

/// A sender's marks after a reading of `bytes`.
pub fn read(marks: Marks, bytes: u64, limit: u64) -> (Marks, Vec<Finding>) {
    if marks.is_stopped {
        return (marks, Vec::new());
    }
    let is_over = bytes > limit;
    let is_warned = bytes >= warning_level(limit) || (marks.is_warned && bytes * 10 >= limit * 8);
    let after = Marks { is_warned, was_over: is_over, is_stopped: is_over && marks.was_over };
    let findings = [
        (is_warned && !marks.is_warned, Finding::Near),
        (is_over && !marks.was_over, Finding::Over),
        (after.is_stopped, Finding::Stopped),
    ];
    (after, findings.into_iter().filter_map(|(holds, finding)| holds.then_some(finding)).collect())
}
