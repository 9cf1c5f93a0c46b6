//! The `parent` setting, reported once.

use futures_util::future::BoxFuture;
use meshjoin_proto::{
    discovery::{Candidate, STATIC_SOURCE},
    identity::HostPort,
};

use crate::discovery::{Source, SourceError, hub::Publisher};

pub struct Fixed(pub Vec<HostPort>);

impl Source for Fixed {
    fn name(&self) -> &str {
        STATIC_SOURCE
    }

    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>> {
        let entry = |address: &HostPort| (address.to_string(), address.clone().into());
        publisher.replace(self.0.iter().map(entry).collect());
        Box::pin(async { Ok(()) })
    }
}
