// Draws what /data answers. Text from the node only ever becomes text nodes, never markup.

const POLL_MS = 2000;
const PATIENCE_MS = 20000;
const TYPING_MS = 120;
const MAX_OPEN_AT_FIRST = 8;
const STATES = ["online", "offline", "pending", "unknown", "revoked"];
const ALERTS = {
  silent: ["bad", "Silent region"], offline: ["warn", "Offline"], hook: ["warn", "Hook fails"],
  problem: ["warn", "Problem"], expiring: ["warn", "Expiring"], backup: ["warn", "No backup"],
  approval: ["warn", "Approval"],
};
const TONES = {
  good: ["online", "joined", "approved", "readmitted", "linked", "resumed"],
  warn: ["offline", "pending", "unknown", "problem", "link-lost", "refused", "storage-warning", "undelivered"],
  bad: ["revoked", "cloned", "forgotten", "storage-exceeded", "stopped"],
};

const wish = { state: "", pages: new Map(), open: new Map() };
let data, asking, timer;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const sum = (values) => values.reduce((a, b) => a + b, 0);
const tone = (word) => Object.keys(TONES).find((it) => TONES[it].includes(word)) ?? "faint";
const searchText = () => byId("search").value.trim().toLowerCase();
const isFiltering = () => Boolean(searchText() || wish.state);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const span = (className, ...children) => element("span", { className }, ...children);

// Times count from the node's clock, since the browser may be on another machine.
const secondsUntil = (time) => (Date.parse(time) - Date.parse(data.now)) / 1000;

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

function expiry(time) {
  if (!time || !data.now) return span("faint", "–");
  const left = secondsUntil(time);
  const [className, text] = left > 0 ? ["", `in ${duration(left)}`] : ["bad", "expired"];
  return element("span", { className, title: time }, text);
}

function linkCells(link) {
  const { state = "trusted", address, latency_ms: ms, not_after, last_seen, version } = link ?? {};
  const title = link ? "" : "In the bundle, with no link to this node";
  const away = ["offline", "unknown"].includes(state) && Date.parse(last_seen) > 0 && element(
    "small", { className: "faint", title: `last seen ${last_seen}` },
    duration(-secondsUntil(last_seen)),
  );
  const latency = ms == null ? span("faint", "–") : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return [
    element("td", { title }, span(`state ${tone(state)}`, state), away),
    element("td", { className: "address", title: address ?? "" }, address),
    element("td", { className: "number faint", title: version ?? "" }, version),
    element("td", { className: "number" }, latency),
    element("td", { className: "number" }, expiry(not_after)),
  ];
}

function wideRow(className, depth, ...children) {
  const cell = element("td", { colSpan: 6, className: `faint depth-${depth}` }, ...children);
  return element("tr", { className }, cell);
}

const troubleRows = (link, depth) => (link?.state === "online" ? link.problems : [])
  .map((it) => Object.assign(wideRow("trouble", depth, it), { title: it }));

function agentRows(agent, depth) {
  const labels = Object.entries(agent.labels).map((it) => it.join("="));
  const name = element(
    "td", { className: `depth-${depth}`, title: [agent.name, ...labels, `id ${agent.id}`].join(", ") },
    agent.name, agent.id === data.node.id && span("tag here", "this node"),
    agent.operator && span("tag here", agent.operator), ...labels.map((it) => span("tag", it)),
  );
  return [element("tr", { className: "agent" }, name, ...linkCells(agent)), ...troubleRows(agent, depth)];
}

function pagerRow({ name, members: { page, page_len, matches, rows } }, depth) {
  const [first, last] = [page * page_len + 1, page * page_len + rows.length];
  const turn = (label, to, disabled) => element("button", {
    id: `${label.toLowerCase()}-${name}`,
    disabled,
    onclick: () => { wish.pages.set(name, to); poll(); },
  }, label);
  return wideRow(
    "pager", depth, turn("Previous", page - 1, page === 0), turn("Next", page + 1, last === matches),
    span("count", `${number(first)}–${number(last)} of ${number(matches)}`),
  );
}

function headingRow(region, depth, isOpen, hasContent) {
  const { name, role, members, link } = region;
  const toggle = element("button", {
    id: `toggle-${name}`,
    ariaExpanded: String(isOpen && hasContent),
    disabled: !hasContent,
    onclick: () => { wish.open.set(name, !isOpen); draw(); },
  }, name);
  const isController = data.node.role !== "agent";
  const total = isController && members?.expected;
  const isWhole = members?.present === total;
  const cell = element(
    "td", { className: `depth-${depth}` }, toggle, span("tag", role),
    isController && name === data.node.region && span("tag here", "this node"),
    total && span(
      isWhole ? "count" : "count warn",
      members.counts.unknown ? `${number(total)} unknown` : `${number(members.present)} of ${number(total)} online`,
    ),
  );
  return element("tr", { className: "region" }, cell, ...linkCells(link));
}

const urgency = ({ link, members }) =>
  (link?.state === "offline" ? 2 : Number(members?.present < members?.expected));

// A region's rows, with those of the regions under it. None if a filter finds nothing there.
function regionRows(region, depth) {
  const { name, members, note, link } = region;
  const below = depth === 0 ? data.regions.filter((it) => it.parent === name) : [];
  below.sort((a, b) => urgency(b) - urgency(a));
  const rowsBelow = below.flatMap((it) => regionRows(it, 1));
  const isFound = name.includes(searchText()) && (!wish.state || link?.state === wish.state);
  // A region whose members are not known may hold what is sought, so it stays.
  const isUnlisted = note && !members;
  if (isFiltering() && !isFound && !isUnlisted && !members?.matches && !rowsBelow.length) return [];

  const isOpen = wish.open.get(name)
    ?? (depth === 0 || isFiltering() || data.regions.length <= MAX_OPEN_AT_FIRST);
  const hasContent = Boolean(note || members?.matches || rowsBelow.length);
  const heading = headingRow(region, depth, isOpen, hasContent);
  if (!isOpen) return [heading];
  return [
    heading,
    note && wideRow("note", depth + 1, note),
    ...troubleRows(link, depth + 1),
    ...(members?.rows ?? []).flatMap((it) => agentRows(it, depth + 1)),
    members?.matches > members?.page_len && pagerRow(region, depth + 1),
    ...rowsBelow,
  ].filter(Boolean);
}

function treeRows() {
  const names = new Set(data.regions.filter((it) => !it.parent).map((it) => it.name));
  const roots = data.regions.filter((it) => !names.has(it.parent));
  const rows = roots.flatMap((it) => regionRows(it, 0));
  const nothing = isFiltering() ? "Nothing matches." : "This node has not joined a mesh yet.";
  return rows.length ? rows : [wideRow("note", 0, nothing)];
}

const count = (state) => sum(data.regions.map((it) => it.members?.counts[state] ?? 0));

function filters() {
  return ["", ...STATES].map((state) => element("button", {
    id: `only-${state || "all"}`,
    ariaPressed: String(state === wish.state),
    onclick: () => { wish.state = state; refilter(0); },
  }, state ? `${state} ${number(count(state))}` : "all"));
}

function tiles() {
  const { node: { role, state, not_after, ca_not_after }, totals } = data;
  const tile = (label, className, ...value) => element(
    "div", { className: "card" }, element("dt", {}, label), element("dd", { className }, ...value),
  );
  const share = (label, good, missing, worry) => tile(
    label, missing ? worry : "", number(good), element("small", {}, ` of ${number(good + missing)}`),
  );
  const amount = (label, value) => tile(label, value ? "warn" : "", number(value));
  const missing = totals && totals.offline + totals.unknown;
  return [
    totals && role === "global"
      ? share("Regions online", totals.regions_online, totals.regions_silent, "bad")
      : tile("Regions known", "", number(data.regions.length)),
    totals
      ? share("Agents online", totals.online, missing, missing > totals.online ? "bad" : "warn")
      : tile("State", "", state),
    totals && amount("With problems", totals.with_problems),
    totals && amount("Waiting for approval", totals.pending),
    tile("Certificate expires", "", expiry(not_after)),
    ca_not_after && tile("CA expires", "", expiry(ca_not_after)),
  ].filter(Boolean);
}

function alerts() {
  const { name, region, healthy, problems } = data.node;
  const line = ([className, kind], { subject, text, since, search }) => element(
    "li", { className }, span("kind", kind),
    element("p", {}, element("button", {
      disabled: !search,
      onclick: () => { byId("search").value = search; refilter(0); },
    }, subject), text),
    since && element("time", { className: "faint", title: since }, `for ${duration(-secondsUntil(since))}`),
  );
  const subject = [name, region].filter(Boolean).join(".");
  const own = problems.map((text) => line([healthy ? "warn" : "bad", "This node"], { subject, text }));
  const others = data.alerts.map((it) => line(ALERTS[it.kind], it));
  return healthy ? [...others, ...own] : [...own, ...others];
}

function events() {
  const items = data.events.map(({ time, event, name, region, detail }) => element(
    "li", {},
    span(
      "", element("b", { className: tone(event) }, event.replaceAll("-", " ")),
      ` ${[name, region ?? data.node.region].filter(Boolean).join(".")}`,
    ),
    element("time", { className: "faint", title: time }, `${duration(-secondsUntil(time))} ago`),
    detail && element("p", { className: "faint" }, detail),
  ));
  return items.length ? items : [element("li", { className: "faint" }, "Nothing yet.")];
}

// Leaves alone what has not changed, so that a click or a tooltip is not lost to a poll.
function fill(id, children) {
  const parent = byId(id);
  const old = [...parent.children];
  children.forEach((child, at) => {
    if (!old[at]) parent.append(child);
    else if (!old[at].isEqualNode(child)) old[at].replaceWith(child);
  });
  old.slice(children.length).forEach((it) => it.remove());
}

function showHealth(className, textContent) {
  Object.assign(byId("health"), { className: `pill ${className}`, textContent });
}

function draw() {
  const { name, region, role, state, domain, trust, healthy } = data.node;
  const [wrong, { regions_silent: silent, online, offline } = {}] = [alerts(), data.totals ?? undefined];
  const focused = document.activeElement?.id;
  const fullName = [name, region].filter(Boolean).join(".");
  document.title = `${fullName} · meshjoin`;
  byId("name").textContent = fullName;
  byId("about").textContent = [role, state, domain, trust].filter(Boolean).join(" · ");
  if (!healthy) showHealth("bad", "unhealthy");
  else if (silent) showHealth("bad", `${number(silent)} silent ${silent === 1 ? "region" : "regions"}`);
  else if (offline > online) showHealth("bad", "most agents offline");
  else if (wrong.length) showHealth("warn", "needs attention");
  else showHealth("good", "healthy");
  byId("problems").hidden = !wrong.length;
  fill("problems", wrong);
  fill("tiles", tiles());
  fill("filters", filters());
  fill("tree", treeRows());
  fill("events", events());
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function showSilence(error) {
  document.body.classList.toggle("stale", Boolean(error));
  byId("silence").hidden = !error;
  if (!error) return;
  showHealth("bad", "no answer");
  byId("silence").textContent = `This page is out of date, and keeps trying: ${
    error instanceof TypeError ? "its node does not answer; check that it runs" : error.message.trim()}`;
}

async function poll() {
  clearTimeout(timer);
  asking?.abort();
  const own = (asking = new AbortController());
  const pages = [...wish.pages].map((it) => it.join(":")).join(",");
  const query = new URLSearchParams({ search: searchText(), pages });
  if (wish.state) query.set("state", wish.state);
  try {
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const answer = await fetch(`data?${query}`, { signal });
    if (!answer.ok) throw new Error(await answer.text());
    data = await answer.json();
    showSilence(null);
    draw();
  } catch (error) {
    if (own.signal.aborted) return;
    showSilence(error);
  }
  // A tab that nobody looks at costs the node nothing.
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
}

function refilter(delay) {
  wish.pages.clear();
  wish.open.clear();
  asking?.abort();
  clearTimeout(timer);
  timer = setTimeout(poll, delay);
}

byId("search").addEventListener("input", () => refilter(TYPING_MS));
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
