//! The page, in a browser.

use serde_json::Value;

use crate::{
    common::{Site, until},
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
    until("a latency for every live link", || {
        browser.texts("#tree td:nth-child(4)").iter().filter(|it| it.ends_with(" ms")).count() == 6
    });
    assert_eq!(browser.texts(".agent td:nth-child(5)"), ["in 23 h"; 5]);
    assert_eq!(browser.texts("#health"), ["healthy, with problems"]);
    for controller in [&mesh.hq, &mesh.east, &mesh.west] {
        controller.back_up();
    }
    browser.wait_for_texts("#health", &["healthy"]);
    browser.photograph("five");

    mesh.hq.cli(&["revoke", "ops"]).ok();
    browser.wait_for_texts(STATES, &["revoked", "offline", "online", "online", "online"]);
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
