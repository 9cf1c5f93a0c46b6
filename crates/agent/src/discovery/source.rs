//! The trait that discovery sources implement.

use futures_util::future::BoxFuture;
use meshjoin_proto::discovery::Candidate;

use super::hub::Publisher;

/// Why a source has stopped.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Somewhere that candidates come from.
pub trait Source: Send + 'static {
    /// Its name in `status` and `watch`, unique within a node.
    fn name(&self) -> &str;

    /// Publishes candidates until the future is dropped, or returns `Ok` once they are final.
    /// After an error or a panic it is called again, with backoff.
    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>>;
}
