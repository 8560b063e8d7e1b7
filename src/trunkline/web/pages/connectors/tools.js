// Selecting tools for a change in bulk.
const form = document.getElementById("many");
const boxes = [...document.querySelectorAll("[name=names]")];
const all = form?.querySelector("[data-select-all]");

function showSelection({ target } = {}) {
  const everyPage = form.elements.all_matching;
  if (target === all || (target && target === everyPage && target.checked)) {
    for (const box of boxes) box.checked = target.checked;
  }
  const count = boxes.filter((box) => box.checked).length;
  all.checked = count === boxes.length;
  all.indeterminate = count > 0 && !all.checked;
  if (everyPage && !all.checked) everyPage.checked = false;
  form.querySelector("[data-selected]").textContent = count ? `${count} selected` : "Select all";
  form.querySelector("[data-with-selection]").hidden = count === 0;
  form.querySelector("[data-without-selection]").hidden = count > 0;
}

if (form) {
  document.addEventListener("change", showSelection);
  addEventListener("pageshow", () => showSelection());
}
