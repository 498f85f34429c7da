// How a file, an event, a crash group, a cause and a node look in a list.

const describe = (failure) => listed(spaced(failure.kind), failure.signal);
const crashCount = (value) => count(value, "crash", "crashes");
const fileLink = (file) => link(file.name, file.view);
const fileLinks = (files) => el("div", list("span.names", files, fileLink, 4));
const groupLink = (failure, text) => link(text, { group: failure.signature });
const nodeLink = (name) => (data.views.node.has(name) ? link(name, { node: name }) : name);
const frames = (lines, name = "ol") => el(`${name}.frames.mono`, lines.map((line) => el("li", line)));
const shortened = (frame) => frame.replace(/^\/\S*\/(?=[^/ ]+\/[^/ ]+:)/, "…/");

// Where a file stands, as a tone and in words.
function fileState({ state, stage, stale, events, kills, cause }) {
  if (state === "excluded") return ["idle", "excluded"];
  if (state === "failed") return ["bad", `failed at ${stage}`];
  if (state === "running") return ["busy", `running ${stage}`];
  if (stale) return ["bad", `stale at ${stage}`];
  if (state === "waiting") return ["idle", cause || kills ? `interrupted at ${stage}` : `waiting for ${stage}`];
  return events.length ? ["loss", "with losses"] : ["good", "complete"];
}

function fileTags(file) {
  const { quarantined = 0, crashes, folded, kills, archived } = file;
  return [
    tag(...fileState(file)),
    quarantined > 0 && tag("loss", `${number(quarantined)} quarantined`),
    folded.length > 0 && tag("good", `${number(folded.length)} folded back`),
    crashes.length > 0 && tag("idle", `${crashCount(crashes.length)} recovered`),
    kills > 0 && tag("idle", `${count(kills, "attempt")} killed`),
    archived && tag("idle", "no longer among the inputs"),
  ];
}

function ending({ failure, outcome }) {
  if (failure) return ["bad", "×", `then ${describe(failure)}`];
  if (outcome === "killed") return ["loss", "!", "then its job was killed"];
  return outcome === "running" ? ["busy", "…", "and still running"] : ["good", "✓", null];
}

const attemptText = (attempt) => listed(
  known(attempt.written) ? `${count(attempt.written, "event")} written in ${duration(attempt.seconds)}` : `ran for ${duration(attempt.seconds)}`,
  ending(attempt)[2]);

// Widths are shares of the stage's running time. Waits between attempts are left out.
function timeline({ stage, attempts }) {
  return el("span.timeline", el("span.soft", stage), attempts.map((attempt) => {
    const [tone, sign] = ending(attempt), title = `${attempt.number}. ${attempt.why}: ${attemptText(attempt)}`;
    const block = el(`i.${tone}`, { title }, sign, el("small", ` ${duration(attempt.seconds)}`));
    block.style.flexGrow = 1 + 100 * attempt.seconds;
    return block;
  }));
}

function fileItem(file) {
  const tried = file.stages.filter((stage) => stage.attempts.length);
  return el("div.item.file", fileLink(file), el("span.row", fileTags(file)),
    el("div.stack.tight",
      tried.map(timeline),
      file.why ? el("span.soft", file.why) : !tried.length && file.written > 0 && el("span.soft", `${count(file.written, "event")} written`)));
}

function eventTile(event) {
  const tile = anchor("a.tile", event.view, thumbnail(event),
    el("span.link", `entry ${event.entry}`), el("span.soft.ending", el("bdi", event.file.name)),
    event.trace === "untraced" && el("span.soft.aside", `${event.stage}, untraced`),
    event.reduced && el("span.soft.aside", `reduced to ${count(event.reduced.hits_after, "hit")}${event.reduced.finished ? "" : " so far"}`));
  return Object.assign(tile, { title: `${event.file.name}, entry ${event.entry}` });
}

const OUTCOMES = { events: ["loss", "quarantined"], folded: ["good", "folded back"], crashes: ["good", "recovered without loss"] };
const attemptOrEntry = (row) => (row.outcome === "crashes" ? `attempt ${row.attempt}` : `entry ${row.entry}`);

// A folded-back event, or a recovered crash.
function rowItem(row) {
  return el("p.item.row.line", link(row.id, row.view), tag(...OUTCOMES[row.outcome]),
    el("span", `${row.file.name}, ${row.stage}, ${attemptOrEntry(row)}`), el("span.soft", row.failure.headline));
}

function groupTags({ events, crashes, folded, stopped, files, failure }) {
  return [
    events.length > 0 && tag("loss", `${count(events.length, "event")} quarantined`),
    stopped.length > 0 && tag("bad", `${count(stopped.length, "file")} stopped`),
    folded.length > 0 && tag("good", `${count(folded.length, "event")} folded back`),
    crashes.length > 0 && tag("good", `${crashCount(crashes.length)} recovered without loss`),
    el("span.soft", `${describe(failure)} · ${count(files.length, "file")} · ${failure.signature}`),
  ];
}

// `whole` is the group that a search has narrowed to this one.
function groupItem(group) {
  const { failure, whole, files, events } = group;
  return el("div.item.group",
    el("div.stack.tight",
      anchor("a.headline", group.view, failure.headline),
      el("p.row", groupTags(group)),
      whole && facts({ Matching: [fileLinks(files), el("span.soft", `of the group's ${count(whole.files.length, "file")}`)] }),
      failure.own.length > 0 && frames(failure.own.map(shortened), "ol.top")),
    events.length > 0 && el("div.row", events.slice(0, 3).map(eventTile)));
}

const causeVerb = ({ state, cause }) => (state === "failed" ? "failed" : cause === "stale" ? "stale" : "interrupted");

// Every fact is of the files at hand, which a search may have narrowed to some of the cause's own.
function causeFacts({ files, offers }) {
  const nodes = [...Map.groupBy(files.filter((file) => file.node), (file) => file.node)].sort((a, b) => b[1].length - a[1].length);
  const node = ([name, own]) => el("span", nodeLink(name), ` (${number(own.length)})`);
  const logged = files.find((file) => file.log);
  return [facts({
    [files.length > 1 ? "Files" : "File"]: fileLinks(files),
    Nodes: nodes.length > 0 && list("span.names", nodes, node, 6),
    [files.length > 1 ? "One log" : "Log"]: logged && el("code", fullPath(logged.log)),
  }), offers.map(offer)];
}

const causeHeadline = ({ files: [first], cause, headline }) => (cause !== "stale" && first.headline) || first.why || headline;

function causeItem(cause) {
  const { files, whole } = cause;
  const share = whole ? `${number(files.length)} of ${count(whole.files.length, "file")}` : count(files.length, "file");
  return el("div.item.stack.tight",
    el("p.row",
      tag(cause.cause === "stale" ? "bad" : cause.state, `${share} ${causeVerb(cause)} at ${cause.stage}`),
      el("b", cause.cause),
      link(causeHeadline(cause), files.length === 1 ? files[0].view : cause.view)),
    causeFacts(cause));
}

const retiredTags = ({ retired }) => retired.map((gpu) => tag("bad", known(gpu) ? `GPU ${gpu} retired` : "retired"));

function nodeItem(node) {
  const { name, attempts, failed, blamed, killed, lost } = node;
  const percent = attempts ? (100 * failed) / attempts : 0, fill = failed > 0 && el("i.bad");
  if (fill) fill.style.width = `${percent}%`;
  return el("tr",
    el("td", el("span.row", link(name, node.view), retiredTags(node))),
    el("td", number(attempts)),
    el("td", number(failed)),
    el("td.wide", failed && percent < 1 ? "under 1%" : `${Math.floor(percent)}%`, el("span.bar.rate", fill)),
    el("td", blamed ? tag("bad", number(blamed)) : "0"),
    el("td", number(killed)),
    el("td.wide", number(lost)));
}
