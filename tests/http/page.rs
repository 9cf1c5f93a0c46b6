//! The page, in a browser.

use serde_json::Value;

use super::client::Serving;
use crate::{
    common::{Site, until},
    fleet::operator,
    http::{
        browser::Browser,
        client::Web,
        mesh::{HTTP, MARKUP, Small, add_crowd, add_odd_member},
    },
};

const NAMES: &str = ".agent td:nth-child(1)";
const STATES: &str = ".agent .state";

#[test]
#[ignore = "needs Chromium"]
fn five_members_are_drawn_and_followed() {
    let site = Site::with(&HTTP);
    let mut mesh = Small::start(&site);
    let web = Web::of(&mesh.hq);
    let mut browser = Browser::open(web);
    browser.wait_for_texts(".region button", &["hq", "east", "west"]);
    browser.wait_for_texts(NAMES, &["ops", "db1", "web1", "web2", "cache1"]);
    browser.wait_for_texts(STATES, &["online", "offline", "online", "online", "online"]);
    until("a latency for each of its own links", || {
        browser.texts("#tree td:nth-child(5)").iter().filter(|it| it.ends_with(" ms")).count() == 3
    });
    assert_eq!(browser.texts(".agent td:nth-child(6)"), ["in 23 h", "in 23 h", "–", "–", "–"]);
    browser.wait_for_texts("#problems .kind", &["Offline", "No backup"]);
    assert_eq!(browser.texts("#health"), ["needs attention"]);
    for controller in [&mesh.hq, &mesh.east, &mesh.west] {
        controller.back_up();
    }
    browser.wait_for_texts("#problems .kind", &["Offline"]);
    mesh.east.cli(&["revoke", "db1", "--keep-secret"]).ok();
    browser.wait_for_texts("#health", &["healthy"]);
    browser.photograph("five");

    mesh.hq.cli(&["revoke", "ops"]).ok();
    browser.wait_for_texts(STATES, &["revoked", "online", "online", "revoked", "online"]);
    browser.wait_for("document.getElementById('events').innerText.includes('revoked ops')");
    browser.click("toggle-east");
    browser.wait_for_texts(NAMES, &["ops", "cache1"]);
    browser.search("WEB");
    browser.wait_for_texts(NAMES, &["web1", "web2"]);
    assert_eq!(browser.texts(".region button"), ["hq", "east"]);

    assert_eq!(browser.errors, [Value::Null; 0]);
    let is_own = |url: &String| url.starts_with(&format!("http://{}/", web.0));
    assert!(browser.requests.len() > 3 && browser.requests.iter().all(is_own));

    mesh.hq.stop();
    browser.wait_for_texts("#health", &["no answer"]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_agent_shows_that_it_has_lost_its_parent() {
    let site = Site::new();
    let mut east = site.region("east");
    let agent = site.agent(&east, "web1").with(&HTTP).joined();
    let mut browser = Browser::open(Web::of(&agent));
    browser.wait_for_texts("#tree .state", &["online", "online"]);
    east.stop();
    browser.wait_for_texts("#tree .state", &["offline", "offline"]);
    assert_eq!(browser.texts("#health"), ["unhealthy"]);
    assert!(browser.texts("#problems li")[0].contains("no link to the parent c1.east"));
    assert!(browser.texts("#events li")[0].starts_with("link lost c1.east"));
    browser.photograph("agent");
}

#[test]
#[ignore = "needs Chromium"]
fn ten_thousand_members_stay_usable() {
    let site = Site::with(&HTTP);
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    add_crowd(&mut east);
    let mut browser = Browser::open(Web::of(&hq));
    browser.wait_for_texts(".pager .count", &["1–12 of 10,000"]);
    assert!(browser.run("document.querySelectorAll('*').length").as_u64().unwrap() < 500);
    browser.photograph("ten-thousand");

    browser.click("next-east");
    browser.wait_for_texts(".pager .count", &["13–24 of 10,000"]);
    browser.click("only-pending");
    browser.wait_for_texts(STATES, &["pending"; 10]);
    browser.click("only-all");
    browser.search("node-07654");
    browser.wait_for_texts(NAMES, &["node-07654"]);
    browser.search("nobody");
    browser.wait_for_texts("#tree tr", &["Nothing matches."]);
    assert_eq!(browser.errors, [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn markup_from_a_region_stays_text() {
    let site = Site::with(&HTTP);
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    add_odd_member(&mut east, MARKUP);
    for (host, place) in [(&hq, ".agent .address"), (&east, "#events li:last-child p")] {
        let mut browser = Browser::open(Web::of(host));
        browser.wait_for_texts(NAMES, &["odd"]);
        assert_eq!(browser.texts(place), [MARKUP]);
        assert_eq!(browser.run("document.querySelectorAll('main img').length"), 0);
        assert_eq!(browser.errors, [Value::Null; 0]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn of_forty_regions_a_dead_site_and_a_failing_hook_are_on_the_first_screen() {
    let site = Site::new();
    let hq = site.global("hq");
    let (secret, parent) = (hq.token("region"), ["--parent", &hq.address]);
    let mut regions: Vec<_> = (1..=40)
        .map(|at| {
            site.controller("region", &format!("site-{at:02}"))
                .with_secret("region", &secret)
                .with(&parent)
                .started()
        })
        .collect();
    let _agents = [(6, "till-1"), (6, "till-2"), (22, "till-1"), (30, "gate")]
        .map(|(at, name)| site.agent(&regions[at], name).joined());
    let _failing = site.agent(&regions[30], "shop").on_change(&["false"]).started();
    site.agent(&regions[6], "camera").join().ok();
    for at in [6, 22, 30] {
        regions[at].back_up();
    }
    let mut laptop = operator(&site, &hq, "laptop", "viewer");
    laptop.stop();
    let serving = Serving::start(&laptop);
    let mut browser = Browser::open(serving.web);
    browser.wait_for("[...document.querySelectorAll('#tiles dd')].slice(0, 2).map((it) => it.innerText) == '40 of 40,5 of 6'");
    regions[22].kill();
    browser.wait_for_texts(
        "#problems .kind",
        &["Silent region", "Offline", "Hook fails", "No backup"],
    );
    assert_eq!(browser.texts("#problems button"), ["site-23", "site-07", "shop.site-31", "hq"]);
    assert_eq!(browser.texts("#health"), ["1 silent region"]);
    assert_eq!(browser.texts("#tiles dd")[..3], ["39 of 40", "4 of 6", "1"]);
    assert_eq!(
        browser
            .run("document.getElementById('tiles').getBoundingClientRect().bottom < innerHeight"),
        true
    );
    browser.photograph("forty");
    browser.run("document.querySelectorAll('#problems button')[2].click()");
    browser.wait_for_texts(NAMES, &["shop"]);
    assert!(browser.texts(".trouble")[0].starts_with("on_change (false) failed"));
    assert_eq!(browser.errors, [Value::Null; 0]);
}
