// Unpacks the report's data, fills the lists and answers the search box.

const box = document.querySelector("input");
const data = {};

const failureText = (f) => f && [f.headline, f.signature, f.kind, spaced(f.kind), f.signal];
const stackText = (f) => [failureText(f), f.python_stack, f.native_frames];
const fileText = (f) => [f.name, f.stage, f.status, f.attempts.map((a) => [a.node, failureText(a.failure)])];

// For each list: how an item is drawn, how many come first, and the text that a search looks in.
const LISTS = {
  causes: [causeItem, 4, (c) => [c.cause, c.headline, c.nodes, c.names]],
  groups: [groupItem, 5, (g) => [stackText(g.failure), g.files.map((f) => f.name), g.nodes, g.events.map((e) => e.id)]],
  events: [eventTile, 16, (e) => [e.id, e.file.name, e.file.stage, e.node, failureText(e.failure)]],
  files: [fileItem, 10, (f) => [fileText(f), f.events.map((e) => e.id)]],
  nodes: [nodeItem, 10, (n) => [n.name]],
};

async function unpack() {
  const text = atob(document.getElementById("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// The data refers to failures, files and events by their places in its lists.
function resolve({ failures, files, events, groups, causes }) {
  for (const file of files) {
    file.events = [];
    for (const item of [file, ...file.attempts]) item.failure = failures[item.failure];
  }
  for (const event of events) {
    Object.assign(event, { file: files[event.file], failure: failures[event.failure] });
    event.file.events.push(event);
  }
  for (const item of [...groups, ...causes]) item.files = item.files.map((place) => files[place]);
  for (const group of groups) {
    group.failure = failures[group.failure];
    group.events = group.events.map((place) => events[place]);
  }
  const urgency = (file) => (file.status === "failed" ? 2 : file.events.length ? 1 : 0);
  files.sort((one, other) => urgency(other) - urgency(one));
  const bySignature = new Map(groups.map((group) => [group.failure.signature, group]));
  for (const failure of failures) failure.group = bySignature.get(failure.signature);
}

function search(query) {
  box.value = query;
  const terms = query.toLowerCase().split(/\s+/).filter(known);
  document.getElementById("overview").hidden = terms.length > 0;
  let total = 0;
  for (const [name, [draw, step, text]] of Object.entries(LISTS)) {
    const section = document.getElementById(name);
    const matches = (item) => {
      item.text ??= text(item).flat(Infinity).join("\n").toLowerCase();
      return terms.every((term) => item.text.includes(term));
    };
    const all = data[name], found = terms.length ? all.filter(matches) : all;
    total += found.length;
    section.hidden = found.length === 0;
    document.querySelector(`nav [value=${name}]`).hidden = section.hidden;
    section.querySelector("h2 span").textContent = (terms.length ? `${number(found.length)} of ` : "") + number(all.length);
    section.querySelector(".more").replaceChildren(paged(section.querySelector(".items"), found, draw, step));
  }
  document.getElementById("found").textContent = terms.length
    ? `${count(total, "match", "matches")} for “${query}”. Files that never had trouble are not listed.` : "";
  const sizes = document.getElementById("sizes");
  if (sizes) document.querySelector("nav [value=sizes]").hidden = sizes.hidden = terms.length > 0;
  scrollTo(0, 0);
}

function listen() {
  box.oninput = () => search(box.value);
  for (const button of document.querySelectorAll("nav button")) {
    button.onclick = () => {
      const section = document.getElementById(button.value);
      section.scrollIntoView();
      section.focus();
    };
  }
  document.getElementById("theme").onclick = () => {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  };
  panel.onclick = ({ target, clientX }) => {
    if (target === panel && clientX < panel.offsetLeft) panel.close();
  };
  document.onkeydown = (key) => {
    if (key.key === "/" && key.target !== box && !panel.open) {
      key.preventDefault();
      box.select();
    }
  };
}

unpack().then((unpacked) => {
  resolve(Object.assign(data, unpacked));
  listen();
  search(box.value);
  document.querySelector("main").ariaBusy = false;
}, () => {
  document.getElementById("found").textContent = "The lists could not be read. Copy the whole file again, or use a newer browser.";
});
