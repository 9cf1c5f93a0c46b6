use std::{net::SocketAddr, sync::Arc};

use hickory_resolver::proto::{
    op::{Message, OpCode, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::SRV},
};
use meshjoin::Sources;
use parking_lot::Mutex;
use tokio::{net::UdpSocket, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Rig, Stall};

const SERVICE: &str = "_meshjoin._tcp.mesh.test";

#[derive(Clone)]
pub enum Zone {
    /// SRV targets with their ports. `ip-127-0-0-1.mesh.test.` has that address,
    /// `broken.mesh.test.` makes the server fail, and no other name exists.
    Targets(Vec<(String, u16)>),
    Failing(ResponseCode),
    Silent,
}

pub struct DnsRig {
    address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    srv_queries: watch::Sender<usize>,
    _task: AbortOnDropHandle<()>,
}

impl DnsRig {
    pub fn set(&self, zone: Zone) {
        *self.zone.lock() = zone;
    }

    async fn more_queries(&self, more: usize) {
        let goal = *self.srv_queries.borrow() + more;
        self.srv_queries.subscribe().wait_for(|count| *count >= goal).await.unwrap();
    }
}

async fn serve(socket: UdpSocket, zone: Arc<Mutex<Zone>>, srv_queries: watch::Sender<usize>) {
    let mut buffer = [0; 1500];
    loop {
        let (length, asker) = socket.recv_from(&mut buffer).await.unwrap();
        let request = Message::from_vec(&buffer[..length]).unwrap();
        let query = &request.queries[0];
        if query.query_type() == RecordType::SRV {
            srv_queries.send_modify(|it| *it += 1);
        }
        let zone = zone.lock().clone();
        let outcome = match (query.query_type(), zone) {
            (RecordType::SRV, Zone::Silent) => continue,
            (RecordType::SRV, Zone::Failing(code)) => Err(code),
            (RecordType::SRV, Zone::Targets(targets)) => Ok(targets.iter().map(srv).collect()),
            (kind, _) => address_of(&query.name().to_ascii(), kind),
        };
        let mut reply = Message::response(request.metadata.id, OpCode::Query);
        reply.add_query(query.clone());
        match outcome {
            Ok(data) => {
                let record = |data| Record::from_rdata(query.name().clone(), 3600, data);
                reply.add_answers(data.into_iter().map(record));
            }
            Err(code) => reply.metadata.response_code = code,
        }
        socket.send_to(&reply.to_vec().unwrap(), asker).await.unwrap();
    }
}

fn srv((target, port): &(String, u16)) -> RData {
    RData::SRV(SRV::new(0, 0, *port, Name::from_ascii(target).unwrap()))
}

fn address_of(name: &str, kind: RecordType) -> Result<Vec<RData>, ResponseCode> {
    let host = name.strip_suffix(".mesh.test.").ok_or(ResponseCode::Refused)?;
    match host.strip_prefix("ip-") {
        Some(ip) if kind == RecordType::A => {
            Ok(vec![RData::A(ip.replace('-', ".").parse().unwrap())])
        }
        Some(_) => Ok(Vec::new()),
        None if host == "broken" => Err(ResponseCode::ServFail),
        None => Err(ResponseCode::NXDomain),
    }
}

impl Rig for DnsRig {
    const NAME: &str = "dns";
    const FAULTS: &[&str] = &["no such records", "Refused", "Server Failure", "its target broken"];

    async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let zone = Arc::new(Mutex::new(Zone::Failing(ResponseCode::ServFail)));
        let srv_queries = watch::Sender::new(0);
        let task = tokio::spawn(serve(socket, zone.clone(), srv_queries.clone()));
        Self { address, zone, srv_queries, _task: AbortOnDropHandle::new(task) }
    }

    fn settings(&self) -> Sources {
        let roster_dns_server = vec![self.address];
        Sources { roster_dns: Some(SERVICE.into()), roster_dns_server, ..Sources::default() }
    }

    fn list(&self, addresses: &[SocketAddr]) {
        let target = |it: &SocketAddr| {
            (format!("ip-{}.mesh.test.", it.ip().to_string().replace('.', "-")), it.port())
        };
        self.set(Zone::Targets(match addresses {
            [] => vec![(".".into(), 0)],
            _ => addresses.iter().map(target).collect(),
        }));
    }

    fn fail(&self, fault: &str) {
        self.set(match fault {
            "no such records" => Zone::Failing(ResponseCode::NXDomain),
            "Refused" => Zone::Failing(ResponseCode::Refused),
            "Server Failure" => Zone::Failing(ResponseCode::ServFail),
            "its target broken" => Zone::Targets(vec![
                ("ip-127-0-0-9.mesh.test.".into(), 4000),
                ("broken.mesh.test.".into(), 4000),
            ]),
            _ => panic!("no such fault: {fault}"),
        });
    }

    async fn polled(&self) {
        // One failing poll may ask three times.
        self.more_queries(7).await;
    }
}

impl Stall for DnsRig {
    async fn stall(&self) {
        self.set(Zone::Silent);
        self.more_queries(1).await;
    }
}
