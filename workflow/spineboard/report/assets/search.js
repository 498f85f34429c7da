// Finds the items whose text holds every word of a query.

const MOST_FOLDERS = 6;
const pathsOf = (file) => [file.source, ...file.stages.map((atStage) => atStage.output)];
const idsOf = (file) => [file.events, file.folded, file.crashes].flat().map((row) => row.id);
const failureText = (f) => f && [f.headline, f.signature, f.kind, spaced(f.kind), f.signal];
const stackText = (f) => [f.python_stack, f.native_frames];

const fileText = (file) => [
  file.name, pathsOf(file), `state:${file.state}`, fileState(file)[1], file.why, idsOf(file), file.kills > 0 && "killed",
  file.stages.map((atStage) => [atStage.node, atStage.attempts.map((attempt) => [attempt.node, failureText(attempt.failure)])]),
];
const traceText = (trace) => [
  trace.id, trace.trace === "untraced" && "untraced", trace.file.name, pathsOf(trace.file), trace.stage, trace.node, failureText(trace.failure),
  OUTCOMES[trace.outcome]?.[1], known(trace.trigger_id) && `trigger:${trace.trigger_id};`,
];

const flattened = (pieces) => pieces.flat(Infinity).filter(known).join("\n").toWellFormed().toLowerCase();
const textOf = (item, pieces) => (item.text ??= flattened(pieces(item)));

// Returns the part of a group that passes the test, or null.
function narrowed(group, test) {
  const traces = group.traces.filter(test);
  if (traces.length === group.traces.length) return group;
  return traces.length ? { ...grouped(traces), whole: group } : null;
}

// Paths are known from the campaign's folder, which would otherwise match every file.
const normal = (query) => query.trim().replaceAll(`${data.folder.toWellFormed()}/`, "").replace(/(^|\s)\.\//g, "$1").toLowerCase();

// A word that looks like a glob also means itself. Its pieces are sought in turn, within a line.
function matcher(word) {
  const term = /^trigger:\d+$/.test(word) ? `${word};` : word;
  if (!/[*?[]/.test(term)) return (text) => text.includes(term);
  const ordered = (set) => set.replace(/(\w)-(\w)/g, (_, ...ends) => ends.slice(0, 2).sort().join("-"));
  const plain = (sign) => (sign === "?" ? "." : sign.length > 1 ? ordered(sign).replace("[!", "[^") : `\\${sign}`);
  const pieces = term.split("*").map((piece) => new RegExp(piece.replace(/\[!?(?:\w-\w|[\w.])+\]|[^\w]/g, plain)));
  const fits = (line) => pieces.every((piece) => {
    const match = piece.exec(line);
    if (match) line = line.slice(match.index + match[0].length);
    return match;
  });
  return (text) => text.includes(term) || (pieces.every((piece) => piece.test(text)) && text.split("\n").some(fits));
}

// A query may come with the punctuation around it. A path may lead through links or "..", which
// the page cannot follow, so ever shorter ends of it are tried.
function readings(query) {
  const bare = normal(query.replace(/\/+/g, "/")).replace(/^["'`(]+|["'`):,.;/]+$/g, "");
  const folders = bare.split("/").slice(-MOST_FOLDERS);
  return distinct([normal(query), ...[bare, ...folders.map((_, at) => folders.slice(at).join("/"))].filter(known)]);
}

// Returns the first reading of the query that finds anything, and what it finds.
function search(query) {
  let found;
  for (const reading of readings(query)) {
    found = find(reading);
    if (Object.values(found).some((items) => items.length)) return { reading, found };
  }
  return { reading: normal(query), found };
}

function find(query) {
  const terms = query.split(/\s+/).filter(known).map(matcher);
  const holds = (...texts) => terms.every((term) => texts.some(term));
  const trace = (item) => holds(textOf(item, traceText), textOf(item.failure, stackText));
  const cause = (whole) => {
    const own = textOf(whole, () => [whole.cause, whole.stage]);
    const files = whole.files.filter((file) => holds(own, textOf(file, fileText)));
    return files.length === whole.files.length ? whole : files.length > 0 && { ...whole, files, whole };
  };
  return {
    files: data.files.filter((file) => holds(textOf(file, fileText))),
    events: data.events.filter(trace),
    folded: data.folded.filter(trace),
    crashes: data.crashes.filter(trace),
    causes: data.causes.map(cause).filter(known),
    groups: data.groups.map((group) => narrowed(group, trace)).filter(known),
    nodes: data.nodes.filter((node) => holds(textOf(node, () => [node.name, node.retired.length > 0 && "retired"]))),
  };
}

// Returns the one thing that the query names, if there is one: by its name, a path, or an id's start.
function meant(text, found) {
  const last = (path) => path.slice(path.lastIndexOf("/") + 1);
  const among = (names) => found.files.filter((file) => names(file).some((name) => name.toLowerCase() === text));
  const choices = [
    () => among((file) => [file.name, ...pathsOf(file)]),
    () => among((file) => [file.name, ...pathsOf(file)].map(last)),
    () => (text.length < 4 ? [] : [found.events, found.folded, found.crashes].flat().filter((row) => row.id.startsWith(text))),
  ];
  for (const choose of choices) {
    const chosen = choose();
    if (chosen.length) return chosen.length === 1 ? chosen[0] : null;
  }
  return null;
}

function answer(item) {
  if (!item.outcome) return [fileLink(item), fileTags(item)];
  return [link(item.id, item.view), tag(...OUTCOMES[item.outcome]), el("span", `${attemptOrEntry(item)} of ${item.file.name}, at ${item.stage}`)];
}
