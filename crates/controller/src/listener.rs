//! Takes the connections that reach a controller's port.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use meshjoin_agent::link::Channels;
use meshjoin_proto::wire::BrokerOffer;
use nix::errno::Errno;
use tokio::{net::TcpListener, time::sleep};

use crate::{Controller, HandshakeLimiter, balancer, downlink};

/// What each incoming connection is served with.
pub struct Listener {
    pub controller: Arc<Controller>,
    /// The addresses whose connections start with a PROXY header.
    pub balancers: Vec<IpNet>,
    pub broker: BrokerOffer,
    pub channels: Arc<dyn Channels>,
}

impl Listener {
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (context, balancers) = (&self.controller.context, &self.balancers);
        let limiter = Arc::new(HandshakeLimiter::default());
        loop {
            match listener.accept().await {
                Ok((mut tcp, mut address)) => {
                    if address.ip() != address.ip().to_canonical() {
                        address = (address.ip().to_canonical(), address.port()).into();
                    }
                    let Some(permit) = limiter.enter(address.ip()).await else { continue };
                    let this = self.clone();
                    let is_balancer = balancers.iter().any(|range| range.contains(&address.ip()));
                    context.tasks.spawn(async move {
                        let entered = async {
                            match is_balancer {
                                true => {
                                    balancer::find_client(
                                        &this.controller,
                                        &mut tcp,
                                        address,
                                        permit.await,
                                    )
                                    .await
                                }
                                false => Some((address, permit.await)),
                            }
                        };
                        // Boxed, so that an idle link does not keep the room.
                        let entered =
                            Box::pin(this.controller.context.stopping.run_until_cancelled(entered))
                                .await;
                        if let Some((client, permit)) = entered.flatten() {
                            downlink::serve(&this, tcp, client, permit).await;
                        }
                    });
                }
                Err(error)
                    if matches!(
                        error.raw_os_error().map(Errno::from_raw),
                        Some(Errno::EMFILE | Errno::ENFILE)
                    ) =>
                {
                    context.problems.report("the controller has run out of open files and is turning members away; raise the hard limit (LimitNOFILE, or `ulimit -Hn`)");
                    sleep(Duration::from_millis(if limiter.drop_oldest() { 1 } else { 100 })).await;
                }
                Err(error) => {
                    tracing::debug!("could not accept a connection: {error}");
                    sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }
}
