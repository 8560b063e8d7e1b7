// Finishes server-rendered HTML. Call `enhance` on any fragment that a script adds to the page.
import { showTimes } from "./time.js";

export function enhance(root) {
  showTimes(root);
  for (const table of root.querySelectorAll(".table table")) labelCells(table);
}

// On a phone the header row is hidden, and each cell but the first shows its column's name.
function labelCells(table) {
  const labels = [...table.tHead.rows[0].cells].map((cell) => cell.dataset.label);
  for (const row of table.tBodies[0].rows) {
    for (const cell of [...row.cells].slice(1)) {
      if (labels[cell.cellIndex]) cell.dataset.label = labels[cell.cellIndex];
    }
  }
}
