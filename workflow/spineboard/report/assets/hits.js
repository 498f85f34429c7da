// Draws the pictures that picture.py makes: four bytes a hit, for x, y, z and a shade.

const BAD_CHARGE = 254, FAR = 255;
const AXES = "xyz";
const VIEWS = [[2, 1], [2, 0], [0, 1]];

function drawHits(picture, [across, up], pixels) {
  const canvas = el("canvas.picture", { width: pixels, height: pixels, role: "img" });
  canvas.ariaLabel = `${count(picture.hits, "hit")}, ${AXES[up]} against ${AXES[across]}`;
  const pen = canvas.getContext("2d");
  const bytes = atob(picture.points);
  const mark = pixels / 30, scale = (pixels - 2 * mark) / 255;
  const dot = Math.max(pixels / (bytes.length > 8000 ? 250 : 110), 4);
  pen.lineWidth = Math.max(pixels / 170, 2);
  for (let at = 0; at < bytes.length; at += 4) {
    const x = mark + scale * bytes.charCodeAt(at + across);
    const y = pixels - mark - scale * bytes.charCodeAt(at + up);
    const shade = bytes.charCodeAt(at + 3);
    pen.strokeStyle = "#ff6b9d";
    if (shade === FAR) {
      pen.strokeRect(x - 0.7 * mark, y - 0.7 * mark, 1.4 * mark, 1.4 * mark);
    } else if (shade === BAD_CHARGE) {
      pen.beginPath();
      pen.arc(x, y, 0.8 * mark, 0, 2 * Math.PI);
      pen.stroke();
    } else {
      pen.fillStyle = `hsl(${215 - 0.64 * shade} 90% 62%)`;
      pen.fillRect(x - dot / 2, y - dot / 2, dot, dot);
    }
  }
  return canvas;
}

function thumbnail({ picture }) {
  if (picture.points) return drawHits(picture, VIEWS[0], 264);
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
  const rounded = (value) => +value.toPrecision(4);
  const range = (axis) =>
    `${AXES[axis]} ${rounded(picture.low[axis])} to ${rounded(picture.low[axis] + picture.span)}`;
  const view = ([across, up]) =>
    el("figure", drawHits(picture, [across, up], 520),
      el("figcaption.soft", `→ ${range(across)}`, el("br"), `↑ ${range(up)}`));
  const drawn = atob(picture.points).length / 4;
  return [
    drawn > 0 && el("div.views", VIEWS.map(view)),
    el("p.row",
      el("span.soft", `${number(drawn)} of ${count(picture.hits, "hit")} drawn. Charge rises from blue to yellow.`),
      oddities(picture).map((text) => el("span.tag.bad", text))),
  ];
}
