// Makes the page show what its address says, and turns what the reader does into addresses.

const box = document.querySelector("input");
const main = document.querySelector("main");
const panel = document.querySelector("dialog");
const PAGE_TITLE = document.title;

// For each list: how an item is drawn, and how many come first.
const LISTS = {
  causes: [causeItem, 4],
  groups: [groupItem, 5],
  events: [eventTile, 16],
  folded: [rowItem, 5],
  crashes: [rowItem, 5],
  files: [fileItem, 10],
  nodes: [nodeItem, 10],
};
const SEARCH_ORDER = ["files", "events", "folded", "crashes", "causes", "groups", "nodes"];

const shown = { search: null, view: null };

function withoutSearch() {
  const files = data.files.filter((file) => file.troubled || file.stale || ["failed", "running"].includes(file.state));
  const nodes = data.nodes.filter((node) => node.failed + node.killed + node.retired.length > 0);
  return { ...data, files, nodes, crashes: [] };
}

function showLists(query) {
  const searching = query.trim() !== "", { reading, found } = searching ? search(query) : { found: withoutSearch() };
  document.body.classList.toggle("searching", searching);
  let total = 0;
  for (const name of searching ? SEARCH_ORDER : Object.keys(LISTS)) {
    const section = byId(name), items = found[name], all = data[name].length;
    total += items.length;
    section.hidden = items.length === 0;
    section.querySelector("h2 .tag").textContent = (items.length < all ? `${number(items.length)} of ` : "") + number(all);
    section.querySelector(".pager").replaceChildren(paged(section.querySelector(".items"), items, ...LISTS[name]));
    byId("lists").append(section);
  }
  for (const entry of document.querySelectorAll("nav a")) {
    entry.href = address({ section: entry.dataset.section });
    entry.hidden = !byId(entry.dataset.section)?.checkVisibility();
  }
  const one = searching && meant(reading, found);
  const sought = reading === normal(query) ? `“${query}”` : `“${reading}”, and none for the whole of “${query}”`;
  const summary = total ? `${count(total, "match", "matches")} for ${sought}.`
    : `Nothing matches “${query}”. This report knows all ${count(data.files.length, "file")} and every id, so it is none of them.`;
  byId("found").replaceChildren(...(searching ? [one && el("p.row.card", answer(one)), el("p.soft", summary)].filter(known) : []));
}

// As in the commands, the start of an id or a signature will do if only one starts so.
function viewed(kind, key) {
  const all = data.views[kind], isToken = key && ["id", "group", "cause"].includes(kind);
  const started = isToken ? [...all.keys()].filter((whole) => whole.startsWith(key.toLowerCase())) : [];
  return all.get(started.length === 1 ? started[0] : key);
}

function showPanel(kind, key) {
  const item = viewed(kind, key);
  const [title, ...content] = item ? PANELS[kind](item) : missingPanel(kind, key);
  const heading = el("h2", { tabIndex: -1 }, title);
  panel.replaceChildren(
    el("header", heading, el("button.button", { onclick: () => go(address({})) }, "Close")),
    el("div.stack", el("p.soft.on-paper", byId("origin").textContent), content));
  panel.ariaLabel = title;
  document.title = `${title} · ${PAGE_TITLE}`;
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  heading.focus();
}

const linkTo = (href, scope) => [...scope.querySelectorAll("a")].find((a) => a.getAttribute("href") === href);

function closePanel() {
  panel.close();
  document.title = PAGE_TITLE;
  // The dialog gives the focus back to its opener, but a shared address has none.
  if (!main.contains(document.activeElement) && document.activeElement !== box) (linkTo(shown.view, main) ?? main).focus();
}

// An entry of the history has a state once it has been shown: the link that it was left by.
function route() {
  const now = here(), query = now.search ?? "", visited = history.state;
  if (box.value !== query) box.value = query;
  if (query !== shown.search) {
    showLists((shown.search = query));
    scrollTo(0, 0);
  }
  const kind = Object.keys(PANELS).find((name) => name in now);
  if (kind) showPanel(kind, now[kind]);
  else if (shown.view) closePanel();
  shown.view = kind && address({ [kind]: now[kind] });

  const scope = kind ? panel : main, section = byId(now.section);
  if (visited?.leftBy) {
    if (document.activeElement.getAttribute("href") !== visited.leftBy) linkTo(visited.leftBy, scope)?.focus({ preventScroll: !kind });
  } else if (!visited && section?.matches("main section")) {
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
  // What had the focus may have been hidden or redrawn.
  const lost = document.activeElement === document.body || !document.activeElement.checkVisibility();
  if (lost && main.ariaBusy === "false") main.focus({ preventScroll: true });
  if (!visited) history.replaceState({}, "");
}

function go(href, leftBy) {
  const same = href === (location.hash || "#");
  history.replaceState({ leftBy }, "");
  history[same ? "replaceState" : "pushState"](null, "", href);
  route();
}

function listen() {
  onpopstate = route;
  document.onclick = (click) => {
    const href = click.target.closest("a")?.getAttribute("href");
    if (!href || click.ctrlKey || click.metaKey || click.shiftKey) return;
    click.preventDefault();
    go(href, href);
  };
  // One search is one step of the history, however many keys it takes.
  box.oninput = () => {
    const href = address({ search: box.value });
    if (!shown.search) return go(href);
    history.replaceState({}, "", href);
    route();
  };
  box.onkeydown = ({ key }) => {
    if (key !== "Enter" || !box.value) return;
    const one = byId("found").querySelector("a");
    if (one) one.click();
    else document.querySelector("#lists > :not([hidden]) a")?.focus();
  };
  panel.onclose = () => shown.view && !panel.open && go(address({}));
  panel.onclick = ({ target, clientX }) => {
    if (target === panel && clientX < panel.offsetLeft) go(address({}));
  };
  document.onkeydown = (press) => {
    if (press.key === "/" && press.target !== box && !panel.open) {
      press.preventDefault();
      box.select();
      box.focus();
    }
  };
  byId("theme").onclick = switchTheme;
  onbeforeprint = () => addEventListener("afterprint", unfold(panel.open ? panel : main), { once: true });
}

Promise.all([unpack("lists-data"), unpack("pictures-data")]).then((unpacked) => {
  resolve(...unpacked);
  byId("next").replaceChildren(...data.next.map(offer));
  listen();
  route();
  main.ariaBusy = false;
}, () => {
  byId("found").textContent = "The lists could not be read. Copy the whole file again, or use a newer browser.";
});
