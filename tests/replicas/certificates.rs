//! TLS to the database: what PostgreSQL's manual teaches works, and nothing less is believed.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    process::Command,
    sync::Arc,
    thread,
};

use rustls::{
    ServerConfig, ServerConnection, SupportedProtocolVersion,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use crate::{
    common::{
        Output, Site,
        postgres::{Cluster, url_of},
    },
    replicas::{open, refused, replica, with_url},
};

const CA: &str = "basicConstraints=critical,CA:TRUE";

/// Makes `NAME.crt` and `NAME.key` in a site's folder.
struct Openssl<'a>(&'a Site);

impl Openssl<'_> {
    fn sh(&self, script: &str) {
        Output::of(Command::new("sh").args(["-ec", script]).current_dir(self.0.path("")), b"").ok();
    }

    fn path(&self, file: &str) -> String {
        self.0.path(file).display().to_string()
    }

    /// With no `extensions`, OpenSSL 3.0 makes version 1. An `issuer` of `name` is itself.
    fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str, days: i32) {
        let signer = match issuer == name {
            true => format!("-signkey {name}.key"),
            false => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
        };
        let extensions = match extensions {
            "" => String::new(),
            lines => format!("-extfile {}", self.0.file("extensions", lines)),
        };
        self.sh(&format!(
            "openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -subj '/CN={common_name}' -out {name}.csr
             openssl x509 -req -in {name}.csr -text -days {days} {signer} {extensions} -out {name}.crt"
        ));
    }

    fn ca(&self, name: &str, issuer: &str, extensions: &str) {
        self.issue(name, name, issuer, extensions, 9);
    }

    /// Restarts the server with this chain, and the key of its first.
    fn install(&self, cluster: &Cluster, chain: &[&str]) {
        let (data, key) = (cluster.data.display(), chain[0]);
        self.sh(&format!(
            "cat {}.crt > {data}/server.crt; install -o postgres -m 600 {key}.key {data}/server.key",
            chain.join(".crt ")
        ));
        cluster.run("pg_ctl", &["restart", "-m", "fast", "-l", &format!("{data}/log")]);
    }
}

#[test]
#[ignore = "needs root, PostgreSQL and OpenSSL"]
fn certificates_made_as_in_the_manual_work_and_may_be_renewed() {
    let site = Site::new();
    let (cluster, openssl) = (Cluster::start(&site), Openssl(&site));
    let url = |host: &str, keys: &str| {
        url_of(host).replace("sslmode=disable", &format!("hostaddr={}&{keys}", cluster.ip))
    };
    let attempt = |host, keys: &str| open(&cluster, &url(host, keys), "west");
    refused(attempt("db.test", "sslmode=require"), &["does not support TLS"]);

    // Self-signed: RSA, marked as a CA, and the host only as its common name.
    openssl.sh("openssl req -new -x509 -days 365 -nodes -text -out own.crt -keyout own.key -subj /CN=db.test");
    cluster.append("postgresql.conf", "ssl = on");
    openssl.install(&cluster, &["own"]);
    let own = format!("sslrootcert={}", openssl.path("own.crt"));
    refused(attempt("db.test", "sslmode=require"), &["CN=db.test", "sslrootcert=FILE"]);
    refused(attempt("other.test", &own), &["is for db.test, and not for other.test"]);
    attempt("db.test", &format!("{own}&sslmode=verify-full&channel_binding=require")).unwrap();
    attempt("other.test", &format!("{own}&sslmode=verify-ca")).unwrap();

    // A root and an intermediate, with version 1 for the server and for the client.
    let issue_all = |intermediate| {
        openssl.ca("root", "root", CA);
        openssl.ca("middle", "root", CA);
        openssl.issue("server", "db.test", intermediate, "", 9);
        openssl.issue("client", "mesh", "root", "", 9);
        openssl.install(&cluster, &["server", "middle"]);
    };
    let [root, certificate, key] =
        ["root.crt", "client.crt", "client.key"].map(|it| openssl.path(it));
    cluster.append("postgresql.conf", &format!("ssl_ca_file = '{root}'"));
    fs::write(cluster.data.join("pg_hba.conf"), "local all all trust\nhostssl all all all cert\n")
        .unwrap();
    issue_all("middle");
    let keys = format!("sslrootcert={root}&sslcert={certificate}&sslkey={key}");
    refused(attempt("db.test", &format!("sslrootcert={root}")), &["client certificate", "sslcert"]);
    refused(attempt("db.test", &keys.replace("client.key", "root.key")), &["is not the key"]);
    refused(attempt("db.test", &keys.replace("root.crt", "root.key")), &["holds no certificate"]);
    let east = with_url(replica(&site, &cluster, "region", "east", "c1"), &url("db.test", &keys))
        .started();
    let client = "SELECT DISTINCT client_dn FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'mesh'";
    assert_eq!(cluster.sql("mesh", client), "/CN=mesh");

    cluster.append("postgresql.conf", "ssl_max_protocol_version = 'TLSv1.2'");
    issue_all("root");
    east.cli(&["send", "c1", "with new keys on both sides"]).ok();
    refused(
        attempt("db.test", &format!("{keys}&ssl_min_protocol_version=TLSv1.3")),
        &["TLS failed"],
    );
    openssl.sh("chmod o+r client.key");
    refused(attempt("db.test", &keys), &["sslkey", "chmod"]);
}

const BELIEVED: &str = "the client went on to log in";

/// Shows `chain` to one client, signs with `key`, and refuses its login. Returns its port.
fn stand_in(
    openssl: &Openssl,
    chain: &[&str],
    key: &str,
    version: &'static SupportedProtocolVersion,
) -> u16 {
    let read = |name| CertificateDer::from_pem_file(openssl.path(&format!("{name}.crt"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(openssl.path(&format!("{key}.key"))).unwrap();
    let key = aws_lc_rs::sign::any_supported_type(&key).unwrap();
    let shown = SingleCertAndKey::from(CertifiedKey::new(chain.iter().map(read).collect(), key));
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(shown));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut socket = listener.accept()?.0;
        socket.read_exact(&mut [0; 8])?;
        socket.write_all(b"S")?;
        let mut tls =
            rustls::StreamOwned::new(ServerConnection::new(config.into()).unwrap(), socket);
        tls.read_exact(&mut [0; 8])?;
        let fields = format!("SFATAL\0C28P01\0M{BELIEVED}\0\0");
        tls.write_all(
            &[b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat(),
        )?;
        tls.read_to_end(&mut Vec::new())
    });
    port
}

#[test]
#[ignore = "needs OpenSSL"]
fn a_server_is_believed_only_with_the_right_issuer_name_dates_and_key() {
    let site = Site::new();
    let (openssl, key) =
        (Openssl(&site), site.file("key", meshjoin::Secret::generate().expose_token().as_bytes()));
    let dial = |port: u16, root: &str, mode: &str, expected: &str| {
        let root =
            if root.is_empty() { String::new() } else { openssl.path(&format!("{root}.crt")) };
        let url = format!(
            "postgres://mesh@db.mesh.test:{port}/mesh?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={root}"
        );
        let mut host =
            with_url(site.controller("region", "east"), &url).with(&["--ledger-key-file", &key]);
        host.environment.insert("SSL_CERT_FILE".into(), openssl.path("public.crt"));
        host.wrapper = vec!["timeout".into(), "60".into()];
        host.configured(&["run"]).fails(1, &[expected]);
    };
    let check = |chain: &[&str], root, mode, expected| {
        println!("{chain:?} under {root:?} with {mode}");
        dial(stand_in(&openssl, chain, chain[0], &TLS13), root, mode, expected)
    };
    let leaf =
        |common_name, issuer, extensions| openssl.issue("leaf", common_name, issuer, extensions, 9);
    let (host, named, full, no_ca) =
        ("db.mesh.test", "subjectAltName=DNS:db.mesh.test", "verify-full", "leads to no CA");
    openssl.ca("root", "root", CA);
    openssl.ca("public", "public", CA);
    openssl.issue("forger", "root", "forger", CA, 9);

    // The system's CAs: by the web's rules, whatever the mode.
    leaf("x", "public", named);
    check(&["leaf"], "", "prefer", BELIEVED);
    check(&["leaf"], "root", full, no_ca);
    leaf(host, "public", "extendedKeyUsage=serverAuth");
    check(&["leaf"], "", full, "has no subjectAltName");
    leaf(host, "public", "subjectAltName=DNS:other.test");
    check(&["leaf"], "", "require", "is for other.test");
    check(&["leaf"], "", "verify-ca", "verify-ca skips this check only");
    check(&["leaf"], "public", "verify-ca", "verify-ca skips this check only");

    // Names under a private CA.
    leaf(host, "root", "subjectAltName=DNS:other.test");
    check(&["leaf"], "root", "require", "is for other.test");
    check(&["leaf"], "root", "verify-ca", BELIEVED);
    leaf("*.mesh.test", "root", "");
    check(&["leaf"], "root", full, BELIEVED);
    leaf("*.test", "root", "");
    check(&["leaf"], "root", full, "is for *.test");
    openssl.ca("middle", "root", &format!("{CA}\nnameConstraints=permitted;DNS:other.test"));
    leaf(host, "middle", "extendedKeyUsage=serverAuth");
    check(&["leaf", "middle"], "root", full, "name constraints");
    check(&["leaf"], "middle", full, "name constraints");

    // The path from version 1.
    leaf(host, "forger", "");
    check(&["leaf", "forger"], "root", "verify-ca", no_ca);
    for (extensions, days, expected) in [
        (CA.into(), 9, BELIEVED),
        (CA.into(), -1, no_ca),
        (String::new(), 9, no_ca),
        ("basicConstraints=CA:FALSE".into(), 9, no_ca),
        (format!("{CA}\nkeyUsage=digitalSignature"), 9, no_ca),
        (format!("{CA}\nextendedKeyUsage=clientAuth"), 9, no_ca),
        (format!("{CA}\nnameConstraints=permitted;DNS:other.test"), 9, no_ca),
        (format!("{CA}\n1.2.3.4=critical,ASN1:NULL"), 9, no_ca),
    ] {
        println!("{extensions:?} for {days} days");
        openssl.issue("middle", "middle", "root", &extensions, days);
        leaf(host, "middle", "");
        check(&["leaf", "middle"], "root", "verify-ca", expected);
    }
    openssl.ca("short", "short", &format!("{CA},pathlen:0"));
    openssl.ca("middle", "short", CA);
    leaf(host, "middle", "");
    check(&["leaf", "middle"], "short", full, no_ca);
    openssl.issue("leaf", host, "root", "", -1);
    check(&["leaf"], "root", full, "expired");
    check(&["leaf"], "leaf", full, "expired");

    // The right certificate, in the hands of one who lacks its key.
    leaf(host, "root", "");
    for version in [&TLS12, &TLS13] {
        dial(stand_in(&openssl, &["leaf"], "leaf", version), "root", full, BELIEVED);
        dial(stand_in(&openssl, &["leaf"], "forger", version), "root", full, "BadSignature");
    }
}
