//! A region with members and no backup says so.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::json;

use crate::{
    common::{Host, Site, until},
    recovery::safe::Backup,
};

fn metric(host: &Host, name: &str) -> f64 {
    let address = host.status()["http"].as_str().unwrap().to_owned();
    let (mut stream, mut text) = (TcpStream::connect(&address).unwrap(), String::new());
    write!(stream, "GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    let series = format!("meshjoin_{name} ");
    text.lines().find_map(|it| it.strip_prefix(&series)).expect(name).parse().unwrap()
}

#[test]
fn a_region_with_members_and_no_backup_says_so_itself_at_its_global_and_in_metrics() {
    let site = Site::with(&["--http", "0"]);
    let hq = site.global("hq");
    Backup::of(&site, &hq);
    let east = site.region_under(&hq, "east");
    let metrics = || [metric(&east, "backup_missing"), metric(&hq, "regions_without_backup")];
    assert_eq!(metrics(), [0.0; 2]);

    site.agent(&east, "web1").join().ok();
    let status = east.wait_for_problem("has members and no backup");
    assert!(status["healthy"] == true && status["controller"]["needs_backup"] == true);
    let status = hq.wait_for_problem("no backup: east");
    assert_eq!(status["controller"]["regions_without_backup"], json!(["east"]));
    until("the metrics say so", || metrics() == [1.0; 2]);

    Backup::of(&site, &east);
    for controller in [&east, &hq] {
        controller.wait_for("no reminder", |it| !it["problems"].to_string().contains("backup"));
    }
    until("the metrics are clear", || metrics() == [0.0; 2]);
}
