// Draws the pairs of pictures that event_pairs.py makes. The rest of the page needs no script.

const SIDES = ["old", "new"];
const MOST_LABELS = 6;

// Shade 0 is for the hits of no particle, and each type has one of the next.
const typeColour = (number) => `var(--type-${number})`;

function drawSide({ types }, side, [across, up]) {
  const image = drawHits(side, [across, up], 3.2, (shade) => `stroke: ${typeColour(shade / SHADE_STEP)}`);
  const place = (cell) => [cell[across], 255 - cell[up]];
  const labelled = [];
  side.particles.forEach(([type, start, end], at) => {
    const [x, y] = place(start), isUnlike = at < side.unlike;
    const style = side.hits ? "" : `stroke: ${typeColour(types.indexOf(type) + 1)}`;
    image.append(svg("path", { class: "particle", style, d: `M${x} ${y}L${place(end)}M${x - 2.5} ${y}a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0` }));
    // A name is the one sign of a type that needs no colour, but names must not cover each other.
    if (labelled.length >= MOST_LABELS || labelled.some(([u, v]) => Math.abs(u - x) < 70 && Math.abs(v - y) < 15)) return;
    labelled.push([x, y]);
    const label = svg("text", { class: isUnlike ? "unlike" : "", x: x + (x > 170 ? -6 : 6), y: y - 5, "text-anchor": x > 170 ? "end" : "start" });
    label.textContent = isUnlike ? `${type}*` : type;
    image.append(label);
  });
  image.append(...image.querySelectorAll("text"));
  return image;
}

function contents({ types }, side, name) {
  const hits = side.drawn < side.hits ? `${number(side.drawn)} of ${count(side.hits, "hit")} drawn` : count(side.hits, "hit");
  const key = ([type, total]) => el("span.key", { style: `--fill: ${typeColour(types.indexOf(type) + 1)}` }, `${number(total)} ${type}`);
  const counts = Object.entries(side.counts);
  return el("p.row", el("b", name), el("span.soft", side.hits ? hits : "no hits stored"), counts.length ? counts.map(key) : el("span.soft", "no particles"));
}

function drawPair(pair) {
  if (typeof pair === "string") return [el("p.soft", `No picture: ${pair}.`)];
  const view = (axes) =>
    el("figure.sides",
      pair.sides.map((side, at) => el("div", drawSide(pair, side, axes), el("b", SIDES[at]))),
      el("figcaption.soft", `→ ${axisRange(pair, axes[0])} · ↑ ${axisRange(pair, axes[1])}`));
  return [el("div.pair", VIEWS.slice(0, 2).map(view)), ...pair.sides.map((side, at) => contents(pair, side, SIDES[at]))];
}

byId("theme").onclick = switchTheme;
onbeforeprint = () => {
  const undo = [...document.querySelectorAll(".printed")].map(unfold);
  addEventListener("afterprint", () => undo.forEach((fold) => fold()), { once: true });
};
unpack("pictures-data").then((pairs) => {
  document.querySelectorAll(".drawing").forEach((holder, at) => holder.replaceChildren(...drawPair(pairs[at])));
  document.querySelector("main").ariaBusy = false;
});
