// Joins what the report's data refers to by number.

const data = {};

// Paths inside the campaign are kept from its folder.
const fullPath = (path) => (path.startsWith("/") ? path : `${data.folder}/${path}`);
const NONE = Object.freeze([]);

function resolve(lists, pictures) {
  Object.assign(data, lists);
  const { failures, files, events, folded, crashes } = data;
  const traces = [];

  for (const file of files) {
    file.events = file.folded = file.crashes = NONE;
    file.kills = 0;
    for (const stage of file.stages) {
      stage.attempts ??= NONE;
      for (const attempt of stage.attempts) {
        attempt.failure = failures[attempt.failure];
        if (attempt.outcome === "killed") file.kills++;
        if (attempt.failure) traces.push({ file, failure: attempt.failure, node: attempt.node });
      }
    }
    if (known(file.failure)) {
      file.failure = failures[file.failure];
      traces.push({ file, failure: file.failure, node: file.node, outcome: "stopped" });
    }
  }
  events.forEach((event, at) => (event.picture = pictures[at]));
  for (const [outcome, rows] of Object.entries({ events, folded, crashes })) {
    for (const row of rows) {
      Object.assign(row, { outcome, file: files[row.file], failure: failures[row.failure] });
      row.atStage = row.file.stages.find((stage) => stage.stage === row.stage);
      row.file[outcome] = [...row.file[outcome], row];
      traces.push(row);
    }
  }
  for (const cause of data.causes) {
    cause.files = cause.files.map((at) => files[at]);
    for (const file of cause.files) file.cause ??= cause;
  }
  data.groups = [...Map.groupBy(traces, (trace) => trace.failure.signature).values()].map(grouped);
  data.groups.sort((a, b) => b.events.length - a.events.length || b.stopped.length - a.stopped.length || b.crashes.length - a.crashes.length);

  data.views = {
    id: addressed("id", [...events, ...folded, ...crashes], (row) => row.id),
    file: addressed("file", files, (file) => file.name),
    group: addressed("group", data.groups, (group) => group.failure.signature),
    cause: addressed("cause", data.causes, (cause) => cause.id),
    node: addressed("node", data.nodes, (node) => node.name),
  };
  const urgency = (file) =>
    [file.state === "failed", file.stale, file.events.length, file.troubled, file.state === "running", true].findIndex(Boolean);
  data.files = Object.values(Object.groupBy(files, urgency)).flat();
}

// A trace is one sign of a failure: an attempt, an event, a recovered crash or a stopped file.
function grouped(traces) {
  const ended = (outcome) => traces.filter((trace) => trace.outcome === outcome);
  const [events, stopped, folded, crashes] = ["events", "stopped", "folded", "crashes"].map(ended);
  const { failure } = events[0] ?? traces[0];
  const files = distinct(traces.map((trace) => trace.file));
  return { traces, failure, events, stopped, folded, crashes, files, view: { group: failure.signature } };
}
