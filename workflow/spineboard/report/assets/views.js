// How a crash group, an event and a file look: in a list, and in the side panel.

const panel = document.querySelector("dialog");
const trail = [];

function openPanel(view, subject) {
  if (!panel.open) trail.length = 0;
  trail.push([view, subject]);
  const [title, ...content] = view(subject);
  const back = () => openPanel(...trail.splice(-2)[0]);
  const close = el("button.button", { onclick: () => panel.close() }, "Close");
  panel.replaceChildren(
    el("header", trail.length > 1 && el("button.button", { onclick: back }, "Back"), el("h2", title), close),
    el("div.stack", content));
  panel.ariaLabel = title;
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  close.focus();
}

const frames = (lines) => el("ol.frames.mono", lines.map((line) => el("li", line)));
const part = (title, ...content) => el("div.stack.tight", el("h3", title), content);
const command = (words) => copyable(`spineboard quarantine ${words}${data.state}`);
const describe = (failure) => [spaced(failure.kind), failure.signal].filter(known).join(", ");

function stacks({ python_stack, native_frames }) {
  return [
    python_stack.length > 0 && part("Python stack, innermost first", frames(python_stack)),
    native_frames.length > 0 && part("Native frames, innermost first", frames(native_frames)),
    python_stack.length + native_frames.length === 0 && el("p.soft", "The log holds no stack."),
  ];
}

function eventTile(event) {
  const title = `${event.file.name}, entry ${event.entry}`;
  return el("button.tile", { onclick: () => openPanel(eventPanel, event), title },
    thumbnail(event), el("span.link", `entry ${event.entry}`), el("span.soft.ending", el("bdi", event.file.name)));
}

const gallery = (events) => list("div.gallery", events, eventTile, 16);

function eventPanel(event) {
  const { file, failure } = event;
  const named = (values) =>
    Object.entries(values).filter(([, value]) => known(value)).map((pair) => pair.join(" ")).join(", ");
  const triggered = known(event.trigger_time_s) && `${time(event.trigger_time_s)} + ${event.trigger_time_ns ?? 0} ns`;
  return [
    `Quarantined event ${event.id}`,
    el("p.headline", failure.headline),
    projections(event),
    facts({
      File: link(file.name, () => openPanel(filePanel, file)),
      Place: named({ stage: file.stage, entry: event.entry, "flow row": event.flow_row, size: event.size }),
      Event: named({ run: event.run, subrun: event.subrun, event: event.event }),
      Trigger: named({ id: event.trigger_id, type: event.trigger_type, at: triggered }),
      Failure: `${describe(failure)}, on ${event.node}`,
      Signature: link(failure.signature, () => openPanel(groupPanel, failure.group)),
      Versions: named(event.versions),
      Log: el("code", `${file.folder}/${event.log}`),
    }),
    part("Why it was convicted", event.why.map((text) => el("p", text))),
    stacks(failure),
    part("Reproduce it, and fold it back after a fix", command(`export ${event.id} ${event.id}`), command(`retry ${event.id}`)),
    part("Attempts that it failed in",
      file.attempts.filter((a) => event.attempts.includes(a.number)).map((a) => attemptItem(file, a))),
  ];
}

function groupTags(group) {
  return [
    group.events.length > 0 && el("span.tag.loss", `${count(group.events.length, "event")} quarantined`),
    group.recovered > 0 && el("span.tag.good", `${count(group.recovered, "crash", "crashes")} recovered without loss`),
    group.stopped > 0 && el("span.tag.bad", `${count(group.stopped, "file")} stopped`),
    el("span.soft", `${describe(group.failure)} · ${count(group.files.length, "file")} · ${group.failure.signature}`),
  ];
}

function groupItem(group) {
  const { headline, python_stack, native_frames } = group.failure;
  const top = (python_stack.length ? python_stack : native_frames).slice(0, 2)
    .map((frame) => frame.replace(/^\/\S*\/(?=[^/ ]+\/[^/ ]+:)/, "…/"));
  return el("div.item.group",
    el("div.stack.tight",
      el("button.link.headline", { onclick: () => openPanel(groupPanel, group) }, headline),
      el("p.row", groupTags(group)),
      top.length > 0 && frames(top)),
    group.events.length > 0 && el("div.row", group.events.slice(0, 3).map(eventTile)));
}

function groupPanel(group) {
  return [
    group.failure.headline,
    el("p.row", groupTags(group)),
    stacks(group.failure),
    group.events.length > 0 && [
      part("Quarantined events", gallery(group.events)),
      part("After a fix", command(`retry --signature ${group.failure.signature}`)),
    ],
    part("Files", list("div.stack.rows", group.files, fileItem, 10)),
  ];
}

// Widths are shares of the file's running time. Waits between attempts are left out.
function timeline(file) {
  return el("span.timeline", file.attempts.map((attempt) => {
    const tone = attempt.failure ? "bad" : known(attempt.ended) ? "good" : "idle";
    const title = `${attempt.number}. ${attempt.why}: ${outcome(attempt)}`;
    const seconds = Math.max((attempt.ended ?? 0) - attempt.started, 0);
    const block = el(`i.${tone}`, { title }, { bad: "×", good: "✓", idle: "…" }[tone], seconds > 0 && el("small", ` ${duration(seconds)}`));
    block.style.flexGrow = 1 + 100 * seconds;
    return block;
  }));
}

function outcome({ ended, started, written, failure }) {
  const end = known(ended) ? `in ${duration(ended - started)}` : "and no end recorded";
  return `${count(written, "event")} written ${end}${failure ? `, then ${describe(failure)}` : ""}`;
}

function fileTag({ status, events }) {
  if (status !== "complete") return el(`span.tag.${status === "failed" ? "bad" : "idle"}`, status === "failed" ? status : "unfinished");
  return events.length ? el("span.tag.loss", `${events.length} quarantined`) : el("span.tag.good", "nothing lost");
}

function fileItem(file) {
  return el("button.item.file", { onclick: () => openPanel(filePanel, file), title: file.name },
    el("span.link", file.name), el("span.row", el("span.soft", file.stage), fileTag(file)), timeline(file));
}

function attemptItem(file, attempt) {
  const { failure, batch } = attempt;
  return el("div.item.stack.tight",
    el("p.row", el("b", `${attempt.number}. ${attempt.why}`), el(`span.tag.${failure ? "bad" : "idle"}`, outcome(attempt))),
    facts({
      Failure: failure && link(failure.headline, () => openPanel(groupPanel, failure.group)),
      "In flight": batch,
      Started: `${time(attempt.started)} on ${attempt.node}${known(attempt.gpu) ? `, GPU ${attempt.gpu}` : ""}`,
      Log: el("code", `${file.folder}/${attempt.log}`),
    }));
}

function filePanel(file) {
  return [
    file.name,
    el("p.row", el("span.soft", file.stage), fileTag(file)),
    file.message && el("p", file.message),
    facts({
      Events: `${number(file.written)} written${known(file.entries) ? ` of ${number(file.entries)}` : ""}, ` +
        `${number(file.dropped)} dropped on purpose, ${number(file.events.length)} quarantined`,
      Input: el("code", file.source),
      Output: el("code", file.output),
    }),
    file.events.length > 0 && part("Quarantined events", gallery(file.events)),
    part("Attempts", timeline(file)),
    list("div.stack", file.attempts, (attempt) => attemptItem(file, attempt), 30),
  ];
}

function causeItem(cause) {
  return el("div.item.stack.tight",
    el("p.row",
      el(`span.tag.${cause.state}`, `${count(cause.count, "file")} ${cause.state === "failed" ? "failed" : "interrupted"}`),
      el("b", cause.cause),
      link(cause.headline, () => openPanel(causePanel, cause)),
      el("span.soft", cause.stage)),
    causeFacts(cause, 6));
}

function causeFacts({ nodes, log, next }, most) {
  const others = nodes.length > most ? ` and ${number(nodes.length - most)} more` : "";
  return facts({
    Nodes: nodes.slice(0, most).map(([name, files]) => `${name} (${number(files)})`).join(", ") + others,
    "One log": log && el("code", log),
    Next: next.split("`").map((piece, at) => (at % 2 ? el("code.typed", piece) : piece)),
  });
}

function causePanel(cause) {
  const failure = cause.files[0]?.failure;
  const stopped = new Map(cause.files.map((file) => [file.name, file]));
  const item = (name) => (stopped.has(name) ? fileItem(stopped.get(name)) : el("p.item.file", name));
  return [
    cause.headline,
    causeFacts(cause, Infinity),
    failure && stacks(failure),
    part(count(cause.names.length, "file"), list("div.stack.rows", cause.names, item, 20)),
  ];
}

function nodeItem({ name, attempts, failed, blamed, lost }) {
  const fill = el("i.bad");
  fill.style.width = `${(100 * failed) / attempts}%`;
  return el("tr",
    el("td", link(name, () => search(name))),
    el("td", number(attempts)),
    el("td", number(failed)),
    el("td", `${Math.round((100 * failed) / attempts)}%`, el("span.bar.rate", fill)),
    el("td", blamed ? el("span.tag.bad", number(blamed)) : "0"),
    el("td", number(lost)));
}
