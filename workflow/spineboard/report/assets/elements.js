// Building blocks. Text only ever enters the page as text nodes, never as markup.

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
const spaced = (name) => name.replaceAll("_", " ");
const known = (value) => value !== null && value !== undefined && value !== false && value !== "";
const listed = (...pieces) => pieces.filter(known).join(", ");
const distinct = (values) => [...new Set(values)];
const byId = (id) => document.getElementById(id);

// Reads what page.py packed.
async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

// el("p.soft", {title: "..."}, "text", [more, children]). Unknown children are left out.
function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  for (const child of rest.flat(Infinity).filter(known)) node.append(child);
  return node;
}

const tag = (tone, text) => el(`span.tag.${tone}`, text);
const part = (title, ...content) => el("section.stack.tight", el("h3", title), content);
const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? el("code.typed", piece) : piece));

function facts(rows) {
  const filled = Object.entries(rows).filter(([, value]) => known(value));
  return el("dl", filled.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

function time(seconds) {
  const date = new Date(seconds * 1000);
  return isNaN(date) ? `${seconds} s` : `${date.toISOString().slice(0, -5).replace("T", " ")} UTC`;
}

function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(1)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Selecting the text also serves where the clipboard is out of reach, as in a frame.
function copyable(text) {
  const code = el("code", text), button = el("button.button", { ariaLive: "polite" }, "Copy");
  let timer;
  const reset = () => (button.textContent = "Copy");
  button.onblur = reset;
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
    clearTimeout(timer);
    timer = setTimeout(reset, 1500);
  };
  return el("div.command", code, button);
}

const offer = ({ text, command }) => el("div.stack.tight", el("p", withCode(text)), command && copyable(command));

// Draws `step` items into the holder, and more on request. Returns the button that asks.
function paged(holder, items, draw, step) {
  let shown = 0;
  const more = el("button.link.more");
  const append = (end) => items.slice(shown, end).map((item) => holder.appendChild(draw(item)));
  const extend = (size) => {
    const nodes = append(shown + size);
    shown += nodes.length;
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    more.hidden = shown === items.length;
    return nodes[0];
  };
  more.onclick = () => {
    const first = extend(Math.min(2 * shown, 200));
    const target = first.matches("a") ? first : first.querySelector("a") ?? Object.assign(first, { tabIndex: -1 });
    target.focus();
  };
  more.drawTheRest = () => append(items.length);
  holder.replaceChildren();
  extend(step);
  return more;
}

function list(name, items, draw, step) {
  const holder = el(name);
  return [holder, paged(holder, items, draw, step)];
}

// Paper has no buttons, so all that waits behind one is drawn. Returns a function that undoes it.
function unfold(scope) {
  const added = [], unfolded = new Set();
  // What is drawn may hold lists of its own.
  for (let left; (left = [...scope.querySelectorAll(".more")].filter((more) => !unfolded.has(more))).length; ) {
    for (const more of left) {
      unfolded.add(more);
      added.push(more.drawTheRest());
    }
  }
  const closed = [...scope.querySelectorAll("details:not([open])")];
  for (const details of closed) details.open = true;
  return () => {
    for (const node of added.flat()) node.remove();
    for (const details of closed) details.open = false;
  };
}
