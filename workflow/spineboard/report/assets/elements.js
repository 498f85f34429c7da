// Building blocks. Text only ever enters the page as text nodes, never as markup.

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
const spaced = (name) => name.replaceAll("_", " ");
const known = (value) => value !== null && value !== undefined && value !== false && value !== "";

// el("p.soft", {title: "..."}, "text", [more, children]). Unknown children are left out.
function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  node.append(...rest.flat(Infinity).filter(known));
  return node;
}

const link = (text, onclick) => el("button.link", { onclick }, text);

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
  const code = el("code", text);
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected";
    }
  };
  return el("div.command", code, el("button.button", { onclick }, "Copy"));
}

// Draws `step` items into the holder, and more on request. Returns the button that asks.
function paged(holder, items, draw, step) {
  let shown = 0;
  const more = el("button.link");
  const extend = (size) => {
    const nodes = items.slice(shown, shown + size).map(draw);
    holder.append(...nodes);
    shown += nodes.length;
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    more.hidden = shown === items.length;
    return nodes[0];
  };
  more.onclick = () => {
    const first = extend(Math.min(2 * shown, 200));
    (first.querySelector("button") ?? first).focus();
  };
  holder.replaceChildren();
  extend(step);
  return more;
}

function list(name, items, draw, step) {
  const holder = el(name);
  return [holder, paged(holder, items, draw, step)];
}
