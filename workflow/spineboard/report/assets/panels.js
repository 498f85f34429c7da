// What the side panel shows. Each function returns a title, and then the content.

const gallery = (events) => list("div.gallery", events, eventTile, 16);
const rows = (items, draw) => list("div.stack.rows", items, draw, 10);
const named = (values) => listed(...Object.entries(values).map(([name, value]) => known(value) && `${name} ${value}`));
const offers = (title, items) => items?.length > 0 && part(title, el("div.stack", items.map(offer)));
const pathFact = (path, gone) => [el("code", fullPath(path)), gone && [" ", tag("idle", "gone")]];

function logFact({ log, log_gone }) {
  return log_gone ? el("span.soft", `${log.split("/").pop()} is no longer on disk`) : el("code", fullPath(log));
}

function stacks({ own, python_stack, native_frames }) {
  const all = python_stack.length + native_frames.length;
  if (all === 0) return el("p.soft", "The log holds no stack.");
  return [
    own.length > 0 && part("The tool's own frames, innermost first", frames(own)),
    el("details", el("summary", `All ${count(all, "frame")}`), el("div.stack",
      python_stack.length > 0 && part("Python stack, innermost first", frames(python_stack)),
      native_frames.length > 0 && part("Native frames, innermost first", frames(native_frames)))),
  ];
}

function attemptItem(attempt) {
  const { failure, batch, node, gpu } = attempt;
  return el("div.item.stack.tight",
    el("p.row", el("b", `${attempt.number}. ${attempt.why}`), tag(ending(attempt)[0], attemptText(attempt))),
    facts({
      Failure: failure && groupLink(failure, failure.headline),
      "In flight": batch,
      Started: [`${time(attempt.started)} on `, nodeLink(node), known(gpu) && `, GPU ${gpu}`],
      Log: logFact(attempt),
    }));
}

function attemptsOf(title, { atStage }, numbers) {
  const attempts = atStage.attempts.filter((attempt) => numbers.includes(attempt.number));
  return attempts.length > 0 && part(title, attempts.map(attemptItem));
}

const failureFacts = (row) => ({
  Failure: [`${describe(row.failure)}, on `, nodeLink(row.node)],
  Signature: groupLink(row.failure, row.failure.signature),
  Versions: named(row.versions),
  Log: logFact(row),
});

const staleNote = (file) => file.stale && el("p.row", tag("bad", "stale"), `This is of an earlier input or other settings: ${file.why}.`);

function eventPanel(event) {
  const { file, failure } = event, lost = event.outcome === "events";
  const triggered = known(event.trigger_time_s) && `${time(event.trigger_time_s)} + ${event.trigger_time_ns ?? 0} ns`;
  return [
    `${lost ? "Quarantined" : "Folded-back"} event ${event.id}`,
    el("p.headline", failure.headline),
    staleNote(file),
    !lost && el("p.row", tag("good", "folded back"), `It passed a retry, and the product of ${event.stage} holds it.`),
    facts({
      File: el("span.row", fileLink(file), tag(...fileState(file))),
      Place: named({ stage: event.stage, entry: event.entry, "flow row": event.flow_row, size: event.size }),
    }),
    event.trace === "untraced" && el("p.row", tag("loss", "untraced"), `${event.stage} cannot tell which trigger this entry is.`),
    lost && projections(event),
    reduction(event),
    offers("Next", event.offers),
    part(lost ? "Why it was convicted" : "Why it had been convicted", event.why.map((text) => el("p", text))),
    stacks(failure),
    facts({
      Event: named({ run: event.run, subrun: event.subrun, event: event.event }),
      Trigger: named({ id: event.trigger_id, type: event.trigger_type, at: triggered }),
      ...failureFacts(event),
    }),
    attemptsOf("Attempts that it failed in", event, event.attempts),
  ];
}

function crashPanel(crash) {
  return [
    `Recovered crash ${crash.id}`,
    el("p.headline", crash.failure.headline),
    staleNote(crash.file),
    facts({
      File: el("span.row", fileLink(crash.file), tag(...fileState(crash.file))),
      Outcome: `No event was lost to it, at ${crash.stage}.`,
      Remedy: crash.remedy,
    }),
    reduction(crash),
    offers("Next", crash.offers),
    stacks(crash.failure),
    facts(failureFacts(crash)),
    attemptsOf("The attempt", crash, [crash.attempt]),
  ];
}

const rowParts = ({ events, folded, crashes }) => [
  events.length > 0 && part("Quarantined events", gallery(events)),
  folded.length > 0 && part("Folded-back events", rows(folded, rowItem)),
  crashes.length > 0 && part("Recovered crashes", rows(crashes, rowItem)),
];

function groupPanel(group) {
  const command = data.retries[group.failure.signature];
  return [
    group.failure.headline,
    el("p.row", groupTags(group)),
    command && offers("Next", [{ text: "After a fix, fold back the events of its finished files:", command }]),
    stacks(group.failure),
    rowParts(group),
    part("Files", rows(group.files, fileItem)),
  ];
}

function stageState({ state, running, gone }) {
  if (running) return ["busy", "running"];
  if (state === "missing" && gone) return ["idle", "made, and since removed"];
  return {
    current: ["good", "done"], stale: ["bad", "stale"], failed: ["bad", "failed"], partial: ["idle", "interrupted"],
    foreign: ["idle", "has an output that the next run will check"], missing: ["idle", "not made"],
  }[state];
}

function stagePart(file, atStage) {
  const { stage, attempts, entries, written, dropped, saved, node } = atStage;
  const lost = file.events.filter((event) => event.stage === stage).length;
  return el("section.stage.stack.tight",
    el("p.row", el("b", stage), tag(...stageState(atStage))),
    facts({
      Events: known(written) && listed(
        `${number(written)} ${saved ? "saved so far" : "written"}${known(entries) ? ` of ${number(entries)}` : ""}`,
        dropped > 0 && `${number(dropped)} dropped on purpose`, lost > 0 && `${number(lost)} quarantined`),
      Product: ["current", "stale", "foreign"].includes(atStage.state) ? pathFact(atStage.output) : el("code.soft", fullPath(atStage.output)),
      Node: !attempts.length && node && nodeLink(node),
    }),
    attempts.length > 0 && [timeline(atStage), list("div.stack", attempts, attemptItem, 8)]);
}

function nextFor({ state, cause }) {
  if (state === "excluded") return [{ text: "It is never run while `exclude`, in the config, names it." }];
  return cause ? cause.offers : state === "waiting" && data.next;
}

function filePanel(file) {
  const { written, dropped, on_the_way, quarantined = 0 } = file;
  return [
    file.name,
    el("p.row", fileTags(file)),
    file.why && el("p", file.why),
    facts({
      Events: written + dropped + on_the_way + quarantined > 0 && listed(
        `${number(written)} written`, `${number(dropped)} dropped on purpose`, `${number(quarantined)} quarantined`,
        on_the_way > 0 && `${number(on_the_way)} on the way`),
      Input: pathFact(file.source, file.source_gone),
    }),
    offers("Next", nextFor(file)),
    rowParts(file),
    file.failure && stacks(file.failure),
    file.stages.map((atStage) => stagePart(file, atStage)),
  ];
}

function causePanel(cause) {
  const { failure } = cause.files[0];
  return [
    `${count(cause.files.length, "file")} ${causeVerb(cause)} at ${cause.stage}: ${cause.cause}`,
    failure && el("p.headline", failure.headline),
    causeFacts(cause),
    failure && stacks(failure),
    part("Each file", rows(cause.files, fileItem)),
  ];
}

function nodePanel(node) {
  const ranHere = (atStage) => atStage.node === node.name || atStage.attempts.some((attempt) => attempt.node === node.name);
  const files = data.files.filter((file) => file.stages.some(ranHere));
  const groups = data.groups.map((group) => narrowed(group, (trace) => trace.node === node.name)).filter(known);
  return [
    `Node ${node.name}`,
    node.retired.length > 0 && el("p.row", retiredTags(node), "The run that found it bad gave it no more work."),
    facts({
      Attempts: listed(number(node.attempts), `${number(node.failed)} failed`, `${number(node.blamed)} blamed on the node`, `${number(node.killed)} killed`),
      Quarantined: count(node.lost, "event"),
    }),
    groups.length > 0 && part("Its crashes", list("div.stack", groups, groupItem, 5)),
    files.length > 0 && part(`${count(files.length, "file")} that ran on it`, rows(files, fileItem)),
  ];
}

const PANELS = {
  id: (row) => (row.outcome === "crashes" ? crashPanel(row) : eventPanel(row)),
  file: filePanel,
  group: groupPanel,
  cause: causePanel,
  node: nodePanel,
};

function missingPanel(kind, key) {
  return [
    "Not in this report",
    el("p", `It has no ${kind} “${key}”. The link may be of another campaign, or of an earlier or later report.`),
    el("p", link(`Search for “${key}”`, { search: key })),
  ];
}
