// Everything from the server goes in as text nodes, so a name can never become markup.
"use strict";

const SVG = "http://www.w3.org/2000/svg";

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

function notice(grave, title, ...sentences) {
  const text = sentences.filter(Boolean).map((sentence) => `${sentence.replace(/\.$/, "")}.`).join(" ");
  return el("p", grave ? "notice grave" : "notice", el("b", "", `${title}: `), text);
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

function notices(topic, status) {
  const found = [];
  if (topic.error) found.push(notice(true, "Stopped by an error", topic.error.cause, topic.error.remedy));
  if (topic.stopped) found.push(notice(false, "Stopped", `by ${topic.stopped.by}`, `Run \`freshet topic start ${topic.name}\` to go on`));
  for (const outage of topic.retrying) found.push(notice(true, "Trying again", outage));
  if (topic.dead_letters) found.push(notice(true, "Dead letters", `${count(topic.dead_letters)} pending`, `See \`freshet dead-letters list ${topic.name}\``));
  if (topic.auto_pause) found.push(notice(true, "Jumps are auto-paused", topic.auto_pause.cause, topic.auto_pause.remedy));
  else if (topic.reset_paused) found.push(notice(false, "Jumps are paused", "realtime.segment.offsetAutoReset.pause is true"));
  if (topic.parent_replay) found.push(notice(false, "Parent replay", "partitions were added, and the old ones are not yet read up to the split"));
  const which = (test) => topic.partitions.filter(test).map(({ partition }) => partition).join(", ");
  const refusals = new Map(topic.partitions.flatMap(({ refused }) => (refused ? [[refused.breaker, refused.remedy]] : [])));
  for (const [breaker, remedy] of refusals) {
    found.push(notice(false, `Breaker ${breaker}`, `partition ${which(({ refused }) => refused?.breaker === breaker)} reads on in order`, remedy));
  }
  const [lost, held] = [which(({ lost }) => lost.length), which((partition) => partition.held_by_transaction)];
  if (lost) found.push(notice(true, "Offsets were lost", `Kafka deleted records of partition ${lost} before they were read`, topic.lost_remedy));
  if (held) found.push(notice(false, "Open transaction", `it holds back partition ${held}`));
  for (const table of status.tables.filter(({ name, remedy }) => remedy && topic.tables.includes(name))) {
    found.push(notice(false, table.name, `${plural(table.unresolved_values, "value")} unresolved and stored as NULL`, table.remedy));
  }
  for (const table of status.tables.filter(({ name }) => topic.tables.includes(name))) {
    for (const { column, cause, remedy } of table.suspect) found.push(notice(false, `${table.name}.${column} is suspect`, cause, remedy));
  }
  return found;
}

function card(topic, samples, status) {
  const row = (tag, ...cells) => el("tr", "", ...cells.map((cell) => el(tag, "", cell)));
  const facts = [`into ${topic.tables.join(", ") || "no table yet"}`, plural(topic.jumps, "jump"), plural(topic.segments, "segment")];
  const memory = Object.hasOwn(status.memory.topics, topic.name) ? status.memory.topics[topic.name] : {};
  if (memory.tablet_bytes) facts.push(`${mebibytes(memory.tablet_bytes)} queued`);
  if (memory.scan_window_seconds) facts.push(`scan window ${span(memory.scan_window_seconds)}`);
  return el("section", "",
    el("div", "title", el("h2", "", topic.name), el("span", `state ${topic.state}`, topic.state), el("span", "faint", facts.join(" · "))),
    ...notices(topic, status),
    el("div", "lags",
      chart("lag", "index lag: how fresh the head is", topic.lag_seconds, samples.map(([at, lag]) => [at, lag])),
      chart("lag completeness", "completeness lag: since when something is missing", topic.completeness_lag_seconds, samples.map(([at, , lag]) => [at, lag]))),
    el("table", "",
      row("th", "partition", "offsets", "backfill", "head", "behind", "lag"),
      ...topic.partitions.map((p) => row("td", p.partition, bar(p), backfill(p), count(p.head), count(p.end - p.head), span(p.lag_seconds)))));
}

async function refresh() {
  const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);
  try {
    const get = async (path) => (await fetch(path, { signal: AbortSignal.timeout(5000) })).json();
    const [status, lags] = await Promise.all([get("status"), get("lags")]);
    const troubles = [["The index cannot be reached", status.index_error], ["Commands are not being read", status.control_error]];
    // Each topic lists these too, so they stand alone only when there is none.
    if (!status.topics.length) troubles.push(...status.outages.map((outage) => ["Trying again", outage]));
    show("controllers", `${plural(status.controllers.length, "controller")} running · tablets take ${mebibytes(status.memory.tablet_bytes)} of ${mebibytes(status.memory.tablet_limit_bytes)}`);
    show("notices", ...troubles.filter(([, error]) => error).map(([title, error]) => notice(true, title, error)));
    const cards = status.topics.map((topic) => card(topic, Object.hasOwn(lags, topic.name) ? lags[topic.name] : [], status));
    show("topics", ...(cards.length ? cards : [el("p", "faint", "No topic is being read. Run `freshet topic add TOPIC`.")]));
  } catch {
    show("notices", notice(true, "The controller does not answer", "what is shown below is out of date"));
  }
  setTimeout(refresh, 1000);
}

refresh();
