//! Work that is tried again and again, which `status` lists once it has failed for a while.

use std::{fmt::Display, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::problems::Problems;

/// A restart of a server or of a link is over well within this.
pub const QUIET_FOR: Duration = Duration::from_secs(10);

/// Dropping it takes its problem off the list.
pub struct Stall {
    problems: Arc<Problems>,
    part: String,
    since: Option<Instant>,
}

impl Stall {
    pub fn new(problems: &Arc<Problems>, part: impl Into<String>) -> Self {
        Self { problems: problems.clone(), part: part.into(), since: None }
    }

    pub fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    pub fn is_long(&self) -> bool {
        self.since.is_some_and(|it| it.elapsed() >= QUIET_FOR)
    }

    pub fn begin(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn fail(&mut self, problem: impl Display) {
        self.begin();
        if self.is_long() {
            self.problems.set(&self.part, Some(problem));
        }
    }

    pub fn end(&mut self) {
        if self.is_long() {
            self.problems.set(&self.part, None::<String>);
        }
        self.since = None;
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.end();
    }
}
