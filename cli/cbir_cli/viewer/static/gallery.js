// The lower half of the page: similar slices, their marks, and the side-by-side view.

import { $, element, json, latest, request, showError } from "./api.js";

const marks = { like: new Set(), unlike: new Set() };
let query = null; // { body, parameters, picture }

export function searchFor(next) {
  query = next;
  $("similar").hidden = false;
  return refresh();
}

export function clearMarks() {
  marks.like.clear();
  marks.unlike.clear();
}

const parameters = () => ({
  ...query.parameters,
  ...Object.fromEntries(new FormData($("filters"))),
  like: [...marks.like],
  unlike: [...marks.unlike],
});

const refresh = latest(async () => {
  let result;
  try {
    result = await json("search", parameters(), query.body);
  } catch (error) {
    result = { hits: [], error: error.message };
  }
  const doubt = [
    !result.alike && "Nothing in the index is really alike: these are the nearest.",
    !result.confident && result.scope === "level" && "The query's level is unsure, so these may be from another level.",
  ].filter(Boolean).join(" ");
  $("search-note").className = result.error ? "error" : "";
  $("search-note").textContent = result.error ?? (result.hits.length ? doubt : `No hits: ${result.reason}.`);
  $("export").disabled = !result.hits.length;
  $("marks").hidden = !(marks.like.size + marks.unlike.size);
  $("marks").firstChild.textContent = `Refined by ${marks.like.size} liked and ${marks.unlike.size} unliked.`;

  const { volume, kind } = document.activeElement.dataset;
  $("hits").replaceChildren(...result.hits.map(card));
  if (kind) {
    const buttons = [...$("hits").querySelectorAll(`.${kind}`)];
    (buttons.find((button) => button.dataset.volume === volume) ?? buttons[0])?.focus({ preventScroll: true });
  }
});

function facts(hit, most = Infinity) {
  const metadata = Object.entries(hit.metadata).filter(([, value]) => value.length <= 40).slice(0, most);
  return [
    `slice ${hit.slice}`,
    !hit.placed_confidently && "place unsure",
    hit.patient !== hit.volume && hit.patient,
    "csf_share" in hit.tissue && `CSF ${Math.round(100 * hit.tissue.csf_share)}%`,
    ...metadata.map((pair) => pair.join(" ")),
  ].filter(Boolean).join(" · ");
}

function card(hit, rank) {
  const item = $("hit").content.cloneNode(true);
  const part = (selector) => item.querySelector(selector);
  part("img").src = hit.picture;
  part(".score").textContent = hit.score.toFixed(2);
  part("h3").textContent = part("h3").title = `${rank + 1}. ${hit.volume}`;
  part(".facts").textContent = facts(hit, 4);
  part(".open").ariaLabel = `Compare with ${hit.volume}`;
  part(".open").addEventListener("click", () => compare(hit));
  for (const [kind, other] of [["like", "unlike"], ["unlike", "like"]]) {
    const button = part(`.${kind}`);
    Object.assign(button.dataset, { volume: hit.volume, kind });
    button.ariaLabel = `${button.textContent} ${hit.volume}`;
    button.ariaPressed = marks[kind].has(hit.volume);
    button.addEventListener("click", () => {
      if (!marks[kind].delete(hit.volume)) marks[kind].add(hit.volume);
      marks[other].delete(hit.volume);
      refresh();
    });
  }
  return item;
}

function compare(hit) {
  const show = (number, picture) => {
    $("compare-name").textContent = `${hit.volume}, slice ${number}${number === hit.slice ? " (the hit)" : ""}`;
    $("compare-hit").src = picture;
  };
  const step = latest(async (number) => show(number, (await json("slice", { volume: hit.volume, plane: hit.plane, number })).picture));
  show(hit.slice, hit.picture);
  $("compare-query").src = query.picture;
  $("compare-query-name").textContent = query.parameters.name;
  $("compare-facts").textContent = `Score ${hit.score.toFixed(3)} · ${facts(hit)} · ${hit.file}`;
  Object.assign($("compare-slice"), { max: hit.slices - 1, value: hit.slice });
  $("compare-slice").oninput = (event) => step(event.target.valueAsNumber).catch(showError);
  $("compare").showModal();
}

async function download() {
  const response = await request("search", { ...parameters(), format: "csv" }, query.body);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: "similar-slices.csv" }).click();
  URL.revokeObjectURL(href);
}

$("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  refresh();
});
$("filters").elements.top.addEventListener("change", () => refresh());
$("export").addEventListener("click", () => download().catch(showError));
$("marks").lastChild.addEventListener("click", () => {
  clearMarks();
  refresh();
});
