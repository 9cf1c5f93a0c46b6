//! `meshjoin fetch`

use std::path::PathBuf;

use meshjoin_proto::{identity::Text, trust::Leaf};
use serde_json::{Value, json};

use super::{Outcome, environment::Environment, output, process};
use crate::{
    admin::Failure,
    config::Origin,
    workload::{
        client::{self, FetchError},
        messages::{JwtSvid, JwtSvidRequest, JwtSvidResponse, X509SvidResponse},
    },
};

const VARIABLE: &str = "SPIFFE_ENDPOINT_SOCKET";

#[derive(clap::Args)]
pub struct Args {
    /// Print a JWT-SVID for this audience instead, one line for each service
    #[arg(long, value_name = "AUDIENCE")]
    audience: Vec<String>,
}

/// The variable beats a settings file, so that this asks whom the user's programs would.
fn socket(environment: &Environment) -> Result<PathBuf, Failure> {
    let uri = std::env::var(VARIABLE).unwrap_or_default();
    let is_named = matches!(
        environment.settings.shown("workload_socket"),
        Some((_, Origin::Flag | Origin::Environment))
    );
    if let Some(path) =
        environment.config_without_secrets()?.workload_socket.filter(|_| is_named || uri.is_empty())
    {
        return Ok(path);
    }
    let path = uri
        .strip_prefix("unix://")
        .or(uri.strip_prefix("unix:"))
        .filter(|it| it.starts_with('/') && !it.contains(['?', '#']));
    let fault = if uri.is_empty() { "is not set" } else { "is not the URI of a local socket" };
    let path = path.ok_or_else(|| {
        Failure::new(
            2,
            format!(
                "{VARIABLE} {fault}; set it to unix:///the/absolute/path, or pass --workload-socket"
            ),
        )
    })?;
    Ok(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned().into())
}

fn ask<T: prost::Message + Default>(
    environment: &Environment,
    method: &str,
    request: impl prost::Message,
) -> Result<T, Failure> {
    let path = socket(environment)?;
    process::block_on(async {
        client::fetch(&path, method, request).await.map_err(|fault| match fault {
            FetchError::Socket(_) => {
                Failure::new(1, format!("cannot ask {}: {fault}", path.display()))
            }
            FetchError::Refused(why) => Failure::new(1, why.to_string()),
        })
    })
}

pub fn run(environment: &Environment, Args { audience }: Args) -> Outcome {
    if !audience.is_empty() {
        let JwtSvidResponse { svids } = ask(
            environment,
            "FetchJWTSVID",
            JwtSvidRequest { audience, spiffe_id: String::new() },
        )?;
        let entry =
            |it: &JwtSvid| json!({ "spiffe_id": it.spiffe_id, "hint": it.hint, "token": it.token });
        let lines = Vec::from_iter(svids.iter().map(|it| it.token.escape_debug().to_string()));
        return environment
            .report(&json!({ "svids": Value::from_iter(svids.iter().map(entry)) }), |_| {
                lines.join("\n")
            });
    }
    let X509SvidResponse { svids, federated_bundles, .. } = ask(environment, "FetchX509SVID", ())?;
    let (mut entries, mut rows) = (Vec::new(), Vec::new());
    for svid in svids {
        let not_after = Leaf::read(svid.certificate.into()).ok().map(|it| it.not_after);
        entries.push(
            json!({ "spiffe_id": svid.spiffe_id, "hint": svid.hint, "not_after": not_after }),
        );
        rows.push([
            Text::new(svid.spiffe_id).to_string(),
            output::or_dash(not_after.map(|it| format!("{it} ({})", output::relative(it)))),
        ]);
    }
    let domains = Vec::from_iter(federated_bundles.into_keys());
    let federation =
        String::from_iter(domains.iter().map(|it| format!("\nFederated with {}", Text::new(it))));
    environment.report(&json!({ "svids": entries, "federated_with": domains }), |_| {
        output::table(["SPIFFE ID", "UNTIL"], rows) + &federation
    })
}
