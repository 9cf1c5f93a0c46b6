//! libpq's keys, its password file, and a user with few rights.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use meshjoin_controller::ledger::transact;

use crate::{
    common::{
        Output, Site,
        postgres::{Cluster, PASSWORD},
    },
    replicas::{ledger::row, open, refused, replica, with_url},
};

#[test]
fn a_key_works_or_is_named() {
    let site = Site::new();
    let key = site.file("key", meshjoin::Secret::generate().expose_token().as_bytes());
    let check = |query: &str| {
        let host = site.controller("region", "east").with(&["--ledger-key-file", &key]);
        with_url(host, &format!("postgres://mesh@127.0.0.1/mesh?{query}"))
            .configured(&["config", "check"])
    };
    check("target_session_attrs=primary&sslcert=c&sslkey=k&passfile=p&gssencmode=disable&sslsni=1&keepalives_count=3&client_encoding=UTF8").ok();
    for (query, words) in [
        ("target_session_attrs=standby", "target_session_attrs to primary"),
        ("sslcrl=revoked.pem", "sslcrl is not supported"),
        ("sslmod=disable", "sslmod is not supported"),
        ("gssencmode=require", "gssencmode"),
        ("sslpassword=x", "decrypt the sslkey"),
        ("sslkey=k", "needs sslcert"),
        ("connect_timeout=soon", "connect_timeout"),
        ("channel_binding=yes", "channel_binding"),
        ("port=1,2", "one port"),
    ] {
        check(query).fails(2, &[words]);
    }
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_passfile_is_read_at_each_connection_and_never_shown() {
    let site = Site::with(&["--log", "trace"]);
    let cluster = Cluster::start(&site);
    let ip = &cluster.ip;
    let url = |path: &str| {
        format!("postgres://mesh@{ip}/mesh?passfile={path}&target_session_attrs=primary")
    };
    let write = |text: &str, mode| {
        let path = site.file("pgpass", text);
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        url(&path)
    };
    let attempt = |url: &str| open(&cluster, url, "west");

    let line = format!("*:*:*:*:{PASSWORD}");
    refused(attempt(&write(&line, 0o644)), &["passfile", "chmod"]);
    refused(attempt(&write(&format!("{line}\n{}", "#".repeat(1 << 20)), 0o600)), &["1 MiB"]);
    refused(attempt(&write(&line.replace("*:p", "other:p"), 0o600)), &["wants a password"]);
    nix::unistd::mkfifo(&site.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    refused(attempt(&url(site.path("pipe").to_str().unwrap())), &["regular file"]);

    let others = "# a note\r\n\r\nother:*:*:*:no\r\n*:1:*:*:no\r\n*:*:other:*:no\r\n\\*:*:*:*:no";
    let url =
        write(&format!("{others}\r\n{ip}:5432:mesh:mesh:{PASSWORD}\r\n*:*:*:*:no\r\n"), 0o600);
    let east = with_url(replica(&site, &cluster, "region", "east", "c1"), &url).started();

    cluster.sql("postgres", r"ALTER USER mesh PASSWORD 'new:\9c1e77'");
    cluster.hang_up();
    let status = east.wait_for_problem("password authentication failed").to_string();
    write("\u{feff}*:*:*:mesh:new\\:\\\\9c1e77", 0o640);
    east.wait_for("it is back", |it| it["healthy"] == true);
    for text in [status, east.log(), east.configured(&["config", "check"]).ok()] {
        assert!(!text.contains(PASSWORD) && !text.contains("9c1e77"));
    }
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_schema_that_was_made_beforehand_needs_no_right_on_the_database() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    cluster.sql("postgres", "ALTER DATABASE mesh OWNER TO postgres");
    let attempt = |region| open(&cluster, &cluster.url(), region);
    let follow = |advice: String| cluster.sql("mesh", advice.rsplit(": ").next().unwrap());

    follow(refused(attempt("west"), &["CREATE SCHEMA meshjoin_west_"]));
    attempt("west").unwrap();

    let manual = include_str!("../../docs/replicas.md");
    let recipe = manual.split("```sh\n").find(|it| it.contains("sha256sum")).unwrap();
    let schema =
        Output::of(Command::new("bash").args(["-c", recipe.split("```").next().unwrap()]), b"")
            .ok();
    cluster.sql("mesh", &format!("CREATE SCHEMA {schema}"));
    follow(refused(attempt("us-east"), &[&format!("GRANT USAGE, CREATE ON SCHEMA {schema}")]));
    transact(&mut attempt("us-east").unwrap(), |txn| txn.put_member(None, &row("web1"))).unwrap();
    assert_eq!(cluster.sql("mesh", &format!("SELECT name FROM {schema}.members")), "web1");
}

#[test]
fn in_a_settings_file_the_files_of_a_url_start_at_its_folder() {
    let site = Site::new();
    site.file("key", meshjoin::Secret::generate().expose_token().as_bytes());
    let url = format!("postgres://mesh@{}/mesh?passfile=pgpass", site.new_ip());
    let file = site.file("config.toml", format!("ledger_key_file = 'key'\nledger_url = '{url}'"));
    let run = site.controller("region", "east").configured(&["run", "--config", &file]);
    run.fails(1, &[site.path("pgpass").to_str().unwrap()]);
}
