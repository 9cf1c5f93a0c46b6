//! `meshjoin status`

use meshjoin_proto::control::commands::Command;

use super::{
    Environment, Outcome,
    output::{self, or_dash},
    process,
};
use crate::{
    admin::{CertificateStatus, Client, Failure, Request, Status},
    node::offline,
};

pub fn run(environment: &Environment) -> Outcome {
    let status = if environment.region.is_some() {
        environment.ask(Command::Status)?
    } else {
        own(environment)?
    };
    environment.report(&status, describe)?;
    if status.healthy { Ok(()) } else { Err(Failure::new(1, "")) }
}

fn own(environment: &Environment) -> Result<Status, Failure> {
    let client = environment.client();
    process::block_on(async {
        if let Some(mut channel) = client.try_open(&Request::Status).await? {
            return Client::answer(&mut channel).await;
        }
        let mut status = offline::status(&environment.config_without_secrets()?)?;
        status.problems.push(client.not_running());
        Ok(status)
    })
}

pub fn describe_certificate(certificate: &CertificateStatus) -> String {
    format!(
        "{}, until {} ({})",
        certificate.dns_name,
        certificate.not_after,
        output::relative(certificate.not_after)
    )
}

fn describe(status: &Status) -> String {
    let mut rows = Vec::new();
    let mut row = |label: &str, value: String| rows.push([label.to_owned(), value]);
    if let Some(id) = status.id {
        let region = status.region.as_ref().map_or(String::new(), |region| format!(".{region}"));
        let health = match (status.running, status.healthy) {
            (false, _) => "not running",
            (true, true) => "healthy",
            (true, false) => "unhealthy",
        };
        row("node", format!("{}{region} ({})", or_dash(status.name.as_ref()), status.role));
        row("id", id.to_string());
        if let Some(id) = status.controller.as_ref().and_then(|it| it.region_id) {
            row("region id", id.to_string());
        }
        row("state", format!("{}, {health}", status.state));
    }
    if let Some(role) = status.operator {
        row("operator", role.to_string());
    }
    if let Some(parent) = &status.parent {
        let latency = parent
            .latency_ms
            .map_or(String::new(), |it| format!(", {}", output::latency(Some(it))));
        row("parent", format!("{}.{} at {}{latency}", parent.name, parent.region, parent.address));
    }
    if let Some(certificate) = &status.certificate {
        row("certificate", describe_certificate(certificate));
        row("files", status.certs_dir.display().to_string());
        row(
            "trusts",
            status.regions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        );
    }
    for service in &status.services {
        let certificate = service
            .certificate
            .as_ref()
            .map_or(format!("{} has no certificate yet", service.name), describe_certificate);
        row(
            "service",
            certificate
                + &service
                    .dir
                    .as_ref()
                    .map_or(String::new(), |it| format!(", in {}", it.display())),
        );
    }
    if let Some(controller) = &status.controller {
        row("listens", controller.listen.to_string());
        let here = if controller.replicas.is_empty() { "" } else { " at this replica" };
        row("members", format!("{}, {} online{here}", controller.members, controller.online));
        if !controller.replicas.is_empty() {
            row(
                "replicas",
                controller.replicas.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            );
        }
        if let Some(ca) = &controller.ca {
            row(
                "CA",
                format!(
                    "number {}, until {} ({})",
                    ca.number,
                    ca.not_after,
                    output::relative(ca.not_after)
                ),
            );
        }
    }
    if let Some(broker) = &status.broker {
        let address = broker.address.map_or(String::new(), |it| format!(" at {it}"));
        let quota = if broker.has_quota { "" } else { ", which reports no storage per sender" };
        row("broker", format!("{}{address}{quota}", broker.kind));
    }
    if let Some(address) = status.http {
        row("http", format!("http://{address}/; `meshjoin page` prints the link to the page"));
    }
    for name in &status.unused_tables {
        row(
            "unused",
            format!("[service.{name}] is in the settings, and this node holds no such service"),
        );
    }
    if let Some(path) = &status.workload_socket {
        row("workloads", path.display().to_string());
    }
    if let Some(address) = status.dns {
        row("dns", address.to_string());
    }
    for source in &status.sources {
        let readiness = if source.ready { "ready" } else { "not ready" };
        row(
            "source",
            format!("{}: {}, {readiness}, {} listed", source.name, source.health, source.items),
        );
    }
    for problem in &status.problems {
        row("problem", problem.clone());
    }
    output::columns(&rows)
}
