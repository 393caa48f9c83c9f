"use strict";

const collator = new Intl.Collator("en", { numeric: true });

// Cells without a value come last, either way round.
function sort(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const isNumeric = header.classList.contains("number");
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[header.cellIndex];
    return [isNumeric ? Number(cell.dataset.value) : cell.textContent, row];
  });
  const compare = isNumeric ? (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0 : (a, b) => sign * collator.compare(a, b);
  keyed.sort(([a], [b]) => compare(a, b));
  body.replaceChildren();
  for (const [, row] of keyed) body.append(row);
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function filter(field) {
  const words = field.value.toLowerCase().split(/\s+/);
  for (const row of field.parentElement.querySelectorAll("tbody tr")) {
    const text = Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

function save(button) {
  const text = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  link.download = button.dataset.file;
  link.click();
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sort(header));
for (const field of document.querySelectorAll("input")) field.addEventListener("input", () => filter(field));
for (const button of document.querySelectorAll("[data-file]")) button.addEventListener("click", () => save(button));
