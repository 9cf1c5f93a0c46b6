//! Connections, and the bounds on their number, size and time.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::routes::Routes;

/// For loopback clients, and as many again for all others.
const MAX_CONNECTIONS: usize = 64;
/// A browser sends every cookie of `localhost`, whichever port set it.
const MAX_HEADER_BYTES: usize = 16 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// From accepting to the last byte of the answer, so that a slow reader holds nothing for long.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The two ends of a connection. IPv4 reads as IPv4, also on a listener for both families.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: IpAddr,
    pub local: IpAddr,
}

impl Ends {
    fn new(client: SocketAddr, local: SocketAddr) -> Self {
        Self { client: client.ip().to_canonical(), local: local.ip().to_canonical() }
    }
}

/// Open connections, oldest first. Dropping one closes it.
#[derive(Default)]
struct Pool(VecDeque<AbortOnDropHandle<()>>);

impl Pool {
    /// When full it drops the oldest, so that silent connections cannot shut out a health check.
    fn add(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|it| !it.is_finished());
        if self.0.len() >= MAX_CONNECTIONS {
            self.0.pop_front();
        }
        self.0.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}

pub async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let (mut loopback, mut others) = (Pool::default(), Pool::default());
    loop {
        match listener.accept().await {
            Ok((stream, client)) => {
                let Ok(local) = stream.local_addr() else { continue };
                let ends = Ends::new(client, local);
                let pool = if ends.client.is_loopback() { &mut loopback } else { &mut others };
                pool.add(converse(stream, ends, routes.clone()));
                // In a burst, each connection gets its turn before later ones push it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                // Most likely out of file descriptors, which trying at once would not mend.
                tracing::debug!("cannot accept on the http address: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// One request and its answer.
async fn converse(stream: TcpStream, ends: Ends, routes: Arc<Routes>) {
    let routes = &*routes;
    let service = service_fn(|request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(routes.answer(&request.into_parts().0, ends).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_header_size(MAX_HEADER_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service);
    match timeout(CONNECTION_TIMEOUT, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!("http client {}: {error}", ends.client),
        Err(_) => tracing::debug!("http client {} took too long", ends.client),
    }
}
