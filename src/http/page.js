// Everything from the server goes in as text nodes, so a name can never become markup.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
/** More of these are folded away, so that the topics stay in sight. */
const SHOWN_PROBLEMS = 5;
const GRAVE = ["no_controller", "index_away", "failed", "lost", "unread", "outage"];

/** What the controller last said, and when. */
const seen = { status: null, lags: {}, at: null };
/** By topic, its line in the list. Lines are kept, so that a refresh does not take the focus from a link. */
const lines = new Map();
let showsAllProblems = false;

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function span(seconds) {
  const units = [[172800, 86400, "d"], [7200, 3600, "h"], [120, 60, "min"], [1, 1, "s"]];
  const unit = units.find(([least]) => seconds >= least);
  return unit ? `${(seconds / unit[1]).toFixed(1)} ${unit[2]}` : `${Math.round(seconds * 1000)} ms`;
}

const byId = (id) => document.getElementById(id);
const row = (tag, ...cells) => el("tr", "", ...cells.map((cell) => el(tag, "", cell)));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Text in which commands stand between backticks. */
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", "", part) : part));

function link(topic) {
  const node = el("a", "", topic);
  node.href = `#${new URLSearchParams({ topic })}`;
  return node;
}

/** Replaces a node's content only if it differs, so that the focus and a selection outlive most refreshes. */
function show(node, ...children) {
  const fresh = node.cloneNode(false);
  fresh.append(...children);
  if (!node.isEqualNode(fresh)) node.replaceChildren(...fresh.childNodes);
}

/** A partition's offsets, from its recorded start to the end of the log. */
function bar(partition) {
  const isMoving = (at) => partition.backfills[at].seconds_left !== null;
  const marked = [
    ...partition.gaps.map((range, at) => [...range, isMoving(at) ? "backfilling" : "waiting"]),
    ...partition.lost.map((range) => [...range, "lost"]),
    [partition.head, partition.end, "unread"],
  ].sort((a, b) => a[0] - b[0]);
  let next = partition.start;
  const ranges = marked.flatMap((range) => {
    const before = [next, range[0], "applied"];
    next = range[1];
    return [before, range];
  });
  return el("div", "bar", ...ranges.filter(([from, to]) => to > from).map(([from, to, kind]) => {
    const piece = el("span", kind);
    piece.style.flex = `${to - from} 1 0`;
    piece.title = `${kind}: [${count(from)}, ${count(to)})`;
    return piece;
  }));
}

function mebibytes(bytes) {
  return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

function backfill(partition) {
  const [first, ...later] = partition.backfills;
  if (!first) return "";
  const left = first.seconds_left === null ? "waiting" : `${span(first.seconds_left)} left`;
  return `${Math.floor(first.progress * 100)}%, ${left}${later.length ? `, then ${plural(later.length, "gap")}` : ""}`;
}

function chart(className, label, now, samples) {
  const [first, last] = [samples[0]?.[0] ?? 0, samples.at(-1)?.[0] ?? 0];
  const peak = Math.max(0.001, ...samples.map(([, lag]) => lag));
  const points = samples.map(([at, lag]) => `${(100 * (at - first)) / (last - first || 1)},${100 - (95 * lag) / peak}`).join(" ");
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  for (const [shape, outline] of [["polygon", `0,100 ${points} 100,100`], ["polyline", points]]) {
    svg.appendChild(document.createElementNS(SVG, shape)).setAttribute("points", outline);
  }
  const axis = el("div", "axis faint", el("span", "", `${span((last - first) / 1000)} ago`), el("span", "", `peak ${span(peak)}`));
  return el("div", className, el("p", "", el("b", "", span(now)), el("span", "faint", label)), svg, axis);
}

/** What is worth knowing of a topic, and needs no person. */
function remarks(topic) {
  const found = [];
  const which = (test) => topic.partitions.filter(test).map(({ partition }) => partition).join(", ");
  if (topic.stopped) found.push(`Stopped by ${topic.stopped.by}. Run \`freshet topic start ${topic.name}\` to go on.`);
  if (topic.reset_paused && !topic.auto_pause) found.push("Jumps are paused by realtime.segment.offsetAutoReset.pause.");
  if (topic.parent_replay) found.push("Partitions were added, and the old ones are not yet read up to the split.");
  const refusals = new Map(topic.partitions.flatMap(({ refused }) => (refused ? [[refused.breaker, refused.remedy]] : [])));
  for (const [breaker, remedy] of refusals) {
    const partitions = which(({ refused }) => refused?.breaker === breaker);
    found.push(`The ${breaker} breaker refuses a jump, so partition ${partitions} reads on in order. ${remedy}.`);
  }
  const held = which((partition) => partition.held_by_transaction);
  if (held) found.push(`An open transaction holds back partition ${held}.`);
  return found.map((text) => el("p", "notice", ...prose(text)));
}

const state = (topic) => el("span", `state ${topic.state}`, topic.state);

function detail(topic, samples, { memory }) {
  const facts = [
    `into ${topic.tables.join(", ") || "no table yet"}`,
    `${count(Math.ceil(topic.records_per_second))} records/s`,
    plural(topic.jumps, "jump"),
    plural(topic.segments, "segment"),
    plural(topic.dead_letters, "dead letter"),
  ];
  const own = Object.hasOwn(memory.topics, topic.name) ? memory.topics[topic.name] : {};
  if (own.tablet_bytes) facts.push(`${mebibytes(own.tablet_bytes)} queued`);
  if (own.scan_window_seconds) facts.push(`scan window ${span(own.scan_window_seconds)}`);
  const legend = ["applied", "backfilling", "waiting", "lost", "unread"].map((kind) => el("li", "", el("i", kind), kind));
  return [
    el("div", "title", el("h2", "", topic.name), state(topic), el("span", "faint", facts.join(" · "))),
    ...remarks(topic),
    el("div", "lags",
      chart("lag", "index lag: how fresh the head is", topic.lag_seconds, samples.map(([at, lag]) => [at, lag])),
      chart("lag completeness", "completeness lag: since when something is missing", topic.completeness_lag_seconds, samples.map(([at, , lag]) => [at, lag]))),
    el("table", "partitions",
      row("th", "partition", "offsets", "backfill", "head", "behind", "lag"),
      ...topic.partitions.map((p) => row("td", p.partition, bar(p), backfill(p), count(p.head), count(p.end - p.head), span(p.lag_seconds)))),
    el("ul", "legend", ...legend),
  ];
}

function line(topic, needsPerson) {
  if (!lines.has(topic.name)) {
    const cells = ["", "", "wide", "wide", "wide", "wide"].map((className) => el("td", className));
    lines.set(topic.name, el("tr", "", el("td", "", link(topic.name)), ...cells));
  }
  const node = lines.get(topic.name);
  const behind = sum(topic.partitions.map((p) => p.end - p.head + sum(p.gaps.map(([from, to]) => to - from))));
  const cells = [
    state(topic),
    span(topic.lag_seconds),
    span(topic.completeness_lag_seconds),
    count(Math.ceil(topic.records_per_second)),
    count(behind),
    topic.dead_letters ? count(topic.dead_letters) : "",
  ];
  cells.forEach((cell, at) => show(node.cells[at + 1], cell));
  node.className = needsPerson ? "troubled" : "";
  return node;
}

function showList(topics, { attention, topics: all }) {
  const troubled = new Set(attention.map(({ topic }) => topic));
  const wanted = topics.map((topic) => line(topic, troubled.has(topic.name)));
  const rows = [...byId("rows").children];
  if (rows.length !== wanted.length || rows.some((node, at) => node !== wanted[at])) {
    const focused = document.activeElement;
    byId("rows").replaceChildren(...wanted);
    focused.focus({ preventScroll: true });
  }
  const none = all.length ? "No topic matches." : "No topic is being read. Run `freshet topic add TOPIC`.";
  show(byId("no-rows"), ...(topics.length ? [] : prose(none)));
}

/** `elsewhere` is how many more there are, in topics that are not shown. */
function showProblems(problems, elsewhere) {
  const notice = ({ kind, topic, text }) =>
    el("p", GRAVE.includes(kind) ? "notice grave" : "notice", ...(topic ? [link(topic), ": "] : []), ...prose(text));
  const title = problems.length ? `${plural(problems.length, "thing")} ${problems.length === 1 ? "needs" : "need"} a person` : `Nothing ${elsewhere ? "here " : ""}needs a person`;
  const others = elsewhere ? [el("span", "faint", ` · ${count(elsewhere)} in other topics`)] : [];
  const shown = showsAllProblems ? problems : problems.slice(0, SHOWN_PROBLEMS);
  const more = el("button", "", showsAllProblems ? "Show fewer" : `Show all ${count(problems.length)}`);
  show(byId("attention"), el("h2", problems.length ? "" : "well", title, ...others), ...shown.map(notice), ...(problems.length > SHOWN_PROBLEMS ? [more] : []));
}

function showTables(tables) {
  const indexes = (table) => table.indexes.map(({ name, state, cause }) => el("div", "", `${name}: ${state}`, cause ? `, ${cause}` : ""));
  byId("tables").hidden = !tables.length;
  show(byId("tables"), el("table", "plain",
    row("th", "table", "secondary indexes", "suspect columns", "unresolved values"),
    ...tables.map((table) => row("td", table.name, el("div", "", ...indexes(table)), count(table.suspect.length), count(table.unresolved_values)))));
}

function showGroups(groups) {
  const state = (group) => (group.is_consistent ? "consistent" : `not consistent: ${group.inconsistency.map(({ cause }) => cause).join("; ")}`);
  byId("groups").hidden = !groups.length;
  show(byId("groups"), el("table", "plain",
    row("th", "whole transactions", "topics", "source position", "state"),
    ...groups.map((group) => row("td", group.transaction_topic, count(group.topics.length), group.source_position ?? "", state(group)))));
}

function showSearch(indexes) {
  const state = (index) => (index.filled_rows === null ? index.state : `${index.state}, ${plural(index.filled_rows, "row")} read`);
  byId("search").hidden = !indexes.length;
  show(byId("search"), el("table", "plain",
    row("th", "search index", "tables", "state", "lag", "keys in the outbox", "set aside"),
    ...indexes.map((index) => row("td", index.name, index.tables.join(", "), state(index), span(index.lag_seconds), count(index.outbox_keys), count(index.set_aside)))));
}

function showControllers({ controller_details: controllers, memory }) {
  show(byId("controllers"),
    el("table", "plain",
      row("th", "controller", "version", "partitions"),
      ...controllers.map(({ id, version, partitions }) => row("td", id, version ?? "0.1", count(partitions)))),
    el("p", "faint", `This one's tablets take ${mebibytes(memory.tablet_bytes)} of ${mebibytes(memory.tablet_limit_bytes)}.`));
}

/** The name of the topic that is open: the one in the address, or the only one that there is. */
function openName() {
  const named = new URLSearchParams(location.hash.slice(1)).get("topic");
  return named ?? (seen.status?.topics.length === 1 ? seen.status.topics[0].name : null);
}

function render() {
  const { status } = seen;
  if (!status) return;
  const byName = new Map(status.topics.map((topic) => [topic.name, topic]));
  const text = byId("filter").value.trim().toLowerCase();
  const matches = (topic) => [topic.name, ...topic.tables].some((name) => name.toLowerCase().includes(text));
  const open = byName.get(openName());
  const topics = open ? [open] : status.worst_first.map((name) => byName.get(name)).filter(matches);
  const names = new Set(topics.map(({ name }) => name));
  const tables = new Set(topics.flatMap((topic) => topic.tables));

  const counted = plural(byName.size, "topic");
  show(byId("summary"), `${topics.length < byName.size ? `${count(topics.length)} of ${counted}` : counted} · ${plural(status.controllers.length, "controller")}`);
  document.title = `${status.attention.length ? `(${status.attention.length}) ` : ""}${open ? `${open.name} · ` : ""}Freshet`;
  const problems = status.attention.filter(({ topic, table }) => !topic || names.has(topic) || tables.has(table));
  showProblems(problems, status.attention.length - problems.length);
  byId("back").hidden = !open || byName.size === 1;
  byId("topic").hidden = !open;
  byId("list").hidden = Boolean(open);
  if (open) show(byId("topic"), ...detail(open, Object.hasOwn(seen.lags, open.name) ? seen.lags[open.name] : [], status));
  else showList(topics, status);
  showTables(status.tables.filter(({ name }) => tables.has(name) || topics.length === byName.size));
  showGroups(status.groups.filter((group) => group.topics.some((name) => names.has(name))));
  showSearch(status.search.filter((index) => topics.length === byName.size || index.tables.some((name) => tables.has(name))));
  showControllers(status);
}

async function load() {
  const get = async (path) => (await fetch(path, { signal: AbortSignal.timeout(5000) })).json();
  try {
    seen.status = await get("status");
    seen.at = new Date();
    if (openName()) seen.lags = await get(`lags?topic=${encodeURIComponent(openName())}`);
    byId("lost-touch").hidden = true;
  } catch {
    const since = seen.at ? ` What is shown below is from ${seen.at.toLocaleTimeString()}.` : "";
    show(byId("lost-touch"), el("b", "", "The controller does not answer."), since);
    byId("lost-touch").hidden = false;
  }
  render();
}

/** A large report is asked for less often, and none while the page is out of sight. */
async function keepLoading() {
  if (!document.hidden || !seen.status) await load();
  setTimeout(keepLoading, Math.min(5000, 1000 + 2 * (seen.status?.topics.length ?? 0)));
}

byId("filter").addEventListener("input", () => {
  if (location.hash) history.pushState(null, "", location.pathname);
  render();
});
byId("attention").addEventListener("click", ({ target }) => {
  if (target.tagName !== "BUTTON") return;
  showsAllProblems = !showsAllProblems;
  render();
  byId("attention").querySelector("button").focus();
});
addEventListener("hashchange", () => {
  render();
  scrollTo(0, 0);
  byId("topic").focus({ preventScroll: true });
  load();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && location.hash) location.hash = "";
  if (event.key === "/" && event.target !== byId("filter")) {
    event.preventDefault();
    byId("filter").focus();
  }
});
keepLoading();
