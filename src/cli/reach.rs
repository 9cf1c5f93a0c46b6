//! How a command gets to a controller: through the node on this machine.

use std::{fs::File, time::Duration};

use futures_util::future::LocalBoxFuture;
use meshjoin_agent::store::StoreError;
use meshjoin_proto::{
    control::commands::Command,
    identity::{Label, Target},
};
use serde::de::DeserializeOwned;

use super::{Environment, Outcome, guard, process};
use crate::{
    Error,
    admin::{Client, Failure, Line, Request},
};

/// A long list may come over a slow link.
const LINK_PATIENCE: Duration = Duration::from_secs(120);
const RENEWAL_PATIENCE: Duration = Duration::from_secs(2);

/// Boxed, or each command would have its own copy of the code that starts a node.
type Work<'a> = Box<dyn FnOnce(Client) -> LocalBoxFuture<'a, Outcome> + 'a>;

impl Environment {
    /// The region that `--region` and these names say, if any does.
    pub fn region_of<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Target>,
    ) -> Result<Option<Label>, Failure> {
        let mut region = self.region.clone();
        for other in names.into_iter().filter_map(|it| it.region.as_ref()) {
            let first = region.get_or_insert_with(|| other.clone());
            if first != other {
                return Err(Failure::new(
                    2,
                    format!(
                        "that names both {first} and {other}, and a command runs in one region; run it once for each"
                    ),
                ));
            }
        }
        Ok(region)
    }

    /// Has the controller, or that of `--region`, run a command.
    pub fn ask<T: DeserializeOwned>(&self, command: Command) -> Result<T, Failure> {
        self.ask_in(self.region.clone(), command)
    }

    pub fn ask_in<T: DeserializeOwned>(
        &self,
        region: Option<Label>,
        command: Command,
    ) -> Result<T, Failure> {
        self.ask_for_line(&Request::Command { command, region })?.read()
    }

    fn ask_for_line(&self, request: &Request) -> Result<Line, Failure> {
        self.with_node(async |client| client.ask_for_line(request).await)
    }

    /// Does `work` with the running node. An operator needs none: one is started for as long as that takes,
    /// and other commands wait their turn.
    pub fn with_node<T>(
        &self,
        work: impl AsyncFnOnce(Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.with_some_node(false, work)
    }

    /// The same for work that goes on, during which other commands use that node too.
    pub fn with_lasting_node<T>(
        &self,
        work: impl AsyncFnOnce(Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.with_some_node(true, work)
    }

    fn with_some_node<T>(
        &self,
        is_lasting: bool,
        work: impl AsyncFnOnce(Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut value = None;
        let slot = &mut value;
        self.run_with_node(
            is_lasting,
            Box::new(|client| Box::pin(async { work(client).await.map(|it| *slot = Some(it)) })),
        )?;
        Ok(value.expect("the work has succeeded"))
    }

    fn run_with_node(&self, is_lasting: bool, work: Work) -> Outcome {
        if self.remembered().operator().is_none() {
            return process::block_on(work(self.client()));
        }
        let mut config = self.config_without_secrets()?;
        // It dials the addresses that it knows, and opens nothing.
        config.multicast = config.multicast.or(Some(false));
        (config.http, config.dns, config.workload_socket) = (None, None, None);
        process::become_owner(&config)?;
        let turn = File::open(&self.state_dir).and_then(|it| it.lock().map(|()| it));
        let turn = turn.map_err(StoreError::io("lock", &self.state_dir))?;
        process::block_on(async {
            let node = match guard::node(config).start().await {
                Ok(node) => Some(node),
                Err(Error::Store(StoreError::Locked(_))) => None,
                Err(error) => return Err(error.into()),
            };
            let _turn = Some(turn).filter(|_| node.is_some() && !is_lasting);
            let outcome = work(self.client().patient_for(LINK_PATIENCE)).await;
            if let Some(node) = node {
                // This may be the only time that the machine is linked.
                if node.status().parent.is_some() {
                    let _ = tokio::time::timeout(RENEWAL_PATIENCE, node.joined()).await;
                }
                node.shutdown().await;
            }
            outcome
        })
    }
}
