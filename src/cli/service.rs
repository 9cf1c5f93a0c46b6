//! `meshjoin service`

use std::{fmt::Display, net::IpAddr, time::Duration};

use meshjoin_proto::{
    control::{
        commands,
        services::{ServiceInfo, ServiceRequest},
    },
    identity::{HostName, Labels, LocalUser, Target},
};
use serde_json::json;

use super::{
    Outcome,
    environment::Environment,
    label,
    output::{self, or_dash},
};
use crate::config::duration;

#[derive(clap::Args)]
pub struct Terms {
    /// The service's name
    #[arg(value_name = "NAME")]
    service: Target,
    /// Each agent that has this label holds it, for as long as it does; repeat it for several
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Labels>,
    /// A further DNS name: one under the region's own, or from `meshjoin names allow`
    #[arg(long = "dns", value_name = "NAME", value_delimiter = ',')]
    dns_names: Option<Vec<HostName>>,
    /// An IP address, from `meshjoin names allow`
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    ip: Option<Vec<IpAddr>>,
    /// The local user, by name or number, who owns the key on each machine
    #[arg(long)]
    user: Option<LocalUser>,
    /// How long its certificates last; by default certificate_lifetime
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    lifetime: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Field {
    Label,
    Dns,
    Ip,
    User,
    Lifetime,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give members a certificate for a new service
    #[command(
        override_usage = "meshjoin service create <NAME> <--on <MEMBER>...|--label <KEY=VALUE>> [OPTIONS]"
    )]
    Create {
        #[command(flatten)]
        terms: Terms,
        /// The agents or controllers that hold it
        #[arg(long, value_name = "MEMBER", required_unless_present = "label", num_args = 1.., value_delimiter = ',')]
        on: Vec<Target>,
    },
    /// Change a service; each flag replaces what it had of that kind
    Update {
        #[command(flatten)]
        terms: Terms,
        /// All the members that hold it from now on
        #[arg(long, value_name = "MEMBER", num_args = 1.., value_delimiter = ',', conflicts_with_all = ["add", "remove"])]
        on: Option<Vec<Target>>,
        /// Further members
        #[arg(long, value_name = "MEMBER", num_args = 1.., value_delimiter = ',')]
        add: Vec<Target>,
        /// Members that lose it
        #[arg(long, value_name = "MEMBER", num_args = 1.., value_delimiter = ',')]
        remove: Vec<Target>,
        /// What it no longer has
        #[arg(long, value_name = "KIND", value_delimiter = ',')]
        clear: Vec<Field>,
    },
    /// List the region's services
    List,
    /// Delete a service, and revoke its certificates
    Delete {
        #[arg(value_name = "NAME")]
        service: Target,
    },
}

pub fn run(environment: &Environment, command: Command) -> Outcome {
    let (mut request, is_new) =
        (ServiceRequest::default(), matches!(command, Command::Create { .. }));
    let region = environment.region_of(match &command {
        Command::List => Vec::new(),
        Command::Delete { service } => vec![service],
        Command::Create { terms, on } => on.iter().chain([&terms.service]).collect(),
        Command::Update { terms, on, add, remove, .. } => {
            on.iter().flatten().chain(add).chain(remove).chain([&terms.service]).collect()
        }
    })?;
    let members = |all: Vec<Target>| all.into_iter().map(|it| it.node).collect::<Vec<_>>();
    let (Terms { service, label, dns_names, ip, user, lifetime }, clear) = match command {
        Command::List => {
            return environment
                .report(&environment.ask(commands::Command::ServiceList)?, |all: &Vec<_>| {
                    table(all)
                });
        }
        Command::Delete { service } => {
            environment.ask_in::<()>(
                region,
                commands::Command::ServiceDelete { name: service.node.clone() },
            )?;
            return environment.report(&json!({ "name": service.node }), |_| {
                format!("Deleted the service {service}, and revoked its certificates.")
            });
        }
        Command::Create { terms, on } => {
            request.on = Some(members(on));
            (terms, Vec::new())
        }
        Command::Update { terms, on, add, remove, clear } => {
            (request.on, request.add, request.remove) =
                (on.map(members), members(add), members(remove));
            (terms, clear)
        }
    };
    request.labels =
        Some(label::joined(&label)?).filter(|it| !it.is_empty() || clear.contains(&Field::Label));
    request.dns = dns_names.or(clear.contains(&Field::Dns).then(Vec::new));
    request.ips = ip.or(clear.contains(&Field::Ip).then(Vec::new));
    (request.user, request.clear_user) = (user, clear.contains(&Field::User));
    (request.lifetime, request.clear_lifetime) = (lifetime, clear.contains(&Field::Lifetime));
    let info: ServiceInfo = environment
        .ask_in(region, commands::Command::ServicePut { name: service.node, request, is_new })?;
    environment.report(&info, |info| {
 let (name, row) = (&info.name, table(std::slice::from_ref(info)));
 if info.on.is_empty() {
            return format!("{row}\nNo agent of this region has those labels yet. For another region, use --region.");
        }
        format!("{row}\nIts files are in services/{name}/ of each member's certs_dir, unless [service.{name}] there says otherwise.")
})
}

fn list(items: &[impl Display]) -> String {
    if items.is_empty() {
        "-".into()
    } else {
        items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

fn warning(ServiceInfo { name, not_granted, not_endorsed, .. }: &ServiceInfo) -> String {
    let mut text = String::new();
    if !not_granted.is_empty() {
        text += &format!(
            "\nOther regions, and whoever trusts only the root, refuse {name} until the global has run `meshjoin names grant` for {}.",
            list(not_granted)
        );
    }
    if !not_endorsed.is_empty() {
        text += &format!(
            "\nWhoever trusts only your organisation's CA refuses {name} until that has signed a new `meshjoin root request`, with {}.",
            list(not_endorsed)
        );
    }
    text
}

fn table(all: &[ServiceInfo]) -> String {
    if all.is_empty() {
        return "No services yet. `meshjoin service create NAME --on MEMBER` makes one.".into();
    }
    let row = |it: &ServiceInfo| {
        let names: Vec<_> = [it.dns_name.clone()]
            .into_iter()
            .chain(it.dns.iter().map(ToString::to_string))
            .chain(it.ips.iter().map(ToString::to_string))
            .collect();
        let lifetime =
            it.lifetime_seconds.map(|it| humantime::format_duration(Duration::from_secs(it)));
        [
            it.name.to_string(),
            if it.labels.is_empty() {
                list(&it.on)
            } else {
                format!("{} ({})", list(&it.on), it.labels)
            },
            or_dash(it.user.as_ref()),
            or_dash(lifetime),
            list(&names),
        ]
    };
    output::table(["NAME", "ON", "USER", "LIFETIME", "NAMES"], all.iter().map(row))
        + &all.iter().map(warning).collect::<String>()
}
