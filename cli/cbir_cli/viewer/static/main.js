// Taking a file in, and keeping both halves of the page on the same query.

import { $, element, json, latest, request, showError } from "./api.js";
import { clearMarks, searchFor } from "./gallery.js";
import { showLocation } from "./where.js";

const hints = $("hints").elements;
let hasIndex = false;
let file = null;
let frame = null; // of a 4-D series
let volume = null; // the pictures of a volume stay here, in the page: the server keeps nothing

/** Run a step of the page's work, showing that it is busy and what went wrong. */
async function attempt(work) {
  document.body.classList.add("busy");
  $("frames").hidden = true;
  try {
    await work();
    showError(null);
  } catch (error) {
    showError(error);
    $("where").hidden = $("similar").hidden = $("no-index").hidden = true;
    $("welcome").hidden = false;
    $("frames").hidden = !error.message.includes("4-D series");
  } finally {
    document.body.classList.remove("busy");
  }
}

function currentQuery() {
  const stated = { name: file.name, frame, ...Object.fromEntries(new FormData($("hints"))), plane: null };
  if (!volume) return { body: file, parameters: stated };
  const { picture, hemisphere } = volume.slices[$("slice").value];
  const { plane, pixel_size_mm, convention, patient } = volume;
  const bytes = Uint8Array.from(atob(picture.split(",")[1]), (letter) => letter.charCodeAt(0));
  const name = `${file.name}, slice ${$("slice").value}`;
  return { body: new Blob([bytes]), parameters: { name, plane, pixel_size_mm, convention, hemisphere, patient } };
}

async function answer() {
  const query = currentQuery();
  const found = await json("locate", query.parameters, query.body);
  $("welcome").hidden = true;
  $("scroller").hidden = $("plane-hint").hidden = !volume;
  $("size-hint").hidden = Boolean(volume);
  $("convention-hint").hidden = Boolean(volume) || found.plane === "sagittal" || (found.side_known && !hints.convention.value);
  $("hemisphere-hint").hidden = Boolean(volume) || found.plane !== "sagittal";
  $("own-slice").textContent = `Slice ${$("slice").value}`;
  $("no-index").hidden = hasIndex;
  showLocation(found);
  if (hasIndex) searchFor({ ...query, picture: found.picture });
}

const update = latest(() => attempt(answer));

const open = latest((chosen, options = {}) => attempt(async () => {
  file = chosen;
  frame = options.frame;
  volume = await json("open", { name: chosen.name, ...options }, chosen);
  $("hints").reset();
  clearMarks();
  if (volume) {
    hints.plane.value = volume.plane;
    Object.assign($("slice"), { max: volume.slices.length - 1, value: volume.first });
  }
  await answer();
  scrollTo(0, 0);
}));

function take(files) {
  if (files.length > 1) showError(new Error("Give one file at a time. A DICOM series can come as a zip file."));
  else if (files.length) open(files[0]);
}

async function start() {
  const { index, samples } = await json("info");
  hasIndex = Boolean(index);
  if (index) {
    $("about").textContent = `Built-in atlas · index ${index.name}, ${index.scans} scans`;
    $("filters").elements.where.title = `Columns: ${[...index.columns, "csf_share", "grey_share", "white_share", "atypical_share"].join(", ")}`;
  }
  for (const name of samples) {
    const onclick = async () => open(new File([await (await request(`samples/${name}`)).blob()], `${name} sample.png`));
    $("samples").append(element("button", { onclick: () => onclick().catch(showError) }, name));
  }
}

$("choose").addEventListener("click", () => $("file").click());
$("file").addEventListener("change", (event) => {
  take([...event.target.files]);
  event.target.value = "";
});
addEventListener("paste", (event) => take(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") take(event.dataTransfer.files);
  });
}
$("hints").addEventListener("change", ({ target }) => (target === hints.plane ? open(file, { plane: target.value, frame }) : update()));
$("hints").addEventListener("submit", (event) => event.preventDefault());
$("frames").addEventListener("submit", (event) => {
  event.preventDefault();
  open(file, { frame: event.target.elements.frame.value });
});
$("slice").addEventListener("input", () => update());
$("query-frame").addEventListener("wheel", (event) => {
  if (!volume) return;
  event.preventDefault();
  $("slice").valueAsNumber += Math.sign(event.deltaY);
  update();
}, { passive: false });
start().catch(showError);
