//! The recipes in the manual, run from its text.

mod lab;

use std::{fs, process::Command};

use self::lab::{Lab, Recipe};
use crate::common::{Output, postgres::Cluster, until};

const WEST: &str = "hello CN=app.west,OU=west,O=mesh.internal";

fn start_nginx(lab: &mut Lab, block: &str) {
    let frame = format!(
        "daemon off; pid nginx.pid; error_log stderr; events {{}} http {{ access_log off; {} }}",
        lab.on_server(block)
    );
    let config = lab.site.file("nginx.conf", frame);
    lab.supervise(&format!("nginx -p {} -c {config}", lab.site.path("").display()), "HUP");
}

#[test]
#[ignore = "needs root, nginx and curl"]
fn nginx_serves_curl_by_an_alias() {
    let Recipe([create, settings, block, curl]) = Recipe::named("nginx and curl");
    let mut lab = Lab::start(create, settings);
    start_nginx(&mut lab, block);
    lab.live_through(curl, WEST, curl);
}

#[test]
#[ignore = "needs root, HAProxy and curl"]
fn haproxy_serves_from_the_combined_file() {
    let (Recipe([create, settings, config]), Recipe([_, _, _, curl])) =
        (Recipe::named("HAProxy"), Recipe::named("nginx and curl"));
    let mut lab = Lab::start(create, settings);
    let config = lab.site.file("haproxy.cfg", lab.on_server(config));
    lab.supervise(&format!("haproxy -W -f {config}"), "USR2");
    lab.live_through(curl, WEST, curl);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn postgresql_tells_apart_two_regions_hosts_of_one_name() {
    let Recipe([create, settings, ssl, hba, ident, psql]) = Recipe::named("PostgreSQL and psql");
    let lab = Lab::start(create, settings);
    let cluster = Cluster::start_at(&lab.site, "127.0.0.1", lab.wrapper.clone());
    cluster.sql("postgres", "CREATE USER app_east; CREATE USER app_west");
    cluster.append("postgresql.conf", &lab.on_server(ssl));
    cluster.append("pg_ident.conf", ident);
    fs::write(cluster.data.join("pg_hba.conf"), format!("{hba}local all all trust\n")).unwrap();
    lab.reload_by(&cluster.data.join("postmaster.pid"), "HUP");
    cluster.run("pg_ctl", &["reload"]);

    let as_east = psql.replace("app_west", "app_east");
    lab.wait_for_answer(&lab.east_app, &as_east, "app_east");
    lab.run(&lab.west_app, &as_east).fails(2, &["certificate authentication failed"]);
    lab.live_through(psql, "app_west", &as_east);
}

#[test]
#[ignore = "needs root and mosquitto"]
fn mosquitto_keeps_each_regions_host_to_its_own_topics() {
    let Recipe([create, settings, config, acl, publish]) = Recipe::named("mosquitto");
    let mut lab = Lab::start(create, settings);
    let acl = lab.site.file("acl", acl);
    let config =
        lab.site.file("mosquitto.conf", lab.on_server(config).replace("/etc/mosquitto/acl", &acl));
    lab.supervise(&format!("mosquitto -c {config}"), "HUP");

    // Only its debug output says what the broker has answered.
    let as_west = format!("{} -d", publish.trim_end());
    let as_east = as_west.replace("west/app", "east/app");
    let is_taken = |script: &str| format!("{script} | grep -E 'PUBACK .*RC:(0|16)\\)'");
    lab.wait_for_answer(&lab.west_app, &as_east, "RC:135");
    lab.live_through(&is_taken(&as_west), "PUBACK", &is_taken(&as_east));
}

#[test]
#[ignore = "needs root and a JDK"]
fn java_serves_java_from_the_stores() {
    let Recipe([create, settings, source, serve, call]) = Recipe::named("Java");
    let mut lab = Lab::start(create, settings);
    Output::of(
        Command::new("javac")
            .args(["-J-XX:TieredStopAtLevel=1", &lab.site.file("Hello.java", source)]),
        b"",
    )
    .ok();
    lab.supervise(&lab.on_server(serve), "0");
    lab.live_through(call, WEST, call);
}

#[test]
#[ignore = "needs root, nginx, Chromium and certutil"]
fn chromium_with_the_root_opens_a_page_before_and_after_its_region_has_a_new_ca() {
    let Recipe([create, settings, block, import]) = Recipe::named("nginx for browsers");
    let mut lab = Lab::start(create, settings);
    start_nginx(&mut lab, block);
    lab.hq.cli(&["names", "grant", "east", "example.com"]).ok();
    let curl = "meshjoin root show >now.pem; curl --cacert now.pem https://shop.example.com/";
    let open = "chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server --dump-dom https://shop.example.com/";
    let page = |lab: &Lab| lab.run(&lab.west_app, open).stdout;
    lab.wait_for_answer(&lab.west_app, curl, "hello");
    lab.run(&lab.west_app, "mkdir -p .pki/nssdb; certutil -d sql:.pki/nssdb -N --empty-password")
        .ok();
    assert!(!page(&lab).contains(">hello\n"));

    lab.run(&lab.west_app, import).ok();
    assert!(page(&lab).contains(">hello\n"));
    lab.replace_cas();
    let issuer = "openssl s_client -connect shop.example.com:443 </dev/null";
    until("nginx has a leaf of the new CA", || {
        lab.run(&lab.west_app, issuer).stdout.contains("meshjoin CA 1")
    });
    lab.wait_for_answer(&lab.west_app, curl, "hello");
    assert!(page(&lab).contains(">hello\n"));
}
