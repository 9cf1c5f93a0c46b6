//! A swarm of agents for a test that is not async.

use std::{sync::Arc, time::Duration};

use meshjoin_agent::Context;
use tokio::runtime::Runtime;

use crate::{
    common::{Host, swarm::Swarm, until},
    crowds::resources::raise_open_file_limit,
};

pub struct Crowd {
    swarm: Swarm,
    _runtime: Runtime,
}

impl Crowd {
    /// Starts them all at once.
    pub fn start(parent: &Host, size: usize) -> Self {
        raise_open_file_limit();
        let (runtime, mut swarm) =
            (Runtime::new().unwrap(), Swarm::new(parent, Duration::from_secs(5)));
        runtime.block_on(async { swarm.grow(size) });
        Self { swarm, _runtime: runtime }
    }

    fn linked(&self) -> usize {
        let is_linked = |it: &&Arc<Context>| it.parents.borrow().values().any(|it| it.is_settled);
        self.swarm.agents.iter().filter(is_linked).count()
    }

    /// Is patient for as long as the count keeps rising.
    #[track_caller]
    pub fn wait_until_linked(&self) {
        for count in 1..=self.swarm.agents.len() {
            until(&format!("{count} members are linked"), || self.linked() >= count);
        }
    }
}
