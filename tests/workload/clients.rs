//! Unchanged SPIFFE clients, across two regions.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    sync::Arc,
};

use meshjoin_proto::trust::{Issuer, Leaf};
use spiffe::X509Source;
use spiffe_rustls::authorizer;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{API, DB, Mesh};
use crate::{
    common::{Host, Output, Site, embedded::soon, raw::now, until},
    mesh::openssl::Server,
    services::{create, leaf_of},
};

/// Certificates renew every few seconds, and a new CA signs after one lifetime.
const BRISK: [&str; 2] = ["--certificate-lifetime", "10s"];

fn uri(host: &Host) -> String {
    format!("unix://{}", host.workload_socket().display())
}

impl Mesh {
    fn roll_over(&self) {
        [&self.east, &self.west].iter().for_each(|it| drop(it.cli(&["ca", "rotate"]).ok()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_crate_does_mutual_tls_through_renewals_and_a_rollover() {
    let site = Site::with(&BRISK);
    let mesh = Mesh::start(&site);
    let source = async |host| X509Source::builder().endpoint(uri(host)).build().await.unwrap();
    let client = spiffe_rustls::mtls_client(source(&mesh.api).await)
        .authorize(authorizer::exact([DB]).unwrap())
        .build()
        .unwrap();
    let server = spiffe_rustls::mtls_server(source(&mesh.db).await)
        .authorize(authorizer::exact([API]).unwrap())
        .build()
        .unwrap();
    let (connector, acceptor) =
        (TlsConnector::from(Arc::new(client)), TlsAcceptor::from(Arc::new(server)));
    let issuers = async || {
        let (near, far) = tokio::io::duplex(65_536);
        let name = format!("x{}.test", rand::random::<u32>()).try_into().unwrap();
        let (client, server) =
            tokio::try_join!(connector.connect(name, near), acceptor.accept(far))
                .inspect_err(|it| println!("{it}"))
                .ok()?;
        let seen =
            [client.get_ref().1.peer_certificates()?, server.get_ref().1.peer_certificates()?];
        Some(seen.map(|it| Leaf::read(it[0][..].into()).unwrap().issuer))
    };
    assert_eq!(soon("they connect", &issuers).await, [Issuer::Ca(0); 2]);
    mesh.roll_over();
    soon("both have the new CAs", async || issuers().await.filter(|it| *it == [Issuer::Ca(1); 2]))
        .await;
}

#[test]
#[ignore = "needs Python with spiffe, spiffe-tls and PyJWT"]
fn python_does_mutual_tls_and_tokens_through_renewals_and_a_rollover() {
    let site = Site::with(&BRISK);
    let mesh = Mesh::start(&site);
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workload/peer.py")).args([
        uri(&mesh.api),
        uri(&mesh.db),
        format!("{}:8443", site.new_ip()),
    ]);
    let mut peer = Server(python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let (mut input, mut lines) =
        (peer.0.stdin.take().unwrap(), BufReader::new(peer.0.stdout.take().unwrap()).lines());
    let mut wait_for_ca = |number| {
        let issuer = |region| format!("CN=meshjoin CA {number},OU={region},O=mesh.internal");
        until("both ends have that CA", || {
            writeln!(input).unwrap();
            let seen: Vec<String> = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            println!("{seen:?}");
            seen == [issuer("east"), issuer("west"), format!("{API} for 300")]
        })
    };
    wait_for_ca(0);
    mesh.roll_over();
    wait_for_ca(1);
}

#[test]
#[ignore = "needs Traefik, openssl and curl"]
fn traefik_reaches_a_backend_by_its_spiffe_id() {
    let site = Site::new();
    let (mesh, ip) = (Mesh::start(&site), site.new_ip());
    mesh.east.cli(&["service", "update", "api", "--lifetime", "6s"]).ok();
    create(&mesh.west, "backend --on web1");
    leaf_of(&mesh.db, "backend");
    let mut backend = Command::new("openssl");
    backend.args([
        "s_server",
        "-quiet",
        "-www",
        "-accept",
        &format!("{ip}:8443"),
        "-cert",
        "cert.pem",
        "-key",
        "key.pem",
    ]);
    backend
        .args(["-Verify", "1", "-verify_return_error", "-CAfile", "bundle.pem"])
        .current_dir(mesh.db.cert_file("services/backend"));
    let _backend = Server(backend.stderr(Stdio::null()).spawn().unwrap());
    let route = |name| {
        format!(
            "[http.routers.{name}]\nrule = 'Path(`/{name}`)'\nservice = '{name}'\n\
         [http.services.{name}.loadBalancer]\nserversTransport = '{name}'\nservers = [{{ url = 'https://{ip}:8443' }}]\n\
         [http.serversTransports.{name}.spiffe]\nids = ['spiffe://west.mesh.internal/service/{name}']\n"
        )
    };
    let mut traefik = Command::new("traefik");
    traefik.args([
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        &format!("--entryPoints.web.address={ip}:8080"),
    ]);
    traefik.arg(format!(
        "--providers.file.filename={}",
        site.file("routes.toml", route("backend") + &route("db"))
    ));
    let _traefik = Server(
        traefik
            .arg(format!("--spiffe.workloadAPIAddr={}", uri(&mesh.api)))
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );

    let get = |path| {
        Output::of(
            Command::new("curl").args([
                "-s",
                "--noproxy",
                "*",
                "-w",
                "%{http_code}",
                &format!("http://{ip}:8080/{path}"),
            ]),
            b"",
        )
        .stdout
    };
    until("the backend answers", || get("backend").contains("CN=api.east"));
    let expired = now() + std::time::Duration::from_secs(7);
    until("it does so after that leaf has expired", || {
        now() > expired && get("backend").contains("CN=api.east")
    });
    assert!(get("db").ends_with("500") || get("db").ends_with("502"));
}
