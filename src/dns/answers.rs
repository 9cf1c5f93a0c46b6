//! The reply to one DNS message.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType, rdata::SOA},
};
use meshjoin_proto::{identity::HostName, wire::Answer};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::time::Instant;

use super::Zone;

/// Seconds. A member that has died must not linger in caches.
const TTL: u32 = 1;
/// What fits any path.
const MAX_DATAGRAM: u16 = 1232;
/// While a name cannot be looked up, its last addresses are given for this long.
const STALE_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_REMEMBERED: usize = 1024;

pub(super) struct Responder<Z> {
    zone: Arc<Z>,
    last: Mutex<HashMap<HostName, (Instant, Vec<IpAddr>)>>,
}

impl<Z: Zone> Responder<Z> {
    pub fn new(zone: Arc<Z>) -> Self {
        Self { zone, last: Mutex::default() }
    }

    /// `None` for what is not a query.
    pub async fn reply(&self, bytes: &[u8], is_datagram: bool) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes)
            .ok()
            .filter(|it| it.metadata.message_type == MessageType::Query)?;
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.edns = request.edns.as_ref().map(|_| {
            let mut own = Edns::new();
            own.set_max_payload(MAX_DATAGRAM);
            own
        });
        reply.queries.extend(request.queries.first().cloned());
        reply.metadata.response_code = match &request.queries[..] {
            _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            _ if request.version() > 0 => ResponseCode::BADVERS,
            [query] => self.answer(query, &mut reply).await,
            _ => ResponseCode::FormErr,
        };
        let whole = reply.to_vec().ok()?;
        let fits = !is_datagram || whole.len() <= request.max_payload().min(MAX_DATAGRAM).into();
        if fits { Some(whole) } else { reply.truncate().to_vec().ok() }
    }

    async fn answer(&self, query: &Query, reply: &mut Message) -> ResponseCode {
        let Some(origin) =
            self.zone.domain().and_then(|it| Name::from_ascii(format!("{it}.")).ok())
        else {
            return ResponseCode::ServFail;
        };
        if query.query_class != DNSClass::IN
            || !origin.zone_of(&query.name)
            || query.query_type == RecordType::AXFR
        {
            return ResponseCode::Refused;
        }
        let answer = match query.name.to_ascii().parse() {
            _ if query.name == origin => Answer::Addresses(Vec::new()),
            Ok(name) => self.look_up(name).await,
            Err(_) => Answer::NoSuchName,
        };
        let (code, mut addresses) = match answer {
            Answer::Addresses(addresses) => (ResponseCode::NoError, addresses),
            Answer::NoSuchName => (ResponseCode::NXDomain, Vec::new()),
            _ => return ResponseCode::ServFail,
        };
        addresses.shuffle(&mut rand::rng());
        let data = addresses.into_iter().filter_map(|ip| match (ip, query.query_type) {
            (IpAddr::V4(ip), RecordType::A) => Some(RData::A(ip.into())),
            (IpAddr::V6(ip), RecordType::AAAA) => Some(RData::AAAA(ip.into())),
            _ => None,
        });
        reply.answers.extend(data.map(|it| Record::from_rdata(query.name.clone(), TTL, it)));
        reply.metadata.authoritative = true;
        // It also says how long "there is none" may be cached.
        let soa = Record::from_rdata(
            origin.clone(),
            TTL,
            RData::SOA(SOA::new(origin.clone(), origin.clone(), 1, 3600, 600, 86400, TTL)),
        );
        if query.query_type == RecordType::SOA && query.name == origin {
            reply.answers.push(soa);
        } else if reply.answers.is_empty() {
            reply.authorities.push(soa);
        }
        code
    }

    /// Services go on being found while a controller is away.
    async fn look_up(&self, name: HostName) -> Answer {
        let (answer, now) = (self.zone.look_up(name.clone()).await, Instant::now());
        let mut last = self.last.lock();
        match answer {
            Some(Answer::Addresses(addresses)) => {
                if last.len() >= MAX_REMEMBERED
                    && !last.contains_key(&name)
                    && let Some(oldest) =
                        last.iter().min_by_key(|(_, (at, _))| *at).map(|(name, _)| name.clone())
                {
                    last.remove(&oldest);
                }
                last.insert(name, (now, addresses.clone()));
                Answer::Addresses(addresses)
            }
            Some(Answer::NoSuchName) => {
                last.remove(&name);
                Answer::NoSuchName
            }
            _ => last
                .get(&name)
                .filter(|(at, _)| now < *at + STALE_FOR)
                .map_or(Answer::Unsupported, |(_, it)| Answer::Addresses(it.clone())),
        }
    }
}
