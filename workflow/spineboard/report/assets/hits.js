// Draws the pictures that pictures.py makes: four bytes a hit, for x, y, z and a shade.
// They are SVG, so that they print sharp, and thousands of them fit in memory.

const GUILTY = 253, BAD_CHARGE = 254, FAR = 255;
const AXES = "xyz";
const VIEWS = [[2, 1], [2, 0], [0, 1]];
const SHADE_STEP = 32;
// Each mark's class, and its outline from the hit's place.
const MARKS = {
  [GUILTY]: ["guilty", "m-18 0h12m12 0h12m-18-18v12m0 12v12"],
  [BAD_CHARGE]: ["odd", "m-7 0a7 7 0 1 0 14 0a7 7 0 1 0-14 0"],
  [FAR]: ["odd", "m-6-6h12v12h-12z"],
};

function svg(name, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return node;
}

const byCharge = (shade) => `--hue: ${215 - 0.72 * shade}`;

function drawHits(picture, [across, up], dot, paint = byCharge) {
  const bytes = atob(picture.points), layers = [];
  for (let at = 0; at < bytes.length; at += 4) {
    const shade = bytes.charCodeAt(at + 3);
    const layer = shade >= GUILTY ? shade : shade - (shade % SHADE_STEP);
    const place = `M${bytes.charCodeAt(at + across)} ${255 - bytes.charCodeAt(at + up)}`;
    (layers[layer] ??= new Set()).add(place + (MARKS[layer]?.[1] ?? "h0"));
  }
  const label = `${count(picture.hits, "hit")}, ${AXES[up]} against ${AXES[across]}`;
  const image = svg("svg", { class: "picture", viewBox: "-12 -12 279 279", role: "img", "aria-label": label });
  layers.forEach((outlines, shade) => {
    const style = `${paint(shade)}; stroke-width: ${bytes.length > 8000 ? dot / 2 : dot}`;
    image.append(svg("path", { d: [...outlines].join(""), ...(MARKS[shade] ? { class: MARKS[shade][0] } : { style }) }));
  });
  return image;
}

function axisRange({ low, span }, axis) {
  const rounded = (value) => +value.toPrecision(4);
  return `${AXES[axis]} ${rounded(low[axis])} to ${rounded(low[axis] + span)}`;
}

function thumbnail({ picture }) {
  if (picture.points) return drawHits(picture, VIEWS[0], 4.5);
  return el("div.picture", picture.hits === 0 ? "no hits" : "no picture");
}

function oddities(picture) {
  return [
    picture.bad_charge > 0 && `${count(picture.bad_charge, "hit")} with NaN or infinite charge (ring)`,
    picture.far > 0 && `${count(picture.far, "hit")} far from the rest (square, may be off scale)`,
    picture.no_position > 0 && `${count(picture.no_position, "hit")} with NaN or infinite position (not drawn)`,
  ].filter(known);
}

function projections({ picture }) {
  if (typeof picture === "string") return el("p.soft", `No picture: ${picture}.`);
  if (picture.hits === 0) return el("p.soft", "This event has no hits.");
  const view = ([across, up]) =>
    el("figure", drawHits(picture, [across, up], 2.8),
      el("figcaption.soft", `→ ${axisRange(picture, across)}`, el("br"), `↑ ${axisRange(picture, up)}`));
  const drawn = [...atob(picture.points)].filter((byte, at) => at % 4 === 3 && byte.charCodeAt() !== GUILTY).length;
  return [
    drawn > 0 && el("div.views", VIEWS.map(view)),
    el("p.row",
      el("span.soft", `${number(drawn)} of ${count(picture.hits, "hit")} drawn. Charge rises from blue to yellow.`),
      oddities(picture).map((text) => tag("bad", text))),
  ];
}

function reduction({ reduced, picture }) {
  if (!reduced) return null;
  const { hits_after, rows, lines: [first, ...more] } = reduced;
  const guilty = picture?.guilty ?? [];
  const row = (kind, cells) => el("tr", cells.map((cell) => el(kind, cell)));
  return part("Reduced",
    el("p", first, guilty.length > 0 && " Crosshairs mark the guilty hits."),
    guilty.length > 0 && el("table.guilty-hits", el("thead", row("th", ["Hit", ...AXES, "Charge"])), el("tbody", guilty.map((hit) => row("td", hit)))),
    guilty.length === 0 && rows.length > 0 && el("p", `Guilty, by their rows in the entry: ${rows.join(", ")}.`),
    rows.length > 0 && rows.length < hits_after && el("p.soft", `These are the first ${rows.length}. The bundle lists them all.`),
    more.map((line) => el("p.soft", line)));
}
