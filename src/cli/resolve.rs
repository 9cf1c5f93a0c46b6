//! `meshjoin resolve`

use std::net::IpAddr;

use meshjoin_proto::identity::HostName;

use super::{Outcome, environment::Environment, process};
use crate::admin::{Failure, Request};

#[derive(clap::Args)]
pub struct Args {
    /// `db` in this region, `db.east` in any, or a DNS name in its certificate
    #[arg(value_name = "NAME")]
    host: HostName,
}

pub fn run(environment: &Environment, Args { host }: Args) -> Outcome {
    let addresses: Vec<IpAddr> =
        process::block_on(environment.client().ask(&Request::Resolve { name: host.clone() }))?;
    if addresses.is_empty() {
        return Err(Failure::new(
            1,
            format!("nobody is online as {host}; see `meshjoin members` on its controller"),
        ));
    }
    environment.report(&addresses, |all| {
        all.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    })
}
