//! The `roster_dns` setting: SRV records.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig},
    net::{DnsError, NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::ResponseCode,
        rr::{RData, Record, rdata::SRV},
    },
};
use meshjoin_proto::{discovery::DNS_SOURCE, identity::HostPort};

use super::{poller::Fetch, roster::Roster};
use crate::{discovery::SourceError, store};

/// Also the wait after a failure.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const WHOLE_LOOKUP: Duration = Duration::from_secs(30);
const LOOKUPS_AT_ONCE: usize = 8;

pub struct SrvRecords {
    name: String,
    /// Empty for the system's.
    servers: Vec<SocketAddr>,
    /// The lowest TTL in the latest answer, in seconds.
    ttl: Option<u32>,
}

/// What one SRV record adds to the roster.
struct Target {
    addresses: Vec<(String, HostPort)>,
    ttl: Option<u32>,
}

impl SrvRecords {
    pub fn new(name: &str, servers: &[SocketAddr]) -> Self {
        Self { name: name.into(), servers: servers.into(), ttl: None }
    }

    async fn look_up(&self) -> Result<(Roster, Option<u32>), String> {
        // A new resolver has no cache to outlast `roster_poll`, and sees an edited resolv.conf.
        let servers = self.servers.clone();
        let resolver = store::blocking(move || resolver(&servers)).await.map_err(describe)?;
        let answer = resolver.srv_lookup(self.name.as_str()).await.map_err(describe)?;
        let records: Vec<SRV> = answer.answers().iter().filter_map(srv_of).collect();
        if records.is_empty() {
            return Err(NO_RECORDS.into());
        }
        // The target `.` says that there is no such service here (RFC 2782).
        let offered: Vec<_> = records.into_iter().filter(|it| !it.target.is_root()).collect();
        // One record that cannot be dialled, as with port 0, says nothing about the others.
        let usable: Vec<_> = offered.iter().filter_map(address_of).collect();
        if usable.is_empty() && !offered.is_empty() {
            return Err("no record has a host name and a port from 1 to 65535".into());
        }
        let lookups = stream::iter(usable).map(|record| self.target(&resolver, record));
        let targets: Vec<Target> = lookups.buffered(LOOKUPS_AT_ONCE).try_collect().await?;
        let ttls = targets.iter().filter_map(|it| it.ttl).chain(lowest_ttl(answer.answers()));
        let ttl = ttls.min();
        let addresses = targets.into_iter().flat_map(|it| it.addresses);
        Ok((addresses.map(|(id, address)| (id, address.into())).collect(), ttl))
    }

    /// Dialing resolves names through the system, so those that only `servers` know are resolved
    /// here.
    async fn target(
        &self,
        resolver: &TokioResolver,
        (record, named): (SRV, HostPort),
    ) -> Result<Target, String> {
        let (id, host) = (named.to_string(), record.target.to_ascii().to_ascii_lowercase());
        let unresolved = Target { addresses: vec![(id.clone(), named.clone())], ttl: None };
        if self.servers.is_empty() || named.ip().is_some() {
            return Ok(unresolved);
        }
        match resolver.lookup_ip(record.target).await {
            Ok(found) => {
                let entry = |ip| (format!("{id}/{ip}"), SocketAddr::new(ip, record.port).into());
                let ttl = lowest_ttl(found.as_lookup().answers());
                Ok(Target { addresses: found.iter().map(entry).collect(), ttl })
            }
            // The name is outside that server's zones. The system may know it.
            Err(NetError::Dns(
                DnsError::NoRecordsFound(_) | DnsError::ResponseCode(ResponseCode::Refused),
            )) => Ok(unresolved),
            Err(error) => Err(format!("its target {host}: {}", describe(error))),
        }
    }
}

impl Fetch for SrvRecords {
    const NAME: &str = DNS_SOURCE;

    fn setting(&self) -> String {
        serde_json::json!([self.name, self.servers]).to_string()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(self.ttl.unwrap_or(0).into()).clamp(SHORTEST_WAIT, LONGEST_WAIT)
    }

    async fn fetch(&mut self) -> Result<Arc<Roster>, SourceError> {
        self.ttl = None;
        let outcome = tokio::time::timeout(WHOLE_LOOKUP, self.look_up()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(describe(NetError::Timeout)));
        let (roster, ttl) = outcome.map_err(|fault| {
            format!("cannot look up SRV {}: {fault}; check roster_dns and its server", self.name)
        })?;
        self.ttl = ttl;
        Ok(Arc::new(roster))
    }
}

fn address_of(record: &SRV) -> Option<(SRV, HostPort)> {
    let address = format!("{}:{}", record.target.to_ascii().trim_end_matches('.'), record.port);
    Some((record.clone(), address.parse().ok()?))
}

/// Blocks, to read the system's settings.
fn resolver(servers: &[SocketAddr]) -> Result<TokioResolver, NetError> {
    let mut builder = if servers.is_empty() {
        TokioResolver::builder_tokio()?
    } else {
        let config = ResolverConfig::from_name_servers(servers.iter().map(name_server).collect());
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
    };
    builder.options_mut().use_hosts_file = ResolveHosts::Never;
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    builder.build()
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|it| it.port = address.port());
    server
}

fn srv_of(record: &Record) -> Option<SRV> {
    match &record.data {
        RData::SRV(srv) => Some(srv.clone()),
        _ => None,
    }
}

fn lowest_ttl(records: &[Record]) -> Option<u32> {
    records.iter().map(|it| it.ttl).min()
}

const NO_RECORDS: &str = "there are no such records";

fn describe(error: NetError) -> String {
    match error {
        NetError::Dns(DnsError::NoRecordsFound(_)) => NO_RECORDS.into(),
        NetError::Dns(DnsError::ResponseCode(code)) => format!("the server answered {code}"),
        NetError::Timeout => "it timed out".into(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_the_ttl_within_bounds() {
        let wait = |ttl| SrvRecords { ttl, ..SrvRecords::new("a.test", &[]) }.interval().as_secs();
        assert_eq!([None, Some(0), Some(60), Some(u32::MAX)].map(wait), [5, 5, 60, 300]);
    }
}
