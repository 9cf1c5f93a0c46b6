//! 64 agents send 1 KiB messages to one more, each waiting for its last to be stored.

use std::time::Instant;

use futures_util::future::join_all;
use meshjoin::Node;

use crate::{
    common::{Host, Site, embedded::joined},
    load::{CLIENTS, controller, is_installed, median, millis, percentile},
};

const EACH: usize = 300;
const ROUNDS: usize = 5;

struct Region {
    broker: &'static str,
    senders: Vec<Node>,
    reader: Node,
    /// Messages a second, and the milliseconds to the median and 99th send, and median delivery.
    runs: Vec<[f64; 4]>,
    _controller: Host,
}

impl Region {
    async fn start(site: &Site, broker: &'static str) -> Self {
        let _controller = controller(site, "region", "east").with(&["--broker", broker]).started();
        let (token, mut senders) = (_controller.token("agent"), Vec::new());
        for at in 0..=CLIENTS {
            let mut config = site.config(&format!("web{at}"));
            (config.parent, config.secrets.agent) =
                (vec![_controller.address.parse().unwrap()], token.parse().ok());
            senders.push(joined(config).await);
        }
        let mut region =
            Self { broker, reader: senders.remove(0), senders, runs: Vec::new(), _controller };
        region.run(1).await;
        region
    }

    /// The rate counts until the last message is read and its acknowledgement stored.
    async fn run(&mut self, each: usize) -> [f64; 4] {
        let (mut inbox, began, count) =
            (self.reader.inbox().await.unwrap(), Instant::now(), each * CLIENTS);
        let send = async |sender: &Node| {
            let mut waits = Vec::new();
            for _ in 0..each {
                let (mut body, at) = (vec![0; 1024], millis(began.elapsed()));
                body[..8].copy_from_slice(&at.to_be_bytes());
                sender.send("web0".parse().unwrap(), body).await.unwrap();
                waits.push(millis(began.elapsed()) - at);
            }
            waits
        };
        let read = async {
            let mut ages = Vec::new();
            for _ in 0..count {
                let message = inbox.recv().await.unwrap();
                ages.push(
                    millis(began.elapsed())
                        - f64::from_be_bytes(message.body[..8].try_into().unwrap()),
                );
                inbox.ack(&message);
            }
            inbox.flush().await.unwrap();
            ages
        };
        let both = async { tokio::join!(join_all(self.senders.iter().map(send)), read) };
        let (waits, ages) =
            tokio::time::timeout(std::time::Duration::from_secs(120), both).await.unwrap();
        [
            count as f64 / began.elapsed().as_secs_f64(),
            median(waits.concat()),
            percentile(waits.concat(), 0.99),
            median(ages),
        ]
    }
}

pub async fn measure() {
    let site = Site::new();
    let mut regions = vec![Region::start(&site, "builtin").await];
    if is_installed("nats-server") {
        regions.push(Region::start(&site, "nats").await);
    }
    for _ in 0..ROUNDS {
        for region in &mut regions {
            let run = region.run(EACH).await;
            region.runs.push(run);
        }
    }
    println!(
        "{:8} {:>10} {:>10} {:>12} {:>12}",
        "broker", "messages/s", "send ms", "99% send ms", "delivery ms"
    );
    for Region { broker, runs, .. } in &regions {
        let [rate, send, tail, delivery] =
            [0, 1, 2, 3].map(|at| median(runs.iter().map(|run| run[at])));
        println!("{broker:8} {rate:10.0} {send:10.1} {tail:12.1} {delivery:12.1}");
    }
}
