// The upper half of the page: where the slice is.

import { $, element, json, latest, showError } from "./api.js";

const TICK_MM = 20;
let shown = null;

const signed = (mm) => `${mm < 0 ? "−" : "+"}${Math.abs(mm).toFixed(1)} mm`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const isUnsigned = (found) => found.plane === "sagittal" && !found.side_known;

export function showLocation(found) {
  shown = found;
  $("where").hidden = false;
  $("where").dataset.status = found.status;
  $("where").classList.toggle("sides-known", found.side_known && found.plane !== "sagittal");
  $("status").textContent = found.status;
  $("name").textContent = found.query;
  showQuery();
  if (found.slice === null) {
    $("level").textContent = "No answer";
    $("details").textContent = `${capital(found.reason)}.`;
    return;
  }
  const letter = { axial: "z", coronal: "y", sagittal: "x" }[found.plane];
  const [axis, level] = isUnsigned(found) ? [`|${letter}|`, Math.abs(found.level_mm)] : [letter, found.level_mm];
  const error = found.error_mm ? ` ± ${found.error_mm.toFixed(1)}` : "";
  $("level").textContent = `${capital(found.plane)}, MNI ${axis} = ${level.toFixed(1)}${error} mm`;
  $("details").textContent = [
    !found.confident && "This may be wrong: check it by eye",
    `Tilted ${found.tilt_deg.toFixed(0)}°`,
    Math.abs(found.turn_deg) > 20 && `was turned ${found.turn_deg.toFixed(0)}°`,
    `SNR ${found.snr.toFixed(1)}`,
    found.side_known ? "side known" : "left and right unknown",
  ].filter(Boolean).join(" · ");
  $("side").src = found.side_view.picture;
  ["x1", "y1", "x2", "y2"].forEach((name, i) => $("cut").setAttribute(name, found.side_view.line[i]));
  $("regions").replaceChildren(...found.legend.map(regionItem));
  $("region-names").replaceChildren(...found.legend.map(({ name }) => element("option", { value: name })));
  $("scrub").max = found.series.snr.length - 1;
  stepTo(found.slice);
}

function regionItem({ name, area_mm2, colour }) {
  const swatch = element("i");
  if (colour) swatch.style.background = `rgb(${colour})`;
  return element("li", {}, swatch, name, element("small", {}, `${(area_mm2 / 100).toFixed(1)} cm²`));
}

function showQuery() {
  $("query").src = ($("outlines").checked && shown.outlined) || shown.picture;
}

function stepTo(number) {
  const isPeak = number === shown.slice;
  const level = signed(shown.series.levels_mm[number]);
  $("scrub").value = number;
  $("scrub").ariaValueText = `slice ${number}, ${level}`;
  $("match-name").textContent = `Atlas slice ${number}${isPeak ? ", the best match" : `, ${level}`}`;
  $("to-peak").hidden = isPeak;
  drawSeries();
  fetchSlice(shown, number).catch(showError);
}

const fetchSlice = latest(async (found, number) => {
  const isPeak = number === found.slice;
  $("match").src = isPeak ? found.match : (await json("slice", { plane: found.plane, number })).picture;
});

function drawSeries() {
  if (!shown?.series) return;
  const { levels_mm: levels, snr } = shown.series;
  const { width, height } = $("curve").getBoundingClientRect();
  const [low, high, margin, floor] = [Math.min(...snr), Math.max(...snr), 8, height - 22];
  const x = (mm) => margin + ((width - 2 * margin) * (mm - levels[0])) / (levels.at(-1) - levels[0]);
  const y = (value) => floor - ((floor - 10) * (value - low)) / (high - low);
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return made;
  };
  const upright = (mm, kind) => shape("line", { class: kind, x1: x(mm), x2: x(mm), y1: 0, y2: floor });
  const parts = [];
  for (let mm = TICK_MM * Math.ceil((levels[0] + 4) / TICK_MM); mm < levels.at(-1) - 4; mm += TICK_MM) {
    parts.push(upright(mm, "tick"), shape("text", { x: x(mm), y: height - 7 }, `${mm} mm`));
  }
  const points = levels.map((mm, i) => `${x(mm)},${y(snr[i])}`).join(" ");
  parts.push(shape("polyline", { class: "line", points }), upright(levels[$("scrub").value], "cursor"));
  $("curve").replaceChildren(...parts);
}

$("outlines").addEventListener("change", showQuery);
$("scrub").addEventListener("input", () => stepTo($("scrub").valueAsNumber));
$("to-peak").addEventListener("click", () => {
  stepTo(shown.slice);
  $("scrub").focus();
});
addEventListener("resize", drawSeries);
